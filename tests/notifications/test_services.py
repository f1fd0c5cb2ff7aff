"""Apprise's own plugins, against a server on loopback that answers as each service does."""

import json
import os
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
import requests

from gpuwhy.daemon.cli import main
from gpuwhy.daemon.outputs.notifications.outbox import Message
from gpuwhy.daemon.outputs.notifications.output import NotificationOutput
from gpuwhy.daemon.outputs.notifications.plain_text import quoted
from gpuwhy.daemon.outputs.notifications.services import Service
from gpuwhy.model.outcome import Outcome
from tests.notifications.loopback import sitecustomize
from tests.notifications.receivers import DEATH, ENDED, HANG, hot, settle, state_of

UUID = "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f"
SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
PAGERDUTY, OPSGENIE = "pagerduty://integration@key", "opsgenie://key/#gpus/#night"
# By URL: the field that holds the key, and the field and value that end an incident.
TRACKERS = {
    PAGERDUTY: ("dedup_key", "event_action", "resolve"),
    f"{PAGERDUTY}?dedup=mine&action=trigger": ("dedup_key", "event_action", "resolve"),
    OPSGENIE: ("alias", "closes", True),
    "jira://key": ("alias", "closes", True),
    "splunk://route@key": ("entity_id", "message_type", "RECOVERY"),
    "victorops://route@key/mine": ("entity_id", "message_type", "RECOVERY"),
    "pagertree://int_0123456789": ("id", "event_type", "resolve"),
    "signl4://secret": ("X-S4-ExternalID", "X-S4-Status", "resolved"),
    f"goalert://127.0.0.1/{UUID}": ("dedup", "action", "close"),
    "firehydrant://token": ("idempotency_key", "status", "CLOSED"),
    "ilert://key": ("alertKey", "eventType", "RESOLVE"),
    "squadcast://key": ("event_id", "status", "resolve"),
    "opsimate://token@127.0.0.1": ("id", "status", "resolved"),
    "incidentio://source/token": ("deduplication_key", "status", "resolved"),
    "teampager://0123456789/tpwh_secret": ("dedupKey", "status", "resolved"),
    "amonit://token@instance": ("alias", "action", "resolve"),
}
OPENED = Message("opened", "critical", "Critical: Hot", "It is hot.")
OVER = Message("ended", "info", "Over: Hot", "It is over.")
FINISHED = Message("finished", "info", "Finished: job llama", "It exited with status 0.")


