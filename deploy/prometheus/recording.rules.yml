# What the dashboards read. No rule names a scrape job, and `cluster` may be absent.
groups:
  - name: gpuwhy.shown
    rules:
      # While this has data, an empty table of findings means that there are none.
      - record: cluster:gpuwhy_build_info:count
        expr: count by (cluster) (gpuwhy_build_info)

      # When each agent that is down was first missed.
      - record: instance:gpuwhy_agent_silent:since
        expr: |
          (
            instance:gpuwhy_agent_silent:since
            or on (instance) time() + max by (cluster, instance, node) (up == 0)
          )
          and on (instance) (
            up == 0 and on (job, instance) (instance:gpuwhy_agent:down or job_instance:gpuwhy_agent:up)
          )

      # The ranks that those nodes ran, unless their job makes progress on other nodes.
      - record: gpu:gpuwhy_rank_silent:info
        expr: |
          group by (cluster, instance, node, job_id, gpu, rank) (
            gpu:gpuwhy_rank_silent:info
            or last_over_time(gpuwhy_rank_info[5m])
            and on (instance, job_id) last_over_time(gpuwhy_job_running[5m]) == 1
          )
          and on (instance) instance:gpuwhy_agent_silent:since
          unless on (cluster, job_id) (
            gpuwhy_job_running == 1
            unless on (cluster, job_id) (gpuwhy_job_stalled == 1 or gpuwhy_finding_active{severity="critical"})
          )

      # What the alerts say. Then what has none: findings that are muted, or only for information
      # where no hub speaks for the job; and nodes that have been silent for a minute.
      - record: gpu:gpuwhy_finding_shown:info
        expr: |
          group by (cluster, instance, node, code, severity, job_id, gpu, rank, cause) (
            gpu:gpuwhy_finding:current
            or on (instance, code, job_id) label_replace(gpuwhy_finding_muted, "severity", "muted", "", "")
            or on (instance, code, job_id) (
              gpuwhy_finding_active
              unless on (instance, job_id)
              label_replace(group by (agent, job_id) (gpuwhy_hub_judged), "instance", "$1", "agent", "(.*)")
              unless on (cluster, job_id) (gpu:gpuwhy_finding:current{job_id!=""} or gpu:gpuwhy_rank_silent:info)
            )
            or on (instance, code, job_id) label_replace(label_replace(label_replace(
              (
                gpu:gpuwhy_rank_silent:info
                or on (instance) instance:gpuwhy_agent_silent:since
                unless on (instance) gpu:gpuwhy_finding:current{code="node_silent"}
              )
              and on (instance) time() - instance:gpuwhy_agent_silent:since >= 60,
              "code", "node_silent", "", ""), "cause", "node_down", "", ""), "severity", "critical", "", ""
            )
          )

      # When each of those began, with its line of code, and the `page` on which its `id` opens.
      - record: gpu:gpuwhy_finding_shown:since
        expr: |
          max without (url, own) (label_replace(label_join(
            gpu:gpuwhy_finding_shown:info
            * on (instance, code, job_id) group_left () max by (instance, code, job_id) (
              time() - gpuwhy_finding_age_seconds
              or on (instance, code, job_id)
              gpu:gpuwhy_finding_shown:info{code="node_silent"} * on (instance) group_left ()
              max by (instance) (instance:gpuwhy_agent_silent:since)
              or on (instance, code, job_id) gpu:gpuwhy_finding_shown:since
              or on (instance, code, job_id) time() * gpu:gpuwhy_finding_shown:info
            )
            * on (cluster, job_id, code) group_left (location) topk by (cluster, job_id, code) (1,
              job:gpuwhy_finding_location:current
              or on (cluster, job_id, code) gpuwhy_finding_location_info
              or on (cluster, job_id, code) gpu:gpuwhy_finding_shown:info
            )
            * on (instance, code, job_id, cause) group_left (id, url, page) topk by (instance, code, job_id, cause) (1,
              gpu:gpuwhy_finding_detail:info
              or on (instance, code, job_id, cause) gpuwhy_finding_id_info
              or on (instance, code, job_id, cause) gpu:gpuwhy_finding_shown:info
            )
            * on (instance) group_left (own) topk by (instance) (1,
              label_join(gpuwhy_web_info, "own", "", "url")
              or on (instance) label_replace(gpu:gpuwhy_finding_shown:info, "own", "http://$1", "instance", "(.*)")
            ),
            "page", " ", "url", "page", "own"), "page", "$1", "page", " *([^ ]+).*"
          ))

  # Sums for the Fleet dashboard, so that it never touches a series per GPU.
  # `max by` counts a node once even if two jobs scrape it.
  - name: gpuwhy.fleet
    # The dashboard adds up these samples into GPU-hours: if you change the interval, change
    # RULE_INTERVAL_SECONDS in dashboards/fleet.py too.
    interval: 30s
    rules:
      # A target is an agent if it has ever answered as one. The rule reads its own past, so a
      # dead agent stays listed until it is removed from the scrape configuration.
      - record: job_instance:gpuwhy_agent:up
        expr: |
          max by (cluster, job, instance) (up)
          and on (job, instance)
          (gpuwhy_build_info or last_over_time(job_instance:gpuwhy_agent:up[1h]))

      - record: fleet:gpuwhy_simulated:max
        expr: max by (cluster) (gpuwhy_simulated)

      - record: fleet:gpuwhy_gpu_up:sum
        expr: sum by (cluster) (max by (cluster, instance, gpu) (gpuwhy_gpu_up))

      - record: fleet:gpuwhy_gpu_up:count
        expr: count by (cluster) (max by (cluster, instance, gpu) (gpuwhy_gpu_up))

      - record: fleet:gpuwhy_gpu_utilization_ratio:avg
        expr: avg by (cluster) (max by (cluster, instance, gpu) (gpuwhy_gpu_utilization_ratio))

      - record: fleet:gpuwhy_gpu_power_watts:sum
        expr: sum by (cluster) (max by (cluster, instance, gpu) (gpuwhy_gpu_power_watts))

      - record: instance:gpuwhy_gpu_utilization_ratio:avg
        expr: avg by (cluster, instance) (gpuwhy_gpu_utilization_ratio)

      - record: instance:gpuwhy_gpu_temperature_celsius:max
        expr: max by (cluster, instance) (gpuwhy_gpu_temperature_celsius{sensor="core"})

      # A finding has a series for each culprit, and counts once.
      - record: instance_severity:gpuwhy_finding_active:count
        expr: |
          count by (cluster, instance, severity) (
            group by (cluster, instance, severity, code, job_id) (gpu:gpuwhy_finding_shown:info)
          )

      - record: code_severity:gpuwhy_finding_active:nodes
        expr: |
          count by (cluster, code, severity) (group by (cluster, instance, severity, code) (gpu:gpuwhy_finding_shown:info))

      # GPU-seconds a second, which is a number of GPUs. Zeros are left out, so a healthy node
      # adds no series. Three minutes hold two samples at Prometheus's default scrape interval.
      - record: instance_code:gpuwhy_finding_gpu_seconds:rate3m
        expr: max by (cluster, instance, code) (rate(gpuwhy_finding_gpu_seconds_total[3m]) > 0)

      - record: code:gpuwhy_finding_gpu_seconds:rate3m
        expr: sum by (cluster, code) (instance_code:gpuwhy_finding_gpu_seconds:rate3m)

      # The part of that which is really lost.
      - record: instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m
        expr: max by (cluster, instance, code) (rate(gpuwhy_finding_lost_gpu_seconds_total[3m]) > 0)

      # An agent that only sees its ranks wait calls that a straggler. This has what stopped the job.
      - record: instance_code:gpuwhy_finding_awaited:info
        expr: |
          topk by (instance) (1,
            group by (cluster, instance, job_id) (last_over_time(gpuwhy_finding_active{code="straggler"}[3m]))
            * on (cluster, job_id) group_left (code) topk by (cluster, job_id) (1, last_over_time(
              gpu:gpuwhy_finding_shown:info{code=~"collective_hang|collective_stall|job_stuck|node_silent"}[3m]
            ))
          )

      - record: code:gpuwhy_finding_lost_gpu_seconds:rate3m
        expr: |
          sum by (cluster, code) (
            instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m{code="straggler"}
            * on (instance) group_left (code, job_id) instance_code:gpuwhy_finding_awaited:info
            or instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m{code!="straggler"}
            or instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m{code="straggler"}
            unless on (instance) instance_code:gpuwhy_finding_awaited:info
          )

      # Ports that have been up since boot and are down. The others add no series.
      - record: instance_device_port:gpuwhy_network_port:down
        expr: |
          group by (cluster, instance, device, port) (gpuwhy_network_port_up < gpuwhy_network_port_was_up)

      - record: fleet:gpuwhy_network_port_receive_bytes:rate3m
        expr: |
          sum by (cluster) (max by (cluster, instance, device, port) (rate(gpuwhy_network_port_receive_bytes_total[3m])))

      - record: fleet:gpuwhy_network_port_transmit_bytes:rate3m
        expr: |
          sum by (cluster) (max by (cluster, instance, device, port) (rate(gpuwhy_network_port_transmit_bytes_total[3m])))

      - record: profile:gpuwhy_mig_instances:count
        expr: count by (cluster, profile) (group by (cluster, instance, gpu, gpu_instance, profile) (gpuwhy_mig_info))

      - record: profile:gpuwhy_mig_instances:in_use
        expr: |
          sum by (cluster, profile) (
            max by (cluster, instance, gpu, gpu_instance, profile) (gpuwhy_mig_processes) > bool 0
          )
