{{- if .Values.prometheusRule.enabled }}
{{- $name := include "gpuwhy.name" . }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}-no-agents
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpuwhy.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: gpuwhy-chart
      rules:
        {{- with .Values.prometheusRule.grafanaUrl }}
        - record: fleet:gpuwhy_grafana:info
          expr: vector(1)
          labels:
            url: {{ quote . }}
        {{- end }}
        # With no pod there is no target to be down, and no agent to serve a runbook.
        - alert: GpuwhyNoAgents
          expr: absent(gpuwhy_build_info)
          for: 30m  # longer than a lone node's driver upgrade
          labels:
            code: no_agents
            severity: warning
            namespace: {{ quote .Release.Namespace }}
          annotations:
            summary: No gpuwhy agent has answered for 30 minutes, so no GPU is watched
            description: |-
              Likely cause: No node has a GPU label, the runtime class is missing, or Prometheus does not select the PodMonitor.
              Next step: Run `kubectl describe daemonset -n {{ .Release.Namespace }} -l app.kubernetes.io/instance={{ .Release.Name }}`. If none wants any pods, give each GPU node the label nvidia.com/gpu.present=true.
{{- end }}
