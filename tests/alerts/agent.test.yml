rule_files: [../../deploy/prometheus/agent.rules.yml]
evaluation_interval: 1m

tests:
  - name: an agent that is down pages for as long as it is, and other exporters do not
    interval: 1m
    input_series:
      - {series: 'up{job="mixed", instance="a:19473"}', values: 1x4 0x1500 1x5}
      - {series: 'gpuwhy_build_info{job="mixed", instance="a:19473"}', values: 1x4 stale}
      - {series: 'up{job="mixed", instance="a:9100"}', values: 1x4 0x1510}
      - {series: 'up{job="mixed", instance="b:19473"}', values: 1x1510}
      - {series: 'gpuwhy_build_info{job="mixed", instance="b:19473"}', values: 1x20 stale}
    alert_rule_test:
      - {eval_time: 6m, alertname: GpuwhyAgentDown, exp_alerts: []}
      - eval_time: 10m
        alertname: GpuwhyAgentDown
        exp_alerts:
          - exp_labels: &down {job: mixed, instance: "a:19473", node: a, code: agent_down, severity: critical}
            exp_annotations:
              summary: &summary "The gpuwhy agent does not answer: node a"
              description: &description |-
                Prometheus cannot scrape a:19473, so nothing on that node can page.
                Likely cause: The node is down or cut off, or the service has stopped.
                Next step: If the node answers, run `systemctl status gpuwhy` and `journalctl -u gpuwhy -n 50` on it, then `sudo systemctl restart gpuwhy`. If not, look at its console through the BMC.
              runbook_url: http://b:19473/runbooks/agent_down
              dashboard_url: http://localhost:3000/d/gpuwhy-node?var-instance=a%3A19473
      - eval_time: 25h
        alertname: GpuwhyAgentDown
        exp_alerts:
          - exp_labels: *down
            exp_annotations:
              summary: *summary
              description: *description
              runbook_url: http://a:19473/runbooks/agent_down
              dashboard_url: http://localhost:3000/d/gpuwhy-node?var-instance=a%3A19473
      - {eval_time: 1508m, alertname: GpuwhyAgentDown, exp_alerts: []}

  - name: a target that never answered counts only in a job called gpuwhy
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwhy", instance="a:19473"}', values: 0x10}
      - {series: 'up{job="node", instance="a:9100"}', values: 0x10}
    promql_expr_test:
      - expr: group by (instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{instance="a:19473"}', value: 1}]

  - name: a collector that keeps failing is a ticket, but not a blip or a release
    interval: 1m
    input_series:
      - {series: 'gpuwhy_collector_up{job="n", instance="a:1", collector="logs"}', values: 1 0x10}
      - {series: 'gpuwhy_collector_up{job="n", instance="a:1", collector="jobs"}', values: 1x7 0x3}
      - {series: 'gpuwhy_simulated{job="n", instance="a:1"}', values: 1x11}
      - {series: 'gpuwhy_collector_up{job="n", instance="b:1", collector="nvml"}', values: 0x11}
      - {series: 'gpuwhy_nvml_released{job="n", instance="b:1"}', values: 1x11}
      - {series: 'fleet:gpuwhy_grafana:info{url="https://grafana"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuwhyCollectorFailing, exp_alerts: []}
      - eval_time: 10m
        alertname: GpuwhyCollectorFailing
        exp_alerts:
          - exp_labels: {job: n, instance: "a:1", node: a, collector: logs, code: collector_failing, severity: warning}
            exp_annotations:
              summary: "[SIMULATED] The logs collector is failing: node a"
              description: |-
                Findings that need the logs collector may be missed on this node.
                Likely cause: The agent lacks a permission, or what it reads is missing or blocked.
                Next step: Read the collector's own error at http://a:1/ or with `gpuwhy doctor` on the node.
              runbook_url: http://a:1/runbooks/collector_failing
              dashboard_url: https://grafana/d/gpuwhy-node?var-instance=a%3A1

  - name: data that stops is a ticket, but not a wrong clock, a release or an agent that is down
    interval: 1m
    input_series:
      - series: 'gpuwhy_collector_last_success_timestamp_seconds{job="n", instance="a:1", collector="nvml"}'
        values: 0+60x2 120x10
      - series: 'gpuwhy_collector_last_success_timestamp_seconds{job="n", instance="late:1", collector="nvml"}'
        values: -3600+60x13
      - series: 'gpuwhy_collector_last_success_timestamp_seconds{job="n", instance="released:1", collector="nvml"}'
        values: 0x13
      - {series: 'gpuwhy_nvml_released{job="n", instance="released:1"}', values: 1x13}
      - series: 'gpuwhy_collector_last_success_timestamp_seconds{job="n", instance="down:1", collector="nvml"}'
        values: 0+60x5 stale
      - {series: 'fleet:gpuwhy_grafana:info{url="https://grafana"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 5m, alertname: GpuwhyStaleData, exp_alerts: []}
      - eval_time: 10m
        alertname: GpuwhyStaleData
        exp_alerts:
          - exp_labels: {job: n, instance: "a:1", node: a, collector: nvml, code: stale_data, severity: warning}
            exp_annotations:
              summary: "The nvml collector returns no new data: node a"
              description: |-
                The agent answers, but its nvml collector has returned nothing for five minutes, so silence from this node does not mean health.
                Likely cause: A call is blocked, in the NVIDIA driver or on a network file system.
                Next step: Run `gpuwhy doctor` on the node to see what is blocked. Clear that, then `sudo systemctl restart gpuwhy` if the data does not resume.
              runbook_url: http://a:1/runbooks/stale_data
              dashboard_url: https://grafana/d/gpuwhy-node?var-instance=a%3A1

  - name: in a pod, the links use an agent's own URL, and the next step is kubectl's
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwhy", instance="a:1", namespace="gpus", pod="gpuwhy-x"}', values: 0x10}
      - {series: 'gpuwhy_web_info{job="gpuwhy", instance="b:1", url="https://10.0.0.2:1"}', values: 1x10}
      - {series: 'gpuwhy_collector_up{job="gpuwhy", instance="b:1", collector="logs"}', values: 0x10}
      - {series: 'fleet:gpuwhy_grafana:info{url="https://grafana"}', values: 1x60}
    alert_rule_test:
      - eval_time: 10m
        alertname: GpuwhyAgentDown
        exp_alerts:
          - exp_labels: {job: gpuwhy, instance: "a:1", node: a, namespace: gpus, pod: gpuwhy-x, code: agent_down, severity: critical}
            exp_annotations:
              summary: "The gpuwhy agent does not answer: node a"
              description: |-
                Prometheus cannot scrape a:1, so nothing on that node can page.
                Likely cause: The node is down or cut off, or the service has stopped.
                Next step: Run `kubectl describe pod -n gpus gpuwhy-x`. A pod that stays in Init waits for the node's NVIDIA driver to load. If it is ready, see that the chart's NetworkPolicy admits Prometheus.
              runbook_url: https://10.0.0.2:1/runbooks/agent_down
              dashboard_url: https://grafana/d/gpuwhy-node?var-instance=a%3A1
      - eval_time: 10m
        alertname: GpuwhyCollectorFailing
        exp_alerts:
          - exp_labels: {job: gpuwhy, instance: "b:1", node: b, collector: logs, code: collector_failing, severity: warning}
            exp_annotations:
              summary: "The logs collector is failing: node b"
              description: |-
                Findings that need the logs collector may be missed on this node.
                Likely cause: The agent lacks a permission, or what it reads is missing or blocked.
                Next step: Read the collector's own error at https://10.0.0.2:1/ or with `gpuwhy doctor` on the node.
              runbook_url: https://10.0.0.2:1/runbooks/collector_failing
              dashboard_url: https://grafana/d/gpuwhy-node?var-instance=b%3A1

  - name: links to localhost come with the command that opens them
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwhy", instance="a:1", namespace="gpus", pod="gpuwhy-a"}', values: 0x10}
      - {series: 'gpuwhy_web_info{instance="b:1", namespace="gpus", pod="gpuwhy-b", url="http://localhost:9400"}', values: 1x10}
      - {series: 'gpuwhy_web_info{instance="c:1", namespace="gpus", pod="gpuwhy-c", url="http://localhost:9400"}', values: 1x10}
      - {series: 'gpuwhy_collector_up{instance="c:1", collector="logs"}', values: 0x10}
      - {series: 'gpuwhy_collector_last_success_timestamp_seconds{instance="c:1", collector="logs"}', values: 0x10}
      - {series: 'fleet:gpuwhy_grafana:info{url="https://grafana"}', values: 1x60}
    alert_rule_test:
      - eval_time: 10m
        alertname: GpuwhyAgentDown
        exp_alerts:
          - exp_labels: {job: gpuwhy, instance: "a:1", node: a, namespace: gpus, pod: gpuwhy-a, code: agent_down, severity: critical}
            exp_annotations:
              summary: "The gpuwhy agent does not answer: node a"
              description: |-
                Prometheus cannot scrape a:1, so nothing on that node can page.
                Likely cause: The node is down or cut off, or the service has stopped.
                Next step: Run `kubectl describe pod -n gpus gpuwhy-a`. A pod that stays in Init waits for the node's NVIDIA driver to load. If it is ready, see that the chart's NetworkPolicy admits Prometheus. The links open after `kubectl port-forward -n gpus gpuwhy-b 9400`.
              runbook_url: http://localhost:9400/runbooks/agent_down
              dashboard_url: https://grafana/d/gpuwhy-node?var-instance=a%3A1
      - eval_time: 10m
        alertname: GpuwhyCollectorFailing
        exp_alerts:
          - exp_labels: {instance: "c:1", node: c, collector: logs, code: collector_failing, severity: warning}
            exp_annotations:
              summary: "The logs collector is failing: node c"
              description: |-
                Findings that need the logs collector may be missed on this node.
                Likely cause: The agent lacks a permission, or what it reads is missing or blocked.
                Next step: Read the collector's own error at http://localhost:9400/ or with `gpuwhy doctor` on the node. The links open after `kubectl port-forward -n gpus gpuwhy-c 9400`.
              runbook_url: http://localhost:9400/runbooks/collector_failing
              dashboard_url: https://grafana/d/gpuwhy-node?var-instance=c%3A1
      - eval_time: 10m
        alertname: GpuwhyStaleData
        exp_alerts:
          - exp_labels: {instance: "c:1", node: c, collector: logs, code: stale_data, severity: warning}
            exp_annotations:
              summary: "The logs collector returns no new data: node c"
              description: |-
                The agent answers, but its logs collector has returned nothing for five minutes, so silence from this node does not mean health.
                Likely cause: A call is blocked, in the NVIDIA driver or on a network file system.
                Next step: Run `gpuwhy doctor` on the node to see what is blocked. Clear that, then `sudo systemctl restart gpuwhy` if the data does not resume. The links open after `kubectl port-forward -n gpus gpuwhy-c 9400`.
              runbook_url: http://localhost:9400/runbooks/stale_data
              dashboard_url: https://grafana/d/gpuwhy-node?var-instance=c%3A1

  - name: a hub that was seen and is down is a ticket, and never an agent; one never started is nothing
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwhy", instance="hub:2", cluster="a&b"}', values: 1x4 0x1600 1x5}
      - {series: 'gpuwhy_hub_info{job="gpuwhy", instance="hub:2", cluster="a&b"}', values: 1x4 stale _x1600 1x5}
      - {series: 'up{job="gpuwhy-hub", instance="127.0.0.1:19474"}', values: 0x1610}
      - {series: 'gpuwhy_build_info{instance="b:1"}', values: 1x1610}
      - {series: 'fleet:gpuwhy_grafana:info{url="https://grafana"}', values: 1x1610}
    alert_rule_test:
      - {eval_time: 8m, alertname: GpuwhyHubDown, exp_alerts: []}
      - eval_time: 26h
        alertname: GpuwhyHubDown
        exp_alerts:
          - exp_labels: {job: gpuwhy, instance: "hub:2", cluster: a&b, code: hub_down, severity: warning}
            exp_annotations:
              summary: The gpuwhy hub does not answer at hub:2
              description: |-
                With no hub, a job on many nodes still pages, but later, and its alert may not name the node at fault.
                Likely cause: The hub has stopped, or its machine is down.
                Next step: Run `systemctl status gpuwhy-hub` on its machine, or `kubectl describe` on its pod.
              runbook_url: http://b:1/runbooks/hub_down
              dashboard_url: https://grafana/d/gpuwhy-fleet?var-cluster=a%26b
      - {eval_time: 1608m, alertname: GpuwhyHubDown, exp_alerts: []}
    promql_expr_test:
      - expr: count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[2d]))
        eval_time: 1608m
        exp_samples: [{labels: '{alertname="GpuwhyHubDown"}', value: 1}]

  - name: a hub's pod that is replaced is nothing, and one that is not is a ticket
    interval: 1m
    input_series:
      - {series: 'gpuwhy_hub_info{instance="10.0.0.1:2"}', values: 1x4 stale}
      - {series: 'gpuwhy_hub_info{instance="10.0.0.2:2"}', values: _x7 1x10 stale}
    promql_expr_test:
      - {expr: 'count(max_over_time(ALERTS{alertstate="firing"}[1h]))', eval_time: 17m, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing", code="hub_down"})', eval_time: 25m, exp_samples: [{value: 1}]}

  - name: a hub that cannot read Prometheus or agents is one ticket
    interval: 1m
    input_series:
      - {series: 'gpuwhy_hub_info{job="h", instance="hub:2"}', values: 1x30}
      - {series: 'gpuwhy_collector_up{job="h", instance="hub:2", collector="agents"}', values: 1x4 0x9 1x16}
      - {series: 'gpuwhy_hub_agents{job="h", instance="hub:2", state="unread"}', values: 0x19 2x10}
      - {series: 'gpuwhy_hub_agents{job="h", instance="hub:2", state="silent"}', values: 1x30}
      - {series: 'fleet:gpuwhy_grafana:info{url="https://grafana"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 8m, alertname: GpuwhyHubBlind, exp_alerts: []}
      - eval_time: 12m
        alertname: GpuwhyHubBlind
        exp_alerts:
          - exp_labels: &blind {job: h, instance: "hub:2", code: hub_blind, severity: warning}
            exp_annotations:
              summary: The gpuwhy hub at hub:2 cannot read Prometheus
              description: &why |-
                The agents that it cannot see alert by themselves, as they do with no hub.
                Likely cause: Its address for Prometheus is wrong, or a firewall or a certificate keeps it from the agents.
                Next step: Read the error at http://hub:2/ or in the hub's log.
              runbook_url: http://hub:2/runbooks/hub_blind
              dashboard_url: https://grafana/d/gpuwhy-fleet
      - eval_time: 30m
        alertname: GpuwhyHubBlind
        exp_alerts:
          - exp_labels: *blind
            exp_annotations:
              summary: The gpuwhy hub at hub:2 cannot read 2 of the agents
              description: *why
              runbook_url: http://hub:2/runbooks/hub_blind
              dashboard_url: https://grafana/d/gpuwhy-fleet
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 12m, exp_samples: [{value: 1}]}

  - name: a GPU node with no agent is a ticket, by whichever exporter shows it
    interval: 1m
    input_series:
      - {series: 'gpuwhy_build_info{job="gpuwhy", instance="a.example:19473"}', values: 1x60}
      - {series: 'gpuwhy_gpu_info{job="gpuwhy", instance="a.example:19473", uuid="GPU-a"}', values: 1x60}
      - {series: 'up{job="gpuwhy", instance="down:19473"}', values: 0x60}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{job="dcgm", instance="10.0.0.1:9400", Hostname="a-pod", UUID="GPU-a"}', values: 40x60}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{job="dcgm", instance="10.0.0.2:9400", Hostname="down", UUID="GPU-d"}', values: 40x60}
      - {series: 'DCGM_FI_DEV_GPU_TEMP{job="dcgm", instance="10.0.0.3:9400", Hostname="b", UUID="GPU-b"}', values: 40x60}
      - {series: 'kube_node_status_capacity{job="ksm", instance="ksm:8080", node="a.example", resource="nvidia_com_gpu"}', values: 8x60}
      - {series: 'kube_node_status_capacity{job="ksm", instance="ksm:8080", node="b.example", resource="nvidia_com_gpu"}', values: 8x60}
      - {series: 'kube_node_status_capacity{job="ksm", instance="ksm:8080", node="c", resource="nvidia_com_mig_1g_10gb"}', values: _x10 7x50}
      - {series: 'kube_node_status_capacity{job="ksm", instance="ksm:8080", node="cpu", resource="nvidia_com_gpu"}', values: 0x60}
      - {series: 'node_pcidevice_info{job="node", instance="a:9100", vendor_id="0x10de", class_id="0x030200"}', values: 1x60}
      - {series: 'node_pcidevice_info{job="node", instance="e:9100", vendor_id="0x10de", class_id="0x030200"}', values: _x10 1x50}
      - {series: 'node_pcidevice_info{job="node", instance="bmc:9100", vendor_id="0x1a03", class_id="0x030000"}', values: 1x60}
      - {series: 'node_pcidevice_info{job="by-address", instance="10.0.0.1:9100", vendor_id="0x10de", class_id="0x030200"}', values: 1x60}
      - {series: 'fleet:gpuwhy_grafana:info{url="https://grafana"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 25m, alertname: GpuwhyNodeWithoutAgent, exp_alerts: []}
      - eval_time: 35m
        alertname: GpuwhyNodeWithoutAgent
        exp_alerts:
          - exp_labels: {node: b, code: no_agent, severity: warning}
            exp_annotations:
              summary: "A GPU node has no gpuwhy agent: node b"
              description: |-
                Another exporter shows GPUs on b, but Prometheus knows of no agent there, so nothing on it can page.
                Likely cause: The agent was never installed there, or the node is missing from the scrape job.
                Next step: Install the agent and add it to the scrape job. In Kubernetes, give the node the label nvidia.com/gpu.present=true.
              runbook_url: http://a.example:19473/runbooks/no_agent
              dashboard_url: https://grafana/d/gpuwhy-fleet
    promql_expr_test:
      - expr: count by (node) (ALERTS{code="no_agent"})
        eval_time: 55m
        exp_samples: [{labels: '{node="b"}', value: 1}, {labels: '{node="c"}', value: 1}, {labels: '{node="e"}', value: 1}]
