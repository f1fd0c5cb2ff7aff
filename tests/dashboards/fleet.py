"""Ten minutes of a small fleet that plays the demo's stories, as Prometheus would store them."""

from dataclasses import replace

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.demo import loads
from gpuwhy.daemon.demo.simulation import simulate
from gpuwhy.daemon.demo.stories import STORIES, Scene, find_story
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.model.breakdown import Advice
from gpuwhy.model.events import Event
from gpuwhy.model.gpus import Gpu
from gpuwhy.model.mig import MigInstance
from gpuwhy.model.network import Port
from gpuwhy.model.settings import Settings
from tests.dashboards.grafana import STEP
from tests.dashboards.history import scraped
from tests.web.profiles import SLOW, profiled, shares

START = 1_750_000_200
END = START + 600
TROUBLE = START + 120
DEATH = START + 300
PROXY = "https://gpus.example.org/nvlink"  # the external_url of that story's node
_TRAINING = replace(find_story("thermal"), trouble=lambda *_: Scene(loads.TRAINING))
# One job on three nodes: its ranks there, and their profile. The second node's loader is slow.
_PROFILES = {
    "uneven-a": (
        range(3),
        replace(
            SLOW,
            shares=shares(gpu=0.4, waiting=0.5, exchange=0.1),
            best_speedup=2.5,
            advice=Advice("no_p2p", "", ""),
        ),
    ),
    "uneven-b": (
        range(3, 4),
        replace(
            SLOW,
            shares=shares(gpu=0.5, input=0.4, exchange=0.1),
            best_speedup=2,
            advice=Advice("loader_workers", "", ""),
        ),
    ),
    "uneven-c": (range(4, 8), None),
}
_TIMES = range(START, END + 1, 5)


def host(name):
    return f"{name}.example.org"


def instance(name):
    return f"{host(name)}:19473"


def _play(story, name, job_id=""):
    return simulate(story, _TIMES, lead=TROUBLE - START, node=name, job_id=job_id)


def _half_of_a_job(name, job_id, first_rank, scene):
    story = replace(find_story("thermal"), trouble=scene)
    for snapshot in _play(story, name, job_id):
        (job,) = snapshot.jobs
        workers = tuple(replace(w, rank=first_rank + w.rank) for w in job.workers)
        logs = {job_id: replace(snapshot.logs[job_id], progress=None)}  # only rank 0 prints
        half = replace(job, workers=workers, world_size=8)
        yield replace(snapshot, jobs=(half,), logs=logs if first_rank else snapshot.logs)


def _faulty():
    """What no story has: an Xid, a lost GPU, memory repairs and a failing collector."""
    repairs = (
        {"remapped_rows_correctable": 2, "remapped_rows_uncorrectable": 1}
        | {"remap_pending": True, "remap_failed": False},
        {"retired_pages_single_bit": 4, "retirement_pending": False},
    )
    story = replace(find_story("communication"), trouble=lambda *_: None)
    for snapshot in _play(replace(story, machine=replace(story.machine, gpus=3)), "faulty"):
        if snapshot.time < TROUBLE:
            yield snapshot
            continue
        *sound, last = snapshot.gpus
        repaired = (
            replace(gpu, health=replace(gpu.health, **changes))
            for gpu, changes in zip(sound, repairs, strict=True)
        )
        xid = Event("error", "kernel", "xid", xid=79, pci_bus_id=last.card.pci_bus_id)
        # The Xid 79 is part of the lost GPU's finding. This one has its own, which soon clears.
        passing = replace(xid, xid=31, pci_bus_id=sound[1].card.pci_bus_id)
        yield replace(
            snapshot,
            gpus=(*repaired, Gpu(last.card, lost=True)),
            collectors=tuple(replace(c, up=c.name != "logs") for c in snapshot.collectors),
            events=(xid, passing) if snapshot.time == TROUBLE else (),
        )


def _cabled():
    """A busy port, an uncabled one, and one that goes down."""
    for snapshot in _play(_TRAINING, "cabled", "cabled"):
        moved = int(snapshot.time - START) * 10**10
        counts = {"receive_bytes": moved, "transmit_bytes": moved, "errors": {"symbol_error": 3}}
        ports = (
            Port("mlx5_0", 1, "active", was_up=True, gigabits=400, **counts),
            Port("mlx5_1", 1, "down"),
            Port("mlx5_2", 1, "active" if snapshot.time < TROUBLE else "down", was_up=True),
        )
        yield replace(snapshot, ports=ports)


def _split():
    """GPU 0 has an instance that the job uses, and an unused one."""
    for snapshot in _play(_TRAINING, "split", "on-mig"):
        first, *rest = snapshot.gpus
        pids = tuple(process.pid for process in first.processes)
        instances = (
            MigInstance(1, "3g.40gb", ("MIG-a",), 40 << 30, 30 << 30, pids=pids, sm_active=0.8),
            MigInstance(9, "1g.10gb", ("MIG-b",), 10 << 30, 0, pids=(), sm_active=0),
        )
        yield replace(snapshot, gpus=(replace(first, instances=instances), *rest))


def _nodes():
    waiting, asleep = loads.POLLING_ON_CPU, loads.ASLEEP
    halves = {
        # Every rank of the second node is stuck.
        "hung-a": ("two-hung", 0, lambda *_: Scene(loads.SPINNING)),
        "hung-b": ("two-hung", 4, lambda *_: Scene(asleep)),
        # All but rank 6 wait: on the first node spinning, on the second asleep.
        "asleep-a": ("two-asleep", 0, lambda *_: Scene(loads.SPINNING)),
        "asleep-b": ("two-asleep", 4, lambda *_: Scene(asleep)),
        # The first node's log names rank 6, which is on the second.
        "late-a": ("two-late", 0, lambda age, _: Scene(waiting, {6: asleep}, age)),
        "late-b": ("two-late", 4, lambda *_: Scene(waiting, {2: asleep})),
    }
    return {
        **{story.name: _play(story, story.name) for story in STORIES},
        **{name: _half_of_a_job(name, *half) for name, half in halves.items()},
        **{name: _play(_TRAINING, name, "uneven") for name in _PROFILES},
        "faulty": _faulty(),
        "cabled": _cabled(),
        "split": _split(),
        "dead": _play(replace(find_story("thermal"), trouble=lambda *_: None), "dead", "ended"),
    }


def _seen_waiting(state):
    """As if the stacks showed it."""
    (status,) = state.diagnosis.jobs
    pids = frozenset(worker.pid for worker in status.job.workers if worker.rank != 6)
    diagnosis = replace(state.diagnosis, jobs=(replace(status, waiting=pids),))
    return replace(state, diagnosis=diagnosis)


def _with_profile(state, ranks, breakdown):
    """It is taken as the others' trouble begins."""
    job, age = state.diagnosis.jobs[0].job, state.snapshot.wall_time - TROUBLE
    workers = tuple(replace(w, rank=rank) for w, rank in zip(job.workers, ranks, strict=False))
    job = replace(job, workers=workers, world_size=8)
    return profiled(state, breakdown if age >= 0 else None, age, job=job)


def scrapes():
    for name, snapshots in _nodes().items():
        pipeline, target = Pipeline(Settings()), {"instance": instance(name), "job": "any/name"}
        config = Config(external_url=PROXY if name == "nvlink" else None)
        for snapshot in snapshots:
            state, time = pipeline.step(snapshot), int(snapshot.time)
            if name == "asleep-b" and time > TROUBLE + 60:
                state = _seen_waiting(state)
            if name in _PROFILES:
                state = _with_profile(state, *_PROFILES[name])
            if (time - START) % STEP == 0:
                dead = name == "dead" and time > DEATH
                yield target, time, scraped(None if dead else replace(state, config=config))
    # Another exporter, which is down and is not an agent.
    yield {"instance": instance("healthy"), "job": "other"}, END, scraped(None)
