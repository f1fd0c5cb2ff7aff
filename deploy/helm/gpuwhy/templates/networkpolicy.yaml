{{- /* /metrics names every tenant's pods and jobs. Kubernetes always admits a pod's own node, and so the probes. */}}
{{- if include "gpuwhy.networkPolicy" . }}
{{- $policy := .Values.networkPolicy | default dict }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "gpuwhy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuwhy.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "gpuwhy.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: {{ .Values.port }}}
      from:
        {{- include "gpuwhy.prometheusPeer" . | nindent 8 }}
        {{- if include "gpuwhy.hub" . }}
        - podSelector:
            matchLabels: {{- include "gpuwhy.hub.selector" . | nindent 14 }}
        {{- end }}
        {{- with $policy.from }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- if .Values.hostPort }}
        {{- range $policy.hostPortFrom | default (list "0.0.0.0/0" "::/0") }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
        {{- end }}
{{- if include "gpuwhy.hub" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "gpuwhy.hub.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuwhy.hub.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "gpuwhy.hub.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: {{ include "gpuwhy.hub.port" . }}}
      from:
        {{- include "gpuwhy.prometheusPeer" . | nindent 8 }}
        {{- with $policy.from }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
{{- end }}
