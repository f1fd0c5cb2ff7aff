# gpuwhy's configuration. Every setting is shown with its default: remove the # to change one,
# and the # of the section that it is in. Then:
#
#   sudo systemctl reload gpuwhy
#
# A bad file is refused, and the old configuration stays. docs/configuration.md has the details.

# Where to serve /metrics, the API and the status page. ":19473" is every interface.
#listen: 127.0.0.1:19473

# TLS and basic authentication: a file in the Prometheus exporter-toolkit's format.
#web_config_file: null

# Where people open the status page, for links in alerts and notifications: https://gpu7.example.org:19473
#external_url: null

# The hub that doctor, stacks, profile, report and top ask, as with --hub: http://hub.example.org:19474
#hub: null

#operators:
  # The Unix group whose members see every user's jobs, as root does.
  #group: null

# The time between polls.
#interval: 1s

# Open findings, log positions, past incidents and recordings. The service may write only to this folder.
#state_dir: /var/lib/gpuwhy

#logs:
  # More files to follow, as globs, such as ["/var/log/slurm/*.out"].
  #paths: []
  # Follow the files that GPU processes write to, and find their TensorBoard files.
  #discover: true
  # The kernel log: the device, a text file, or null for none.
  #kernel: /dev/kmsg
  # Messages of your own, such as [{name: ring_wait, kind: stall, contains: still waiting for}].
  #patterns: []

#host:
  # Where the host's is mounted.
  #procfs: /proc
  #sysfs: /sys

#network:
  # InfiniBand, RoCE and EFA devices that are not read, such as [mlx5_8, "irdma*"].
  #exclude: []

#diagnosis:
  # Every default wait scales with this: 60s doubles them all.
  #window: 30s
  # Findings that are never raised, such as [job_idle].
  #disable: []
  # Thresholds, by rule, such as {collective_hang: {duration: 5m}, job_idle: {duration: 1h}}.
  #thresholds: {}

#stacks:
  # Read jobs' memory: PyTorch's records, and Python stacks for a short profile or a hang.
  #enabled: true

#recordings:
  # The most that recordings take up together. 0 saves none.
  #max_bytes: 64MiB

#history:
  # How long ended incidents and jobs are kept for `gpuwhy report`, and the most room they take.
  #keep: 90d
  #max_bytes: 256MiB

#dcgm:
  # Also serve dcgm-exporter's DCGM_FI_* series. Leave it off beside a running dcgm-exporter.
  #enabled: false
  # Recent releases of dcgm-exporter spell this label hostname.
  #host_label: Hostname

# Where to send messages, such as [{url: "ntfys://ntfy.sh/TOPIC", severity: warning}].
# `sudo gpuwhy notify --test` tries them.
#notify: []

#prometheus:
  # For `gpuwhy hub` only, as is the rest: the Prometheus that scrapes the agents, such as http://127.0.0.1:9090.
  #url: null
  # Such as {username: hub, password_file: /etc/gpuwhy/password}.
  #basic_auth: {}
  # Or a token: {type: Bearer, credentials_file: /etc/gpuwhy/token}.
  #authorization: {}
  # Any of ca_file, cert_file, key_file, server_name and insecure_skip_verify.
  #tls_config: {}

#agents:
  # The same, for the agents. With a password or a certificate, the hub gets stacks too.
  #basic_auth: {}
  # Likewise.
  #authorization: {}
  # Likewise.
  #tls_config: {}
  # Only targets with one of these `job` labels are sent the password.
  #scrape_jobs: [gpuwhy]
