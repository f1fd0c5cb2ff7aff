"""`make bench`: the agent's cost on simulated H100s, as ratios taken in one run."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import psutil

from benchmarks import measure
from benchmarks.training_log import ordinary_output, progress_bars
from gpuwhy.daemon.recording import read_recording
from tests.rig.node import H100, NODE, TRAINING, Node, append, until

TORCH_PYTHON = os.environ.get("TORCH_PYTHON", ".tools/torch/bin/python")
SECONDS = 60
SCRAPE_EVERY = 5
PROFILED_SECONDS, PROFILED_IN = 10, 600  # at most, for a healthy job
LOG_RATE = 100_000  # bytes a second, of one job
FRAME_RATE = 80  # a second: eight ranks, each redrawing as often as tqdm does
STALL = b"Missing ranks:\n3: [allreduce.fc.bias]\n"
PREAMBLE = (
    b"[W horovod/common/stall_inspector.cc:107] One or more tensors were submitted to be reduced, "
    b"gathered or broadcasted by subset of ranks and are waiting for remainder of ranks for more "
    b"than 60 seconds. \n"
)
GREP_PHRASES = (
    *("subset of ranks", "missing ranks", "Watchdog caught", "watchdog got stuck", "NCCL WARN"),
    *("Init COMPLETE", "monitoredBarrier", "store based barrier", "Timed out", "RendezvousTimeout"),
    *("out of memory", "CUDA error", "NVRM: ", "IO_PAGE_FAULT", "closed by peer"),
)


def beside_nvitop_exporter() -> bool:
    with Node(H100, 8) as node:
        node.set(NODE, costs=1)  # each call burns the CPU time that it takes on a real H100
        rank = [TORCH_PYTHON, str(Path(__file__).with_name("workloads.py")), "gloo"]
        log = node.job(list(range(8)), command=rank, STORE=str(node.dir / "store"))
        until("the ranks have begun", lambda: log.read_bytes().count(b"READY") == 8, 180)
        node.load(range(8), TRAINING)
        command, peer_port = measure.peer_command()
        peer = node.spawn(command, env=node.env, stderr=subprocess.DEVNULL)
        measure.wait_for(peer_port)
        agent = node.agent(interval="1s", window="30s")
        time.sleep(2)
        pids, ports = (agent.process.pid, peer.pid), (agent.port, peer_port)
        frames = count(FRAME_RATE, FRAME_RATE)

        def train_for_a_second() -> None:
            append(log, progress_bars(FRAME_RATE, next(frames)))
            time.sleep(1)

        profiling, seconds = first_profile(agent.process.pid, train_for_a_second)
        start, scrapes = [measure.cpu_seconds(pid) for pid in pids], []
        for second in range(1, SECONDS + 1):
            train_for_a_second()
            if second % SCRAPE_EVERY == 0:
                scrapes.append([measure.scrape_ms(port) for port in ports])
        used = [measure.cpu_seconds(pid) - first for pid, first in zip(pids, start, strict=True)]
        scrape = map(statistics.median, zip(*scrapes, strict=True))
        memory = [measure.resident_mib(pid) for pid in pids]
        assert agent.value("job_step_seconds"), "the bars were not read"
        snapshots = read_recording(measure.get(agent.port, "/api/v1/recording")).snapshots
        assert not any(s.stacks for s in snapshots), "a healthy job was sampled for a hang"
        profile, *later = dict.fromkeys(one for s in snapshots for one in s.profiles.values())
        profiled = sum(one.seconds for one in (profile, *later))
        assert profiled <= PROFILED_SECONDS, f"a healthy job was profiled for {profiled} s"
        assert len({s.pid for s in profile.processes if s.frames}) == 8, "not every rank was read"
        profiling -= used[0] / SECONDS * seconds
        print(f"A profile of {profile.seconds:.0f} s took {profiling:.2f} s of CPU, with py-spy's")
        used[0] += profiling / profile.seconds * PROFILED_SECONDS * SECONDS / PROFILED_IN
        (records,) = snapshots[-1].records.values()
        assert sum(r.late_seconds is not None for r in records) == 8, "the ranks were not compared"
        ours, theirs = (measure.series_in(measure.get(port)) for port in ports)
        print(
            f"Eight H100s and a PyTorch job, against {measure.PEER}: {ours} series against {theirs}"
        )
        return all(
            [
                measure.report("CPU, % of a core", *(s / SECONDS * 100 for s in used), 1 / 3),
                measure.report("Resident memory, MiB", *memory, 2.5),
                measure.report("Scrape, ms", *scrape, 4),
            ]
        )


def first_profile(pid: int, train_for_a_second: Callable[[], None]) -> tuple[float, float]:
    """The CPU seconds that an agent and its py-spy take over it, and the seconds that covers."""
    agent, marks = psutil.Process(pid), []
    for _ in range(300):
        mark = (measure.cpu_seconds(pid), time.monotonic())
        recording = any("speedscope" in command for command in measure.commands_below(agent))
        if not recording and len(marks) > 2:
            train_for_a_second()  # in which the diagnosis reads it
            train_for_a_second()
            return measure.cpu_seconds(pid) - marks[0][0], time.monotonic() - marks[0][1]
        marks = [*marks, mark] if recording else [mark]
        train_for_a_second()
    raise AssertionError("the job was not profiled")


def tail_beside_grep(kind: str, output: Callable[[], bytes]) -> bool:
    with Node(H100, 1) as node:
        log = node.job([0])
        agent = node.agent(interval="1s", window="30s")
        start = measure.cpu_seconds(agent.process.pid)
        append(log, output() + b"\n" + PREAMBLE + STALL)
        until("the stall at the end", lambda: agent.value("stall_warnings_total") == 1, 120)
        ours = measure.cpu_seconds(agent.process.pid) - start
        assert agent.value("job_step"), "the steps were not read"

        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = ["grep", "-acF", "\n".join(GREP_PHRASES), log]
        subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, check=True)
        grep = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        return measure.report(f"CPU s to tail {kind}, against grep -F", ours, grep, 2)


def cost_at(scale: int) -> tuple[float, float, float]:
    """CPU, memory and scrape time with `scale` times 8 GPUs, 100 processes and one job's log."""
    with Node(H100, 8 * scale) as node:
        node.set(NODE, costs=1)
        jobs = [list(range(8 * job, 8 * job + 8)) for job in range(scale)]
        logs = [node.job(gpus, name=f"train{gpus[0]}") for gpus in jobs]
        for number in range(92 * scale):  # small GPU users beside the ranks, each a job of its own
            process = node.spawn(
                ["sleep", "900"], env={}, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
            )
            node.add_process(number % (8 * scale), process.pid)
        node.load(range(8 * scale), TRAINING)
        agent = node.agent(interval="1s", window="30s")
        time.sleep(10)
        output, scrapes = ordinary_output(LOG_RATE), []
        start, began = measure.cpu_seconds(agent.process.pid), time.monotonic()
        for second in range(SECONDS):
            for log in logs:
                append(log, output)
            time.sleep(1)
            if second % SCRAPE_EVERY == 0:
                scrapes.append(measure.scrape_ms(agent.port))
        cpu = (measure.cpu_seconds(agent.process.pid) - start) / (time.monotonic() - began) * 100
        assert len(agent.series("job_info")) == 93 * scale, "not every job was seen"
        return cpu, measure.resident_mib(agent.process.pid), statistics.median(scrapes)


def at_ten_times_the_size() -> bool:
    usual, large = cost_at(1), cost_at(10)
    print("80 GPUs, 1,000 GPU processes and 1 MB/s of logs, against a tenth of each")
    names = ("CPU, % of a core", "Resident memory, MiB", "Scrape, ms")
    bars = (10, 10, 15)  # a scrape has no fixed part to share, and waits for polls under way
    within = [measure.report(*row) for row in zip(names, large, usual, bars, strict=True)]
    return all(within)


if __name__ == "__main__":
    parts = {
        "peer": beside_nvitop_exporter,
        "tail": lambda: tail_beside_grep("500 MiB", lambda: ordinary_output(500 << 20)),
        "bars": lambda: tail_beside_grep("500 MiB of bars", lambda: progress_bars(5000) * 1095),
        "scale": at_ten_times_the_size,
    }
    within_bars = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(within_bars))