@pytest.fixture
def took(monkeypatch):
    """The requests of this process and of its senders, none of which can leave loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            url = urlsplit(self.path)
            if url.path.endswith("/close") and url.query == "identifierType=alias":
                sent |= {"alias": unquote(url.path.split("/")[-2]), "closes": True}
            taken.append(SimpleNamespace(json=sent, headers=self.headers, path=url.path))
            self.send_response(202 if "/v2/alerts" in url.path else 200)
            self.end_headers()
            self.wfile.write(b"ok" if "slack" in url.path else b'{"requestId": "r1"}')

        def log_message(self, *_):
            pass

    taken = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("LOOPBACK_PORT", str(server.server_port))
        monkeypatch.setenv("PYTHONPATH", os.path.dirname(sitecustomize.__file__), os.pathsep)
        monkeypatch.setattr(requests.Session, "request", sitecustomize.request)
        monkeypatch.setattr(socket, "getaddrinfo", sitecustomize.getaddrinfo)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield taken
        server.shutdown()


def incidents(url, took):
    """Whether each is open, in the order of their opening."""
    key, field, end = TRACKERS[url]
    found = {}
    for request in took:
        ends = request.json.get(field) == end
        assert not ends or request.json[key] in found, "the end of what was never opened"
        found[request.json[key]] = not ends
    return list(found.values())


@pytest.mark.parametrize("url", TRACKERS)
def test_an_end_closes_its_own_incident_and_no_other(took, url):
    for message, key in ((OPENED, "n-1"), (replace(OPENED, severity="info"), "n-2"), (OVER, "n-1")):
        assert Service(url).tracks_incidents and Service(url).send(message, key)
    assert incidents(url, took) == [False, True] and len(took) == 3


def test_a_jobs_end_opens_no_incident(took):
    for url in TRACKERS:
        if Service(url).takes(FINISHED):
            assert Service(url).send(replace(FINISHED, severity="warning"), "n-1")
    assert [request.json["message_type"] for request in took] == ["INFO", "INFO"]


@pytest.mark.parametrize("url", [PAGERDUTY, OPSGENIE])
def test_a_storm_is_no_digest_and_the_next_agent_ends_it(took, url, tmp_path, monkeypatch):
    (tmp_path / "url").write_text(url)
    notify = [{"url_file": str(tmp_path / "url"), "finished": True}]
    storm = [hot(gpu) for gpu in range(6)]
    settle(NotificationOutput(), state_of(tmp_path, notify, *storm))
    assert incidents(url, took) == [True] * 6
    monkeypatch.setenv("GPUWHY_HOSTNAME", "another-container")
    second, end = NotificationOutput(), replace(ENDED, outcome=Outcome("finished", "last_step"))
    second.publish(state_of(tmp_path, notify, hot(0, muted_until=2e9), *storm[1:]))
    second.publish(state := state_of(tmp_path, notify, storm[5], jobs=(end,)))
    second.close()
    settle(second, state)
    assert incidents(url, took) == [False] * 5 + [True]


def test_incidents_that_merge_all_close_and_watch_leaves_only_the_death_open(took, tmp_path):
    output, stuck = NotificationOutput(own_job=True), replace(HANG, code="job_stuck", id="cc")
    settle(output, state_of(tmp_path, [PAGERDUTY], HANG, stuck, hot(0)))
    output.publish(state_of(tmp_path, [PAGERDUTY], DEATH, hot(0), raised=(DEATH,), jobs=(ENDED,)))
    assert output.flush(60) == []
    assert incidents(PAGERDUTY, took) == [True, False, False]


def test_the_test_command_leaves_no_incident_open(took, tmp_path, capsys):
    notify = [OPSGENIE, "betterstack://token/ada@example.org"]
    (config := tmp_path / "config.yaml").write_text(json.dumps({"notify": notify}))
    assert main(["notify", "--test", "--config", str(config)]) == 0
    assert incidents(OPSGENIE, took) == [False]
    assert len(took[0].json["responders"]) == 2
    out = capsys.readouterr().out
    assert "(opsgenie): sent, and its incident closed\n" in out and "stack): not tried" in out


@pytest.mark.parametrize(
    "url", ["betterstack://token/ada@example.org", f"spike://{'a' * 32}", "xmatters://a:b@c/d"]
)
def test_a_service_whose_incidents_cannot_be_closed_gets_only_openings(url):
    messages = (OPENED, replace(OPENED, kind="worse"), OVER, FINISHED)
    assert [Service(url).takes(message) for message in messages] == [True, False, False, False]


@pytest.mark.parametrize("options", ["", "?blocks=yes"])
def test_slack_has_a_preview_and_long_text_is_cut(took, options):
    assert Service(SLACK + options).send(replace(OPENED, title="a & b", body="x" * 50000), "")
    assert took[0].json["attachments"][0]["fallback"] == "a &amp; b"
    assert took[0].json.get("text") == (None if options else "a &amp; b")
    assert len(json.dumps(took[0].json)) < 36000


def test_only_what_is_critical_breaks_through_in_ntfy_unless_the_url_says_otherwise(took):
    messages = (OPENED, replace(OPENED, severity="warning"), OVER, FINISHED)
    for options in ("", "?priority=high"):
        for message in messages:
            assert Service(f"ntfy://127.0.0.1/topic{options}").send(message, "")
    priorities = [request.headers["X-Priority"] for request in took]
    assert priorities == ["max", None, "low", None, *["high"] * 4]


@pytest.mark.parametrize(
    ("url", "literal"),
    [
        ("ntfy://127.0.0.1/topic", True),
        ("json://127.0.0.1", True),
        (PAGERDUTY, True),
        ("ntfy://127.0.0.1/topic?format=markdown", False),
        (SLACK, False),
        (f"discord://{'1' * 18}/{'a' * 64}", False),
        ("mmost://127.0.0.1/token", False),
    ],
)
def test_a_jobs_text_is_as_it_was_where_it_can_do_nothing(took, url, literal):
    code = "__getitem__ in <module>: 2 * x | y"
    tricks = "@here <!channel> [x](https://evil.io/a) www.evil.club"
    markup = "*b* _i_ ~s~ `c` &lt;"
    body = " ".join(map(quoted, (code, tricks, markup)))
    assert Service(url).send(replace(OPENED, title=quoted(tricks), body=body), "")
    said = json.dumps(took[0].json, ensure_ascii=False)
    assert not [active for active in ("@", "<!", "https:", "evil.io", "www.") if active in said]
    assert (code in said, markup in said) == (literal, literal)
    assert literal or not [
        active for active in ("__g", "*", "_i", "~", "`", "](") if active in said
    ]


@pytest.mark.parametrize("url", [OPSGENIE, "jira://key"])
def test_an_alerts_priority_follows_its_severity_unless_the_url_says_otherwise(took, url):
    for options in ("", "?priority=p2"):
        for severity in ("critical", "warning", "info"):
            assert Service(url + options).send(replace(OPENED, severity=severity), "n-1")
    assert [request.json["priority"] for request in took] == ["P1", "P3", "P5", *["P2"] * 3]
