"""The agent at its default settings on a real, otherwise unused GPU.

    python -m benchmarks.real_gpu FOLDER [hang resnet matmul allreduce cost steps sampling records]

Logs and recordings are kept in FOLDER. It changes none of the card's settings.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import measure
from gpuwhy.collectors.protocol import Context
from gpuwhy.collectors.stacks.profile import profile_job
from gpuwhy.collectors.torch.collector import TorchCollector
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.snapshot import Snapshot
from tests.rig.agent import free_port, until

GPUWHY = [sys.executable, "-m", "gpuwhy"]
WATCH_SECONDS = 130
STEP_PAIRS, STEP_SECONDS = 8, 4
SAMPLING_PAIRS, SAMPLING_SECONDS = 20, 1
RECORDS_PAIRS, RECORDS_SECONDS, RECORDS_INTERVAL = 40, 0.5, 0.1


@contextlib.contextmanager
def running(command: list[str], **options) -> Iterator[subprocess.Popen]:
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def agent(folder: Path, *options: str) -> Iterator[tuple[int, int]]:
    """Its port and PID."""
    port, environment = free_port(), os.environ | {"STATE_DIRECTORY": str(folder / "state")}
    command = [*GPUWHY, "run", "--listen", f"127.0.0.1:{port}", *options]
    with (
        open(folder / "agent.log", "ab") as log,
        running(command, env=environment, stderr=log) as process,
    ):
        measure.wait_for(port)
        yield port, process.pid


@contextlib.contextmanager
def workload(folder: Path, name: str) -> Iterator[tuple[Path, subprocess.Popen]]:
    """Its log and process, from the moment that it is warm."""
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [sys.executable, *(launcher if name in ("hang", "allreduce", "ddp") else [])]
    log, environment = folder / f"{name}.log", os.environ | {"STEP_TIMES": str(folder / "steps")}
    with (
        open(log, "wb") as output,
        running(
            [*command, "-m", "benchmarks.workloads", name],
            env=environment,
            stdout=output,
            stderr=output,
        ) as process,
    ):
        until("it is warm", lambda: b"READY" in log.read_bytes() or process.poll(), 180)
        assert process.poll() is None, log.read_text()[-2000:]
        yield log, process


def status(port: int) -> dict:
    return json.loads(measure.get(port, "/api/v1/status"))


def watch(port: int, log: Path, go_on) -> dict[str, dict]:
    """Each finding as it first appears, with when that was and whether the log had spoken."""
    start, size, seen = time.monotonic(), log.stat().st_size, {}
    while go_on(elapsed := time.monotonic() - start):
        for finding in json.loads(measure.get(port, "/api/v1/findings"))["findings"]:
            first = {**finding, "after": elapsed, "log_silent": log.stat().st_size <= size + 6}
            if seen.setdefault(finding["code"], first) is first:
                print(f"  {json.dumps(first)}")
            seen[finding["code"]]["last_ranks"] = finding["ranks"]
        time.sleep(1)
    return seen


def hang(folder: Path) -> bool:
    with agent(folder) as (port, _), workload(folder, "hang") as (log, process):
        jobs, ended = [], []

        def go_on(elapsed: float) -> bool:
            if elapsed > 30 and not jobs:
                jobs.extend(status(port)["jobs"])
            if process.poll() is not None:
                ended.append(elapsed)
            return len(ended) < 4 and elapsed < 300

        seen = watch(port, log, go_on)
        (folder / "hang.recording").write_bytes(measure.get(port, "/api/v1/recording"))
    scan = subprocess.run([*GPUWHY, "scan", "--json", log], capture_output=True, check=False)
    scanned = [finding["ranks"] for finding in json.loads(scan.stdout)["findings"]]
    print(f"  jobs: {json.dumps(jobs)}\n  scan points to ranks {scanned}")
    hung, stalled = seen.get("collective_hang", {}), seen.get("collective_stall", {})
    return (
        [(len(job["ranks"]), job["log_files"]) for job in jobs] == [(2, [str(log)])]
        and hung.get("ranks") == stalled.get("last_ranks") == scanned[0] == [1]
        and hung["after"] < 120
        and hung["log_silent"]
    )


def healthy(folder: Path, name: str, allowed: set[str]) -> bool:
    with agent(folder) as (port, _), workload(folder, name) as (log, process):
        seen = watch(port, log, lambda elapsed: elapsed < WATCH_SECONDS)
        print(f"  last reading: {status(port)['gpus'][0]['reading']}")
        return process.poll() is None and set(seen) <= allowed


def cost(folder: Path, seconds: int = 60) -> bool:
    """Under training, as nvitop-exporter's cost depends on the processes that it lists."""
    command, peer_port = measure.peer_command()
    with (
        workload(folder, "resnet"),
        running(command, stderr=subprocess.DEVNULL) as peer,
        agent(folder) as (port, pid),
    ):
        measure.wait_for(peer_port)
        time.sleep(3)
        start = [measure.cpu_seconds(each) for each in (pid, peer.pid)]
        for _ in range(seconds // 15):
            time.sleep(15)
            series = [measure.series_in(measure.get(each)) for each in (port, peer_port)]
        ours, theirs = (
            (measure.cpu_seconds(each) - first) / seconds * 100
            for each, first in zip((pid, peer.pid), start, strict=True)
        )
        print(f"  {series[0]} series against {series[1]}")
        memory = map(measure.resident_mib, (pid, peer.pid))
        measure.report("  Resident memory, MiB", *memory, 2.5)
        return measure.report("  CPU, % of a core", ours, theirs, 1)


def steps(folder: Path) -> bool:
    """One training process, alone and with the agent by turns."""
    spans: list[tuple[float, float]] = []
    with workload(folder, "resnet"):
        for turn in range(2 * STEP_PAIRS):
            with agent(folder) if turn % 2 else contextlib.nullcontext() as running_agent:
                begin = time.monotonic()
                if running_agent:
                    measure.get(running_agent[0])
                time.sleep(STEP_SECONDS)
                spans.append((begin, time.monotonic()))
    change, noise, _ = compare_steps(folder, spans, 0.2)
    return change <= max(0.005, noise)


def sampling(folder: Path) -> bool:
    """One training process, alone and under `gpuwhy profile`'s sampling by turns.

    Short turns cancel the card's drift, and charge py-spy's start more often than a profile does.
    """
    spans, samples = [], 0
    with workload(folder, "resnet") as (_, process):
        for turn in range(2 * SAMPLING_PAIRS):
            begin = time.monotonic()
            if turn % 2:
                stacks = profile_job("/proc", [process.pid], SAMPLING_SECONDS, thorough=True)
                samples += sum(s.count for s in stacks if s.pid == process.pid and s.frames)
            else:
                time.sleep(SAMPLING_SECONDS)
            spans.append((begin, time.monotonic()))
    rate = samples / SAMPLING_PAIRS / SAMPLING_SECONDS
    print(f"  {rate:.0f} samples a second")
    assert rate > 50, "the job was hardly sampled"
    change, _, error = compare_steps(folder, spans, 0)
    return change + error < 0.005


def records(folder: Path) -> bool:
    """Two NCCL ranks, alone and with their records read ten times as often as usual by turns."""
    collector, spans, costs = TorchCollector("/proc", 1), [], []
    with workload(folder, "ddp") as (_, process):
        ranks = enumerate(psutil.Process(process.pid).children())
        job = Job("job", "", "torchrun", tuple(Worker(p.pid, rank, (0,)) for rank, p in ranks))
        for turn in range(2 * RECORDS_PAIRS):
            begin = time.monotonic()
            while (now := time.monotonic()) < begin + RECORDS_SECONDS:
                if turn % 2:
                    poll = collector.poll(Context(Snapshot(now, time.time(), jobs=(job,))))
                    costs.append(time.monotonic() - now)
                time.sleep(RECORDS_INTERVAL)
            spans.append((begin, time.monotonic()))
    read = poll.readings["records"]["job"]
    assert [record.late_seconds is not None for record in read] == [True, True], read
    print(f"  a poll: {statistics.median(costs) * 1e3:.2f} ms, and the first {costs[0] * 1e3:.0f}")
    return compare_steps(folder, spans, 0)[0] < 0.005


def compare_steps(
    folder: Path, spans: list[tuple[float, float]], margin: float
) -> tuple[float, float, float]:
    """How much longer a step is in every second span, how much the other spans vary, and the
    first figure's margin of error: two standard errors of the pairs' differences.
    """
    times = [
        tuple(map(float, line.split())) for line in (folder / "steps").read_text().splitlines()
    ]
    means = [
        statistics.mean(t for at, t in times if begin < at < end - margin) for begin, end in spans
    ]
    without, with_agent = means[::2], means[1::2]
    change = statistics.mean(with_agent) / statistics.mean(without) - 1
    noise = statistics.stdev(without) / statistics.mean(without)
    pairs = [after / before - 1 for before, after in zip(without, with_agent, strict=True)]
    error = 2 * statistics.stdev(pairs) / len(pairs) ** 0.5
    print(
        f"  step {statistics.mean(without) * 1e3:.3f} ms without, "
        f"{statistics.mean(with_agent) * 1e3:.3f} ms with: {change:+.3%} ± {error:.3%}; "
        f"standard deviation of the {len(without)} runs without: {noise:.3%}"
    )
    return change, noise, error


PARTS = {
    "hang": hang,
    "resnet": lambda folder: healthy(folder, "resnet", set()),
    "matmul": lambda folder: healthy(folder, "matmul", set()),
    "allreduce": lambda folder: healthy(folder, "allreduce", {"communication_bound"}),
    "cost": cost,
    "steps": steps,
    "sampling": sampling,
    "records": records,
}


def main(folder: Path, names: list[str]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    failed = 0
    for name in names or PARTS:
        print(f"{name}:", flush=True)
        held = PARTS[name](folder)
        print(f"{name}: {'holds' if held else 'FAILS'}", flush=True)
        failed += not held
    return min(failed, 1)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]) if sys.argv[1:] else __doc__)
