"""Whatever other clients do, a scraper is answered."""

import os
import random
import resource
import socket
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from gpuwhy.daemon.outputs.web import connection, recordings
from tests.rig.node import H100, Node, until
from tests.web.site import PATIENCE, SCRAPE, ask, is_closed


@pytest.mark.parametrize("said", [b"", b"GET /metr", SCRAPE.replace(b"metrics", b"healthz")])
def test_hundreds_of_idlers_do_not_hold_up_the_scraper(site, said):
    with closing(site.connection()) as scraper:
        ask(scraper)
        for _ in range(400):
            site.socket(said)
        assert site.get().status == ask(scraper).status == 200


@pytest.mark.parametrize("said", [b"", SCRAPE, SCRAPE + b"GET /metr"], ids=["0", "1", "1.5"])
def test_idle_and_half_sent_connections_are_closed(site, monkeypatch, said):
    monkeypatch.setattr(connection, "IDLE_SECONDS" if said else "REQUEST_SECONDS", 0.2)
    idler = site.socket(said)
    until("it is closed", lambda: is_closed(idler), 5)


def test_dripping_does_not_extend_the_deadline(site, monkeypatch):
    monkeypatch.setattr(connection, "REQUEST_SECONDS", 0.5)
    dripper = site.socket(b"GET /")

    def drip():
        with suppress(OSError):
            dripper.send(b"x")
        return is_closed(dripper)

    until("it is dropped", drip)
    assert site.refused["timeout"] == 1


@pytest.mark.parametrize("said", [b"", b"\x16\x03\x01\x02\x00\x01"])
def test_an_unfinished_handshake_has_a_deadline(serve, certificates, monkeypatch, said):
    monkeypatch.setattr(connection, "REQUEST_SECONDS", 0.2)
    site = serve(tls_server_config=certificates.server)
    stuck = site.socket(said)
    until("it is dropped", lambda: is_closed(stuck))


def test_a_client_that_never_reads_is_dropped(site, monkeypatch):
    monkeypatch.setattr(connection, "IDLE_SECONDS", 0.3)
    deaf = site.socket(SCRAPE * 300)

    def is_reset():
        try:
            deaf.send(b"G")
        except ConnectionError:
            return True
        return False

    until("it is dropped", is_reset)


@pytest.mark.parametrize(
    ("data", "status", "reason"),
    [
        (b"GET /" + b"a" * 40_000, 431, "too_large"),
        (SCRAPE[:-2] + b"X: y\r\n" * 2_000, 431, "too_large"),
        (SCRAPE[:-2] + b"X: %b\r\n" % (b"y" * 20_000) * 2 + b"\r\n", 431, "too_large"),
        (SCRAPE[:-2] + b"Content-Length: 9999999999\r\n\r\nabc", 413, "too_large"),
        (SCRAPE[:-2] + b"Transfer-Encoding: chunked\r\n\r\n", 413, "too_large"),
        (b"\x16\x03\x01\x02\x00\x01", 400, "bad_request"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, "bad_request"),
    ],
    ids=["line", "headers", "total", "body", "chunks", "tls", "http2"],
)
def test_oversized_and_foreign_requests_are_refused_and_counted(site, data, status, reason):
    assert site.socket(data).recv(12, socket.MSG_WAITALL)[9:] == b"%d" % status
    assert +site.refused == {reason: 1}


def test_mangled_requests_never_raise(site, monkeypatch):
    monkeypatch.setattr(connection, "REQUEST_SECONDS", 0.2)  # some are left unfinished
    chance = random.Random(7)
    pieces = [b"\r\n", b"\0", b"\xff", b" ", b"//[", b"http://[", b"Upgrade: h2c\r\n", b"HEAD "]
    pieces += [b"Expect: 100-continue\r\n", b"Content-Length: 1\r\n", b"Connection: close\r\n"]
    statuses = set()
    for _ in range(300):
        data = bytearray(chance.choice([b"GET", b"HEAD", b"CONNECT"]))
        data += b" /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
        for _ in range(chance.randrange(3)):
            at = chance.choice([chance.randrange(len(data)), len(data) - 2])
            data[at:at] = chance.choice(pieces)
        with site.socket(bytes(data)) as sock, suppress(ConnectionError):
            statuses.add(sock.recv(12)[9:])
    assert {b"200", b"400", b"404", b"405", b"413"} <= statuses and b"500" not in statuses


def test_a_slow_recording_is_shared_and_holds_up_no_scrape(site, monkeypatch):
    calls, finish = [], threading.Event()

    def encode(*_):
        calls.append(1)
        finish.wait(PATIENCE)
        return b"recording"

    monkeypatch.setattr(recordings, "encode_recording", encode)
    askers = [site.socket(SCRAPE.replace(b"metrics", b"api/v1/recording")) for _ in range(10)]
    assert site.get().status == 200
    finish.set()
    assert all(asker.recv(4096).endswith(b"\r\n\r\nrecording") for asker in askers)
    assert len(calls) == 1


def test_an_agent_with_no_descriptor_left_recovers():
    with Node(H100, 1) as node, ExitStack() as idlers:
        agent = node.agent()
        pid = agent.process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        highest = max(map(int, os.listdir(f"/proc/{pid}/fd")))
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (highest + 1, limits[1]))
        for _ in range(100):
            idlers.enter_context(socket.create_connection(("127.0.0.1", agent.port), PATIENCE))
        until("none is left", lambda: len(os.listdir(f"/proc/{pid}/fd")) > highest)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        until("a scrape", lambda: agent.value("gpu_up") == 1)
        assert "<title>" in agent.get("/")
        assert "Traceback" not in (node.dir / "agent.err").read_text()
