"""Inhibition, grouping and the template, in a real Alertmanager."""

import json
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import yaml

from scripts.servers import ROOT
from scripts.stack import routing
from tests.alerts.paging import DEADLINE_S
from tests.rig.agent import until
from tests.rig.servers import Webhook, alertmanager, run_tool

FOLDER = ROOT / "deploy/alertmanager"


def add(server, code, annotations=(), **labels):
    pairs = [
        f'{name}="{value}"' for name, value in {"alertname": code, "code": code, **labels}.items()
    ]
    notes = [
        f"--annotation={name}={json.dumps(value)}" for name, value in dict(annotations).items()
    ]
    run_tool("amtool", f"--alertmanager.url={server.url}", "alert", "add", *pairs, *notes)


def post(server, alerts):
    request = Request(f"{server.url}/api/v2/alerts", json.dumps(alerts).encode())
    request.add_header("Content-Type", "application/json")
    build_opener(ProxyHandler({})).open(request, timeout=10).close()


def test_causes_silence_their_symptoms_and_nothing_else(tmp_path):
    critical = {"severity": "critical"}
    alerts = [  # silenced, code, labels
        (False, "collective_hang", {"job_id": "a"}),
        (True, "straggler", {"job_id": "a", "instance": "other"}),
        (False, "straggler", {"job_id": "b"}),
        (False, "xid_error", {"job_id": "c", **critical}),
        (True, "collective_hang", {"job_id": "c", "instance": "other"}),
        (False, "xid_error", {"job_id": "d", "severity": "warning"}),
        (False, "collective_hang", {"job_id": "d"}),
        (False, "network_down", {"job_id": "port", **critical}),
        (True, "collective_hang", {"job_id": "port", "instance": "other"}),
        (False, "network_down", {"job_id": "spare", "severity": "warning"}),
        (False, "collective_hang", {"job_id": "spare"}),
        (False, "xid_error", {"instance": "n3", **critical}),
        (True, "stale_data", {"instance": "n3", "collector": "nvml"}),
        (False, "xid_error", {"instance": "n4", "severity": "warning"}),
        (False, "stale_data", {"instance": "n4", "collector": "nvml"}),
        (False, "thermal_throttle", {"job_id": "e"}),
        (True, "communication_bound", {"job_id": "e"}),
        (False, "collective_hang", {"job_id": "e", "cause": "rank_stuck"}),
        (False, "straggler", {"job_id": "f", "instance": "n2", "cause": "uneven_work"}),
        (True, "job_slowdown", {"job_id": "f", "instance": "n1", "cause": "slower_elsewhere"}),
        (True, "communication_bound", {"job_id": "f", "instance": "n3"}),
        (False, "job_error", {"job_id": "g", "instance": "n2", "cause": "custom_pattern"}),
        (False, "job_slowdown", {"job_id": "g", "instance": "n2", "cause": "slow_rank"}),
        (False, "collective_hang", {"job_id": "hang", "cause": "blocked_on_lock", **critical}),
        (True, "collective_hang", {"job_id": "hang", "cause": "remote_rank", **critical}),
        (True, "collective_stall", {"job_id": "hang", "cause": "rank_stuck", **critical}),
        (True, "job_failed", {"job_id": "hang", "cause": "killed"}),
        (False, "job_failed", {"job_id": "crash", "cause": "exception"}),
        (True, "job_failed", {"job_id": "crash", "cause": "peer_closed"}),
        (True, "collective_hang", {"job_id": "crash", "cause": "remote_rank", **critical}),
        (True, "job_idle", {"job_id": "crash", "cause": "idle_holder"}),
        (False, "collective_hang", {"job_id": "unknown", "cause": "remote_rank", **critical}),
        (True, "collective_stall", {"job_id": "unknown", "cause": "unknown_wait", **critical}),
        (False, "straggler", {"job_id": "pause", "cause": "rank_sleeping"}),
        (True, "straggler", {"job_id": "pause", "cause": "remote_rank"}),
        (False, "job_failed", {"job_id": "pause2", "cause": "terminated"}),
        (False, "node_silent", {"job_id": "dead", "instance": "n7", **critical}),
        (True, "agent_down", {"instance": "n7", **critical}),
        (False, "agent_down", {"instance": "n8", **critical}),
        (True, "job_failed", {"job_id": "dead", "cause": "peer_closed"}),
        (False, "driver_unavailable", {"instance": "n1", **critical}),
        (True, "stale_data", {"instance": "n1", "collector": "nvml"}),
        (False, "stale_data", {"instance": "n1", "collector": "logs"}),
        (True, "collector_failing", {"instance": "n1", "collector": "logs"}),
        (False, "collector_failing", {"instance": "n2", "collector": "nvml"}),
    ]
    with Webhook(lambda _: None) as hook, alertmanager(tmp_path, routing(hook.url)) as server:
        for index, (_, code, labels) in enumerate(alerts):
            labelled = {"alertname": code, "code": code, "index": str(index), **labels}
            post(server, [{"labels": labelled}])
        expected = {str(index) for index, (silenced, *_) in enumerate(alerts) if silenced}

        def silenced():
            found = json.loads(server.get("/api/v2/alerts"))
            return {a["labels"]["index"] for a in found if a["status"]["inhibitedBy"]}

        until(f"only {expected} are inhibited", lambda: silenced() == expected, DEADLINE_S)


