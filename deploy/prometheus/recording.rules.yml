# What the Fleet dashboard reads, so that it never touches a series per GPU.
# No rule names a scrape job. `max by` counts a node once even if two jobs scrape it.
groups:
  - name: gpuwhy.fleet
    # The dashboard adds up these samples into GPU-hours: if you change the interval, change
    # RULE_INTERVAL_SECONDS in dashboards/fleet.py too.
    interval: 30s
    rules:
      # A target is an agent if it has ever answered as one. The rule reads its own past, so a
      # dead agent stays listed until it is removed from the scrape configuration.
      - record: job_instance:gpuwhy_agent:up
        expr: |
          max by (job, instance) (up)
          and on (job, instance)
          (gpuwhy_build_info or last_over_time(job_instance:gpuwhy_agent:up[1h]))

      - record: fleet:gpuwhy_simulated:max
        expr: max(gpuwhy_simulated)

      - record: fleet:gpuwhy_gpu_up:sum
        expr: sum(max by (instance, gpu) (gpuwhy_gpu_up))

      - record: fleet:gpuwhy_gpu_up:count
        expr: count(max by (instance, gpu) (gpuwhy_gpu_up))

      - record: fleet:gpuwhy_gpu_utilization_ratio:avg
        expr: avg(max by (instance, gpu) (gpuwhy_gpu_utilization_ratio))

      - record: fleet:gpuwhy_gpu_power_watts:sum
        expr: sum(max by (instance, gpu) (gpuwhy_gpu_power_watts))

      - record: instance:gpuwhy_gpu_utilization_ratio:avg
        expr: avg by (instance) (gpuwhy_gpu_utilization_ratio)

      - record: instance:gpuwhy_gpu_temperature_celsius:max
        expr: max by (instance) (gpuwhy_gpu_temperature_celsius{sensor="core"})

      # A finding has a series for each culprit, and counts once.
      - record: instance_severity:gpuwhy_finding_active:count
        expr: |
          count by (instance, severity) (
            group by (instance, severity, code, job_id) (gpuwhy_finding_active)
          )

      - record: code_severity:gpuwhy_finding_active:nodes
        expr: |
          count by (code, severity) (group by (instance, severity, code) (gpuwhy_finding_active))

      # GPU-seconds a second, which is a number of GPUs. Zeros are left out, so a healthy node
      # adds no series. Three minutes hold two samples at Prometheus's default scrape interval.
      - record: instance_code:gpuwhy_finding_gpu_seconds:rate3m
        expr: max by (instance, code) (rate(gpuwhy_finding_gpu_seconds_total[3m]) > 0)

      - record: code:gpuwhy_finding_gpu_seconds:rate3m
        expr: sum by (code) (instance_code:gpuwhy_finding_gpu_seconds:rate3m)

      # The part of that which is really lost.
      - record: instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m
        expr: max by (instance, code) (rate(gpuwhy_finding_lost_gpu_seconds_total[3m]) > 0)

      - record: code:gpuwhy_finding_lost_gpu_seconds:rate3m
        expr: sum by (code) (instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m)

      # Ports that have been up since boot and are down. The others add no series.
      - record: instance_device_port:gpuwhy_network_port:down
        expr: |
          group by (instance, device, port) (gpuwhy_network_port_up < gpuwhy_network_port_was_up)

      - record: fleet:gpuwhy_network_port_receive_bytes:rate3m
        expr: |
          sum(max by (instance, device, port) (rate(gpuwhy_network_port_receive_bytes_total[3m])))

      - record: fleet:gpuwhy_network_port_transmit_bytes:rate3m
        expr: |
          sum(max by (instance, device, port) (rate(gpuwhy_network_port_transmit_bytes_total[3m])))

      - record: profile:gpuwhy_mig_instances:count
        expr: count by (profile) (group by (instance, gpu, gpu_instance, profile) (gpuwhy_mig_info))

      - record: profile:gpuwhy_mig_instances:in_use
        expr: |
          sum by (profile) (
            max by (instance, gpu, gpu_instance, profile) (gpuwhy_mig_processes) > bool 0
          )
