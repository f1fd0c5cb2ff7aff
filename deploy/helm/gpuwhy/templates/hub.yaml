{{- if include "gpuwhy.hub" . }}
{{- $hub := .Values.hub | default dict }}
{{- $name := include "gpuwhy.hub.name" . }}
{{- $port := include "gpuwhy.hub.port" . }}
{{- $replicas := ternary 1 (int $hub.replicas) (kindIs "invalid" $hub.replicas) }}
{{- if and $hub.claimName (gt $replicas 1) }}
{{- fail "Two hubs cannot share a state folder: set hub.replicas to 1, or leave out hub.claimName." }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuwhy.hub.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "gpuwhy.hub.config" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuwhy.hub.labels" . | nindent 4 }}
spec:
  selector: {{- include "gpuwhy.hub.selector" . | nindent 4 }}
  # Each hub has its own history.
  sessionAffinity: ClientIP
  ports:
    - {name: metrics, port: {{ $port }}, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuwhy.hub.labels" . | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels: {{- include "gpuwhy.hub.selector" . | nindent 6 }}
  strategy:
    # With a claim, the old hub must let go of it first. Unlike Recreate, this can be set later.
    rollingUpdate: {{ ternary "{maxSurge: 1, maxUnavailable: 0}" "{maxSurge: 0, maxUnavailable: 1}" (empty $hub.claimName) }}
  template:
    metadata:
      labels:
        {{- include "gpuwhy.hub.labels" . | nindent 8 }}
        # A service mesh's proxy connects from inside the pod, so its callers would pass for a local user.
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
      annotations:
        checksum/config: {{ include "gpuwhy.hub.config" . | sha256sum }}
        {{- merge (dict "linkerd.io/inject" "disabled") ($hub.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- range $key, $value := merge (pick .Values "imagePullSecrets") (pick $hub "nodeSelector" "tolerations" "priorityClassName") }}
      {{- with $value }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gpuwhy.hub.selector" . | nindent 14 }}
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 19473
        runAsGroup: 19473
        fsGroup: 19473
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: hub
          image: {{ include "gpuwhy.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [hub, --config, /etc/gpuwhy/config.yaml]
          env:
            # A password counts only under the hub's own name, and callers use the Service's.
            - {name: GPUWHY_HOSTNAME, value: {{ quote $name }}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          ports:
            - {name: metrics, containerPort: {{ $port }}}
          {{- include "gpuwhy.probes" . | nindent 10 }}
          resources: {{- $hub.resources | default dict | toYaml | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/gpuwhy, readOnly: true}
            - {name: state, mountPath: /var/lib/gpuwhy}
            {{- if .Values.web.secretName }}
            - {name: web, mountPath: /etc/gpuwhy-web, readOnly: true}
            {{- end }}
            {{- if $hub.secretName }}
            - {name: credentials, mountPath: /etc/gpuwhy-hub, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - name: state
          {{- with $hub.claimName }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with .Values.web.secretName }}
        - {name: web, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $hub.secretName }}
        - {name: credentials, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
{{- end }}
