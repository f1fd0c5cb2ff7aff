# Where alerts link to their dashboards, if not at http://localhost:3000. Put in Grafana's address,
# as a browser opens it, and copy this file beside the other rules.
groups:
  - name: gpuwhy-grafana
    rules:
      - record: fleet:gpuwhy_grafana:info
        expr: vector(1)
        labels:
          url: https://grafana.example.org
