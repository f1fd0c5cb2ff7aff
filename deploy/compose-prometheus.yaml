# prometheus/prometheus.yml, with the addresses and paths of compose.yaml.
global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - gpuwhy/*.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: gpuwhy
    static_configs:
      - targets: ["gpuwhy:19473"]
        labels:
          # Alerts link to it, so it is the address that a browser on this machine can open.
          instance: 127.0.0.1:19473

  - job_name: gpuwhy-hub
    static_configs:
      - targets: ["hub:19474"]
        labels:
          instance: 127.0.0.1:19474
