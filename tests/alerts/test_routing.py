"""Inhibition, grouping and the template, in a real Alertmanager."""

import json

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
        (True, "collective_hang", {"job_id": "e", "cause": "rank_working"}),
        (False, "collective_hang", {"job_id": "e", "cause": "rank_stuck"}),
        (False, "straggler", {"job_id": "f", "instance": "n2", "cause": "uneven_work"}),
        (True, "job_slowdown", {"job_id": "f", "instance": "n2", "cause": "uneven_work"}),
        (True, "communication_bound", {"job_id": "f", "instance": "n3"}),
        (False, "job_error", {"job_id": "g", "instance": "n2", "cause": "custom_pattern"}),
        (False, "job_slowdown", {"job_id": "g", "instance": "n2", "cause": "slow_rank"}),
        (False, "driver_unavailable", {"instance": "n1", **critical}),
        (True, "stale_data", {"instance": "n1", "collector": "nvml"}),
        (False, "stale_data", {"instance": "n1", "collector": "logs"}),
        (True, "collector_failing", {"instance": "n1", "collector": "logs"}),
        (False, "collector_failing", {"instance": "n2", "collector": "nvml"}),
    ]
    with Webhook(lambda _: None) as hook, alertmanager(tmp_path, routing(hook.url)) as server:
        for index, (_, code, labels) in enumerate(alerts):
            add(server, code, index=index, **labels)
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
        config["receivers"] = example["receivers"]
        for receiver in (r for r in config["receivers"] if r["name"] != "nobody"):
            [settings] = receiver[f"{service}_configs"]
            settings[address] = hook.url
            settings.pop("api_url_file", None)
        with alertmanager(tmp_path, config) as server:
            for rank in (6, 7):
                notes = {"summary": f"rank {rank} of <!channel>", "description": "Do this."}
                notes["runbook_url"] = "http://node.invalid/runbooks/x"
                add(server, "collective_hang", notes, job_id="j", severity="critical", rank=rank)
            both = until(
                "both ranks", lambda: [m for m in received if "Also" in str(m)], DEADLINE_S
            )

    if service == "slack":
        [message] = both[0]["attachments"]
        title, body, link = message["title"], message["text"], message["title_link"]
    else:
        payload, [links] = both[0]["payload"], both[0]["links"]
        title, body, link = payload["summary"], payload["custom_details"]["firing"], links["href"]
    assert title == "rank 6 of \u2039!channel> (2 in all)"
    assert link == "http://node.invalid/runbooks/x"
    assert body == f"Do this.\nRunbook: {link}\nAlso: rank 7 of \u2039!channel>"
