{{- if .Values.prometheusRule.enabled }}
{{- /* The files are never passed to `tpl`: their braces are for Prometheus. */}}
{{- range $path, $_ := .Files.Glob "rules/*.rules.yml" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpuwhy.name" $ }}-{{ base $path | trimSuffix ".rules.yml" }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "gpuwhy.labels" $ | nindent 4 }}
    {{- with $.Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
{{- $spec := $.Files.Get $path | fromYaml }}
{{- /* The Prometheus Operator gives an AlertmanagerConfig only the alerts of its own namespace. */}}
{{- if ($.Values.alertmanagerConfig).enabled }}
{{- range $spec.groups }}{{ range .rules }}{{ if .alert }}
{{- $_ := set . "labels" (merge (dict "namespace" $.Release.Namespace) (.labels | default dict)) }}
{{- end }}{{ end }}{{ end }}
{{- end }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
