{{- if .Values.prometheusRule.enabled }}
{{- /* The files are never passed to `tpl`: their braces are for Prometheus. */}}
{{- range $path, $_ := .Files.Glob "rules/*.rules.yml" }}
{{- $spec := $.Files.Get $path | fromYaml }}
{{- /* The Prometheus Operator gives an AlertmanagerConfig only the alerts of its own namespace. */}}
{{- if ($.Values.alertmanagerConfig).enabled }}
{{- range $spec.groups }}{{ range .rules }}{{ if .alert }}
{{- $_ := set . "labels" (merge (dict "namespace" $.Release.Namespace) (.labels | default dict)) }}
{{- end }}{{ end }}{{ end }}
{{- end }}
{{- /* `kubectl apply` takes no object over 256 KiB, so the last rules of a long group get another. */}}
{{- $specs := dict "" $spec }}
{{- range $spec.groups }}
{{- $size := 0 }}{{ $first := list }}{{ $rest := list }}
{{- range .rules }}
{{- $size = add $size (toJson . | len) }}
{{- if lt $size 230000 }}{{ $first = append $first . }}{{ else }}{{ $rest = append $rest . }}{{ end }}
{{- end }}
{{- $_ := set . "rules" $first }}
{{- if $rest }}{{ $_ := set $specs "-2" (dict "groups" (list (dict "name" (print .name "-2") "rules" $rest))) }}{{ end }}
{{- end }}
{{- range $suffix, $part := $specs }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpuwhy.name" $ }}-{{ base $path | trimSuffix ".rules.yml" }}{{ $suffix }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "gpuwhy.labels" $ | nindent 4 }}
    {{- with $.Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- toYaml $part | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
