"""The chart's arguments, rules and relabelling, with a real agent, Prometheus and Alertmanager."""

import json
import re
from contextlib import ExitStack
from dataclasses import replace
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from scripts.servers import Alertmanager, Prometheus, Webhook, free_port, stop
from scripts.stack import routing
from tests.alerts.paging import Inbox, text
from tests.rig.agent import until
from tests.rig.chart import by_kind, config_of, helm_in, pod_of
from tests.rig.node import H100, TRAINING, Node, executable
from tests.rig.servers import run_tool

pytestmark = pytest.mark.slow

MONITORED = {"podMonitor": {"enabled": True}, "prometheusRule": {"enabled": True}}
# As on many clusters, the node's name is in nobody's DNS.
FIELDS = {"status.hostIP": "127.0.0.1", "spec.nodeName": "gpu-7.invalid"}


def get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=10) as reply:
        return reply.read().decode()


def rule_files(kinds, folder):
    for rule in kinds["PrometheusRule"]:
        (folder / f"{rule['metadata']['name']}.rules").write_text(yaml.safe_dump(rule["spec"]))
    return [str(path) for path in folder.glob("*.rules")]


def start_pod(node, kinds, kind="DaemonSet"):
    """As the kubelet would, but on loopback and with the node's stand-ins."""
    (pod, container), folder = pod_of(kinds, kind), node.dir / kind
    config = yaml.safe_load(config_of(kinds, pod))
    config |= {
        "listen": f"127.0.0.1:{container['ports'][0]['containerPort']}",
        "state_dir": str(folder / "state"),
        "logs": {"kernel": str(node.kernel_log)},
        "host": {"procfs": str(node.dir / "proc"), "sysfs": str(node.dir / "sys")},
    }
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(json.dumps(config))
    env = {
        e["name"]: e.get("value") or FIELDS[e["valueFrom"]["fieldRef"]["fieldPath"]]
        for e in container["env"]
    }
    arguments = [
        re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], word).replace("/etc/gpuwhy", str(folder))
        for word in container["args"]
    ]
    return node.spawn([executable(), *arguments], env=node.env | env)


def scrape_job(monitor, port):
    """What the Prometheus Operator makes of a PodMonitor, for one pod."""
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    name = monitor["spec"]["selector"]["matchLabels"]["app.kubernetes.io/name"]
    labels = {"namespace": "gpuwhy", "pod": f"{name}-x7k2p", "container": "gpuwhy"}
    labels["__meta_kubernetes_pod_name"] = labels["pod"]
    labels["__meta_kubernetes_pod_node_name"] = FIELDS["spec.nodeName"]
    return {
        "job_name": name,
        "static_configs": [{"targets": [f"127.0.0.1:{port}"], "labels": labels}],
        "relabel_configs": [
            {re.sub("Label", "_label", key): value for key, value in step.items()}
            for step in endpoint["relabelings"]
        ],
    }


