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
        # A tenant can give a pod any label, but Kubernetes sets this one of a namespace.
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ include "gpuwhy.prometheusNamespace" . | quote }}
          podSelector:
            matchLabels:
              app.kubernetes.io/name: {{ include "gpuwhy.prometheusName" . | quote }}
        {{- with $policy.from }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- if .Values.hostPort }}
        {{- range $policy.hostPortFrom | default (list "0.0.0.0/0" "::/0") }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
        {{- end }}
{{- end }}
