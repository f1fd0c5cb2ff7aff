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
        - matchers: ['code="agent_down"']
          group_by: [cluster, alertname]
        # What belongs to no job belongs to its node.
        - matchers: ['job_id=""']
          group_by: [cluster, alertname, instance]
    - matchers: ['severity="info"']
      receiver: nobody
    - receiver: ticket
      routes: *regrouping

# An agent hides symptoms on its own node. These rules do the same across a job's nodes.
inhibit_rules:
  # A waiting job looks slow everywhere.
  - source_matchers: ['code=~"collective_stall|collective_hang"', 'job_id!=""']
    target_matchers: ['code=~"straggler|input_starved|nvlink_unused|communication_bound"']
    equal: [cluster, job_id]
  # The other nodes wait for a broken GPU or port, which has already paged.
  - source_matchers: ['code=~"network_down|gpu_lost|gpu_needs_reset|memory_errors|xid_error"', 'severity="critical"', 'job_id!=""']
    target_matchers: ['code="collective_hang"']
    equal: [cluster, job_id]
  # They also wait for a slow GPU. A rank that is stuck still pages.
  - source_matchers: ['code=~"thermal_throttle|power_brake"', 'job_id!=""']
    target_matchers: ['code=~"straggler|input_starved|communication_bound"']
    equal: [cluster, job_id]
  - source_matchers: ['code=~"thermal_throttle|power_brake"', 'job_id!=""']
    target_matchers: ['code="collective_hang"', 'cause="rank_working"']
    equal: [cluster, job_id]
  # A slowdown that has taken another alert's node and cause. That alert gives the step time too.
  - source_matchers: ['code!="job_slowdown"', 'job_id!=""']
    target_matchers: ['code="job_slowdown"']
    equal: [cluster, job_id, instance, cause]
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
