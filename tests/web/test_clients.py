"""Whatever other clients do, a scraper is answered."""

import asyncio
import os
import random
import resource
import threading
import time
from contextlib import ExitStack, closing, suppress
from socket import IPPROTO_TCP, TCP_NODELAY, create_connection

import pytest

from gpuwhy.daemon import recording
from gpuwhy.daemon.outputs.web import conversation, crowd, rationed
from gpuwhy.daemon.outputs.web.stream import Stream
from tests.rig.node import H100, Node, until
from tests.web.site import PATIENCE, SCRAPE, ask, is_closed


@pytest.mark.parametrize("said", [b"", b"GET /metr", SCRAPE.replace(b"metrics", b"healthz")])
def test_hundreds_of_idlers_displace_one_another_and_not_the_scraper(site, said):
    with closing(site.connection()) as scraper:
        ask(scraper)
        idlers = [site.socket(said) for _ in range(400)]
        assert site.get().status == ask(scraper).status == 200
    assert is_closed(idlers[0]) and not is_closed(idlers[-1])
    assert site.refused["connections"] >= 400 - crowd.MAX_CONNECTIONS


def test_a_crowd_from_one_address_spares_a_slow_client_from_another(site, monkeypatch):
    monkeypatch.setattr(crowd, "MAX_CONNECTIONS", 10)
    slow = site.socket(SCRAPE[:5], source="127.0.0.2")
    for _ in range(40):
        site.socket()
    site.get()
    slow.sendall(SCRAPE[5:])
    assert slow.recv(12) == b"HTTP/1.1 200"


def test_dripping_does_not_extend_the_deadline(site, monkeypatch):
    monkeypatch.setattr(conversation, "REQUEST_SECONDS", 0.5)
    dripper = site.socket(b"GET /")

    def drip():
        with suppress(OSError):
            dripper.send(b"x")
        return is_closed(dripper)

    until("it is dropped", drip)
    assert site.refused["timeout"] == 1


def test_dripped_bytes_are_read_in_batches(site, monkeypatch):
    reads, receive = [], Stream.receive
    monkeypatch.setattr(Stream, "receive", lambda stream: reads.append(1) or receive(stream))
    started, dripper = time.monotonic(), site.socket()
    dripper.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
    for byte in SCRAPE:
        dripper.send(bytes([byte]))
        time.sleep(0.005)
    assert dripper.recv(12) == b"HTTP/1.1 200"
    assert len(reads) <= 15 + 4 * (time.monotonic() - started)


def test_an_unfinished_handshake_has_a_deadline(serve, certificates, monkeypatch):
    monkeypatch.setattr(conversation, "REQUEST_SECONDS", 0.2)
    stuck = serve(tls_server_config=certificates.server).socket(b"\x16\x03\x01\x02\x00\x01")
    until("it is dropped", lambda: is_closed(stuck))


def test_a_client_that_never_reads_is_dropped(site, monkeypatch):
    monkeypatch.setattr(conversation, "ANSWER_SECONDS", 0.3)
    site.socket(SCRAPE * 100)
    until("it is dropped", lambda: site.refused["slow_reader"] == 1)


def test_slow_readers_share_a_memory_budget(site, monkeypatch):
    monkeypatch.setattr(crowd, "MAX_UNSENT_BYTES", 5 * len(site.board.metrics()))
    for _ in range(20):
        site.socket(SCRAPE * 100)
    until("most are dropped", lambda: site.refused["slow_reader"] >= 15)
    assert site.get().body == site.board.metrics()


@pytest.mark.parametrize(
    ("data", "status", "reason"),
    [
        (b"GET /" + b"a" * 200_000, 431, "too_large"),
        (SCRAPE[:-2] + b"X: y\r\n" * 20_000, 431, "too_large"),
        (SCRAPE[:-2] + b"Content-Length: 9999999999\r\n\r\nabc", 413, "too_large"),
        (SCRAPE[:-2] + b"Transfer-Encoding: chunked\r\n\r\n", 413, "too_large"),
        (b"\x16\x03\x01\x02\x00\x01", 400, "bad_request"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 405, "bad_request"),
    ],
    ids=["line", "headers", "body", "chunks", "tls", "http2"],
)
def test_oversized_and_foreign_requests_are_refused_and_counted(site, data, status, reason):
    assert site.raw(data).startswith(f"HTTP/1.1 {status} ".encode())
    assert +site.refused == {reason: 1}


def test_mangled_requests_never_raise(site):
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
        statuses.add(site.raw(bytes(data))[9:12])
    assert {b"200", b"400", b"404", b"405", b"413"} <= statuses and b"500" not in statuses


def test_a_slow_recording_is_shared_and_holds_up_no_scrape(site, monkeypatch):
    calls, finish = [], threading.Event()

    def encode(*_):
        calls.append(1)
        finish.wait(PATIENCE)
        return b"recording"

    monkeypatch.setattr(recording, "encode_recording", encode)
    askers = [site.socket(SCRAPE.replace(b"metrics", b"api/v1/recording")) for _ in range(10)]
    assert site.get().status == 200
    finish.set()
    assert all(asker.recv(4096).endswith(b"\r\n\r\nrecording") for asker in askers)
    assert len(calls) == 1


def test_rationed_work_rests_in_proportion_to_its_cost(monkeypatch):
    rests = []

    async def rest(seconds):
        rests.append(max(seconds, 0))

    async def work():
        ration = rationed.Ration(burst_seconds=100)
        for _ in range(4):
            await ration.rested()
            await ration.run(lambda: None)

    monkeypatch.setattr(time, "thread_time", lambda: 100)
    monkeypatch.setattr(asyncio, "sleep", rest)
    asyncio.run(work())
    assert rests == pytest.approx([0, 0, 1000, 2000], abs=60)


def test_an_agent_with_no_descriptor_left_is_scraped():
    with Node(H100, 1) as node, ExitStack() as idlers:
        agent = node.agent()
        pid = agent.process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        highest = max(map(int, os.listdir(f"/proc/{pid}/fd")))
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (highest + 1, limits[1]))
        for _ in range(100):
            idlers.enter_context(create_connection(("127.0.0.1", agent.port), PATIENCE))
        for _ in range(5):
            assert agent.value("gpu_up") == 1
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        assert "<title>" in agent.get("/")
        assert "Traceback" not in (node.dir / "agent.err").read_text()
