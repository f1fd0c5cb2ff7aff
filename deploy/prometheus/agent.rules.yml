# Alerts about the agents and the hub themselves. They work under any scrape job name.
groups:
  - name: gpuwhy-agent
    rules:
      - record: instance:gpuwhy_hub:down
        expr: |-
          up == 0 and on (job, instance) (
            last_over_time(gpuwhy_hub_info[30m]) or last_over_time(instance:gpuwhy_hub:down[1d])
          )

      # Targets that are down and were agents. The rule reads its own past, so it outlasts a long
      # outage and a restart of Prometheus. A target that has never answered is known to be an
      # agent only if its scrape job is called gpuwhy.
      - record: instance:gpuwhy_agent:down
        expr: |-
          up == 0 and on (job, instance) (
            last_over_time(gpuwhy_build_info[30m])
            or last_over_time(instance:gpuwhy_agent:down[1d])
            or up{job="gpuwhy"}
          )
          unless instance:gpuwhy_hub:down

      - alert: GpuwhyAgentDown
        expr: instance:gpuwhy_agent:down
        for: 3m
        labels:
          code: agent_down
          node: '{{ or $labels.node (reReplaceAll "^([a-zA-Z][^:]*):[0-9]+$" "$1" $labels.instance) }}'
          severity: critical
        annotations:
          summary: >-
            {{ with printf "last_over_time(gpuwhy_simulated{instance=%q}[1d]) == 1" $labels.instance | query }}[SIMULATED] {{ end -}}
            The gpuwhy agent does not answer: node {{ or $labels.node (reReplaceAll "^([a-zA-Z][^:]*):[0-9]+$" "$1" $labels.instance) }}
          description: |-
            Prometheus cannot scrape {{ $labels.instance }}, so nothing on that node can page.
            Likely cause: The node is down or cut off, or the service has stopped.
            {{- if $labels.pod }}
            Next step: Run `kubectl describe pod -n {{ $labels.namespace }} {{ $labels.pod }}`. A pod that stays in Init waits for the node's NVIDIA driver to load. If it is ready, see that the chart's NetworkPolicy admits Prometheus.
            {{- with query "gpuwhy_web_info{pod!='',url=~'https?://localhost:.*'}" | sortByLabel "instance" }} The links open after `kubectl port-forward -n {{ . | first | label "namespace" }} {{ . | first | label "pod" }} {{ . | first | label "url" | reReplaceAll ".*:" "" }}`.{{ end }}
            {{- else }}
            Next step: If the node answers, run `systemctl status gpuwhy` and `journalctl -u gpuwhy -n 50` on it, then `sudo systemctl restart gpuwhy`. If not, look at its console through the BMC.
            {{- end }}
          # This agent cannot serve its runbook, so link to one that can, if there is one.
          runbook_url: >-
            {{ with query "gpuwhy_web_info" }}{{ . | sortByLabel "instance" | first | label "url" }}
            {{- else }}http://{{ with query "gpuwhy_build_info" }}{{ . | sortByLabel "instance" | first | label "instance" }}
            {{- else }}{{ $labels.instance }}{{ end }}{{ end }}/runbooks/agent_down
          dashboard_url: >-
            {{ with query "fleet:gpuwhy_grafana:info" }}{{ . | first | label "url" | reReplaceAll "/+$" "" }}{{ else }}http://localhost:3000{{ end }}/d/gpuwhy-node?var-instance={{ urlquery $labels.instance }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      - alert: GpuwhyCollectorFailing
        expr: gpuwhy_collector_up{collector!="agents"} == 0 unless on (job, instance) gpuwhy_nvml_released == 1
        for: 5m
        labels:
          code: collector_failing
          node: '{{ or $labels.node (reReplaceAll "^([a-zA-Z][^:]*):[0-9]+$" "$1" $labels.instance) }}'
          severity: warning
        annotations:
          summary: >-
            {{ with printf "gpuwhy_simulated{instance=%q} == 1" $labels.instance | query }}[SIMULATED] {{ end -}}
            The {{ $labels.collector }} collector is failing: node {{ or $labels.node (reReplaceAll "^([a-zA-Z][^:]*):[0-9]+$" "$1" $labels.instance) }}
          description: |-
            Findings that need the {{ $labels.collector }} collector may be missed on this node.
            Likely cause: The agent lacks a permission, or what it reads is missing or blocked.
            Next step: Read the collector's own error at {{ with printf "gpuwhy_web_info{instance=%q}" $labels.instance | query }}{{ . | first | label "url" }}{{ else }}http://{{ $labels.instance }}{{ end }}/ or with `gpuwhy doctor` on the node.
            {{- with printf "gpuwhy_web_info{instance=%q,pod!='',url=~'https?://localhost:.*'}" $labels.instance | query }} The links open after `kubectl port-forward -n {{ . | first | label "namespace" }} {{ . | first | label "pod" }} {{ . | first | label "url" | reReplaceAll ".*:" "" }}`.{{ end }}
          runbook_url: >-
            {{ with printf "gpuwhy_web_info{instance=%q}" $labels.instance | query }}{{ . | first | label "url" }}{{ else }}http://{{ $labels.instance }}{{ end }}/runbooks/collector_failing
          dashboard_url: >-
            {{ with query "fleet:gpuwhy_grafana:info" }}{{ . | first | label "url" | reReplaceAll "/+$" "" }}{{ else }}http://localhost:3000{{ end }}/d/gpuwhy-node?var-instance={{ urlquery $labels.instance }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # The timestamp has stopped. Comparing it with time() would fire for a wrong clock too.
      - alert: GpuwhyStaleData
        expr: |-
          changes(gpuwhy_collector_last_success_timestamp_seconds[3m]) == 0
          and count_over_time(gpuwhy_collector_last_success_timestamp_seconds[3m]) > 1
          and gpuwhy_collector_last_success_timestamp_seconds
          unless on (job, instance) (gpuwhy_nvml_released == 1 or gpuwhy_hub_info)
        for: 2m
        labels:
          code: stale_data
          node: '{{ or $labels.node (reReplaceAll "^([a-zA-Z][^:]*):[0-9]+$" "$1" $labels.instance) }}'
          severity: warning
        annotations:
          summary: >-
            {{ with printf "gpuwhy_simulated{instance=%q} == 1" $labels.instance | query }}[SIMULATED] {{ end -}}
            The {{ $labels.collector }} collector returns no new data: node {{ or $labels.node (reReplaceAll "^([a-zA-Z][^:]*):[0-9]+$" "$1" $labels.instance) }}
          description: |-
            The agent answers, but its {{ $labels.collector }} collector has returned nothing for five minutes, so silence from this node does not mean health.
            Likely cause: A call is blocked, in the NVIDIA driver or on a network file system.
            Next step: Run `gpuwhy doctor` on the node to see what is blocked. Clear that, then `sudo systemctl restart gpuwhy` if the data does not resume.
            {{- with printf "gpuwhy_web_info{instance=%q,pod!='',url=~'https?://localhost:.*'}" $labels.instance | query }} The links open after `kubectl port-forward -n {{ . | first | label "namespace" }} {{ . | first | label "pod" }} {{ . | first | label "url" | reReplaceAll ".*:" "" }}`.{{ end }}
          runbook_url: >-
            {{ with printf "gpuwhy_web_info{instance=%q}" $labels.instance | query }}{{ . | first | label "url" }}{{ else }}http://{{ $labels.instance }}{{ end }}/runbooks/stale_data
          dashboard_url: >-
            {{ with query "fleet:gpuwhy_grafana:info" }}{{ . | first | label "url" | reReplaceAll "/+$" "" }}{{ else }}http://localhost:3000{{ end }}/d/gpuwhy-node?var-instance={{ urlquery $labels.instance }}
            {{- with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}

      # Tickets, since the agents still page without a hub. In Kubernetes, a hub that is gone is
      # no target either.
      - alert: GpuwhyHubDown
        expr: |-
          instance:gpuwhy_hub:down
          or on (cluster) (
            group by (cluster) (last_over_time(gpuwhy_hub_info[1d])) unless on (cluster) gpuwhy_hub_info
          )
        for: 5m
        labels:
          code: hub_down
          severity: warning
        annotations:
          summary: The gpuwhy hub does not answer{{ with $labels.instance }} at {{ . }}{{ end }}
          description: |-
            With no hub, a job on many nodes still pages, but later, and its alert may not name the node at fault.
            Likely cause: The hub has stopped, or its machine is down.
            Next step: Run `systemctl status gpuwhy-hub` on its machine, or `kubectl describe` on its pod.
          runbook_url: >-
            {{ with query "gpuwhy_web_info" }}{{ . | sortByLabel "instance" | first | label "url" }}
            {{- else }}http://{{ with query "gpuwhy_build_info" }}{{ . | sortByLabel "instance" | first | label "instance" }}
            {{- else }}{{ $labels.instance }}{{ end }}{{ end }}/runbooks/hub_down
          dashboard_url: >-
            {{ with query "fleet:gpuwhy_grafana:info" }}{{ . | first | label "url" | reReplaceAll "/+$" "" }}{{ else }}http://localhost:3000{{ end }}/d/gpuwhy-fleet
            {{- with $labels.cluster }}?var-cluster={{ urlquery . }}{{ end }}

      - alert: GpuwhyHubBlind
        expr: |-
          group without (collector, state) (
            gpuwhy_collector_up{collector="agents"} == 0
            or changes(gpuwhy_collector_last_success_timestamp_seconds{collector="agents"}[3m]) == 0
            or gpuwhy_hub_agents{state="unread"} > 0
          )
          and on (job, instance) gpuwhy_hub_info
        for: 5m
        labels:
          code: hub_blind
          severity: warning
        annotations:
          summary: >-
            The gpuwhy hub at {{ $labels.instance }} cannot read
            {{ with printf "gpuwhy_hub_agents{instance=%q,state='unread'} > 0" $labels.instance | query }}{{ . | first | value | printf "%.0f" }} of the agents{{ else }}Prometheus{{ end }}
          description: |-
            The agents that it cannot see alert by themselves, as they do with no hub.
            Likely cause: Its address for Prometheus is wrong, or a firewall or a certificate keeps it from the agents.
            Next step: Read the error at {{ with printf "gpuwhy_web_info{instance=%q}" $labels.instance | query }}{{ . | first | label "url" }}{{ else }}http://{{ $labels.instance }}{{ end }}/ or in the hub's log.
          runbook_url: >-
            {{ with printf "gpuwhy_web_info{instance=%q}" $labels.instance | query }}{{ . | first | label "url" }}{{ else }}http://{{ $labels.instance }}{{ end }}/runbooks/hub_blind
          dashboard_url: >-
            {{ with query "fleet:gpuwhy_grafana:info" }}{{ . | first | label "url" | reReplaceAll "/+$" "" }}{{ else }}http://localhost:3000{{ end }}/d/gpuwhy-fleet
            {{- with $labels.cluster }}?var-cluster={{ urlquery . }}{{ end }}

  # Other exporters know of GPU nodes. `host` is a node's name without its domain, or its address.
  - name: gpuwhy-coverage
    interval: 2m
    rules:
      - record: host:gpuwhy_agent:known
        expr: |-
          group by (cluster, host) (label_replace(
            label_join(gpuwhy_build_info or instance:gpuwhy_agent:down, "host", ";", "node", "instance"),
            "host", "$1$2", "host", `;*(?:([a-zA-Z][^.:;]*)|(\[.*?\]|[^:;]+)).*`
          ))

      # dcgm-exporter's GPUs are known by their UUIDs, whatever their node is called.
      - record: host:gpuwhy_gpu_node:known
        expr: |-
          group by (cluster, job, host, by_uuid) (label_replace(
            label_join(
              kube_node_status_capacity{resource=~"nvidia_com_(gpu|mig).*"} > 0
              or node_pcidevice_info{vendor_id="0x10de", class_id=~"0x03.*"}
              or label_replace(DCGM_FI_DEV_GPU_TEMP{UUID!=""}, "by_uuid", "yes", "", "") unless on (UUID)
              label_replace(last_over_time(gpuwhy_gpu_info[1h]), "UUID", "$1", "uuid", "(.*)"),
              "host", ";", "exported_node", "node", "Hostname", "hostname", "instance"),
            "host", "$1$2", "host", `;*(?:([a-zA-Z][^.:;]*)|(\[.*?\]|[^:;]+)).*`
          ))

      # Names that never match an agent's say nothing: one side may have only addresses.
      - alert: GpuwhyNodeWithoutAgent
        expr: |-
          group by (cluster, node) (label_replace(
            (
              host:gpuwhy_gpu_node:known{by_uuid="yes"} and on () host:gpuwhy_agent:known
              or host:gpuwhy_gpu_node:known and on (cluster, job)
              (host:gpuwhy_gpu_node:known and on (cluster, host) host:gpuwhy_agent:known)
            )
            unless on (cluster, host) host:gpuwhy_agent:known,
            "node", "$1", "host", "(.*)"
          ))
        for: 30m  # longer than a new node takes to get its driver
        labels:
          code: no_agent
          severity: warning
        annotations:
          summary: "A GPU node has no gpuwhy agent: node {{ $labels.node }}"
          description: |-
            Another exporter shows GPUs on {{ $labels.node }}, but Prometheus knows of no agent there, so nothing on it can page.
            Likely cause: The agent was never installed there, or the node is missing from the scrape job.
            Next step: Install the agent and add it to the scrape job. In Kubernetes, give the node the label nvidia.com/gpu.present=true.
          runbook_url: >-
            {{ with query "gpuwhy_web_info" }}{{ . | sortByLabel "instance" | first | label "url" }}
            {{- else }}http://{{ with query "gpuwhy_build_info" }}{{ . | sortByLabel "instance" | first | label "instance" }}
            {{- else }}{{ $labels.node }}{{ end }}{{ end }}/runbooks/no_agent
          dashboard_url: >-
            {{ with query "fleet:gpuwhy_grafana:info" }}{{ . | first | label "url" | reReplaceAll "/+$" "" }}{{ else }}http://localhost:3000{{ end }}/d/gpuwhy-fleet
            {{- with $labels.cluster }}?var-cluster={{ urlquery . }}{{ end }}
