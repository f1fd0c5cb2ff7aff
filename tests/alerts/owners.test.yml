# An alert's labels for routing, and mutes.
rule_files: [../../deploy/prometheus/findings.rules.yml]
evaluation_interval: 1m

tests:
  - name: an owner that changes or comes late makes no new alert
    interval: 1m
    input_series:
      - {series: 'gpuwhy_finding_active{instance="a:1", job_id="j", code="job_failed", severity="warning", cause="exception"}', values: 1x5}
      - {series: 'gpuwhy_job_owner_info{instance="a:1", job_id="j", user="ada", job_name="llama", account="vision", partition="gpu"}', values: 1 1 stale}
      - {series: 'gpuwhy_job_owner_info{instance="a:1", job_id="j", user="ada", job_name="other"}', values: _ _ 1x3}
      - {series: 'gpuwhy_finding_active{instance="a:1", job_id="k", code="job_failed", severity="warning", cause="new"}', values: 1x5}
      - {series: 'gpuwhy_job_owner_info{instance="a:1", job_id="k", user="bob"}', values: _ _ 1x3}
      - {series: 'gpuwhy_finding_active{instance="b:1", namespace="monitoring", job_id="p", code="job_failed", severity="warning", cause="exception"}', values: 1x5}
      - {series: 'gpuwhy_job_owner_info{instance="b:1", namespace="monitoring", job_id="p", user="root", exported_namespace="ml"}', values: 1x5}
    promql_expr_test:
      - expr: group without (alertname, alertstate, code, severity, cause, instance, node) (count_over_time(ALERTS[10m]))
        eval_time: 5m
        exp_samples:
          - {labels: '{job_id="j", blame="job", user="ada", job_name="llama", account="vision", partition="gpu"}', value: 1}
          - {labels: '{job_id="k", blame="unknown"}', value: 1}
          - {labels: '{job_id="p", blame="job", user="root", namespace="monitoring", exported_namespace="ml"}', value: 1}

  - name: a muted finding raises no alert until the mute ends
    interval: 1m
    input_series:
      - {series: 'gpuwhy_finding_active{instance="a:1", gpu="0", code="thermal_throttle", severity="critical"}', values: 1x6}
      - {series: 'gpuwhy_finding_active{instance="a:1", gpu="1", code="thermal_throttle", severity="critical"}', values: 1x6}
      - {series: 'gpuwhy_finding_muted{instance="a:1", gpu="1", code="thermal_throttle", severity="critical"}', values: 1 1 1 1 stale}
      - {series: 'gpuwhy_finding_active{instance="a:1", gpu="2", job_id="j", code="collective_hang", severity="critical"}', values: 1x6}
      - {series: 'gpuwhy_finding_muted{instance="a:1", gpu="2", job_id="j", code="collective_hang", severity="critical"}', values: 1 1 1 1 stale}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 3m, exp_samples: [{value: 1}]}
      - {expr: count(ALERTS), eval_time: 6m, exp_samples: [{value: 3}]}
