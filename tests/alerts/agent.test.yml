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
          - exp_labels: &down {job: mixed, instance: "a:19473", code: agent_down, severity: critical}
            exp_annotations:
              summary: &summary "The gpuwhy agent does not answer: node a:19473"
              description: &description |-
                Prometheus cannot scrape a:19473, so nothing on that node can page.
                Likely cause: The node is down or cut off, or the service has stopped.
                Next step: If the node answers, run `systemctl status gpuwhy` and `journalctl -u gpuwhy -n 50` on it, then `sudo systemctl restart gpuwhy`. If not, look at its console through the BMC.
              runbook_url: http://b:19473/runbooks/agent_down
      - eval_time: 25h
        alertname: GpuwhyAgentDown
        exp_alerts:
          - exp_labels: *down
            exp_annotations:
              summary: *summary
              description: *description
              runbook_url: http://a:19473/runbooks/agent_down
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
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuwhyCollectorFailing, exp_alerts: []}
      - eval_time: 10m
        alertname: GpuwhyCollectorFailing
        exp_alerts:
          - exp_labels: {job: n, instance: "a:1", collector: logs, code: collector_failing, severity: warning}
            exp_annotations:
              summary: "[SIMULATED] The logs collector is failing: node a:1"
              description: |-
                Findings that need the logs collector may be missed on this node.
                Likely cause: The agent lacks a permission, or what it reads is missing or blocked.
                Next step: Read the collector's own error at http://a:1/ or with `gpuwhy doctor` on the node.
              runbook_url: http://a:1/runbooks/collector_failing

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
    alert_rule_test:
      - {eval_time: 5m, alertname: GpuwhyStaleData, exp_alerts: []}
      - eval_time: 10m
        alertname: GpuwhyStaleData
        exp_alerts:
          - exp_labels: {job: n, instance: "a:1", collector: nvml, code: stale_data, severity: warning}
            exp_annotations:
              summary: "The nvml collector returns no new data: node a:1"
              description: |-
                The agent answers, but its nvml collector has returned nothing for five minutes, so silence from this node does not mean health.
                Likely cause: A call is blocked, in the NVIDIA driver or on a network file system.
                Next step: Run `gpuwhy doctor` on the node to see what is blocked. Clear that, then `sudo systemctl restart gpuwhy` if the data does not resume.
              runbook_url: http://a:1/runbooks/stale_data

  - name: in a pod, the links use an agent's own URL, and the next step is kubectl's
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwhy", instance="a:1", namespace="gpus", pod="gpuwhy-x"}', values: 0x10}
      - {series: 'gpuwhy_web_info{job="gpuwhy", instance="b:1", url="https://10.0.0.2:1"}', values: 1x10}
      - {series: 'gpuwhy_collector_up{job="gpuwhy", instance="b:1", collector="logs"}', values: 0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: GpuwhyAgentDown
        exp_alerts:
          - exp_labels: {job: gpuwhy, instance: "a:1", namespace: gpus, pod: gpuwhy-x, code: agent_down, severity: critical}
            exp_annotations:
              summary: "The gpuwhy agent does not answer: node a:1"
              description: |-
                Prometheus cannot scrape a:1, so nothing on that node can page.
                Likely cause: The node is down or cut off, or the service has stopped.
                Next step: Run `kubectl describe pod -n gpus gpuwhy-x`. A pod that stays in Init waits for the node's NVIDIA driver to load. If it is ready, see that the chart's NetworkPolicy admits Prometheus.
              runbook_url: https://10.0.0.2:1/runbooks/agent_down
      - eval_time: 10m
        alertname: GpuwhyCollectorFailing
        exp_alerts:
          - exp_labels: {job: gpuwhy, instance: "b:1", collector: logs, code: collector_failing, severity: warning}
            exp_annotations:
              summary: "The logs collector is failing: node b:1"
              description: |-
                Findings that need the logs collector may be missed on this node.
                Likely cause: The agent lacks a permission, or what it reads is missing or blocked.
                Next step: Read the collector's own error at https://10.0.0.2:1/ or with `gpuwhy doctor` on the node.
              runbook_url: https://10.0.0.2:1/runbooks/collector_failing

  - name: links to localhost come with the command that opens them
    interval: 1m
    input_series:
      - {series: 'up{job="gpuwhy", instance="a:1", namespace="gpus", pod="gpuwhy-a"}', values: 0x10}
      - {series: 'gpuwhy_web_info{instance="b:1", namespace="gpus", pod="gpuwhy-b", url="http://localhost:9400"}', values: 1x10}
      - {series: 'gpuwhy_web_info{instance="c:1", namespace="gpus", pod="gpuwhy-c", url="http://localhost:9400"}', values: 1x10}
      - {series: 'gpuwhy_collector_up{instance="c:1", collector="logs"}', values: 0x10}
      - {series: 'gpuwhy_collector_last_success_timestamp_seconds{instance="c:1", collector="logs"}', values: 0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: GpuwhyAgentDown
        exp_alerts:
          - exp_labels: {job: gpuwhy, instance: "a:1", namespace: gpus, pod: gpuwhy-a, code: agent_down, severity: critical}
            exp_annotations:
              summary: "The gpuwhy agent does not answer: node a:1"
              description: |-
                Prometheus cannot scrape a:1, so nothing on that node can page.
                Likely cause: The node is down or cut off, or the service has stopped.
                Next step: Run `kubectl describe pod -n gpus gpuwhy-a`. A pod that stays in Init waits for the node's NVIDIA driver to load. If it is ready, see that the chart's NetworkPolicy admits Prometheus. The links open after `kubectl port-forward -n gpus gpuwhy-b 9400`.
              runbook_url: http://localhost:9400/runbooks/agent_down
      - eval_time: 10m
        alertname: GpuwhyCollectorFailing
        exp_alerts:
          - exp_labels: {instance: "c:1", collector: logs, code: collector_failing, severity: warning}
            exp_annotations:
              summary: "The logs collector is failing: node c:1"
              description: |-
                Findings that need the logs collector may be missed on this node.
                Likely cause: The agent lacks a permission, or what it reads is missing or blocked.
                Next step: Read the collector's own error at http://localhost:9400/ or with `gpuwhy doctor` on the node. The links open after `kubectl port-forward -n gpus gpuwhy-c 9400`.
              runbook_url: http://localhost:9400/runbooks/collector_failing
      - eval_time: 10m
        alertname: GpuwhyStaleData
        exp_alerts:
          - exp_labels: {instance: "c:1", collector: logs, code: stale_data, severity: warning}
            exp_annotations:
              summary: "The logs collector returns no new data: node c:1"
              description: |-
                The agent answers, but its logs collector has returned nothing for five minutes, so silence from this node does not mean health.
                Likely cause: A call is blocked, in the NVIDIA driver or on a network file system.
                Next step: Run `gpuwhy doctor` on the node to see what is blocked. Clear that, then `sudo systemctl restart gpuwhy` if the data does not resume. The links open after `kubectl port-forward -n gpus gpuwhy-c 9400`.
              runbook_url: http://localhost:9400/runbooks/stale_data
