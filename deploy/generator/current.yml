# These rules choose between what the agents and the hub say; they diagnose nothing. Each reads
# those above it, and one that reads itself or one below gets its previous result.
# A job is (cluster, job_id); `cluster` may be absent.

# The agents' findings, unless muted. A few failed scrapes do not resolve them.
- record: instance:gpuwhy_finding_active:steady
  expr: |-
    (gpuwhy_finding_active{severity!="info"} or gpuwhy_finding_active{code=~"${UNSENT}"})
    unless gpuwhy_finding_muted
    or (
      instance:gpuwhy_finding_active:steady
      and on (job, instance) (up == 0 and max_over_time(up[5m]) == 1)
    )

# The scrape labels of each agent that a verdict names, also while it is down.
- record: instance:gpuwhy_agent:named
  expr: |-
    topk by (instance) (1, group without (version, python_version) (
      (
        gpuwhy_build_info
        or on (instance) instance:gpuwhy_agent:named
        or on (instance) instance:gpuwhy_agent:down
        or on (instance) last_over_time(gpuwhy_build_info[10m])
      )
      and on (instance)
      label_replace(group by (agent) (gpuwhy_hub_finding_active), "instance", "$$1", "agent", "(.*)")
    ))

# The verdicts, by one hub for each job: one that pages goes first. `instance` becomes the
# culprit's agent, or "${NO_NODE}" if no node is to blame.
- record: gpu:gpuwhy_verdict:given
  expr: |-
    group by (${IDENTITY}, job, hub, id) (label_replace(
      label_replace(
        label_replace(
          gpuwhy_hub_finding_active{severity!="info"} and on (instance, job_id)
          topk by (cluster, job_id) (1,
            2 * gpuwhy_hub_finding_active{severity="critical"} or gpuwhy_hub_finding_active{severity="warning"}
          ),
          "hub", "$$1", "instance", "(.*)"
        ),
        "instance", "$$1", "agent", "(.*)"
      )
      * on (instance) group_left (cluster, job) instance:gpuwhy_agent:named,
      "instance", "${NO_NODE}", "scope", "job"
    ))

# With all the labels that the culprit's agent would give them. A join keeps unknown labels from
# one side only, so they come from each rank's own series; failing that, one verdict a turn.
- record: gpu:gpuwhy_verdict:labelled
  expr: |-
    (gpu:gpuwhy_verdict:labelled and on (${IDENTITY}) gpu:gpuwhy_verdict:given)
    or on (${IDENTITY}) topk by (${IDENTITY}) (1,
      (gpuwhy_rank_info or on (instance) last_over_time(gpuwhy_rank_info[5m]))
      * on (instance, job_id, gpu, rank) group_left (code, severity, cause)
      topk by (instance, job_id, gpu, rank) (1, gpu:gpuwhy_verdict:given)
    )
    or on (${IDENTITY})
    instance:gpuwhy_agent:named * on (instance) group_left (code, severity, job_id, gpu, rank, cause)
    topk by (instance) (1, gpu:gpuwhy_verdict:given unless on (${IDENTITY}) gpu:gpuwhy_verdict:labelled)
    or group without (hub, id) (gpu:gpuwhy_verdict:given{instance="${NO_NODE}"})

# Jobs that ran on a node whose agent is down.
- record: instance:gpuwhy_job:unwatched
  expr: |-
    (last_over_time(gpuwhy_job_running[5m]) == 1 or instance:gpuwhy_job:unwatched)
    and on (job, instance) up == 0

# The verdicts and the findings. `trouble` is alike for those that may tell of the same thing.
- record: gpu:gpuwhy_finding:said
  expr: |-
    label_replace(label_replace(label_replace(
      gpu:gpuwhy_verdict:labelled or on (${IDENTITY}) instance:gpuwhy_finding_active:steady,
      "trouble", "$$1", "code", "(${JOB_WIDE})"),
      "trouble", "slow", "code", "${SLOW}"),
      "trouble", "stopped", "code", "${STOPPED}"
    )

# The hub speaks for the agents of a job that it judges, also over a failed scrape or two, but not
# once it has stopped reading them.
- record: instance:gpuwhy_job:judged
  expr: |-
    label_replace(
      group by (agent, job_id) (
        (gpuwhy_hub_judged or last_over_time(gpuwhy_hub_judged[30s])) unless on (job, instance) (
          gpuwhy_collector_last_success_timestamp_seconds{collector="agents"}
          == gpuwhy_collector_last_success_timestamp_seconds{collector="agents"} offset 2m
        )
      ),
      "instance", "$$1", "agent", "(.*)"
    )

- record: gpu:gpuwhy_finding:heard
  expr: |-
    (gpu:gpuwhy_finding:said and on (${IDENTITY}) gpu:gpuwhy_verdict:given)
    or gpu:gpuwhy_finding:said
    unless (gpu:gpuwhy_finding:said{trouble!=""} and on (instance, job_id) instance:gpuwhy_job:judged)
    # A mute on one of a job's nodes holds for those that wait for it.
    unless (
      (gpu:gpuwhy_finding:said{code=~"${WAITS}"} or gpu:gpuwhy_finding:said{cause=~"${SECOND_HAND}"})
      and on (cluster, job_id) gpuwhy_finding_muted{code=~"${STOPPED}", job_id!=""}
    )
    # What may only follow from another node's trouble gives that node time to speak, and
    # Alertmanager then inhibits it. If that node is down, GpuwhyAgentDown speaks for it.
    unless (
      (
        gpu:gpuwhy_finding:said{cause=~"${SECOND_HAND}"}
        and on (instance, code, job_id) (
          gpuwhy_finding_age_seconds < on (job, instance) group_left () ${HELD_BACK} * gpuwhy_diagnosis_window_seconds
        )
        and on (cluster, job_id)
        count by (cluster, job_id) (group by (cluster, job_id, instance) (gpuwhy_job_running)) > 1
        or gpu:gpuwhy_finding:said{cause=~"${SECOND_HAND}"}
        and on (cluster, job_id) instance:gpuwhy_job:unwatched
      )
      unless gpu:gpuwhy_finding:chosen
    )

# Other labels would be a false all-clear and a second page. So an alert that is no longer heard,
# because a hub came or went or a hang became a death, stays for as long as its job's trouble.
- record: gpu:gpuwhy_finding:kept
  expr: |-
    (
      gpu:gpuwhy_finding:chosen{trouble!="", job_id!=""}
      and on (cluster, job_id, trouble) gpu:gpuwhy_finding:said
      or gpu:gpuwhy_finding:chosen{code=~"${STOPPED}|straggler", job_id!=""} and on (cluster, job_id) (
        gpuwhy_job_stalled + gpuwhy_job_running == 2
        or gpu:gpuwhy_finding:said{code="straggler", cause=~"${SECOND_HAND}"}
      )
      or gpu:gpuwhy_finding:chosen{code="node_silent"} and on (job, instance) up == 0
    )
    unless on (${IDENTITY}) gpu:gpuwhy_finding:heard
    unless on (cluster, job_id) gpuwhy_finding_muted{code=~"${STOPPED}"}
    unless on (cluster, job_id, code) gpuwhy_finding_muted
    # A hub has changed its own verdict.
    unless on (cluster, job_id) (
      last_over_time(gpu:gpuwhy_verdict:given[2m]) unless on (${IDENTITY}) gpu:gpuwhy_verdict:given
      and on (hub, cluster, job_id) gpu:gpuwhy_verdict:given
    )
    # An agent has taken back a warning, and no other still feels its effects.
    unless on (${IDENTITY}) (
      last_over_time(instance:gpuwhy_finding_active:steady{severity="warning"}[2m])
      unless instance:gpuwhy_finding_active:steady
      unless on (cluster, job_id) gpu:gpuwhy_finding:said{cause=~"${SECOND_HAND}"}
    )

# Beside an alert that is kept, only a graver one or a first-hand one is news.
- record: gpu:gpuwhy_finding:chosen
  expr: |-
    gpu:gpuwhy_finding:kept
    or (gpu:gpuwhy_finding:chosen and on (${IDENTITY}) gpu:gpuwhy_finding:heard)
    or on (${IDENTITY}) gpu:gpuwhy_finding:heard
    unless on (cluster, job_id, trouble) gpu:gpuwhy_finding:kept{severity="critical", cause!~"${SECOND_HAND}"}
    unless on (cluster, job_id, trouble, severity) gpu:gpuwhy_finding:kept{cause!~"${SECOND_HAND}"}
    unless (
      gpu:gpuwhy_finding:heard{cause=~"${SECOND_HAND}"}
      and on (cluster, job_id, trouble, severity) gpu:gpuwhy_finding:kept
    )

