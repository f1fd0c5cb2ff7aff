# An example. To add gpuwhy to a Prometheus that you have, copy rule_files and the scrape jobs.
global:
  # At these intervals a silent hang pages within two minutes.
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - "*.rules.yml"

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: gpuwhy
    static_configs:
      # One for each node, by a name that people on call can open: alerts link to it, unless
      # the agent has an `external_url`.
      # An agent is reachable from other machines only once its `listen` setting says so.
      - targets: ["127.0.0.1:19473"]

  # The hub gives one verdict for a job on many nodes. Until it has run, its absence raises nothing.
  - job_name: gpuwhy-hub
    static_configs:
      - targets: ["127.0.0.1:19474"]
