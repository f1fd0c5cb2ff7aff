# The numbers in an alert's text. The cause is one that the rules do not know, as from a newer agent.
rule_files: [../../deploy/prometheus/findings.rules.yml]
evaluation_interval: 1m

tests:
  - name: thermal_throttle
    interval: 1m
    input_series:
      - series: gpuwhy_finding_active{instance="a:1", node="dgx", gpu="1", job_id="j", code="thermal_throttle", severity="warning", cause="new"}
        values: 1x3
      - series: gpuwhy_finding_id_info{instance="a:1", node="dgx", gpu="1", job_id="j", code="thermal_throttle", severity="warning", cause="new", id="5f0c"}
        values: 1x3
      - {series: 'gpuwhy_gpu_info{instance="a:1", gpu="1", model="H100", pci_bus_id="0000:1a:00.0"}', values: 1x3}
      - {series: 'gpuwhy_gpu_clock_hertz{instance="a:1", gpu="1", clock="sm"}', values: 495000000x3}
      - {series: 'gpuwhy_gpu_clock_hertz{instance="a:1", gpu="1", clock="memory"}', values: 2619000000x3}
      - {series: 'gpuwhy_gpu_clock_max_hertz{instance="a:1", gpu="1", clock="memory"}', values: 2619000000x3}
      - {series: 'gpuwhy_gpu_clock_max_hertz{instance="a:1", gpu="1", clock="sm"}', values: 1980000000x3}
      - {series: 'gpuwhy_gpu_power_watts{instance="a:1", gpu="1"}', values: 280x3}
      - {series: 'gpuwhy_gpu_power_limit_watts{instance="a:1", gpu="1"}', values: 500x3}
      - {series: 'gpuwhy_gpu_power_default_limit_watts{instance="a:1", gpu="1"}', values: 700x3}
      - {series: 'gpuwhy_gpu_temperature_celsius{instance="a:1", gpu="1", sensor="core"}', values: 88x3}
      - {series: 'gpuwhy_gpu_temperature_celsius{instance="a:1", gpu="1", sensor="memory"}', values: 91x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuwhyThermalThrottle
        exp_alerts:
          - exp_labels: {blame: unknown, instance: "a:1", node: dgx, gpu: "1", job_id: j, code: thermal_throttle, severity: warning, cause: new}
            exp_annotations:
              summary: "Heat is slowing a GPU: GPU 1, node dgx, job j"
              description: |-
                On node dgx. GPU 1: H100 at 0000:1a:00.0. SM clock 495 MHz of at most 1980 MHz. Power 280 W. Limit 500 W. Default limit 700 W. Core 88 °C. Memory 91 °C.
                Likely cause: new, which these rules are too old to explain.
                Next step: Read the runbook, and update the rules with `gpuwhy assets`.
                Evidence and PIDs: http://a:1/#5f0c or `gpuwhy doctor` on the node.
              finding_url: http://a:1/#5f0c
              runbook_url: http://a:1/runbooks/thermal_throttle
              dashboard_url: http://localhost:3000/d/gpuwhy-node?var-instance=a%3A1

  - name: xid_error
    interval: 1m
    input_series:
      - series: gpuwhy_finding_active{instance="a:1", node="dgx", gpu="1", job_id="j", code="xid_error", severity="warning", cause="new"}
        values: 1x3
      - series: gpuwhy_finding_id_info{instance="a:1", node="dgx", gpu="1", job_id="j", code="xid_error", severity="warning", cause="new", id="5f0c"}
        values: 1x3
      - {series: 'gpuwhy_gpu_last_xid{instance="a:1", gpu="1"}', values: 154x3}
      - {series: 'gpuwhy_gpu_xid_errors_total{instance="a:1", gpu="1", xid="79"}', values: 1x3}
      - {series: 'gpuwhy_gpu_xid_errors_total{instance="a:1", gpu="1", xid="154"}', values: 1x3}
      - {series: 'gpuwhy_gpu_xid_errors_total{instance="a:1", gpu="1", xid="13"}', values: 0x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuwhyXidError
        exp_alerts:
          - exp_labels: {blame: unknown, instance: "a:1", node: dgx, gpu: "1", job_id: j, code: xid_error, severity: warning, cause: new}
            exp_annotations:
              summary: "The driver reported a GPU fault: GPU 1, node dgx, job j"
              description: |-
                On node dgx. Latest: Xid 154. Xids since the agent started: 154, 79.
                Likely cause: new, which these rules are too old to explain.
                Next step: Read the runbook, and update the rules with `gpuwhy assets`.
                Evidence and PIDs: http://a:1/#5f0c or `gpuwhy doctor` on the node.
              finding_url: http://a:1/#5f0c
              runbook_url: http://a:1/runbooks/xid_error
              dashboard_url: http://localhost:3000/d/gpuwhy-node?var-instance=a%3A1

  - name: nvlink_unused
    interval: 1m
    input_series:
      - series: gpuwhy_finding_active{instance="a:1", node="dgx", gpu="1", job_id="j", code="nvlink_unused", severity="warning", cause="new"}
        values: 1x3
      - series: gpuwhy_finding_id_info{instance="a:1", node="dgx", gpu="1", job_id="j", code="nvlink_unused", severity="warning", cause="new", id="5f0c"}
        values: 1x3
      - {series: 'gpuwhy_rank_info{instance="a:1", gpu="1", job_id="j", rank="0"}', values: 1x3}
      - {series: 'gpuwhy_pcie_transmit_bytes_total{instance="a:1", gpu="1"}', values: 0+240000000000x3}
      - {series: 'gpuwhy_pcie_width_lanes{instance="a:1", gpu="1"}', values: 16x3}
      - {series: 'gpuwhy_nvlink_transmit_bytes_total{instance="a:1", gpu="1", link="0"}', values: 5x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuwhyNvlinkUnused
        exp_alerts:
          - exp_labels: {blame: unknown, instance: "a:1", node: dgx, gpu: "1", job_id: j, code: nvlink_unused, severity: warning, cause: new}
            exp_annotations:
              summary: "A job does not use NVLink: GPU 1, node dgx, job j"
              description: |-
                On node dgx. Each GPU sends 4.0 GB/s over PCIe. Narrowest PCIe link: x16. Each sends 0.0 GB/s over NVLink.
                Likely cause: new, which these rules are too old to explain.
                Next step: Read the runbook, and update the rules with `gpuwhy assets`.
                Evidence and PIDs: http://a:1/#5f0c or `gpuwhy doctor` on the node.
              finding_url: http://a:1/#5f0c
              runbook_url: http://a:1/runbooks/nvlink_unused
              dashboard_url: http://localhost:3000/d/gpuwhy-job?var-job_id=j

  - name: input_starved
    interval: 1m
    input_series:
      - series: gpuwhy_finding_active{instance="a:1", node="dgx", gpu="1", job_id="j", code="input_starved", severity="warning", cause="new"}
        values: 1x3
      - series: gpuwhy_finding_id_info{instance="a:1", node="dgx", gpu="1", job_id="j", code="input_starved", severity="warning", cause="new", id="5f0c"}
        values: 1x3
      - {series: 'gpuwhy_rank_info{instance="a:1", gpu="1", job_id="j", rank="0"}', values: 1x3}
      - {series: 'gpuwhy_gpu_utilization_ratio{instance="a:1", gpu="1"}', values: 0.25x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuwhyInputStarved
        exp_alerts:
          - exp_labels: {blame: unknown, instance: "a:1", node: dgx, gpu: "1", job_id: j, code: input_starved, severity: warning, cause: new}
            exp_annotations:
              summary: "A job's GPUs wait for input: GPU 1, node dgx, job j"
              description: |-
                On node dgx. Mean utilisation 25%.
                Likely cause: new, which these rules are too old to explain.
                Next step: Read the runbook, and update the rules with `gpuwhy assets`.
                Evidence and PIDs: http://a:1/#5f0c or `gpuwhy doctor` on the node.
              finding_url: http://a:1/#5f0c
              runbook_url: http://a:1/runbooks/input_starved
              dashboard_url: http://localhost:3000/d/gpuwhy-job?var-job_id=j

  - name: nvlink_down
    interval: 1m
    input_series:
      - series: gpuwhy_finding_active{instance="a:1", node="dgx", gpu="1", job_id="j", code="nvlink_down", severity="warning", cause="new"}
        values: 1x3
      - series: gpuwhy_finding_id_info{instance="a:1", node="dgx", gpu="1", job_id="j", code="nvlink_down", severity="warning", cause="new", id="5f0c"}
        values: 1x3
      - {series: 'gpuwhy_nvlink_up{instance="a:1", gpu="1", link="0"}', values: 1x3}
      - {series: 'gpuwhy_nvlink_up{instance="a:1", gpu="1", link="4"}', values: 0x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuwhyNvlinkDown
        exp_alerts:
          - exp_labels: {blame: unknown, instance: "a:1", node: dgx, gpu: "1", job_id: j, code: nvlink_down, severity: warning, cause: new}
            exp_annotations:
              summary: "An NVLink is down: GPU 1, node dgx, job j"
              description: |-
                On node dgx. Links down: 4.
                Likely cause: new, which these rules are too old to explain.
                Next step: Read the runbook, and update the rules with `gpuwhy assets`.
                Evidence and PIDs: http://a:1/#5f0c or `gpuwhy doctor` on the node.
              finding_url: http://a:1/#5f0c
              runbook_url: http://a:1/runbooks/nvlink_down
              dashboard_url: http://localhost:3000/d/gpuwhy-node?var-instance=a%3A1

  - name: nvlink_errors
    interval: 1m
    input_series:
      - series: gpuwhy_finding_active{instance="a:1", node="dgx", gpu="1", job_id="j", code="nvlink_errors", severity="warning", cause="new"}
        values: 1x3
      - series: gpuwhy_finding_id_info{instance="a:1", node="dgx", gpu="1", job_id="j", code="nvlink_errors", severity="warning", cause="new", id="5f0c"}
        values: 1x3
      - {series: 'gpuwhy_nvlink_errors_total{instance="a:1", gpu="1", link="0", type="crc"}', values: 9x3}
      - {series: 'gpuwhy_nvlink_errors_total{instance="a:1", gpu="1", link="2", type="crc"}', values: 0+50x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuwhyNvlinkErrors
        exp_alerts:
          - exp_labels: {blame: unknown, instance: "a:1", node: dgx, gpu: "1", job_id: j, code: nvlink_errors, severity: warning, cause: new}
            exp_annotations:
              summary: "NVLink errors are rising: GPU 1, node dgx, job j"
              description: |-
                On node dgx. Links with new errors: 2.
                Likely cause: new, which these rules are too old to explain.
                Next step: Read the runbook, and update the rules with `gpuwhy assets`.
                Evidence and PIDs: http://a:1/#5f0c or `gpuwhy doctor` on the node.
              finding_url: http://a:1/#5f0c
              runbook_url: http://a:1/runbooks/nvlink_errors
              dashboard_url: http://localhost:3000/d/gpuwhy-node?var-instance=a%3A1

  - name: pcie_degraded
    interval: 1m
    input_series:
      - series: gpuwhy_finding_active{instance="a:1", node="dgx", gpu="1", job_id="j", code="pcie_degraded", severity="warning", cause="new"}
        values: 1x3
      - series: gpuwhy_finding_id_info{instance="a:1", node="dgx", gpu="1", job_id="j", code="pcie_degraded", severity="warning", cause="new", id="5f0c"}
        values: 1x3
      - {series: 'gpuwhy_pcie_width_lanes{instance="a:1", gpu="1"}', values: 4x3}
      - {series: 'gpuwhy_pcie_max_width_lanes{instance="a:1", gpu="1"}', values: 16x3}
      - {series: 'gpuwhy_pcie_generation{instance="a:1", gpu="1"}', values: 3x3}
      - {series: 'gpuwhy_pcie_max_generation{instance="a:1", gpu="1"}', values: 5x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuwhyPcieDegraded
        exp_alerts:
          - exp_labels: {blame: unknown, instance: "a:1", node: dgx, gpu: "1", job_id: j, code: pcie_degraded, severity: warning, cause: new}
            exp_annotations:
              summary: "A GPU's PCIe link is degraded: GPU 1, node dgx, job j"
              description: |-
                On node dgx. Width x4. Best width x16. Generation 3. Best generation 5.
                Likely cause: new, which these rules are too old to explain.
                Next step: Read the runbook, and update the rules with `gpuwhy assets`.
                Evidence and PIDs: http://a:1/#5f0c or `gpuwhy doctor` on the node.
              finding_url: http://a:1/#5f0c
              runbook_url: http://a:1/runbooks/pcie_degraded
              dashboard_url: http://localhost:3000/d/gpuwhy-node?var-instance=a%3A1

  - name: memory_errors
    interval: 1m
    input_series:
      - series: gpuwhy_finding_active{instance="a:1", node="dgx", gpu="1", job_id="j", code="memory_errors", severity="warning", cause="new"}
        values: 1x3
      - series: gpuwhy_finding_id_info{instance="a:1", node="dgx", gpu="1", job_id="j", code="memory_errors", severity="warning", cause="new", id="5f0c"}
        values: 1x3
      - {series: 'gpuwhy_gpu_ecc_errors_total{instance="a:1", gpu="1", type="corrected"}', values: 70x3}
      - {series: 'gpuwhy_gpu_ecc_errors_total{instance="a:1", gpu="1", type="uncorrected"}', values: 2x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuwhyMemoryErrors
        exp_alerts:
          - exp_labels: {blame: unknown, instance: "a:1", node: dgx, gpu: "1", job_id: j, code: memory_errors, severity: warning, cause: new}
            exp_annotations:
              summary: "A GPU's memory is failing: GPU 1, node dgx, job j"
              description: |-
                On node dgx. Uncorrectable errors since the driver loaded: 2.
                Likely cause: new, which these rules are too old to explain.
                Next step: Read the runbook, and update the rules with `gpuwhy assets`.
                Evidence and PIDs: http://a:1/#5f0c or `gpuwhy doctor` on the node.
              finding_url: http://a:1/#5f0c
              runbook_url: http://a:1/runbooks/memory_errors
              dashboard_url: http://localhost:3000/d/gpuwhy-node?var-instance=a%3A1

  - name: memory_growth
    interval: 1m
    input_series:
      - series: gpuwhy_finding_active{instance="a:1", node="dgx", job_id="j", code="memory_growth", severity="warning", cause="new"}
        values: 1x3
      - series: gpuwhy_finding_id_info{instance="a:1", node="dgx", job_id="j", code="memory_growth", severity="warning", cause="new", id="5f0c"}
        values: 1x3
      - {series: 'gpuwhy_job_memory_left_seconds{instance="a:1", job_id="j"}', values: 3120x3}
      - {series: 'gpuwhy_job_memory_left_seconds{instance="b:1", job_id="j"}', values: 60x3}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuwhyMemoryGrowth
        exp_alerts:
          - exp_labels: {blame: unknown, instance: "a:1", node: dgx, job_id: j, code: memory_growth, severity: warning, cause: new}
            exp_annotations:
              summary: "A job will run out of memory: node dgx, job j"
              description: |-
                On node dgx. It runs out in about 52 min.
                Likely cause: new, which these rules are too old to explain.
                Next step: Read the runbook, and update the rules with `gpuwhy assets`.
                Evidence and PIDs: http://a:1/#5f0c or `gpuwhy doctor` on the node.
              finding_url: http://a:1/#5f0c
              runbook_url: http://a:1/runbooks/memory_growth
              dashboard_url: http://localhost:3000/d/gpuwhy-node?var-instance=a%3A1
