rule_files: [../../deploy/prometheus/recording.rules.yml]
evaluation_interval: 30s
tests:
  - name: an agent stays listed while it is down, under any job name, and other targets never are
    interval: 1m
    input_series:
      - {series: 'up{job="pods", instance="a"}', values: 1x200}
      - {series: 'gpuwhy_build_info{job="pods", instance="a"}', values: 1x200}
      - {series: 'up{job="pods", instance="dead"}', values: 1x4 0x195}
      - {series: 'gpuwhy_build_info{job="pods", instance="dead"}', values: 1x4 stale}
      - {series: 'up{job="pods", instance="removed"}', values: 1x4 stale}
      - {series: 'gpuwhy_build_info{job="pods", instance="removed"}', values: 1x4 stale}
      - {series: 'up{job="pods", instance="database"}', values: 0x200}
      - {series: 'up{job="node_exporter", instance="a"}', values: 0x200}
    promql_expr_test:
      - expr: job_instance:gpuwhy_agent:up
        eval_time: 3h
        exp_samples:
          - {labels: 'job_instance:gpuwhy_agent:up{job="pods", instance="a"}', value: 1}
          - {labels: 'job_instance:gpuwhy_agent:up{job="pods", instance="dead"}', value: 0}

  - name: each GPU counts once, even if two jobs scrape it, and a lost one has no readings
    interval: 1m
    input_series:
      - {series: 'gpuwhy_simulated{instance="a"}', values: 0x2}
      - {series: 'gpuwhy_simulated{instance="b"}', values: 1x2}
      - {series: 'gpuwhy_gpu_up{job="x", instance="a", gpu="0"}', values: 1x2}
      - {series: 'gpuwhy_gpu_up{job="y", instance="a", gpu="0"}', values: 1x2}
      - {series: 'gpuwhy_gpu_up{job="x", instance="b", gpu="0"}', values: 1x2}
      - {series: 'gpuwhy_gpu_up{job="x", instance="b", gpu="1"}', values: 0x2}
      - {series: 'gpuwhy_gpu_power_watts{job="x", instance="a", gpu="0"}', values: 300x2}
      - {series: 'gpuwhy_gpu_power_watts{job="y", instance="a", gpu="0"}', values: 300x2}
      - {series: 'gpuwhy_gpu_power_watts{job="x", instance="b", gpu="0"}', values: 100x2}
      - {series: 'gpuwhy_gpu_utilization_ratio{job="x", instance="a", gpu="0"}', values: 1x2}
      - {series: 'gpuwhy_gpu_utilization_ratio{job="y", instance="a", gpu="0"}', values: 1x2}
      - {series: 'gpuwhy_gpu_utilization_ratio{job="x", instance="b", gpu="0"}', values: 0.5x2}
      - {series: 'gpuwhy_gpu_temperature_celsius{instance="a", gpu="0", sensor="core"}', values: 60x2}
      - {series: 'gpuwhy_gpu_temperature_celsius{instance="a", gpu="1", sensor="core"}', values: 70x2}
      - {series: 'gpuwhy_gpu_temperature_celsius{instance="a", gpu="1", sensor="memory"}', values: 90x2}
    promql_expr_test:
      - expr: '{__name__=~"(fleet|instance):.+"}'
        eval_time: 1m
        exp_samples:
          - {labels: 'fleet:gpuwhy_simulated:max', value: 1}
          - {labels: 'fleet:gpuwhy_gpu_up:count', value: 3}
          - {labels: 'fleet:gpuwhy_gpu_up:sum', value: 2}
          - {labels: 'fleet:gpuwhy_gpu_power_watts:sum', value: 400}
          - {labels: 'fleet:gpuwhy_gpu_utilization_ratio:avg', value: 0.75}
          - {labels: 'instance:gpuwhy_gpu_utilization_ratio:avg{instance="a"}', value: 1}
          - {labels: 'instance:gpuwhy_gpu_utilization_ratio:avg{instance="b"}', value: 0.5}
          - {labels: 'instance:gpuwhy_gpu_temperature_celsius:max{instance="a"}', value: 70}

  - name: a finding counts once however many culprits it has, and not after it clears
    interval: 1m
    input_series:
      - series: 'gpuwhy_finding_active{instance="a", code="straggler", severity="warning", job_id="1", gpu="0"}'
        values: 1 1 stale
      - series: 'gpuwhy_finding_active{instance="a", code="straggler", severity="warning", job_id="1", gpu="1"}'
        values: 1 1 stale
      - series: 'gpuwhy_finding_active{instance="a", code="straggler", severity="warning", job_id="2", gpu="2"}'
        values: 1 1 stale
      - series: 'gpuwhy_finding_active{instance="b", code="straggler", severity="warning", job_id="2", gpu="0"}'
        values: 1 1 stale
    promql_expr_test:
      - expr: '{__name__=~".+:gpuwhy_finding_active:.+"}'
        eval_time: 1m
        exp_samples:
          - {labels: 'instance_severity:gpuwhy_finding_active:count{instance="a", severity="warning"}', value: 2}
          - {labels: 'instance_severity:gpuwhy_finding_active:count{instance="b", severity="warning"}', value: 1}
          - {labels: 'code_severity:gpuwhy_finding_active:nodes{code="straggler", severity="warning"}', value: 2}
      - expr: '{__name__=~".+:gpuwhy_finding_active:.+"}'
        eval_time: 3m
        exp_samples: []

  - name: a finding that only informs is shown, unless a hub speaks for its job, or two do
    interval: 1m
    input_series:
      - {series: 'gpuwhy_finding_active{instance="a", code="straggler", severity="info", job_id="1"}', values: 1x2}
      - {series: 'gpuwhy_finding_active{instance="a", code="straggler", severity="info", job_id="2"}', values: 1x2}
      - {series: 'gpuwhy_hub_judged{instance="hub1", agent="a", job_id="2"}', values: 1x2}
      - {series: 'gpuwhy_hub_judged{instance="hub2", agent="a", job_id="2"}', values: 1x2}
    promql_expr_test:
      - expr: count by (job_id) (gpu:gpuwhy_finding_shown:since)
        eval_time: 1m
        exp_samples: [{labels: '{job_id="1"}', value: 1}]

  - name: lost time survives a restart of the agent, and a healthy node adds no series
    interval: 1m
    input_series:
      - {series: 'gpuwhy_finding_gpu_seconds_total{instance="a", code="collective_hang"}', values: 0+480x10}
      - {series: 'gpuwhy_finding_gpu_seconds_total{instance="b", code="collective_hang"}', values: 0+240x8 240 480}
      - {series: 'gpuwhy_finding_gpu_seconds_total{instance="c", code="collective_hang"}', values: 500x10}
      - {series: 'gpuwhy_finding_gpu_seconds_total{instance="a", code="straggler"}', values: 0x10}
      - {series: 'gpuwhy_finding_lost_gpu_seconds_total{instance="a", code="job_slowdown"}', values: 0+120x10}
    promql_expr_test:
      - expr: '{__name__=~".+:rate3m"}'
        eval_time: 10m
        exp_samples:
          - {labels: 'instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m{instance="a", code="job_slowdown"}', value: 2}
          - {labels: 'code:gpuwhy_finding_lost_gpu_seconds:rate3m{code="job_slowdown"}', value: 2}
          - {labels: 'instance_code:gpuwhy_finding_gpu_seconds:rate3m{instance="a", code="collective_hang"}', value: 8}
          - {labels: 'instance_code:gpuwhy_finding_gpu_seconds:rate3m{instance="b", code="collective_hang"}', value: 4}
          - {labels: 'code:gpuwhy_finding_gpu_seconds:rate3m{code="collective_hang"}', value: 12}

  - name: a node that waits for a hung one loses its time to the hang
    interval: 1m
    input_series:
      - {series: 'gpuwhy_finding_active{instance="a", code="collective_hang", job_id="1"}', values: 1x4}
      - {series: 'gpuwhy_finding_active{instance="b", code="straggler", job_id="1"}', values: 1x4}
      - {series: 'gpuwhy_finding_active{instance="c", code="straggler", job_id="2"}', values: 1x4}
      - {series: 'gpuwhy_finding_lost_gpu_seconds_total{instance="a", code="collective_hang"}', values: 0+480x4}
      - {series: 'gpuwhy_finding_lost_gpu_seconds_total{instance="b", code="straggler"}', values: 0+240x4}
      - {series: 'gpuwhy_finding_lost_gpu_seconds_total{instance="c", code="straggler"}', values: 0+60x4}
    promql_expr_test:
      - expr: code:gpuwhy_finding_lost_gpu_seconds:rate3m
        eval_time: 4m
        exp_samples:
          - {labels: 'code:gpuwhy_finding_lost_gpu_seconds:rate3m{code="collective_hang"}', value: 12}
          - {labels: 'code:gpuwhy_finding_lost_gpu_seconds:rate3m{code="straggler"}', value: 1}

  - name: a port or a MIG instance counts once, and an uncabled port is not down
    interval: 1m
    input_series:
      - {series: 'gpuwhy_network_port_up{instance="a", device="cut", port="1"}', values: 0x4}
      - {series: 'gpuwhy_network_port_was_up{instance="a", device="cut", port="1"}', values: 1x4}
      - {series: 'gpuwhy_network_port_up{instance="a", device="spare", port="1"}', values: 0x4}
      - {series: 'gpuwhy_network_port_was_up{instance="a", device="spare", port="1"}', values: 0x4}
      - {series: 'gpuwhy_network_port_receive_bytes_total{job="x", instance="a"}', values: 0+600x4}
      - {series: 'gpuwhy_network_port_receive_bytes_total{job="y", instance="a"}', values: 0+600x4}
      - {series: 'gpuwhy_network_port_transmit_bytes_total{instance="a"}', values: 0+60x4}
      - {series: 'gpuwhy_network_port_transmit_bytes_total{instance="b"}', values: 0+60x4}
      - {series: 'gpuwhy_mig_info{gpu_instance="1", profile="3g", mig_uuid="a"}', values: 1x4}
      - {series: 'gpuwhy_mig_info{gpu_instance="1", profile="3g", mig_uuid="b"}', values: 1x4}
      - {series: 'gpuwhy_mig_info{gpu_instance="2", profile="3g", mig_uuid="c"}', values: 1x4}
      - {series: 'gpuwhy_mig_processes{gpu_instance="1", profile="3g"}', values: 3x4}
      - {series: 'gpuwhy_mig_processes{gpu_instance="2", profile="3g"}', values: 0x4}
    promql_expr_test:
      - expr: '{__name__=~".*:gpuwhy_(network|mig)_.*"}'
        eval_time: 4m
        exp_samples:
          - labels: 'instance_device_port:gpuwhy_network_port:down{instance="a", device="cut", port="1"}'
            value: 1
          - {labels: 'fleet:gpuwhy_network_port_receive_bytes:rate3m', value: 10}
          - {labels: 'fleet:gpuwhy_network_port_transmit_bytes:rate3m', value: 2}
          - {labels: 'profile:gpuwhy_mig_instances:count{profile="3g"}', value: 2}
          - {labels: 'profile:gpuwhy_mig_instances:in_use{profile="3g"}', value: 1}
