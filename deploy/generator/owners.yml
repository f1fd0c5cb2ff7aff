# Whose each troubled job is. New labels would be a new notification, so the first answer stays,
# even if it was that nothing is known.
- record: ${OWNER}
  expr: |-
    topk by (instance, job_id) (1,
      ${OWNER}
      or on (instance, job_id) group by (cluster, instance, job_id, ${OWNER_LABELS}) (
        gpuwhy_job_owner_info
        or on (instance, job_id) gpuwhy_finding_active{job_id!=""}
      )
    )
    and on (cluster, job_id) max_over_time(gpuwhy_finding_active{severity!="info"}[10m])
