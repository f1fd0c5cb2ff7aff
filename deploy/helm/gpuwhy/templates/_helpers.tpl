{{- define "gpuwhy.name" -}}
{{- $name := ternary .Release.Name (printf "%s-gpuwhy" .Release.Name) (contains "gpuwhy" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "gpuwhy.selector" -}}
app.kubernetes.io/name: gpuwhy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "gpuwhy.labels" -}}
{{ include "gpuwhy.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- /* Kubernetes fills in $(NODE_IP) and $(NODE_NAME). A certificate is more often for a name. */}}
{{- define "gpuwhy.externalUrl" -}}
{{- $node := ternary "https://$(NODE_NAME)" "http://$(NODE_IP)" .Values.web.tls -}}
{{- $own := printf "%s:%d" $node (int .Values.port) -}}
{{- .Values.externalUrl | default (.Values.config | default dict).external_url | default $own -}}
{{- end -}}

{{- /* "true" or nothing. Unless it is set, an upgrade must not open a port that was closed. */}}
{{- define "gpuwhy.hostPort" -}}
{{- if kindIs "invalid" .Values.hostPort -}}
{{- $running := lookup "apps/v1" "DaemonSet" .Release.Namespace (include "gpuwhy.name" .) -}}
{{- if or (not $running) (contains "\"hostPort\":" (toJson $running.spec)) }}true{{ end -}}
{{- else if .Values.hostPort }}true{{ end -}}
{{- end -}}
