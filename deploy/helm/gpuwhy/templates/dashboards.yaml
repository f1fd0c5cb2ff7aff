{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpuwhy.name" $ }}-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "gpuwhy.labels" $ | nindent 4 }}
    {{- with $.Values.dashboards.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations: {{ toJson $.Values.dashboards.annotations }}
data:
  {{- /* The sidecar puts every dashboard in one folder, where node.json would collide. */}}
  gpuwhy-{{ base $path }}: {{ $.Files.Get $path | mustFromJson | toRawJson | quote }}
{{- end }}
{{- end }}
