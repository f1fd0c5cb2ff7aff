# Slack. Each file holds the URL of an incoming webhook, which also chooses the channel.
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
    slack_configs:
      - api_url_file: /etc/alertmanager/slack-page-url
        send_resolved: true
        title: '{{ template "gpuwhy.title" . }}'
        fallback: '{{ template "gpuwhy.title" . }}'
        title_link: '{{ template "gpuwhy.link" . }}'
        text: '{{ template "gpuwhy.text" . }}'
  - name: ticket
    slack_configs:
      - api_url_file: /etc/alertmanager/slack-ticket-url
        send_resolved: true
        title: '{{ template "gpuwhy.title" . }}'
        fallback: '{{ template "gpuwhy.title" . }}'
        title_link: '{{ template "gpuwhy.link" . }}'
        text: '{{ template "gpuwhy.text" . }}'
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
