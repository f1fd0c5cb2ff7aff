{{- /* The hub's settings may all be missing, as with `--reuse-values`. */}}

{{- /* "true" or nothing. Agents behind a password or TLS would refuse a hub that has no credentials. */}}
{{- define "gpuwhy.hub" -}}
{{- $wanted := ne (toString (.Values.hub).enabled) "false" }}
{{- if and $wanted (or (not .Values.web.secretName) ((.Values.hub).config).agents) }}true{{ end -}}
{{- end -}}

{{- define "gpuwhy.hub.name" -}}
{{- include "gpuwhy.name" . | trunc 59 | trimSuffix "-" }}-hub
{{- end -}}

{{- /* Another name, or the agents' DaemonSet and PodMonitor would select its pods. */}}
{{- define "gpuwhy.hub.selector" -}}
app.kubernetes.io/name: gpuwhy-hub
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "gpuwhy.hub.labels" -}}
{{- merge (include "gpuwhy.hub.selector" . | fromYaml) (include "gpuwhy.labels" . | fromYaml) | toYaml -}}
{{- end -}}

{{- define "gpuwhy.hub.port" -}}
{{- (.Values.hub).port | default 19474 | int -}}
{{- end -}}

{{- define "gpuwhy.hub.config" -}}
{{- $port := include "gpuwhy.hub.port" . }}
{{- $set := dict "listen" (print ":" $port) "state_dir" "/var/lib/gpuwhy" }}
{{- if .Values.web.secretName }}
{{- $_ := set $set "web_config_file" "/etc/gpuwhy-web/web.yml" }}
{{- end }}
{{- /* The Prometheus Operator makes this Service. */}}
{{- $url := printf "http://prometheus-operated.%s.svc:9090" (include "gpuwhy.prometheusNamespace" .) }}
{{- $forwarded := printf "%s://localhost:%s" (ternary "https" "http" .Values.web.tls) $port }}
{{- $usual := dict "prometheus" (dict "url" $url) "external_url" $forwarded }}
{{- $shared := pick (.Values.config | default dict) "diagnosis" }}
{{- mergeOverwrite $usual (deepCopy $shared) ((.Values.hub).config | default dict) $set | toYaml -}}
{{- end -}}
