# Gives each alert a link to its dashboard. Put in Grafana's address, as a browser opens it, and
# copy this file beside the other rules. Without it, alerts have no such link.
groups:
  - name: gpuwhy-grafana
    rules:
      - record: fleet:gpuwhy_grafana:info
        expr: vector(1)
        labels:
          url: https://grafana.example.org
