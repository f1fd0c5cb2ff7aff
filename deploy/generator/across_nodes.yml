# Each rule reads those above it. One that reads itself gets its previous result.
# They read every rank's state: with 8,000 ranks, an evaluation takes about 2 s on two cores.
# A finding has one line, so ranks of a node that are blocked on different lines get the first's.
# A job is (cluster, job_id); `cluster` may be absent.

# Stalls and hangs as the agents see them. A few failed scrapes do not resolve them.
# A mute on one of a job's nodes holds for all.
- record: instance:gpuwhy_finding_active:waits
  expr: |-
    gpuwhy_finding_active{code=~"${WAITS}", severity!="info"}
    unless gpuwhy_finding_muted
    unless on (cluster, job_id) gpuwhy_finding_muted{code=~"${WAITS}", job_id!=""}
    or (instance:gpuwhy_finding_active:waits and on (job, instance) ${BRIEFLY_DOWN})

# How long a rank may pause and still count as working, or as waiting.
- record: fleet:gpuwhy_brief_gap:seconds
  expr: ${LINGER} * (${WINDOW})

# Ranks that wait for others now, spinning or asleep. An agent says that a rank waits only
# once it has watched it pause, so one that spins counts at once, or it would be blamed.
- record: rank:gpuwhy_waiting:now
  expr: |-
    group by (cluster, instance, job_id, rank) (
      gpuwhy_rank_state{state="spinning"} == 1 or gpuwhy_rank_waiting
    )

# When each rank last worked, and when it last waited. Absent once that is more than a gap ago.
# Stacks outrank states: a rank that polls for others, or is blocked, does not work.
- record: rank:gpuwhy_working:timestamp_seconds
  expr: |-
    (
      time() * max by (cluster, job_id, rank) (
        gpuwhy_rank_state{state=~"computing|host_busy", rank!=""} == 1
        or instance:gpuwhy_finding_active:waits{cause="rank_working", rank!=""}
        or gpuwhy_finding_active{code="straggler", cause=~"rank_working|${FROM_STACKS}", rank!=""}
      )
      or rank:gpuwhy_working:timestamp_seconds > time() - scalar(fleet:gpuwhy_brief_gap:seconds)
    )
    unless on (cluster, job_id, rank) (
      gpuwhy_rank_waiting or instance:gpuwhy_finding_active:waits{cause=~"${FROM_STACKS}"}
    )

- record: rank:gpuwhy_waiting:timestamp_seconds
  expr: |-
    time() * max by (cluster, job_id, rank) (rank:gpuwhy_waiting:now{rank!=""})
    or rank:gpuwhy_waiting:timestamp_seconds > time() - scalar(fleet:gpuwhy_brief_gap:seconds)

# Waiting jobs that span nodes, and when patience with a working rank ends. It does not start
# again when a hang becomes a stall. Jobs on one node are left to their agent.
- record: job:gpuwhy_wait_deadline:timestamp_seconds
  expr: |-
    (
      job:gpuwhy_wait_deadline:timestamp_seconds
      or (
        min by (cluster, job_id) (
          time() - gpuwhy_finding_age_seconds{code=~"${WAITS}"}
          + on (job, instance) group_left ()
          max by (job, instance) (gpuwhy_diagnosis_patience_seconds)
        )
        or time() + ${PATIENCE} * group by (cluster, job_id) (instance:gpuwhy_finding_active:waits)
      )
      and count by (cluster, job_id) (
        group by (cluster, job_id, instance) (gpuwhy_rank_info or instance:gpuwhy_finding_active:waits)
      ) > 1
    )
    and on (cluster, job_id) instance:gpuwhy_finding_active:waits{job_id!=""}

# A node whose ranks all poll in MPI, or all sleep in native code, can't tell that they wait. They
# probably do, if another node's stacks show ranks that wait beside one that is blocked.
- record: rank:gpuwhy_wait:excused
  expr: |-
    gpuwhy_rank_state{state="computing"} == 0
    and on (cluster, job_id) (
      instance:gpuwhy_finding_active:waits{cause=~"${FROM_STACKS}", rank!=""}
      and on (cluster, instance, job_id) rank:gpuwhy_waiting:now
    )
    unless on (cluster, instance, job_id) rank:gpuwhy_waiting:now

# Ranks that do not wait while others do. If some of them work, the rest wait for those.
- record: rank:gpuwhy_wait:bystander
  expr: |-
    group by (cluster, job_id, rank) (
      (
        (
          gpuwhy_rank_state{state="spinning", rank!=""}
          unless on (cluster, job_id, rank) rank:gpuwhy_waiting:timestamp_seconds
          and on (cluster, job_id) rank:gpuwhy_waiting:timestamp_seconds
        )
        or instance:gpuwhy_finding_active:waits{code="collective_hang", rank!=""}
      )
      unless on (cluster, instance, job_id, rank) rank:gpuwhy_wait:excused
    )
    and on (cluster, job_id) job:gpuwhy_wait_deadline:timestamp_seconds

