{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpuwhy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpuwhy.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "gpuwhy.selector" . | nindent 6 }}
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: metrics
      scheme: {{ ternary "https" "http" .Values.web.tls }}
      interval: {{ .Values.podMonitor.interval }}
      # Alerts and dashboards name the node, and not a pod's passing address.
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
          replacement: "${1}:{{ .Values.port }}"
      {{- with .Values.podMonitor.endpoint }}{{ toYaml . | nindent 6 }}{{ end }}
{{- if include "gpuwhy.hub" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpuwhy.hub.name" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpuwhy.hub.labels" . | nindent 4 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "gpuwhy.hub.selector" . | nindent 6 }}
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: metrics
      scheme: {{ ternary "https" "http" .Values.web.tls }}
      interval: {{ .Values.podMonitor.interval }}
      {{- with omit (.Values.podMonitor.endpoint | default dict) "relabelings" }}{{ toYaml . | nindent 6 }}{{ end }}
      # The `node` of its findings is the culprit's, so the target must have none.
      relabelings:
        {{- with (.Values.podMonitor.endpoint).relabelings }}{{ toYaml . | nindent 8 }}{{ end }}
        - {action: labeldrop, regex: node}
        - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
{{- end }}
{{- end }}
