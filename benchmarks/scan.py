"""Is `gpuwhy scan` linear in the ranks of a dead job? `python -m benchmarks.scan`."""

import json
import random
import resource
import subprocess
import sys

from benchmarks import measure

TORCH = "/opt/venv/lib/python3.11/site-packages/torch"
TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "/srv/train.py", line 171, in <module>',
    "    run(cfg)",
    '  File "/srv/train.py", line 139, in run',
    "    step(batch)",
]
VICTIM = [
    *TRACEBACK,
    f'  File "{TORCH}/distributed/distributed_c10d.py", line 2811, in all_reduce',
    "    work.wait()",
    "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:40312",
]
TIMEOUT = [
    "[E302 10:00:00.449453727 ProcessGroupNCCL.cpp:689] Watchdog caught collective operation "
    "timeout: WorkNCCL(SeqNum=6, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600037 milliseconds"
]


def dead_job(ranks: int) -> bytes:
    """The middle rank raises, and every other loses its peer or times out, all interleaved."""
    outputs = [VICTIM if rank % 4 else TIMEOUT for rank in range(ranks)]
    outputs[ranks // 2] = [*TRACEBACK, "KeyError: 'answer'"]
    turns = [rank for rank, lines in enumerate(outputs) for _ in lines]
    random.Random(7).shuffle(turns)
    remaining = [iter(lines) for lines in outputs]
    return "".join(f"[rank{rank}]: {next(remaining[rank])}\n" for rank in turns).encode()


def cpu_seconds(ranks: int) -> float:
    log = dead_job(ranks)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "gpuwhy", "scan", "--json", "-"]
    done = subprocess.run(command, input=log, capture_output=True, check=False)
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    assert [finding["ranks"] for finding in json.loads(done.stdout)["findings"]] == [[ranks // 2]]
    print(f"{ranks:,} ranks, {len(log) / 2**20:.1f} MiB: {seconds:.2f} CPU s")
    return seconds


def is_linear() -> bool:
    start, small, large = cpu_seconds(2), cpu_seconds(1000), cpu_seconds(10_000)
    name = "CPU s to scan 10,000 ranks, against 1,000, less the start"
    return measure.report(name, large - start, small - start, 15)


if __name__ == "__main__":
    sys.exit(not is_linear())