- record: rank:gpuwhy_wait:likeliest
  expr: |-
    (rank:gpuwhy_wait:bystander and rank:gpuwhy_working:timestamp_seconds)
    or on (cluster, job_id) rank:gpuwhy_wait:bystander

# Once the job resumes or dies, rank states say nothing about the wait: keep the last answer.
- record: rank:gpuwhy_wait:inferred
  expr: |-
    (
      rank:gpuwhy_wait:likeliest
      and on (cluster, job_id) rank:gpuwhy_waiting:now
      unless on (cluster, job_id) gpuwhy_stall_fatal == 1
    )
    or on (cluster, job_id) (
      rank:gpuwhy_wait:inferred
      unless rank:gpuwhy_waiting:timestamp_seconds
      and on (cluster, job_id) job:gpuwhy_wait_deadline:timestamp_seconds
    )
    or on (cluster, job_id) rank:gpuwhy_wait:likeliest

# The awaited ranks. What a log says outranks what is inferred.
- record: rank:gpuwhy_wait:awaited
  expr: |-
    group by (cluster, job_id, rank) (
      gpuwhy_stall_missing_rank == 1
      or on (cluster, job_id) (
        instance:gpuwhy_finding_active:waits{code="collective_stall", rank!=""}
        or rank:gpuwhy_wait:inferred
      )
    )
    and on (cluster, job_id) job:gpuwhy_wait_deadline:timestamp_seconds

- record: gpu:gpuwhy_wait:listed
  expr: gpuwhy_rank_info and on (cluster, job_id, rank) rank:gpuwhy_wait:awaited

# Their nodes and GPUs. A rank that has moved is listed on its old node for a while too.
- record: gpu:gpuwhy_wait:awaited
  expr: |-
    (gpu:gpuwhy_wait:listed and on (cluster, instance, job_id, rank) gpuwhy_rank_state{state="idle"} == 0)
    or on (cluster, job_id, rank) (
      gpu:gpuwhy_wait:awaited and on (cluster, job_id, rank) rank:gpuwhy_wait:awaited
    )
    or on (cluster, job_id, rank) (
      gpu:gpuwhy_wait:listed unless on (cluster, instance, job_id) gpuwhy_job_running == 0
    )
    or on (cluster, job_id, rank) gpu:gpuwhy_wait:listed

# Jobs whose page is held back to a ticket: every awaited rank works, and patience has not run out.
- record: job:gpuwhy_wait:held
  expr: |-
    group by (cluster, job_id) (rank:gpuwhy_wait:awaited)
    and job:gpuwhy_wait_deadline:timestamp_seconds > time()
    unless on (cluster, job_id) (rank:gpuwhy_wait:awaited unless rank:gpuwhy_working:timestamp_seconds)
    unless on (cluster, job_id) gpuwhy_stall_fatal == 1
    unless on (cluster, job_id) instance:gpuwhy_finding_active:waits{cause="rank_overdue"}

# One code and one severity for each job.
- record: job:gpuwhy_wait:verdict
  expr: |-
    (
      group by (cluster, job_id, code) (instance:gpuwhy_finding_active:waits{code="collective_stall"})
      or on (cluster, job_id) group by (cluster, job_id, code) (instance:gpuwhy_finding_active:waits)
    )
    * on (cluster, job_id) group_left (severity) (
      label_replace(job:gpuwhy_wait:held, "severity", "warning", "", "")
      or on (cluster, job_id)
      group by (cluster, job_id, severity) (instance:gpuwhy_finding_active:waits{severity="critical"})
      or on (cluster, job_id)
      group by (cluster, job_id, severity) (instance:gpuwhy_finding_active:waits)
    )

# One cause for each awaited rank: an agent's, where it knows more than the rank's state shows.
- record: rank:gpuwhy_wait:cause
  expr: |-
    topk by (cluster, job_id, rank) (1, group by (cluster, job_id, rank, cause) (
      instance:gpuwhy_finding_active:waits{cause!~"remote_rank|rank_stuck|rank_working"}
      and on (cluster, job_id, rank) rank:gpuwhy_wait:awaited
    ))
    or on (cluster, job_id, rank) label_replace(
      rank:gpuwhy_wait:awaited and on (cluster, job_id) job:gpuwhy_wait:verdict{severity="warning"},
      "cause", "rank_working", "", ""
    )
    or on (cluster, job_id, rank) label_replace(
      rank:gpuwhy_wait:awaited and rank:gpuwhy_working:timestamp_seconds,
      "cause", "rank_overdue", "", ""
    )
    or on (cluster, job_id, rank) label_replace(
      rank:gpuwhy_wait:awaited
      unless on (cluster, job_id, rank) (
        gpu:gpuwhy_wait:awaited unless on (cluster, instance, job_id) gpuwhy_job_running == 0
      )
      and on (cluster, job_id) gpuwhy_job_running == 1
      unless on (cluster, job_id) gpuwhy_stall_fatal == 1,
      "cause", "rank_exited", "", ""
    )
    or on (cluster, job_id, rank)
    label_replace(rank:gpuwhy_wait:awaited, "cause", "rank_stuck", "", "")

