"""`gpuwhy profile` against torch.profiler, and against what a fix really gains, on a real GPU.

    python -m benchmarks.profiles FOLDER [MODEL ...]

Each of `benchmarks/models.py` is profiled with its wasteful line and without. An agent runs beside
them with a short window, and its recordings are kept in FOLDER.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import measure
from benchmarks.real_gpu import GPUWHY, agent, running
from tests.rig.agent import free_port, until

MODELS = Path(__file__).with_name("models.py")
RANKS = dict.fromkeys(("resnet", "resnet_loader", "trainer", "ddp_one"), 1)
RANKS |= dict.fromkeys(("ddp", "ddp_exchange", "ddp_gloo"), 2)
SHARE_POINTS, GAIN_MARGIN, LONGEST_SECONDS = 5, 0.25, 12


def start(folder: Path, name: str, ranks: int, stack: contextlib.ExitStack) -> subprocess.Popen:
    """All import their libraries at once, and then wait their turn."""
    folder.mkdir(parents=True)
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, *(launcher if name.startswith("ddp") else []), MODELS, folder, name]
    log = stack.enter_context(open(folder / "log", "wb"))  # noqa: SIM115
    return stack.enter_context(running(command, stdout=log, stderr=log))


def traced_gpu_seconds(folder: Path, ranks: int) -> float:
    """In a step: the time in which any kernel or copy ran, apart from NCCL's."""
    (folder / "trace").touch()
    until("it is traced", lambda: len(list(folder.glob("kernels.*"))) == ranks, 60)
    traces = [json.loads(file.read_text()) for file in folder.glob("kernels.*")]
    for file in folder.glob("kernels.*"):
        file.unlink()
    # Whole steps: from the first kernel to the last would leave out one step's idle time.
    first, last = max(one["began"] for one in traces), min(one["ended"] for one in traces)
    busy, reached = 0, first
    for began, ended, is_nccl in sorted(kernel for trace in traces for kernel in trace["kernels"]):
        if not is_nccl:
            busy += max(min(ended, last) - max(began, reached), 0)
            reached = max(reached, min(ended, last))
    return traces[0]["step"] * busy / (last - first)


def profiled(folder: Path, pid: int, *options: str) -> dict:
    """With the job's own time for a step, and the time that the command took."""
    began = time.monotonic()
    command = [*GPUWHY, "profile", str(pid), "--json", *options]
    (found,) = json.loads(subprocess.check_output(command))["jobs"]
    ended = time.monotonic()
    times = [t for t in map(float, (folder / "steps").read_text().split()) if began < t < ended]
    return found | {"true_step": (times[-1] - times[0]) / (len(times) - 1), "took": ended - began}


def warm_up(folder: Path, process: subprocess.Popen) -> None:
    (folder / "go").touch()
    until("it is warm", lambda: (folder / "ready").exists() or process.poll(), 180)
    assert process.poll() is None, (folder / "log").read_text()[-2000:]


def traced_alone(folder: Path, process: subprocess.Popen) -> float:
    """One rank's GPU seconds in a step, with the GPU to itself.

    Ranks that share a GPU take turns on it, and the profiler counts a kernel as running while it
    waits for its turn behind another rank's exchange.
    """
    warm_up(folder, process)
    seconds = traced_gpu_seconds(folder, 1)
    process.terminate()
    process.wait()
    return seconds


def check(folder: Path, name: str, process: subprocess.Popen, port: int, alone: float) -> bool:
    """`alone` is the sum of the ranks' `traced_alone`, if there are several."""
    warm_up(folder, process)
    lines = enumerate(MODELS.read_text().splitlines(), 1)
    marked = next((number for number, text in lines if re.search(rf"# <-.* {name}\b", text)), None)
    results = [profiled(folder, process.pid)]
    (folder / "recording").write_bytes(measure.get(port, "/api/v1/recording"))
    (folder / "status.json").write_bytes(measure.get(port, "/api/v1/status"))
    computes = traced_gpu_seconds(folder, RANKS[name])
    holds = results[0]["took"] <= LONGEST_SECONDS
    if marked:
        (folder / "fixed").touch()
        time.sleep(2)
        results.append(profiled(folder, process.pid, "--for", "5s"))
        gain = results[0]["true_step"] / results[1]["true_step"]
        named = [line["line"] for line in results[0]["lines"][:1]] == [marked]
        promised = float(re.findall(r"([\d.]+) times", results[0]["verdict"])[-1])
        holds &= named and abs(gain / promised - 1) <= GAIN_MARGIN
        print(f"{name}: line named: {named}; promised {promised}, got {gain:.2f}")
    for found, gpu_seconds in zip(results, (computes, None), strict=False):
        traced = (gpu_seconds or traced_gpu_seconds(folder, RANKS[name])) / found["true_step"]
        truth = alone / found["true_step"] or traced
        holds &= abs(found["shares"]["gpu"] - truth) <= SHARE_POINTS / 100
        print(
            f"{name}: GPU {found['shares']['gpu']:.1%}, by torch.profiler {truth:.1%} "
            f"({traced:.1%} as the job ran); a step "
            f"{found['step_seconds'] or 0:.4f} s, by the job {found['true_step']:.4f}; "
            f"answered in {found['took']:.1f} s\n  {found['verdict']}"
        )
    (folder / "last.recording").write_bytes(measure.get(port, "/api/v1/recording"))
    (folder / "profiles.json").write_text(json.dumps(results, indent=1))
    return holds


def main() -> None:
    folder, names, missed = Path(sys.argv[1]), sys.argv[2:] or list(RANKS), []
    with contextlib.ExitStack() as stack:
        processes = {name: start(folder / name, name, RANKS[name], stack) for name in names}
        lone = {n: start(folder / n / "alone", n, 1, stack) for n in names if RANKS[n] > 1}
        (folder / "config.yaml").write_text("diagnosis: {window: 4s}\ninterval: 500ms\n")
        port, _ = stack.enter_context(agent(folder, "--config", os.fspath(folder / "config.yaml")))
        for name, process in processes.items():
            alone = traced_alone(folder / name / "alone", lone[name]) if name in lone else 0
            holds = check(folder / name, name, process, port, alone * RANKS[name])
            missed += [] if holds else [name]
            process.terminate()
            process.wait()
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
