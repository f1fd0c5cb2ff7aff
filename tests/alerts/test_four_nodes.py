"""Four real agents. Several jobs share the nodes, so that one fleet tells several stories."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.alerts.paging import (
    DEADLINE_S,
    SETTLING_S,
    horovod_warning,
    links,
    links_of,
    named,
    paging,
    pytorch_timeout,
    text,
)
from tests.rig.node import H100, SPINNING, TRAINING, WAITING, WINDOW_S, Node, append, until

RANKS = range(8)


class Job:
    """Eight ranks: rank r is on node r // 2, GPU `first_gpu` + r % 2."""

    def __init__(self, nodes, first_gpu, launcher):
        self.nodes, self.first_gpu, self.logs = nodes, first_gpu, {}
        name, port = f"job{first_gpu}", str(29500 + first_gpu)
        for rank in RANKS:
            if launcher == "mpirun":
                env = {"OMPI_COMM_WORLD_RANK": str(rank), "OMPI_COMM_WORLD_SIZE": "8"}
                env |= {"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "PMIX_NAMESPACE": port}
            else:
                env = {"RANK": str(rank), "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "2"}
                env |= {"MASTER_ADDR": "head.invalid", "MASTER_PORT": port}
            self.logs[rank] = nodes[rank // 2].job([self.gpu(rank)], launcher, name, **env)
        self.load(RANKS, TRAINING)

    def gpu(self, rank):
        return self.first_gpu + rank % 2

    def load(self, ranks, load):
        for rank in ranks:
            self.nodes[rank // 2].load([self.gpu(rank)], load)

    def wait_for(self, ranks, their_load, others=SPINNING):
        self.load(ranks, their_load)
        self.load(set(RANKS) - set(ranks), others)


class Fleet:
    def __init__(self, cleanup, folder, *launchers):
        nodes = [cleanup.enter_context(Node(H100, 8)) for _ in range(4)]
        self.jobs = [Job(nodes, 2 * index, launcher) for index, launcher in enumerate(launchers)]
        with ThreadPoolExecutor(len(nodes)) as pool:
            self.agents = list(pool.map(lambda node: node.agent(interval="500ms"), nodes))
        ports = [agent.port for agent in self.agents]
        self.inbox, self.prometheus = cleanup.enter_context(paging(folder, ports))
        for job in self.jobs:
            [(labels, _)] = self.agents[0].series("rank_info", gpu=job.first_gpu)
            job.id = labels["job_id"]

    def places(self, job, *ranks):
        return [(f"127.0.0.1:{self.agents[r // 2].port}", str(r), str(job.gpu(r))) for r in ranks]

    def wait(self, job, severity):
        return self.inbox.wait(job_id=job.id, severity=severity)

    def pages(self, job):
        return self.inbox.about(job_id=job.id, severity="critical")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def test_one_stuck_job_is_one_page_that_names_the_node_and_gpu(cleanup, tmp_path):
    fleet = Fleet(cleanup, tmp_path, "mpirun", "torchrun", "torchrun", "torchrun")
    horovod, whole_node, nobody, healthy = fleet.jobs
    horovod.load(RANKS, WAITING)
    whole_node.wait_for([6, 7], WAITING)
    nobody.load(RANKS, SPINNING)
    time.sleep(2 * WINDOW_S)  # Horovod warns after a minute
    append(horovod.logs[0], horovod_warning(5))

    hang = fleet.wait(whole_node, "critical")
    assert named(hang) == fleet.places(whole_node, 6, 7)
    assert not fleet.agents[3].series("finding_active", job_id=whole_node.id)
    assert links(hang) <= set().union(*(links_of(a, job_id=whole_node.id) for a in fleet.agents))
    append(whole_node.logs[2], pytorch_timeout(2))
    until("the timeout", lambda: fleet.prometheus.query("gpuwhy_stall_fatal"), DEADLINE_S)

    stall = fleet.wait(horovod, "critical")
    [(node, _, _)] = fleet.places(horovod, 5)
    assert named(stall) == fleet.places(horovod, 5)
    assert f"it waits for rank 5, GPU 1, node {node}, job {horovod.id}" in text(stall)
    assert "another node" not in text(stall) + text(hang)
    assert links(stall) == links_of(fleet.agents[0], job_id=horovod.id)

    unnamed = fleet.wait(nobody, "critical")
    assert len(unnamed["alerts"]) == 1
    assert "Ranks waiting: 8. Ranks in the job: 8." in text(unnamed)
    assert unnamed["commonLabels"]["cause"] == "all_waiting" and "another node" not in text(unnamed)

    time.sleep(SETTLING_S)
    for job, notification in ((horovod, stall), (whole_node, hang), (nobody, unnamed)):
        assert fleet.inbox.about(job_id=job.id) == [notification]
    assert not fleet.inbox.about(job_id=healthy.id)


def test_a_rank_that_works_on_another_node_holds_the_page_back(cleanup, tmp_path):
    fleet = Fleet(cleanup, tmp_path, "torchrun", "mpirun", "torchrun")
    evaluates, overdue, times_out = fleet.jobs
    began = time.monotonic()
    evaluates.wait_for([0], TRAINING)
    overdue.wait_for([5], TRAINING, others=WAITING)
    times_out.wait_for([0, 1], TRAINING)
    append(overdue.logs[0], horovod_warning(5))

    held = {"severity": "warning", "cause": "rank_working"}
    for job, ranks in ((evaluates, [0]), (overdue, [5]), (times_out, [0, 1])):
        code = "collective_stall" if job is overdue else "collective_hang"
        ticket = fleet.inbox.wait(job_id=job.id, code=code, **held)
        assert named(ticket) == fleet.places(job, *ranks)
        assert ticket["commonLabels"]["severity"] == "warning" and "this pages in" in text(ticket)
    assert not fleet.inbox.about(severity="critical")

    evaluates.load(RANKS, TRAINING)
    append(times_out.logs[4], pytorch_timeout(4))
    assert "fatal timeout" in text(fleet.wait(times_out, "critical"))

    page = fleet.wait(overdue, "critical")
    assert time.monotonic() - began > fleet.agents[0].value("diagnosis_patience_seconds")
    assert named(page) == fleet.places(overdue, 5)
    assert page["commonLabels"]["cause"] == "rank_overdue"
    resolved = fleet.inbox.wait("resolved", job_id=evaluates.id, code="collective_hang")
    assert links(resolved) == links(fleet.inbox.wait(job_id=evaluates.id))
    assert len(fleet.inbox.about(job_id=evaluates.id)) == 1
    assert [len(fleet.pages(job)) for job in fleet.jobs] == [0, 1, 1]
