image:
  # No image is published. Build the Dockerfile, push it to your registry, and name it here.
  repository: gpuwhy
  tag: ""  # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The agent's configuration, as in docs/configuration.md. The chart sets `listen` and the state folder.
config: {}

port: 19473
# Also serve that port on each node's own addresses, and point the links in alerts there. Whoever can
# reach a node, tenants' pods too, can then read /metrics, usually past the node's own firewall: set
# networkPolicy.hostPortFrom, or a password under `web`. It also takes the port from a gpuwhy service
# on the node, so run only one of the two.
hostPort: false
# Where the links point instead, such as https://$(NODE_NAME).gpus.example.org for a proxy of yours.
# By default http://localhost:PORT, and each alert has the `kubectl port-forward` that opens it.
# With hostPort, http://$(NODE_IP):PORT, or with TLS https://$(NODE_NAME):PORT.
externalUrl: ""

# Who may reach the port. /metrics names every tenant's pods, namespaces and jobs.
# It needs a network plugin that enforces policies; with any other, set a password under `web`.
networkPolicy:
  enabled: true
  # Prometheus's namespace, in which no tenant may start pods, and its pods' app.kubernetes.io/name.
  prometheusNamespace: monitoring
  prometheusName: prometheus
  # More peers, as in a NetworkPolicy, such as the proxy of externalUrl:
  # [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}}]
  from: []
  # With hostPort, the networks that may use it, such as [10.8.0.0/16]. Leave out those of pods and
  # nodes. With none, every address may.
  hostPortFrom: []

# A folder on each node that keeps past incidents and open faults when a pod is replaced. It stays
# after `helm uninstall`. With "", or without jobDiscovery, they go with the pod.
statePath: /var/lib/gpuwhy-pods

# NVIDIA's runtime mounts NVML and every GPU, so the pod claims none. "" if it is the default runtime.
runtimeClassName: nvidia
# Get them from the GPU Operator's NRI plugin instead, in whose mode there is no such runtime class.
# `auto` asks the cluster as Helm installs; with `helm template` or Argo CD, say true. The Operator's
# toolkit.env must name this namespace in NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES, unless it is its own.
nri: auto

# See other pods' jobs and their logs: CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, without AppArmor or
# SELinux confinement. Otherwise only GPUs and their processes' memory are seen.
jobDiscovery: true
# Read /dev/kmsg, which Kubernetes opens only to a privileged container. Xids also come from NVML.
# Turn it on too if the runtime ignores NVIDIA_VISIBLE_DEVICES in unprivileged pods.
kernelLog: false

web:
  # A Secret with web.yml, as in docs/http.md, and the files that it names.
  secretName: ""
  # Whether that file turns TLS on.
  tls: false

# A node without a driver would page. The GPU Operator sets this label; null removes it.
nodeSelector:
  nvidia.com/gpu.present: "true"
# On a node that lacks that label, any of these does as well. Node Feature Discovery sets them.
otherGpuLabels:
  - feature.node.kubernetes.io/pci-10de.present
  - feature.node.kubernetes.io/pci-0302_10de.present
  - feature.node.kubernetes.io/pci-0300_10de.present
# Take the pod off a node while the GPU Operator changes its driver or MIG layout, which an open
# NVML would block. From 26.7 the Operator also waits until the pod has gone, for which those nodes
# get theirs from a second DaemonSet.
leaveForDriverUpgrades: true
# A node that is reserved, in trouble or full must be watched too.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
affinity: {}
podAnnotations: {}
resources:
  requests: {cpu: 20m, memory: 96Mi}
  limits: {cpu: 500m, memory: 512Mi}

# For the Prometheus Operator. `labels` must match your Prometheus's selectors.
podMonitor:
  enabled: false
  labels: {}
  interval: 10s
  # More fields of the endpoint, such as tlsConfig and basicAuth.
  endpoint: {}
prometheusRule:
  enabled: false
  labels: {}
  # Where alerts link to their dashboards, if not at http://localhost:3000.
  grafanaUrl: ""
# The routes and inhibit rules of deploy/alertmanager/alertmanager.yml.
alertmanagerConfig:
  enabled: false
  labels: {}
  # `page`, `ticket` and `owner` (what a job's owner can mend), each as in an AlertmanagerConfig:
  # page: {webhookConfigs: [{url: "https://example.org/page"}]}
  receivers: {}

# One ConfigMap for each dashboard, for Grafana's sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
