"""A job on three real agents, with two real hubs or none: what reaches the webhook."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from scripts.servers import free_port, stop
from tests.alerts.paging import (
    DEADLINE_S,
    SETTLING_S,
    links,
    links_of,
    named,
    paging,
    pytorch_timeout,
    text,
)
from tests.rig.node import H100, SPINNING, TRAINING, WAITING, WINDOW_S, Node, append, until
from tests.rig.node import executable as gpuwhy

DEADLOCK = "import queue\n\nqueue.Queue().get()\n"


class Cluster:
    """Rank r is on node r, and rank 1 will be found blocked. Hubs share the agents' scrape job."""

    def __init__(self, cleanup, folder):
        self.cleanup, self.folder = cleanup, folder
        (folder / "<data>.py").write_text(DEADLOCK)
        self.nodes, self.logs = [cleanup.enter_context(Node(H100, 1)) for _ in range(3)], []
        for rank, node in enumerate(self.nodes):
            command = [sys.executable, folder / "<data>.py"] if rank == 1 else ["sleep", "900"]
            env = {"RANK": str(rank), "WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "1"}
            env |= {"MASTER_ADDR": "head.invalid", "MASTER_PORT": "29500"}
            self.logs.append(node.job([0], "torchrun", "job", command, **env))
            node.load([0], TRAINING)
        with ThreadPoolExecutor() as pool:
            self.agents = list(pool.map(lambda node: node.agent(interval="500ms"), self.nodes))
        self.hubs = [free_port(), free_port()]
        ports = [*(agent.port for agent in self.agents), *self.hubs]
        self.inbox, self.prometheus = cleanup.enter_context(paging(folder, ports, "stale_data"))
        self.culprit = f"127.0.0.1:{self.agents[1].port}"

    def start_hub(self, port):
        config = {"state_dir": str(self.folder / f"hub{port}"), "interval": "500ms"}
        config["diagnosis"] = {"window": f"{WINDOW_S}s"}
        (file := self.folder / f"hub{port}.yaml").write_text(json.dumps(config))
        flags = ["--prometheus", self.prometheus.url, "--listen", f"127.0.0.1:{port}"]
        hub = subprocess.Popen([gpuwhy(), "hub", *flags, "--config", file])
        self.cleanup.callback(stop, hub)
        self.until(f'count(gpuwhy_hub_judged{{instance="127.0.0.1:{port}"}}) == 3')
        return hub

    def until(self, expression):
        until(expression, lambda: self.prometheus.query(expression), DEADLINE_S)

    def hang(self):
        for rank, node in enumerate(self.nodes):
            node.load([0], WAITING if rank == 1 else SPINNING)
        page = self.inbox.wait(severity="critical")
        assert named(page) == [(self.culprit, "1", "0")]
        summary = page["commonAnnotations"]["summary"]
        assert f"rank 1, GPU 0, node {self.culprit}, " in summary
        assert summary.endswith(", in <data>.py:3") and "a deadlock" in text(page)
        return page

    def notifications(self):
        time.sleep(SETTLING_S)
        return list(self.inbox)


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as cleanup:
        yield Cluster(cleanup, tmp_path)


@pytest.mark.slow
def test_two_hubs_page_once_and_their_death_sends_nothing(cluster):
    hubs = [cluster.start_hub(port) for port in cluster.hubs]
    page = cluster.hang()
    [link] = links(page)
    assert link.partition("/#")[0] in [f"http://127.0.0.1:{port}" for port in cluster.hubs]
    cluster.until("count(gpuwhy_hub_finding_active) == 2")
    for hub in hubs:
        hub.kill()
    cluster.until("absent_over_time(gpuwhy_hub_judged[30s])")
    assert cluster.notifications() == [page]
    assert not cluster.prometheus.query("instance:gpuwhy_agent:down")


@pytest.mark.slow
def test_with_no_hub_the_culprit_pages_once_through_a_timeout_and_a_hub_s_start(cluster):
    page = cluster.hang()
    assert links(page) == links_of(cluster.agents[1], code="collective_hang")
    cluster.until('ALERTS{cause="remote_rank"}')
    append(cluster.logs[0], pytorch_timeout(0))
    cluster.until('ALERTS{code="collective_stall"}')
    assert cluster.notifications() == [page]
    cluster.start_hub(cluster.hubs[0])
    cluster.until("gpuwhy_hub_finding_active")
    assert cluster.notifications() == [page]


def test_a_dead_node_is_one_page_that_names_it(cluster):
    cluster.start_hub(cluster.hubs[0])
    cluster.agents[1].process.send_signal(signal.SIGKILL)
    for node in cluster.nodes:
        node.load([0], SPINNING)
    page = cluster.inbox.wait(code="node_silent")
    assert named(page) == [(cluster.culprit, "1", "0")]
    assert f"rank 1, GPU 0, node {cluster.culprit}, " in text(page)
    assert cluster.notifications() == [page]
