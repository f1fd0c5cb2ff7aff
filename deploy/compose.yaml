# The agent, the hub, Prometheus, Alertmanager and Grafana on one machine. From a checkout:
#
#   export GRAFANA_PASSWORD=...
#   docker compose -f deploy/compose.yaml --profile gpu up -d     # this machine's GPUs
#   docker compose -f deploy/compose.yaml --profile demo up -d    # a simulated node; needs no GPU
#
# Run one profile at a time. Grafana is at http://127.0.0.1:3000, as admin, and stores that password
# at its first start. Alertmanager tells nobody until alertmanager/alertmanager.yml has a receiver.
#
# Docker hides who opens a published port, so the status page at http://127.0.0.1:19473, and the hub's
# at http://127.0.0.1:19474, show only what /metrics holds. For stacks, exceptions and folders, ask
# inside the agent's container:
#
#   docker compose -p gpuwhy exec agent gpuwhy doctor    # or report, or top
name: gpuwhy

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  logging:
    driver: local

x-agent: &agent
  <<: *service
  build: ..
  read_only: true
  mem_limit: 512m
  cpus: 0.5
  ports: ["127.0.0.1:19473:19473"]
  networks:
    default:
      aliases: [gpuwhy]

services:
  agent:
    <<: *agent
    profiles: [gpu]
    command: [run, --config, /etc/gpuwhy/config.yaml, --listen, ":19473"]
    # NVML lists only the processes of the caller's PID namespace.
    pid: host
    uts: host
    # Other users' jobs and logs (the first two), and the kernel log. See docs/security.md.
    cap_add: [SYS_PTRACE, DAC_READ_SEARCH, SYSLOG]
    # The default profiles forbid reading processes outside the container. Don't add
    # no-new-privileges: the image's launcher sets it, once it has taken up the capabilities.
    security_opt: ["apparmor=unconfined", "label=disable"]
    devices: ["/dev/kmsg:/dev/kmsg:r"]
    volumes:
      - ./config.yaml:/etc/gpuwhy/config.yaml:ro
      - agent:/var/lib/gpuwhy
    deploy:
      resources:
        reservations:
          # Mounts NVML and shows the GPUs. Jobs can still use them all.
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, utility]}

  demo:
    <<: *agent
    profiles: [demo]
    command: [demo, --speed, "1", --listen, ":19473"]
    environment:
      NVIDIA_VISIBLE_DEVICES: void

  # One verdict for a job on many nodes, once compose-prometheus.yaml names their agents.
  hub:
    <<: *service
    build: ..
    read_only: true
    mem_limit: 1g
    command: [hub, --config, /etc/gpuwhy/hub.yaml, --prometheus, "http://prometheus:9090", --listen, ":19474"]
    security_opt: ["no-new-privileges:true"]
    environment:
      NVIDIA_VISIBLE_DEVICES: void
    ports: ["127.0.0.1:19474:19474"]
    healthcheck:
      test: [CMD, python, -I, -S, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 19474); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
    volumes:
      - ./hub.yaml:/etc/gpuwhy/hub.yaml:ro
      - hub:/var/lib/gpuwhy

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://127.0.0.1:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose-prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus:/etc/prometheus/gpuwhy:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?choose a password for the Grafana user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/gpuwhy/fleet.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ../dashboards:/var/lib/grafana/dashboards/gpuwhy:ro
      - grafana:/var/lib/grafana

volumes:
  agent:
  hub:
  prometheus:
  alertmanager:
  grafana:
