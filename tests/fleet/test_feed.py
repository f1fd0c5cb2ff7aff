"""What the hub asks of Prometheus and of the agents, and what it makes of bad answers."""

import base64
import gzip
import json
import random
from argparse import ArgumentParser
from contextlib import ExitStack, closing

import pytest

from gpuwhy.collectors.agents import allowance, collector, prometheus
from gpuwhy.collectors.agents.http import Unanswered
from gpuwhy.collectors.agents.received import Receiver
from gpuwhy.daemon.cli.commands import hub as command
from gpuwhy.daemon.hub import KNOWN
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.daemon.recording import encode_recording, read_recording
from gpuwhy.errors import UserError
from gpuwhy.model.fleet import ROUTE, Fleet, Node
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from tests.fleet import mocks
from tests.fleet.mocks import LAYOUT, drips, floods, says
from tests.rig.fleet import JOB_ID, LINE
from tests.web.site import Certificates, Site, played, save

NODE, RANK = LAYOUT.culprit
BOMB = says(gzip.compress(b" " * (65 << 20), 1), Content_Encoding="gzip")


@pytest.fixture
def stack():
    with ExitStack() as entered:
        yield entered


@pytest.fixture
def agents(stack):
    return stack.enter_context(closing(mocks.Agents()))


@pytest.fixture
def server(stack, agents):
    return stack.enter_context(closing(mocks.Prometheus(agents)))


@pytest.fixture
def start(stack, server):
    def start(**sections):
        hub = mocks.Hub(server.url, **sections)
        stack.callback(hub.feed.close)
        return hub

    return start


@pytest.fixture
def password(tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    return {"basic_auth": {"username": "hub", "password_file": str(tmp_path / "password")}}


@pytest.mark.parametrize("credentials", [False, True])
def test_a_hang_is_named_without_credentials_and_has_its_stack_with_them(
    agents, start, password, credentials
):
    hub = start(agents=password if credentials else {})
    assert [report.in_full for report in hub.reads()] == [credentials] * LAYOUT.nodes
    assert not (hub.raised or hub.state.snapshot.unchecked)
    agents.hung = True
    (page,) = hub.pages()
    assert (page.node, page.ranks, page.location.line) == (f"gpu{NODE}", [RANK], LINE)
    assert (max(len(group.frames) for group in page.stacks) > 1) == credentials


def test_each_secret_goes_only_where_it_belongs(agents, server, start, password, tmp_path):
    (token := tmp_path / "token").write_text("first\n")
    server.targets[4] = "pods", server.targets[4][1]
    agents.breaks(4, says(b"", 401))
    hub = start(agents=password, prometheus={"authorization": {"credentials_file": str(token)}})
    assert hub.admits("not in agents.scrape_jobs") == "node gpu4"
    hub.reads(4)
    sent = {path: {one["Authorization"] for one in asked} for path, asked in agents.asked.items()}
    basic = "Basic " + base64.b64encode(b"hub:s3cret").decode()
    assert sent == {f"/{n}{ROUTE}": {basic if n < 4 else None} for n in range(5)}
    token.write_text("second\n")
    queries = server.asked["/api/v1/query"]
    hub.until("the new token", lambda: queries[-1]["Authorization"] == "Bearer second")
    assert queries[0]["Authorization"] == "Bearer first"


def test_a_real_agent_that_needs_a_certificate_is_read_only_with_one(
    stack, server, start, tmp_path
):
    files = Certificates(tmp_path)
    web = save(tmp_path / "web.yml", {"tls_server_config": files.mutual})
    site = stack.enter_context(closing(Site(played("hang"), web)))
    server.targets = {0: ("gpuwhy", f"https://127.0.0.1:{site.port}/metrics")}
    trusting = {"ca_file": str(tmp_path / "ca.pem")}
    assert start().admits("certificate is not trusted") == "node gpu0"
    refused = start(agents={"tls_config": trusting})
    refused.until("a refusal", lambda: any(n.problem for n in refused.state.snapshot.fleet.nodes))
    hub = start(agents={"tls_config": trusting | files.write("hub", "hub.test")})
    assert hub.reads(1)[0].in_full and hub.pages()[0].code == "collective_hang"


def test_it_follows_no_redirect_and_uses_no_proxy(stack, agents, server, start, monkeypatch):
    other = stack.enter_context(closing(mocks.Agents()))
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    moved = says(b"", 302, Location=f"{other.url}/1{ROUTE}")
    agents.breaks(1, moved)
    hub = start()
    assert hub.admits("it answers 302") == "node gpu1"
    server.breaks(moved)
    assert hub.admits(f"{server.url}: it answers 302") == "agents collector"
    assert not other.asked


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (drips, "did not answer within"),
        (floods, "larger than 8"),
        (BOMB, "larger than 8"),
        (says(b"<html>"), "not JSON"),
        (says(b'{"x":' + b"[" * 10**5), "not JSON"),
        (says(b'{"format": 1, "time": 1, "jobs": [7]}'), "not what this version"),
        (says(b'{"format": 2, "time": "now"}'), "newer gpuwhy"),
        (says(b"", 404), "older version"),
        (lambda handler: handler.wfile.write(b"SSH-2.0\r\n\r\n"), "not HTTP"),
    ],
)
def test_a_bad_agent_is_not_checked_and_delays_no_other_s_page(
    agents, start, monkeypatch, fault, words
):
    monkeypatch.setattr(collector, "_SECONDS", 2)
    agents.breaks(0, fault)
    agents.hung = True
    hub = start()
    assert hub.admits(words) == "node gpu0"
    assert [page.ranks for page in hub.pages()] == [[RANK]]
    assert "gpu0:1" not in dict(hub.state.diagnosis.judged)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (drips, "did not answer within"),
        (BOMB, "larger than 64"),
        (says(b"<html>"), "not JSON"),
        (says(b'{"data": {"result": 7}}'), "not what this version"),
        (says(b'{"data": {"result": []}}'), "lists no agent"),
        (says(b"", 503), "answers 503"),
    ],
)
def test_without_prometheus_it_says_so_and_speaks_for_no_agent(
    agents, server, start, monkeypatch, fault, words
):
    monkeypatch.setattr(prometheus, "_SECONDS", 2)
    agents.hung = True
    hub = start()
    (page,) = hub.pages()
    server.breaks(fault)
    assert hub.admits(words) == "agents collector"
    assert not hub.state.diagnosis.judged
    assert page.id in [finding.id for finding in hub.state.diagnosis.findings]


def test_a_hang_does_not_end_because_its_agents_turn_to_garbage(agents, start):
    agents.hung = True
    hub = start()
    (page,) = hub.pages()
    for node in range(LAYOUT.nodes):
        agents.breaks(node, says(b"<html>"))
    hub.reads(0)
    hub.run(4)
    assert page.id not in [finding.id for finding in hub.cleared]
    agents.hung, agents.faults = False, {}
    hub.until("its end", lambda: page.id in [finding.id for finding in hub.cleared])
    assert hub.pages() == [page]


def test_a_node_is_silent_only_if_prometheus_cannot_reach_it_either(agents, server, start):
    hub = start()
    hub.reads()
    agents.breaks(1, says(b"", 503))
    agents.breaks(NODE, says(b"", 503))
    server.down = {NODE, 4}
    assert [(page.code, page.node) for page in hub.pages()] == [("node_silent", f"gpu{NODE}")]
    silent = [node.name for node in hub.state.snapshot.fleet.nodes if node.silent_since]
    assert silent == [f"gpu{NODE}"]


def test_large_answers_share_a_limit_and_leave_the_small_ones_theirs():
    kept, large = allowance.Allowance(), b" " * allowance.LARGEST
    for agent in range(allowance.SHARED // allowance.LARGEST):
        kept.admit(agent, large)
        kept.keep(agent)
    with pytest.raises(Unanswered, match="too many"):
        kept.admit("late", large)
    kept.admit("small", b" " * allowance.OWN)
    kept.discard("late")
    kept.admit(0, large)  # in place of its last


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list) and key != "frames":
            yield from places(item)


@pytest.mark.parametrize("seed", range(3))
def test_no_odd_value_in_a_report_breaks_the_diagnosis_or_its_recording(seed):
    chance, taken = random.Random(seed), 0
    odd = {
        int: [0, -1, 10**30, 2**31],
        float: [0.0, -1e300, 1e300, 1e-300],
        str: ["", "\x1b[2J\n", "x" * 10**4],
        list: [[]],
    }
    answers = [LAYOUT.answer(node, hung=True) for node in range(LAYOUT.nodes)]
    sound = [Receiver(KNOWN).received(one, f"gpu{n}", 100) for n, one in enumerate(answers)]
    for _ in range(20):
        node = chance.choice([0, NODE])
        report = json.loads(answers[node])
        for holder, key in chance.sample(list(places(report)), 12):
            holder[key] = chance.choice(odd.get(type(holder[key]), [holder[key]]))
        reports = list(sound)
        try:
            reports[node] = Receiver(KNOWN).received(json.dumps(report).encode(), f"gpu{node}", 100)
        except Unanswered:
            continue
        nodes = (Node(f"gpu{n}", f"{n}", "", (JOB_ID,), r, 100) for n, r in enumerate(reports))
        state = Pipeline(Settings()).step(Snapshot(100, 1.7e9, fleet=Fleet(tuple(nodes), True)))
        assert not state.snapshot.unchecked and "\x1b" not in str(state.diagnosis.findings)
        assert read_recording(encode_recording(state.history, Settings())).snapshots
        taken += 1
    assert taken


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{}", "give --prometheus URL, or set prometheus.url"),
        ("prometheus: http://127.0.0.1:1", "its address goes under 'url'"),
        ("prometheus: {url: '127.0.0.1:1'}", "prometheus.url"),
        ("agents: {basic_auth: {username: hub}}", "password_file is missing"),
        ("agents: {basic_auth: {username: hub, password: s3cret}}", "password_file"),
        ("agents: {tls_config: {cert_file: a.pem}}", "key_file is missing"),
        ("prometheus: {url: 'http://127.0.0.1:1', tls_config: {ca_file: gone.pem}}", "gone.pem"),
    ],
)
def test_a_wrong_configuration_is_refused_with_its_cause(tmp_path, text, words):
    (path := tmp_path / "hub.yaml").write_text(text)
    command.add_arguments(parser := ArgumentParser())
    with pytest.raises(UserError, match=words) as refusal:
        command._load(parser.parse_args(["--config", str(path)]))
    assert "s3cret" not in str(refusal.value)


def test_nodes_of_one_name_in_two_clusters_are_told_apart(server, start):
    server.more_labels = {n: {"node": "dgx", "cluster": c} for n, c in enumerate(["east", "west"])}
    hub = start()
    hub.until("all are listed", lambda: len(hub.state.snapshot.fleet.nodes) == LAYOUT.nodes)
    names = {node.name for node in hub.state.snapshot.fleet.nodes}
    assert names == {"east/dgx", "west/dgx", "gpu2", "gpu3", "gpu4"}
