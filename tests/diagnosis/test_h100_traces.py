"""Readings taken from a real H100, once a second."""

import json
from itertools import pairwise
from pathlib import Path

import pytest

from gpuwhy.daemon.cli.commands.replay import replay
from gpuwhy.daemon.recording import load_recording
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.model.gpus import THROTTLE_REASONS, Card, Driver, Gpu, Reading
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot

DATA = Path(__file__).parents[1] / "data/h100"
CARD = Card(0, "GPU-0", "H100", "", default_power_limit_watts=700, max_sm_clock_hertz=1980e6)


def replayed(name):
    recording = load_recording(DATA / f"{name}.recording")
    return list(map(Engine(recording.settings).step, recording.snapshots))


def snapshot(row, previous):
    reading = Reading(
        utilization=row["util"] / 100,
        memory_utilization=row["mem_util"] / 100,
        sm_active=row["sm_active"] / 100,
        power_watts=row["power_mw"] / 1000,
        power_limit_watts=row["limit_mw"] / 1000,
        sm_clock_hertz=row["sm_mhz"] * 1e6,
        core_celsius=row["temp_c"],
        throttle_reasons=frozenset(
            name for bit, name in enumerate(THROTTLE_REASONS) if row["reasons"] >> bit & 1
        ),
        pcie_receive_rate=(row["pcie_rx_bytes"] - previous["pcie_rx_bytes"]) % 2**32,
        pcie_transmit_rate=(row["pcie_tx_bytes"] - previous["pcie_tx_bytes"]) % 2**32,
    )
    workers = tuple(Worker(pid, rank, (0,)) for rank, pid in enumerate(row["pids"]))
    jobs = (Job(f"job-{workers[0].pid}", "ada", "torchrun", workers),) if workers else ()
    return Snapshot(row["t"], row["t"], Driver("ok"), (Gpu(CARD, reading),), jobs=jobs)


def raised_by_phase(name, window):
    rows = [json.loads(line) for line in (DATA / name).read_text().splitlines()]
    engine = Engine(Settings(window=window))
    return [
        (row["phase"], finding.code)
        for previous, row in pairwise(rows)
        for finding in engine.step(snapshot(row, previous)).raised
    ]


@pytest.mark.parametrize("window", [2, 3, 4])
def test_only_the_starved_and_the_hung_phases_raise(window):
    assert raised_by_phase("h100-hang.jsonl", window) == [
        ("input_starved", "input_starved"),
        ("nccl_hang", "collective_hang"),
    ]


@pytest.mark.parametrize("window", [2, 3, 4])
def test_the_hangs_look_alikes_are_no_hang(window):
    raised = raised_by_phase("h100-healthy.jsonl", window)
    assert raised == [("allreduce_only", "communication_bound")]


def test_the_hang_is_seen_at_the_default_window():
    assert ("nccl_hang", "collective_hang") in raised_by_phase("h100-hang.jsonl", 30)


def test_the_agents_own_recording_of_a_real_hang_points_to_rank_1():
    """Two ranks on one GPU. Rank 1 sleeps; after 100 s rank 0 times out, and torchrun blames it."""
    snapshots = load_recording(DATA / "nccl-hang.recording").snapshots
    engine = Engine(Settings())
    raised = [(s.time, finding) for s in snapshots for finding in engine.step(s).raised]
    assert [(finding.code, finding.ranks) for _, finding in raised] == [
        ("collective_hang", [1]),
        ("collective_stall", [1]),
    ]
    job_appeared = next(snapshot.time for snapshot in snapshots if snapshot.jobs)
    assert raised[0][0] - job_appeared < 120


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("crash", {("job_failed", (2,))}),
        ("uneven", {("job_failed", (1,))}),  # its victims live on, spinning
        ("stuck-exit", {("job_failed", (1,))}),
        ("skipped-batch", {("collective_hang", (1,))}),
        ("gather-alone", {("collective_hang", (0,))}),
        ("unequal-sizes", {("collective_mismatch", (2,))}),
        ("pipeline", {("collective_hang", (1,))}),  # of four ranks
        ("never-starts", {("collective_hang", (2,))}),
        ("ok-first-sleep", {("straggler", (0,))}),
        ("ok-rollouts", {("straggler", (0,))}),  # for a moment at its end, all are in one call
        ("ok-checkpoint", set()),
        ("ok-lightning", set()),  # its tiny model has always been launch-bound, which is advice
        ("ok-requests", set()),
        ("endless-kernel", {("job_stuck", ())}),
    ],
)
def test_recordings_of_real_jobs(name, expected):
    """Three NCCL ranks that share the GPU; the last three are single processes."""
    raised = (finding for diagnosis in replayed(name) for finding in diagnosis.raised)
    assert {(f.code, tuple(f.ranks)) for f in raised if f.severity != "info"} == expected


def test_a_crash_on_another_node_is_no_timeout_and_pages_nobody_here():
    """Real NCCL. The two ranks get PyTorch's dump signal, and abort in turn a minute later."""
    raised = [finding for diagnosis in replayed("lost-peer") for finding in diagnosis.raised]
    assert [(f.code, f.severity, f.cause, f.ranks) for f in raised] == [
        ("job_error", "warning", "peer_closed", []),
        ("job_failed", "warning", "peer_closed", []),
    ]


def test_the_hub_follows_a_real_nccl_pipeline_to_its_blocked_rank():
    recording = load_recording(DATA / "hub-pipeline.recording")
    (found,) = replay(recording.snapshots, recording.settings).findings
    assert (found.code, found.ranks, found.location.function) == (
        "collective_hang",
        [5],
        "next_batch",
    )


@pytest.mark.parametrize(
    ("name", "cause", "line", "gpu"),
    [
        ("gradient-norms", "native_code", "gradient_norms", 0.80),
        ("slow-workers", "loader_workers", "__getitem__", 0.26),
        ("trainer-callback", "host_code", "on_step_end", 0.70),
        ("heavy-exchange", "heavy_exchange", None, 0.27),
    ],
)
def test_profiles_of_real_jobs_agree_with_torch_profiler(name, cause, line, gpu):
    """These are of benchmarks/models.py, and `gpu` is the share that torch.profiler gave."""
    *_, last = replayed(name)
    (found,) = [job.breakdown for job in last.jobs if job.running and job.job.gpus]
    assert found.advice.cause == cause and found.shares["gpu"] == pytest.approx(gpu, abs=0.05)
    assert [one.location.function for one in found.lines[:1]] == [line] * bool(line)


@pytest.mark.parametrize(
    ("name", "code", "cause", "ranks"),
    [("neighbour", "job_slowdown", "shared_gpu", []), ("late-rank", "straggler", "slow_rank", [2])],
)
def test_real_jobs_that_slow_down(name, code, cause, ranks):
    raised = [finding for diagnosis in replayed(name) for finding in diagnosis.raised]
    assert [(f.code, f.cause, f.ranks) for f in raised] == [(code, cause, ranks)]
