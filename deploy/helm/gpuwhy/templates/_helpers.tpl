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

{{- /* Where `kubectl port-forward` serves a pod's page. The alert rules know it by its host. */}}
{{- define "gpuwhy.forwardedUrl" -}}
{{- printf "%s://localhost:%d" (ternary "https" "http" .Values.web.tls) (int .Values.port) -}}
{{- end -}}

{{- /* Kubernetes fills in $(NODE_IP) and $(NODE_NAME). A certificate is more often for a name. */}}
{{- define "gpuwhy.externalUrl" -}}
{{- $own := include "gpuwhy.forwardedUrl" . -}}
{{- if .Values.hostPort -}}
{{- $node := ternary "https://$(NODE_NAME)" "http://$(NODE_IP)" .Values.web.tls -}}
{{- $own = printf "%s:%d" $node (int .Values.port) -}}
{{- end -}}
{{- .Values.externalUrl | default (.Values.config | default dict).external_url | default $own -}}
{{- end -}}

{{- /* "true" or nothing. A value that is missing, as with `--reuse-values`, must not open the port. */}}
{{- define "gpuwhy.networkPolicy" -}}
{{- if ne (toString (.Values.networkPolicy).enabled) "false" }}true{{ end -}}
{{- end -}}

{{- define "gpuwhy.prometheusNamespace" -}}
{{- (.Values.networkPolicy).prometheusNamespace | default "monitoring" -}}
{{- end -}}

{{- define "gpuwhy.prometheusName" -}}
{{- (.Values.networkPolicy).prometheusName | default "prometheus" -}}
{{- end -}}

{{- /* As a NetworkPolicy's peer. A tenant can give a pod any label, but Kubernetes sets this one of a namespace. */}}
{{- define "gpuwhy.prometheusPeer" -}}
- namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: {{ include "gpuwhy.prometheusNamespace" . | quote }}
  podSelector:
    matchLabels:
      app.kubernetes.io/name: {{ include "gpuwhy.prometheusName" . | quote }}
{{- end -}}

{{- define "gpuwhy.image" -}}
{{- printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
{{- end -}}

{{- define "gpuwhy.probes" -}}
{{- $check := dict "path" "/healthz" "port" "metrics" "scheme" (ternary "HTTPS" "HTTP" .Values.web.tls) -}}
readinessProbe:
  httpGet: {{ toJson $check }}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {{ toJson $check }}
  initialDelaySeconds: 30
  periodSeconds: 20
  timeoutSeconds: 10
{{- end -}}
