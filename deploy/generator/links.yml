# Each finding's link. It is no label of an alert, where a new value would be a new notification.
- record: ${FOUND}
  expr: |-
    label_join(
      gpuwhy_finding_id_info * on (instance) group_left (page) topk by (instance) (1,
        label_join(gpuwhy_web_info, "page", "", "url")
        or on (instance) label_replace(gpuwhy_finding_id_info, "page", "http://$$1", "instance", "(.*)")
      ),
      "url", "/#", "page", "id"
    )

- record: ${ALERTING}
  expr: |-
    group by (cluster, ${IDENTITY}) (
      ${SERIES}
    )

# An alert links to its own finding, and goes on doing so while the agent can't be scraped and in
# the message that resolves it. One that was joined across nodes may have none of its own: it takes
# one from its node, or else one that names its rank, or else any of its job.
- record: ${LINK}
  expr: |-
    ${ALERTING} * on (${IDENTITY}) group_left (${TARGET})
    topk by (${IDENTITY}) (1, ${FOUND})
    or on (${IDENTITY}) (
      ${LINK} and on (${IDENTITY}) ${ALERTING}
      and on (id) last_over_time(gpuwhy_finding_id_info[6m])
    )
    or on (${IDENTITY})
    ${ALERTING}${JOINED} * on (instance, job_id) group_left (${TARGET})
    topk by (instance, job_id) (1, ${FOUND}${JOINED})
    or on (${IDENTITY})
    ${ALERTING}${JOINED} * on (cluster, job_id, rank) group_left (${TARGET})
    topk by (cluster, job_id, rank) (1, ${FOUND}${JOINED})
    or on (${IDENTITY})
    ${ALERTING}${JOINED} * on (cluster, job_id) group_left (${TARGET})
    topk by (cluster, job_id) (1, ${FOUND}${JOINED})
