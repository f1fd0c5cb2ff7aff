import gzip
import re
import threading
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from gpuwhy.daemon import recording
from gpuwhy.daemon.outputs.web import recordings, routes
from gpuwhy.daemon.outputs.web.access import REFUSALS
from gpuwhy.daemon.outputs.web.history import history_json
from gpuwhy.diagnosis.catalogue import FINDINGS
from tests.rig.agent import until
from tests.rig.servers import prometheus
from tests.web.site import SCRAPE, START, ask, played, with_dcgm

LAST = b"Connection: close\r\n\r\n"


def test_metrics_start_every_refusal_at_zero(site):
    reply = site.get("/metrics?x=1")
    assert reply.getheader("Content-Type") == "text/plain; version=0.0.4; charset=utf-8"
    assert b"gpuwhy_gpu_power_watts{" in reply.body
    for reason in REFUSALS:
        assert f'gpuwhy_http_refused_total{{reason="{reason}"}} 0.0\n'.encode() in reply.body


def test_findings_follow_the_state(site):
    (finding,) = site.json("/api/v1/findings")["findings"]
    assert finding["code"] == "collective_hang" and finding["remedy"]
    site.publish(played("healthy", 10))
    assert site.json("/api/v1/findings")["findings"] == []


@pytest.mark.parametrize("warming_up", [True, False])
def test_every_answer_says_whether_there_was_time_to_judge(site, hang, warming_up):
    site.publish(replace(hang, diagnosis=replace(hang.diagnosis, warming_up=warming_up)))
    for path in ("/api/v1/findings", "/api/v1/status"):
        assert site.json(path)["warming_up"] is warming_up
    assert f"\ngpuwhy_diagnosis_warming_up {warming_up:.1f}\n".encode() in site.get().body


def test_prometheus_stores_the_same_series_from_both_formats(site, hang, tmp_path):
    site.publish(with_dcgm(hang))
    scraped = {"static_configs": [{"targets": [f"127.0.0.1:{site.port}"]}]}
    (tmp_path / "metrics.txt").write_bytes(site.get().body)  # asked for with no Accept header
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), files) as plain:
        threading.Thread(target=plain.serve_forever, args=(0.01,), daemon=True).start()
        copied = {"static_configs": [{"targets": [f"127.0.0.1:{plain.server_port}"]}]}
        jobs = [
            {"job_name": "openmetrics", **scraped},
            {"job_name": "text", "metrics_path": "/metrics.txt", **copied},
        ]
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}
        with prometheus(tmp_path / "prometheus", config) as server:
            until("both are scraped", lambda: len(server.query("up == 1")) == 2, 60)
            text, openmetrics = (
                {
                    frozenset((row["metric"] | {"job": "", "instance": ""}).items())
                    for row in server.query(f'{{job="{job}"}}')
                }
                for job in ("text", "openmetrics")
            )
            assert text == openmetrics
            assert len(server.query("DCGM_FI_DEV_PCIE_REPLAY_COUNTER")) == 16
            about = server.api("metadata")["DCGM_FI_DEV_PCIE_REPLAY_COUNTER"]
            assert {entry["type"] for entry in about} == {"counter", "unknown"}  # one for each
        plain.shutdown()


def test_status_names_the_host(site):
    status = site.json("/api/v1/status")
    assert (status["hostname"], status["interval_seconds"]) == ("simulated-node", 1)
    assert status["simulated"] and len(status["gpus"]) == 8


@pytest.mark.parametrize(
    ("source", "accepted", "compressed"),
    [
        ("127.0.0.2", "gzip", True),
        ("127.0.0.2", "br, GZIP;q=0.5", True),
        ("127.0.0.2", "gzip;q=0, br", False),
        ("127.0.0.2", "identity", False),
        ("127.0.0.1", "gzip", False),
    ],
)
def test_compresses_when_asked_from_afar(site, source, accepted, compressed):
    reply = site.get(headers={"Accept-Encoding": accepted}, source=source)
    assert reply.getheader("Content-Encoding") == ("gzip" if compressed else None)
    assert (gzip.decompress(reply.body) if compressed else reply.body) == site.get().body


def test_one_connection_serves_get_head_and_404(site):
    with closing(site.connection()) as connection:
        whole, sock = ask(connection), connection.sock
        head = ask(connection, method="HEAD")
        assert (head.body, head.getheader("Content-Length")) == (b"", str(len(whole.body)))
        assert ask(connection, "/nothing").status == 404
        assert ask(connection, "/healthz").body == b"ok\n"
        assert connection.sock is sock