@pytest.mark.parametrize(("host_port", "host"), [(False, "localhost"), (True, "127.0.0.1")])
def test_every_link_of_an_alert_opens_and_still_does_in_the_next_pod(tmp_path, host_port, host):
    port, inbox = free_port(), Inbox()
    quick = {"interval": "250ms", "diagnosis": {"window": "2s"}}
    values = {**MONITORED, "port": port, "config": quick, "hostPort": host_port}
    values["prometheusRule"] = {"enabled": True, "grafanaUrl": "https://grafana.invalid/"}
    kinds = by_kind(helm_in(tmp_path)("template", values))
    pod, _ = pod_of(kinds)
    assert "hostPath" in next(v for v in pod["spec"]["volumes"] if v["name"] == "state")
    with ExitStack() as cleanup:
        node = cleanup.enter_context(Node(H100, 2))
        node.job([1], launcher=None)
        node.load([1], replace(TRAINING, power=0.4, clock=0.25, reasons=0x20, temp=88))
        agent = start_pod(node, kinds)
        hook = cleanup.enter_context(Webhook(inbox.append))
        manager = cleanup.enter_context(Alertmanager(tmp_path, routing(hook.url)))
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": rule_files(kinds, tmp_path),
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]},
            "scrape_configs": [scrape_job(kinds["PodMonitor"][0], port)],
        }
        prometheus = cleanup.enter_context(Prometheus(tmp_path, config))
        firing = inbox.wait(code="thermal_throttle")
        assert firing["commonLabels"]["instance"] == f"gpu-7.invalid:{port}"

        page = f"http://{host}:{port}"
        forward = re.findall(r"`kubectl (.*?)`", text(firing))
        assert forward == ([] if host_port else [f"port-forward -n gpuwhy gpuwhy-x7k2p {port}"])
        [finding] = json.loads(get(f"{page}/api/v1/findings"))["findings"]
        link, runbook = f"{page}/#{finding['id']}", f"{page}/runbooks/thermal_throttle"
        board = f"https://grafana.invalid/d/gpuwhy-node?var-instance=gpu-7.invalid%3A{port}"
        assert set(re.findall(r"https?://\S+", text(firing))) == {link, runbook, board}
        assert "<title>" in get(link) and "Mitigation" in get(runbook)
        assert json.loads(get(f"{page}/api/v1/status"))["hostname"] == FIELDS["spec.nodeName"]

        node.load([1], TRAINING)
        resolved = inbox.wait("resolved", code="thermal_throttle")
        assert resolved["commonAnnotations"]["finding_url"] == link
        stop(agent)
        until("the pod has gone", lambda: prometheus.query("up == 0"), 30)
        start_pod(node, kinds)
        until("the next pod", lambda: prometheus.query("up == 1"), 30)
        assert finding["id"] in get(f"{page}/api/v1/incidents")


def test_the_hub_finds_the_agent_and_its_scrape_names_no_node(tmp_path):
    ports, prometheus = [free_port(), free_port()], Prometheus(tmp_path, {})
    values = {
        **MONITORED,
        "port": ports[0],
        "config": {"interval": "250ms", "diagnosis": {"window": "2s"}},
        "hub": {"port": ports[1], "config": {"prometheus": {"url": prometheus.url}}},
    }
    by_a_site = {"sourceLabels": ["__meta_kubernetes_pod_node_name"], "targetLabel": "node"}
    values["podMonitor"] = {"enabled": True, "endpoint": {"relabelings": [by_a_site]}}
    kinds = by_kind(helm_in(tmp_path)("template", values))
    prometheus.config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": rule_files(kinds, tmp_path),
        "scrape_configs": list(map(scrape_job, kinds["PodMonitor"], ports)),
    }
    with Node(H100, 2) as node, prometheus:
        node.job([1], launcher=None)
        node.load([1], replace(TRAINING, power=0.4, clock=0.25, reasons=0x20, temp=88))
        start_pod(node, kinds), start_pod(node, kinds, "Deployment")
        read = "gpuwhy_hub_agents{state='read'} == 1"
        [series] = until("it reads the agent", lambda: prometheus.query(read), 60)
        assert series["metric"]["job"] == "gpuwhy-hub" and "node" not in series["metric"]
        route = f"http://127.0.0.1:{ports[1]}/api/v1/findings"
        [finding] = until("it has the finding", lambda: json.loads(get(route))["findings"], 60)
        assert (finding["code"], finding["node"]) == ("thermal_throttle", FIELDS["spec.nodeName"])


def test_a_chart_with_no_agent_anywhere_says_so(tmp_path):
    kinds = by_kind(helm_in(tmp_path)("template", MONITORED))
    firing = 'count(ALERTS{alertname="GpuwhyNoAgents", alertstate="firing"})'
    test = {
        "interval": "1m",
        "input_series": [{"series": "gpuwhy_build_info", "values": "_x35 1x5"}],
        "promql_expr_test": [
            {
                "expr": firing,
                "eval_time": time,
                "exp_samples": [{"labels": "{}", "value": 1}] * count,
            }
            for time, count in (("20m", 0), ("31m", 1), ("38m", 0))
        ],
    }
    content = {"rule_files": rule_files(kinds, tmp_path), "tests": [test]}
    (tmp_path / "test.yml").write_text(json.dumps(content))
    run_tool("promtool", "test", "rules", tmp_path / "test.yml")