# Findings whose GPU was not found. One node speaks for the job: the gravest, then the one that
# spoke before, then one that has a cause to offer. A node with a port down goes before all that
# can only guess, and they wait for it.
- record: instance:gpuwhy_wait:unplaced
  expr: |-
    topk by (cluster, job_id, rank) (1,
      (4 * instance:gpuwhy_finding_active:waits{severity="critical"} or 0 * instance:gpuwhy_finding_active:waits)
      + (2 * instance:gpuwhy_wait:unplaced ^ 0 or 0 * instance:gpuwhy_finding_active:waits)
      + (instance:gpuwhy_finding_active:waits{cause!="remote_rank"} or 0 * instance:gpuwhy_finding_active:waits)
      and instance:gpuwhy_finding_active:waits{gpu=""}
      unless (
        instance:gpuwhy_finding_active:waits{cause=~"remote_rank|iommu|acs|false_p2p", rank=""}
        and on (cluster, job_id) (
          gpuwhy_finding_active{code="network_down", cause="port_down"}
          or instance:gpuwhy_finding_active:waits{cause="port_down"}
        )
      )
    )
    and on (cluster, job_id) job:gpuwhy_wait_deadline:timestamp_seconds
    unless on (cluster, job_id, rank) gpu:gpuwhy_wait:awaited
    unless (
      instance:gpuwhy_finding_active:waits{rank=""}
      and on (cluster, job_id) (
        gpu:gpuwhy_wait:awaited
        or instance:gpuwhy_finding_active:waits{gpu!=""}
        or instance:gpuwhy_finding_active:waits{rank!=""}
      )
    )

# No rank is awaited on another node if every rank of the job is seen to wait.
- record: instance:gpuwhy_wait:nobody
  expr: |-
    label_replace(
      instance:gpuwhy_wait:unplaced{cause="remote_rank", rank=""} ^ 0
      and on (cluster, job_id) count by (cluster, job_id) (rank:gpuwhy_waiting:timestamp_seconds)
      >= max by (cluster, job_id) (gpuwhy_job_ranks),
      "cause", "all_waiting", "", ""
    )

# Pages that wait for the line: the awaited rank's agent reads stacks, and has yet to speak. Where
# none of its own ranks waits, that takes it longer than the others: by default a minute.
- record: job:gpuwhy_wait:line_coming
  expr: |-
    group by (cluster, job_id) (
      gpu:gpuwhy_wait:awaited
      and on (instance) gpuwhy_collector_up{collector="stacks"} == 1
      and on (cluster, instance, job_id) gpuwhy_job_running == 1
    )
    and on (cluster, job_id) job:gpuwhy_wait:verdict{code="collective_hang", severity="critical"}
    and max by (cluster, job_id) (gpuwhy_finding_age_seconds{code="collective_hang"})
    < 3 * scalar(${WINDOW})
    unless on (cluster, job_id) (
      instance:gpuwhy_finding_active:waits and on (cluster, instance, job_id) gpu:gpuwhy_wait:awaited
      or gpu:gpuwhy_finding_active:joined
    )

# What there is to say now, once for each culprit.
- record: gpu:gpuwhy_wait:current
  expr: |-
    (gpu:gpuwhy_wait:awaited unless on (cluster, job_id) job:gpuwhy_wait:line_coming)
    * on (cluster, job_id) group_left (code, severity) job:gpuwhy_wait:verdict
    * on (cluster, job_id, rank) group_left (cause) rank:gpuwhy_wait:cause
    or (instance:gpuwhy_wait:nobody or on (cluster, job_id, rank) instance:gpuwhy_wait:unplaced ^ 0)
    or instance:gpuwhy_finding_active:waits{rank="", gpu!=""}
    or (
      instance:gpuwhy_finding_active:waits
      unless on (cluster, job_id) job:gpuwhy_wait_deadline:timestamp_seconds
    )

# New labels would be a new notification, so for the same culprit the old ones stay: when a hang
# becomes a stall; across nodes, once it has paged; and when the job ends without a timeout.
- record: gpu:gpuwhy_finding_active:joined
  expr: |-
    (
      (
        gpu:gpuwhy_finding_active:joined{code="collective_hang"}
        and on (cluster, job_id, rank, gpu, severity) gpu:gpuwhy_wait:current{code="collective_stall"}
      )
      or (
        gpu:gpuwhy_finding_active:joined{severity="critical"}
        or (
          gpu:gpuwhy_finding_active:joined
          and on (cluster, job_id) max by (cluster, job_id) (gpuwhy_job_running) == 0
          unless on (cluster, job_id) gpuwhy_stall_fatal == 1
        )
      )
      and on (cluster, job_id, rank, gpu) gpu:gpuwhy_wait:current
      and on (cluster, job_id) job:gpuwhy_wait_deadline:timestamp_seconds
    )
    or on (cluster, job_id, rank, gpu) gpu:gpuwhy_wait:current
