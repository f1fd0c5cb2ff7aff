# Only the node that prints a job's steps sees it slow down. These rules find the node and rank that
# hold it back. Each reads those above it, and one that reads itself gets its previous result.

# Slowdowns of jobs that span nodes, whose own node shows no cause.
- record: instance:gpuwhy_slowdown:unexplained
  expr: |-
    ${STEADY}{code="job_slowdown", cause=~"${ELSEWHERE}"}
    and on (cluster, job_id) count by (cluster, job_id) (group by (cluster, job_id, instance) (
      gpuwhy_rank_info or ${STEADY}{code="job_slowdown"}
    )) > 1

# Other findings of those jobs that explain it. A disk that fills slows nobody.
- record: gpu:gpuwhy_slowdown:explained
  expr: |-
    group without (code, severity) (
      ${STEADY}{code=~"${SLOWING}", cause!~"disk_full|shm_full"}
    )
    * on (cluster, job_id) group_left (code, severity)
    topk by (cluster, job_id) (1, instance:gpuwhy_slowdown:unexplained)

# How much each rank waits, and how much its GPU is used. A GPU that waits reads busy, so the slow
# rank is low on either.
- record: rank:gpuwhy_slowdown:sample
  expr: |-
    label_replace(
      max by (cluster, instance, job_id, rank) (
        (gpuwhy_rank_state{state="spinning", rank!=""} or gpuwhy_rank_waiting{rank!=""})
        and on (cluster, job_id) instance:gpuwhy_slowdown:unexplained
      ),
      "signal", "waiting", "", ""
    )
    or label_replace(
      avg by (cluster, instance, job_id, rank) (
        (gpuwhy_rank_info{rank!=""} and on (cluster, job_id) instance:gpuwhy_slowdown:unexplained)
        * on (instance, gpu) group_left () max by (instance, gpu) (gpuwhy_gpu_utilization_ratio)
      ),
      "signal", "use", "", ""
    )

- record: rank:gpuwhy_slowdown:average
  expr: |-
    0.75 * rank:gpuwhy_slowdown:average + 0.25 * rank:gpuwhy_slowdown:sample
    or rank:gpuwhy_slowdown:sample

# Ranks that are 25 points below the others. Use says nothing against a rank whose stacks show
# that it is not slow on the host.
- record: rank:gpuwhy_slowdown:low
  expr: |-
    rank:gpuwhy_slowdown:average < on (cluster, job_id, signal) group_left ()
    quantile by (cluster, job_id, signal) (0.75, rank:gpuwhy_slowdown:average) - 0.25
    unless (
      rank:gpuwhy_slowdown:average{signal="use"}
      and on (cluster, instance, job_id) instance:gpuwhy_slowdown:unexplained{cause="slower_elsewhere"}
    )

# They are suspects only if they are all on one node.
- record: gpu:gpuwhy_slowdown:suspect
  expr: |-
    (
      gpuwhy_rank_info and on (cluster, instance, job_id, rank) (
        (rank:gpuwhy_slowdown:low{signal="waiting"} or on (cluster, job_id) rank:gpuwhy_slowdown:low)
        and on (cluster, job_id, signal) count by (cluster, job_id, signal) (
          group by (cluster, job_id, signal, instance) (rank:gpuwhy_slowdown:low)
        ) == 1
      )
    )
    * on (cluster, job_id) group_left (code, severity, cause)
    topk by (cluster, job_id) (1, instance:gpuwhy_slowdown:unexplained)

# What an agent knows goes first. A guess waits for that, by default a minute. It keeps its labels,
# since new ones would be a new notification, and is not made while a known cause wears off.
- record: gpu:gpuwhy_slowdown:joined
  expr: |-
    (${STEADY}{code="job_slowdown"} unless instance:gpuwhy_slowdown:unexplained)
    or on (cluster, job_id) gpu:gpuwhy_slowdown:explained
    or on (cluster, job_id) (
      (
        gpu:gpuwhy_slowdown:joined{cause=~"${ELSEWHERE}"}
        and on (cluster, job_id) instance:gpuwhy_slowdown:unexplained
        or on (cluster, job_id) (
          (
            gpu:gpuwhy_slowdown:suspect
            or on (cluster, job_id) topk by (cluster, job_id) (1, instance:gpuwhy_slowdown:unexplained)
          )
          and on (cluster, job_id) gpuwhy_finding_age_seconds{code="job_slowdown"} >= 2 * scalar(${WINDOW})
        )
      )
      unless on (cluster, job_id) max_over_time(gpu:gpuwhy_slowdown:explained[2m])
    )
