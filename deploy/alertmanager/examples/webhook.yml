# A webhook with a bearer token. Each alert in its JSON has summary, description, runbook_url and
# dashboard_url, and one about a finding has finding_url.
# Copy `receivers` into ../alertmanager.yml. The rest only makes this file valid on its own.
templates:
  - ../gpuwhy.tmpl

route:
  receiver: ticket
  routes:
    - matchers: ['severity="critical"']
      receiver: page

receivers:
  - name: page
    webhook_configs:
      - url: https://hooks.example.org/page
        max_alerts: 64
        http_config:
          authorization:
            credentials_file: /etc/alertmanager/webhook-token
  - name: ticket
    webhook_configs:
      - url: https://hooks.example.org/ticket
        max_alerts: 64
        http_config:
          authorization:
            credentials_file: /etc/alertmanager/webhook-token
  - name: owner  # each alert has the label `user`
    webhook_configs:
      - url: https://hooks.example.org/owner
        max_alerts: 64
        http_config:
          authorization:
            credentials_file: /etc/alertmanager/webhook-token
  - name: nobody
