{{- /* GKE admits pods of the system's priority classes only to a namespace with a quota for them. */}}
{{- if and (hasPrefix "system-" (.Values.priorityClassName | default "")) (contains "-gke" .Capabilities.KubeVersion.Version) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "gpuwhy.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuwhy.labels" . | nindent 4 }}
spec:
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
