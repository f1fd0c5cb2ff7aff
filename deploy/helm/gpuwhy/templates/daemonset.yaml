{{- $hasAppArmorField := semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
{{- $image := include "gpuwhy.image" . }}
{{- /* SELinux lets a confined pod write to no folder of the node. */}}
{{- $stateOnNode := and .Values.jobDiscovery .Values.statePath }}
{{- $nri := include "gpuwhy.nri" . }}
{{- range $awaited := ternary (list false true) (list false) (eq (include "gpuwhy.twoSets" .) "true") }}
{{- with $ }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuwhy.name" . }}{{ if $awaited }}-gpu-operator{{ end }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuwhy.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuwhy.selector" . | nindent 6 }}
      {{- if $awaited }}
      gpuwhy/awaited-by: gpu-operator
      {{- end }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "gpuwhy.labels" . | nindent 8 }}
        {{- if $awaited }}
        gpuwhy/awaited-by: gpu-operator
        {{- end }}
        # A service mesh's proxy connects from inside the pod, so its callers would pass for a local user.
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum }}
        {{- if and .Values.jobDiscovery (not $hasAppArmorField) }}
        container.apparmor.security.beta.kubernetes.io/gpuwhy: unconfined
        {{- end }}
        {{- if $nri }}
        nvidia.cdi.k8s.io/container.wait-for-nri: management.nvidia.com/gpu=all
        nvidia.cdi.k8s.io/container.gpuwhy: management.nvidia.com/gpu=all
        {{- end }}
        {{- merge (dict "linkerd.io/inject" "disabled") (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      # NVML lists only the processes of the caller's PID namespace.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- if and .Values.runtimeClassName (not $nri) }}
      runtimeClassName: {{ quote .Values.runtimeClassName }}
      {{- end }}
      {{- range $key := list "priorityClassName" "imagePullSecrets" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- include "gpuwhy.placement" (dict "Values" .Values "awaited" $awaited) | trim | nindent 6 }}
      # A driver upgrade may be waiting. The agent takes two seconds.
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 19473
        runAsGroup: 19473
        fsGroup: 19473
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Until the driver has loaded, NVIDIA's runtime starts containers without NVML, for good.
        - name: wait-for-driver
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sh, -c, "until [ -d /sys/module/nvidia ]; do echo waiting for the NVIDIA driver; sleep 5; done"]
          env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        {{- if $nri }}
        # So does a node whose NRI plugin has yet to start. Each new try of this container asks it anew.
        - name: wait-for-nri
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sh, -c, "test -e /dev/nvidiactl || { echo the NRI plugin gave no GPU: it has not started, or does not allow this namespace; exit 1; }"]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        {{- end }}
        {{- if $stateOnNode }}
        # Kubernetes makes the folder as root's, whatever fsGroup says.
        - name: own-state
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sh, -c, "chmod 700 /var/lib/gpuwhy && chown 19473:19473 /var/lib/gpuwhy"]
          env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, FOWNER]}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: state, mountPath: /var/lib/gpuwhy}
        {{- end }}
      containers:
        - name: gpuwhy
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --config, /etc/gpuwhy/config.yaml, --external-url, {{ include "gpuwhy.externalUrl" . | quote }}]
          env:
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GPUWHY_HOSTNAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - name: metrics
              containerPort: {{ .Values.port }}
              {{- if .Values.hostPort }}
              hostPort: {{ .Values.port }}
              {{- end }}
          {{- include "gpuwhy.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            privileged: {{ .Values.kernelLog }}
            # A user other than root gets its capabilities from the image's launcher, which then
            # forbids any further gain.
            allowPrivilegeEscalation: {{ or .Values.jobDiscovery .Values.kernelLog }}
            capabilities:
              drop: [ALL]
              {{- if .Values.jobDiscovery }}
              add: [SYS_PTRACE, DAC_READ_SEARCH]
            # The default profiles forbid reading processes outside the container.
            seLinuxOptions: {type: spc_t}
            {{- if $hasAppArmorField }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
              {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/gpuwhy, readOnly: true}
            - {name: state, mountPath: /var/lib/gpuwhy}
            {{- if .Values.web.secretName }}
            - {name: web, mountPath: /etc/gpuwhy-web, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "gpuwhy.name" . }}
        - name: state
          {{- if $stateOnNode }}
          hostPath:
            path: {{ printf "%s/%s_%s" .Values.statePath .Release.Namespace (include "gpuwhy.name" .) | quote }}
            type: DirectoryOrCreate
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with .Values.web.secretName }}
        - name: web
          secret:
            secretName: {{ quote . }}
        {{- end }}
{{- end }}
{{- end }}
