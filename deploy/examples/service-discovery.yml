# Three ways for Prometheus to find the agents. Keep the one that fits.
# In each, a node that is down stays a target, so that GpuwhyAgentDown can fire.
scrape_configs:
  - job_name: gpuwhy
    scrape_interval: 10s

    # 1. A file, which Prometheus reads again when it changes. From Slurm's partition `gpu`:
    #      sinfo -hN -p gpu -o '- targets: ["%N:19473"]' | sort -u >new && mv new targets/gpuwhy.yml
    file_sd_configs:
      - files: ["targets/gpuwhy*.yml"]

    # 2. DNS, with one SRV record for each node.
    dns_sd_configs:
      - names: [_gpuwhy._tcp.cluster.example]

    # 3. The Helm chart's pods, without the Prometheus Operator. The rest of this file is for them.
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [gpuwhy]}  # in any other, a tenant's pod could pass for an agent
        selectors:
          - {role: pod, label: app.kubernetes.io/name=gpuwhy}
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_node_name]
        regex: (.+)
        target_label: node
      - source_labels: [__meta_kubernetes_pod_node_name]
        regex: (.+)
        target_label: instance
        replacement: ${1}:19473

  # The chart's hub. Give it no `node` label: that of its findings is the culprit's.
  - job_name: gpuwhy-hub
    scrape_interval: 10s
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [gpuwhy]}
        selectors:
          - {role: pod, label: app.kubernetes.io/name=gpuwhy-hub}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
