# Routing for gpuwhy's alerts. To send them elsewhere, replace `receivers` with one from examples/.
templates:
  - gpuwhy.tmpl

route:
  receiver: ticket
  # One notification for each problem of a job, however many nodes and GPUs report it.
  group_by: [cluster, alertname, job_id]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 24h
  routes:
    - matchers: ['severity="critical"']
      receiver: page
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 4h
      routes: &regrouping
        # What a job's owner can mend goes to them. The rest, the node and the network among it,
        # goes to the operators: `page` and `ticket`.
        - matchers: ['blame=~"job|scheduler"', 'user!=""', 'user!="unknown"']
          receiver: owner
          routes:
            # A stuck job is one incident, whether it is a hang or a stall.
            - &stuck
              matchers: ['code=~"collective_stall|collective_hang"', 'job_id!=""']
              group_by: [cluster, job_id]
        - *stuck
        # A rack that loses power is one incident.
        - matchers: ['code=~"agent_down|node_silent|no_agent"']
          group_by: [cluster, alertname]
        # What belongs to no job belongs to its node.
        - matchers: ['job_id=""']
          group_by: [cluster, alertname, instance]
    - matchers: ['severity="info"']
      receiver: nobody
    # The job is dead, so nothing is gained by waiting for more.
    - matchers: ['code="job_failed"']
      group_wait: 10s
      routes: *regrouping
    - receiver: ticket
      routes: *regrouping

# The hub gives one alert for a job on many nodes. Without it, these rules leave the culprit's own.
inhibit_rules:
  # A hang or a death, over what may only follow from it on the job's other nodes.
  - source_matchers:
      - code=~"collective_stall|collective_hang|node_silent"
      - severity="critical"
      - &first_hand cause!~"silent_stall|unknown_wait|startup_wait|remote_rank|terminated|network_error|peer_closed|slower_elsewhere|slower_steps"
      - job_id!=""
    target_matchers:
      - &second_hand cause=~"silent_stall|unknown_wait|startup_wait|remote_rank|terminated|network_error|peer_closed|slower_elsewhere|slower_steps"
    equal: [cluster, job_id]
  - source_matchers: ['code="job_failed"', *first_hand, 'job_id!=""']
    target_matchers: [*second_hand]
    equal: [cluster, job_id]
  # A ticket about a stuck or slow node, over the others' tickets. If they page, that goes out.
  - source_matchers: ['code=~"job_stuck|job_slowdown|thermal_throttle|power_brake|clocks_limited|straggler|host_pressure|input_starved|nvlink_down|nvlink_errors|pcie_degraded|network_down|network_errors"', 'cause!~"disk_full|shm_full"', *first_hand, 'job_id!=""']
    target_matchers: ['code=~"straggler|job_slowdown"', *second_hand]
    equal: [cluster, job_id]
  # A hang ends in a timeout or a death.
  - source_matchers: ['code="collective_hang"', *first_hand, 'job_id!=""']
    target_matchers: ['code=~"collective_stall|job_failed|job_error"']
    equal: [cluster, job_id]
  - source_matchers: ['code="collective_hang"', 'job_id!=""']
    target_matchers: ['code=~"collective_stall|job_failed|job_error"', *second_hand]
    equal: [cluster, job_id]
  # A job that waits, or has died, looks slow or idle everywhere.
  - source_matchers: ['code=~"collective_stall|collective_hang|node_silent|job_failed"', 'job_id!=""']
    target_matchers: ['code=~"job_stuck|job_idle|straggler|nvlink_unused|communication_bound|input_starved|job_slowdown"']
    equal: [cluster, job_id]
  # The hub has paged for this node already, and said which job it ran.
  - source_matchers: ['code="node_silent"']
    target_matchers: ['code="agent_down"']
    equal: [cluster, instance]
  # The other nodes wait for a broken GPU or port, which has already paged.
  - source_matchers: &broken ['code=~"network_down|gpu_lost|gpu_needs_reset|memory_errors|xid_error"', 'severity="critical"', 'job_id!=""']
    target_matchers: ['code="collective_hang"']
    equal: [cluster, job_id]
  - source_matchers: *broken
    target_matchers: [*second_hand]
    equal: [cluster, job_id]
  # They also wait for a slow GPU. A rank that is stuck still pages.
  - source_matchers: ['code=~"thermal_throttle|power_brake"', 'job_id!=""']
    target_matchers: ['code=~"straggler|input_starved|communication_bound"']
    equal: [cluster, job_id]
  # Nodes that wait for a slow one seem bound by their exchange.
  - source_matchers: ['code=~"straggler|job_slowdown"', 'job_id!=""']
    target_matchers: ['code="communication_bound"']
    equal: [cluster, job_id]
  # The driver's finding says why the GPUs cannot be read.
  - source_matchers: ['code=~"driver_unavailable|driver_unresponsive|gpu_lost|xid_error"', 'severity="critical"']
    target_matchers: ['code=~"collector_failing|stale_data"', 'collector="nvml"']
    equal: [cluster, instance]
  # A blocked collector is one ticket, not two.
  - source_matchers: ['code="stale_data"']
    target_matchers: ['code="collector_failing"']
    equal: [cluster, instance, collector]

receivers:
  - name: page
    webhook_configs:
      - url: http://127.0.0.1:5001/page
  - name: ticket
    webhook_configs:
      - url: http://127.0.0.1:5001/ticket
  - name: owner  # each alert has the label `user`
    webhook_configs:
      - url: http://127.0.0.1:5001/owner
  - name: nobody
