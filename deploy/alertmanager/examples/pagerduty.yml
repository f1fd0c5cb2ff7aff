# PagerDuty, Events API v2. Give the tickets' key to a service of low urgency.
# From Alertmanager 0.25, routing_key_file keeps a key out of this file.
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
    pagerduty_configs:
      - routing_key: KEY-FOR-PAGES
        severity: critical
        description: '{{ template "gpuwhy.title" . }}'
        details:
          firing: '{{ template "gpuwhy.text" . }}'
        links:
          - href: '{{ template "gpuwhy.link" . }}'
            text: Details
          - href: '{{ template "gpuwhy.runbook" . }}'
            text: Runbook
  - name: ticket
    pagerduty_configs:
      - routing_key: KEY-FOR-TICKETS
        severity: warning
        description: '{{ template "gpuwhy.title" . }}'
        details:
          firing: '{{ template "gpuwhy.text" . }}'
        links:
          - href: '{{ template "gpuwhy.link" . }}'
            text: Details
          - href: '{{ template "gpuwhy.runbook" . }}'
            text: Runbook
  - name: owner
    email_configs:
      - to: '{{ .CommonLabels.user }}@example.org'
        from: gpuwhy@example.org
        smarthost: mail.example.org:587
        send_resolved: true
        headers: {Subject: '{{ template "gpuwhy.title" . }}'}
        html: ""
        text: '{{ template "gpuwhy.text" . }}'
  - name: nobody