# What the alerts and dashboards read. `node` is the target's own, or else the host name in
# `instance`, or else all of `instance`.
- record: gpu:gpuwhy_finding:current
  expr: |-
    group without (trouble) (label_replace(
      label_join(gpu:gpuwhy_finding:chosen, "node", ";", "node", "instance"),
      "node", "$$1$$2$$3", "node", "(.+);.*|;${NO_NODE}|;([a-zA-Z][^:]*):[0-9]+|;(.*)"
    ))

# Stopped jobs whose dead node has paged as GpuwhyAgentDown, with no hub. One that returns has no news.
- record: instance:gpuwhy_job:paged_as_down
  expr: |-
    (
      instance:gpuwhy_job:paged_as_down
      or instance:gpuwhy_job:unwatched
      and on (cluster, instance) ALERTS{code="agent_down", alertstate="firing"}
      unless on (job_id) instance:gpuwhy_job:judged
      unless on (cluster, instance, job_id) gpu:gpuwhy_finding:current{code="node_silent"}
    )
    and on (job, instance) up == 0
    and on (cluster, job_id) (
      gpuwhy_job_stalled + gpuwhy_job_running == 2
      or gpu:gpuwhy_finding:said{cause=~"${SECOND_HAND}"}
      or gpu:gpuwhy_finding:said{code="node_silent"}
    )

# Whose each troubled job is. New labels would be a new notification, so the first answer stays,
# even if it was that nothing is known. A verdict on no node names no pod either.
- record: instance:gpuwhy_job_owner:info
  expr: |-
    topk by (cluster, instance, job_id) (1,
      instance:gpuwhy_job_owner:info
      or on (cluster, instance, job_id) group by (cluster, instance, job_id, ${OWNER_LABELS}) (
        gpuwhy_job_owner_info
        or on (instance, job_id) last_over_time(gpuwhy_job_owner_info[10m])
        or on (instance, job_id) gpu:gpuwhy_finding:current{job_id!="", instance!="${NO_NODE}"}
      )
      or on (cluster, instance, job_id) label_replace(
        group by (cluster, job_id, user, job_name, account, partition, namespace, exported_namespace) (
          gpuwhy_job_owner_info or on (cluster, job_id) gpu:gpuwhy_finding:current{job_id!=""}
        ),
        "instance", "${NO_NODE}", "", ""
      )
    )
    and on (cluster, instance, job_id) max_over_time(gpu:gpuwhy_finding:current[10m])

# Each alert's link and line of code: the hub's, or its agent's, or else those that it had. They
# are no labels of the alert, where a new value would be a new notification.
- record: gpu:gpuwhy_finding_detail:info
  expr: |-
    topk by (${IDENTITY}) (1, group by (${IDENTITY}, id, location, url, page, namespace, pod) (
      (
        gpu:gpuwhy_verdict:given * on (hub, id) group_left (location, page, url, namespace, pod)
        topk by (hub, id) (1, label_replace(
          label_replace(gpuwhy_hub_finding_info, "hub", "$$1", "instance", "(.*)")
          * on (instance) group_left (url) topk by (instance) (1, gpuwhy_web_info or on (instance) gpuwhy_hub_finding_info),
          "page", "http://$$1", "instance", "(.*)"
        ))
        or on (${IDENTITY}) label_replace(
          gpuwhy_finding_id_info
          * on (instance, job_id, code) group_left (location) topk by (instance, job_id, code) (1,
            gpuwhy_finding_location_info or on (instance, job_id, code) gpuwhy_finding_id_info
          )
          * on (instance) group_left (url) topk by (instance) (1, gpuwhy_web_info or on (instance) gpuwhy_finding_id_info),
          "page", "http://$$1", "instance", "(.*)"
        )
        or on (${IDENTITY}) gpu:gpuwhy_finding_detail:info
      )
      and on (${IDENTITY}) gpu:gpuwhy_finding:current
    ))

- record: job:gpuwhy_finding_location:current
  expr: |-
    topk by (cluster, job_id, code) (1, group by (cluster, job_id, code, location) (
      gpu:gpuwhy_finding_detail:info{location!="", cause!~"${SECOND_HAND}"}
      or on (cluster, job_id, code) gpu:gpuwhy_finding_detail:info{location!=""}
    ))