@pytest.mark.parametrize(
    ("service", "address"), [("slack", "api_url"), ("pagerduty", "url")], ids=["slack", "pagerduty"]
)
def test_the_examples_send_readable_messages(tmp_path, service, address):
    received = []
    with Webhook(received.append) as hook:
        config = routing(hook.url)
        example = yaml.safe_load((FOLDER / f"examples/{service}.yml").read_text())
        operators = [r for r in example["receivers"] if r["name"] in ("page", "ticket")]
        config["receivers"] = [*operators, {"name": "owner"}, {"name": "nobody"}]
        for receiver in operators:
            [settings] = receiver[f"{service}_configs"]
            settings[address] = hook.url
            settings.pop("api_url_file", None)
        with alertmanager(tmp_path, config) as server:
            for rank in (6, 7):
                notes = {"summary": f"rank {rank} of <!channel>", "description": "Do this."}
                notes["runbook_url"] = "http://node.invalid/runbooks/x"
                notes["dashboard_url"] = "http://grafana.invalid/d/x"
                notes["finding_url"] = f"http://node.invalid/#id{rank}"
                add(server, "collective_hang", notes, job_id="j", severity="critical", rank=rank)
            both = until(
                "both ranks", lambda: [m for m in received if "Also" in str(m)], DEADLINE_S
            )
            if service == "slack":  # PagerDuty only closes the incident, which keeps its links
                alerts = json.loads(server.get("/api/v2/alerts"))
                post(server, [alert | {"endsAt": alert["startsAt"]} for alert in alerts])
                until("the end", lambda: "Resolved" in str(received[-1]), DEADLINE_S)
                [resolved] = received[-1]["attachments"]

    if service == "slack":
        [message] = both[0]["attachments"]
        title, body, link = message["title"], message["text"], message["title_link"]
    else:
        payload, [links, runbook] = both[0]["payload"], both[0]["links"]
        assert runbook["href"] == "http://node.invalid/runbooks/x"
        title, body, link = payload["summary"], payload["custom_details"]["firing"], links["href"]
    assert title == "rank 6 of \u2039!channel> (2 in all)"
    assert link == "http://node.invalid/#id6"
    assert body.splitlines() == [
        "Do this.",
        "Dashboard: http://grafana.invalid/d/x",
        "Runbook: http://node.invalid/runbooks/x",
        "Also: rank 7 of \u2039!channel> http://node.invalid/#id7",
    ]
    if service == "slack":
        assert resolved["title_link"] == link
        assert resolved["text"] == f"No longer firing. What it was: {link}"


def test_nodes_that_go_silent_together_are_one_notification(tmp_path):
    received = []
    silent = {"alertname": "GpuwhyNodeSilent", "code": "node_silent", "severity": "critical"}
    with Webhook(received.append) as hook, alertmanager(tmp_path, routing(hook.url)) as server:
        post(server, [{"labels": silent | {"instance": n, "job_id": n}} for n in "abc"])
        until("the page", lambda: received, DEADLINE_S)
    assert [(n["receiver"], len(n["alerts"])) for n in received] == [("page", 3)]


def test_the_node_and_network_go_to_the_operators_and_a_job_to_its_owner_once(tmp_path):
    received = []
    incidents = {  # by job_id: code, blame, user, severity, receiver
        "a": ("xid_error", "node", "ada", "critical", "page"),
        "b": ("network_errors", "network", "ada", "warning", "ticket"),
        "c": ("collective_hang", "job", "ada", "critical", "owner"),
        "d": ("job_failed", "job", "bob", "warning", "owner"),
        "e": ("job_failed", "job", "unknown", "warning", "ticket"),
    }
    with Webhook(received.append) as hook, alertmanager(tmp_path, routing(hook.url)) as server:
        alerts = [
            {"labels": dict(zip(("code", "blame", "user", "severity"), facts, strict=False))}
            for facts in incidents.values()
        ]
        for alert, job_id in zip(alerts, incidents, strict=True):
            alert["labels"] |= {"alertname": alert["labels"]["code"], "job_id": job_id}
        on_two_nodes = [{"labels": a["labels"] | {"instance": n}} for a in alerts for n in "12"]
        post(server, on_two_nodes)
        until("every incident", lambda: len(received) >= len(incidents), DEADLINE_S)
    told = sorted((n["commonLabels"]["job_id"], n["receiver"], len(n["alerts"])) for n in received)
    assert told == [(job_id, facts[-1], 2) for job_id, facts in incidents.items()]
