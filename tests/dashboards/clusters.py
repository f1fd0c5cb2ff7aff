"""Ten minutes of a simulated job on three nodes, through real agents' and hubs' diagnoses.

Each episode is a cluster of its own, in which the job has the same id.
"""

from dataclasses import replace
from functools import cache

from gpuwhy.collectors.agents.received import Receiver
from gpuwhy.daemon.demo import loads, stacks
from gpuwhy.daemon.demo.simulation import simulate
from gpuwhy.daemon.demo.stories import Scene, find_story
from gpuwhy.daemon.hub import KNOWN
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.node_report import encoded, node_report
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.model.fleet import Fleet, Node
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import CollectorStatus, Snapshot
from tests.dashboards.grafana import STEP
from tests.dashboards.history import scraped

START = 1_750_002_300
TROUBLE, END = START + 240, START + 600
JOB_ID, NODES, RANKS = "4711", ("node1", "node2", "node3"), 8
CULPRIT, ITS_GPU = "node2", 3  # which runs rank 11

_TIMES = range(START, END + 1, 5)
_WAITS = Scene(loads.WAITING_IN_BACKWARD)
_HELD_BACK = replace(loads.TRAINING, memory_utilization=0.2, power=0.35, step_seconds=2)
_LATE = replace(_HELD_BACK, utilization=0.3, cpu_cores=1)
# What the culprit's node does, and what the others do.
TROUBLES = {
    "healthy": (Scene(loads.TRAINING),) * 2,
    "hang": (replace(_WAITS, exceptions={ITS_GPU: loads.LOADER_LOCKED}), _WAITS),
    "dead": (_WAITS, _WAITS),
    "slow": (Scene(_HELD_BACK, {ITS_GPU: _LATE}), Scene(_HELD_BACK)),
}
# Each one's trouble, and how many hubs it has.
CLUSTERS = {
    "healthy-1": ("healthy", 1),
    **{f"{t}-{hubs}": (t, hubs) for t in ("hang", "dead", "slow") for hubs in (0, 1)},
    "hang-2": ("hang", 2),
}


def instance(name, cluster=""):
    return f"{name}{cluster and '.'}{cluster}:19473"


def _snapshots(trouble, name):
    scene, first = TROUBLES[trouble][name != CULPRIT], NODES.index(name) * RANKS
    story = replace(find_story("loader"), trouble=lambda *_: scene)
    for snapshot in simulate(story, _TIMES, lead=TROUBLE - START, node=name, job_id=JOB_ID):
        (job,), log = snapshot.jobs, snapshot.logs[JOB_ID]
        workers = tuple(replace(w, rank=first + w.rank) for w in job.workers)
        job = replace(job, name="pretrain", workers=workers, world_size=len(NODES) * RANKS)
        logs = {JOB_ID: replace(log, progress=None) if first else log}  # only rank 0 prints
        slow = (trouble, name) == ("slow", CULPRIT)
        profiles = {
            key: _in_its_data(profile, workers[ITS_GPU].pid)
            if slow and profile.time > TROUBLE
            else profile
            for key, profile in snapshot.profiles.items()
        }
        yield replace(snapshot, jobs=(job,), logs=logs, profiles=profiles)


def _in_its_data(profile, pid):
    """That rank spends the looks in which the others wait on a line of its data set."""
    frames = stacks.LOCKED_WORKER.frames[:1] + stacks.IN_LOADER.frames[-3:]
    busy = {"frames": frames, "state": "R", "sleep": "", "holds_gil": True}
    processes = (
        replace(one, **busy) if one.pid == pid and one.frames == stacks.IN_BACKWARD.frames else one
        for one in profile.processes
    )
    return replace(profile, processes=tuple(processes))


@cache
def _pages(trouble):
    """At each scrape, what the agents and the hub answer."""
    pages = {}
    pipelines = {name: Pipeline(Settings()) for name in (*NODES, "hub")}
    nodes = {name: Node(name, instance(name), "", (JOB_ID,)) for name in NODES}
    for time, *snapshots in zip(_TIMES, *(_snapshots(trouble, n) for n in NODES), strict=True):
        states = {}
        for name, snapshot in zip(NODES, snapshots, strict=True):
            if (trouble, name) == ("dead", CULPRIT) and time > TROUBLE:
                nodes[name] = replace(nodes[name], silent_since=TROUBLE, problem="no answer")
                continue
            states[name] = pipelines[name].step(snapshot)
            sent = bytearray(encoded(node_report(states[name], Caller())))
            report = Receiver(KNOWN).received(sent, name, time)
            nodes[name] = replace(nodes[name], report=report, heard_at=time)
        reads = (CollectorStatus("agents", True, "", time),)
        seen = Snapshot(time, time, collectors=reads, fleet=Fleet(tuple(nodes.values()), True))
        states["hub"] = pipelines["hub"].step(seen)
        if (time - START) % STEP == 0:
            pages[time] = {name: scraped(states.get(name)) for name in pipelines}
    return pages


def episode(trouble, hubs, cluster=""):
    """With no `cluster`, there is no such label, and the nodes are named by their addresses."""
    shared = {"job": "any/name", "cluster": cluster}
    for time, pages in _pages(trouble).items():
        for name in NODES:
            target = {"instance": instance(name, cluster), "node": cluster and name}
            yield shared | target, time, pages[name]
        page = pages["hub"].replace(instance(""), instance("", cluster))
        for number in range(1, hubs + 1):
            yield shared | {"instance": instance(f"hub{number}", cluster)}, time, page


def scrapes():
    for cluster, (trouble, hubs) in CLUSTERS.items():
        yield from episode(trouble, hubs, cluster)
