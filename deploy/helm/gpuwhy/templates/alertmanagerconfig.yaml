{{- if (.Values.alertmanagerConfig).enabled }}
{{- $shipped := .Files.Get "alertmanager.yml" | fromYaml }}
{{- $given := .Values.alertmanagerConfig.receivers | default dict }}
{{- range $shipped.receivers }}
{{- /* One that has only a name is meant to drop its alerts. */}}
{{- if and (omit . "name") (not (get $given .name)) }}
{{- fail (printf "Set alertmanagerConfig.receivers.%s, or its alerts would reach nobody." .name) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata:
  name: {{ include "gpuwhy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpuwhy.labels" . | nindent 4 }}
    {{- with .Values.alertmanagerConfig.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- $ours := set $shipped.route "matchers" (list `alertname=~"Gpuwhy.+"`) }}
  route: {{ include "gpuwhy.routing" $ours }}
  inhibitRules:
    {{- range $shipped.inhibit_rules }}
    - {{ include "gpuwhy.routing" . }}
    {{- end }}
  receivers:
    {{- range $shipped.receivers }}
    - {{ merge (dict "name" .name) (get $given .name | default dict) | toJson }}
    {{- end }}
{{- end }}