def test_pipelined_old_and_absolute_requests(site):
    assert site.raw(SCRAPE * 2 + SCRAPE[:-2] + LAST).count(b"HTTP/1.1 200 OK") == 3
    assert site.raw(b"GET /healthz HTTP/1.0\r\n\r\n").endswith(b"\r\n\r\nok\n")
    assert site.raw(b"GET http://node/healthz HTTP/1.1\r\nHost: a\r\n" + LAST).endswith(b"ok\n")


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "OPTIONS"])
def test_other_methods_are_refused(site, method):
    reply = site.get(method=method, body=b"x")
    assert (reply.status, reply.getheader("Allow")) == (405, "GET, HEAD")


@pytest.mark.parametrize(
    "path",
    [
        "/static/../pages.py",
        "/static/%2e%2e/pages.py",
        "/static/runbook.html",
        "/static/",
        "/runbooks/../runbooks/agent_down",
        "/runbooks/nothing",
        "/healthz/../metrics",
    ],
)
def test_nothing_outside_the_listing_is_served(site, path):
    assert site.get(path).status == 404


def test_the_page_and_all_that_it_loads_come_from_the_agent(site):
    page = site.get("/")
    assert "default-src 'none'" in page.getheader("Content-Security-Policy")
    assert "unsafe" not in page.getheader("Content-Security-Policy")
    wanted, seen = set(re.findall(r'(?:src|href)="static/(.+?)"', page.body.decode())), set()
    while wanted - seen:
        seen.add(name := (wanted - seen).pop())
        reply = site.get(f"/static/{name}")
        assert reply.status == 200, name
        assert not re.search(rb"innerHTML|insertAdjacentHTML|https?://(?!www.w3.org)", reply.body)
        wanted |= set(re.findall(r'from "\./(.+?)"', reply.body.decode()))
    assert {"main.js", "charts.js", "status.css"} <= seen


def test_every_finding_has_a_readable_runbook(site):
    index = site.get("/runbooks/").body.decode()
    for name in (*FINDINGS, "agent_down", "collector_failing", "stale_data"):
        reply = site.get(f"/runbooks/{name}")
        assert reply.getheader("Content-Type").startswith("text/html"), name
        assert b"<h2>Mitigation</h2>" in reply.body and f'href="{name}"' in index
        for link in re.findall(r'<a href="([\w.]+)(?:#.*?)?"', reply.body.decode()):
            assert site.get(f"/runbooks/{link}").status == 200, (name, link)
    assert site.get("/runbooks").getheader("Location") == "runbooks/"


def test_the_recording_holds_the_history(site, hang):
    expected = recording.encode_recording(hang.history, hang.settings)
    reply = site.get("/api/v1/recording", {"Accept-Encoding": "gzip"}, source="127.0.0.2")
    assert reply.getheader("Content-Encoding") is None
    assert gzip.decompress(reply.body) == gzip.decompress(expected)


def test_a_failing_route_is_logged_once_and_spares_the_others(site, monkeypatch, logs):
    monkeypatch.setattr(recordings, "encode_recording", lambda *_: 1 / 0)
    assert [site.get("/api/v1/recording").status for _ in range(3)] == [500] * 3
    assert site.get().status == 200
    assert "ZeroDivisionError" in logs.pop()["problem"] and not logs


def test_the_first_health_check_after_the_loop_froze_fails(site, hang, monkeypatch):
    monkeypatch.setattr(routes, "STUCK_SECONDS", 0.1 - hang.config.interval)
    site.publish(played("healthy", 10))  # which no request has seen
    time.sleep(0.2)
    assert site.get("/healthz").status == 503
    monkeypatch.setattr(routes, "STUCK_SECONDS", 60)
    site.publish(hang)
    assert site.get("/healthz").status == 200


def test_history_shows_the_throttling_and_is_bounded():
    state = played("thermal", 900, step=2, lead=800)
    history = history_json(state)
    (hot, *_) = state.diagnosis.findings[0].gpus
    series = history["gpus"][state.snapshot.gpus[hot].card.uuid]
    assert 60 < len(history["seconds_ago"]) <= 121 and history["seconds_ago"][0] <= 600
    assert {len(values) for values in series.values()} == {len(history["seconds_ago"])}
    assert series["power_watts"][-1] < series["power_watts"][0] / 2
    assert "sw_thermal" in series["throttle_reasons"][-1]
    assert "sw_thermal" not in series["throttle_reasons"][0]
    assert set(series["nvlink_receive_rate"]) == {None}


def test_history_leaves_a_gap_where_nothing_was_read():
    def blind(snapshot):
        gpus = tuple(replace(gpu, reading=None) for gpu in snapshot.gpus)
        return replace(snapshot, gpus=gpus) if snapshot.time == START + 5 else snapshot

    series = next(iter(history_json(played("healthy", 10, edit=blind))["gpus"].values()))
    assert [value is None for value in series["power_watts"]] == [False, True, False]
