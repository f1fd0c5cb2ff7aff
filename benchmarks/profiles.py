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
RANKS = {"resnet": 1, "resnet_loader": 1, "trainer": 1, "ddp": 2, "ddp_exchange": 2, "ddp_gloo": 2}
SHARE_POINTS, GAIN_MARGIN, LONGEST_SECONDS = 5, 0.25, 12


def start(folder: Path, name: str, stack: contextlib.ExitStack) -> subprocess.Popen:
    """All import their libraries at once, and then wait their turn."""
    folder.mkdir(parents=True)
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={RANKS[name]}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [sys.executable, *(launcher if RANKS[name] > 1 else []), MODELS, folder, name]
    log = stack.enter_context(open(folder / "log", "wb"))  # noqa: SIM115
    return stack.enter_context(running(command, stdout=log, stderr=log))


def traced_gpu_seconds(folder: Path, ranks: int) -> float:
    """In a step: the time in which any kernel or copy ran, apart from NCCL's."""
    (folder / "trace").touch()
    until("it is traced", lambda: len(list(folder.glob("kernels.*"))) == ranks, 60)
    traces = [json.loads(file.read_text()) for file in folder.glob("kernels.*")]
    for file in folder.glob("kernels.*"):
        file.unlink()
    first = max(min(kernel[0] for kernel in trace["kernels"]) for trace in traces)
    last = min(max(kernel[1] for kernel in trace["kernels"]) for trace in traces)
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


def check(folder: Path, name: str, process: subprocess.Popen, port: int) -> bool:
    (folder / "go").touch()
    until("it is warm", lambda: (folder / "ready").exists() or process.poll(), 180)
    assert process.poll() is None, (folder / "log").read_text()[-2000:]
    lines = enumerate(MODELS.read_text().splitlines(), 1)
    marked = next((number for number, text in lines if re.search(f"# <- {name}$", text)), None)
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
        holds &= named and abs(gain / (results[0]["best_speedup"] or 1) - 1) <= GAIN_MARGIN
        print(f"{name}: line named: {named}; promised {results[0]['best_speedup']}, got {gain:.2f}")
    for found, gpu_seconds in zip(results, (computes, None), strict=False):
        truth = (gpu_seconds or traced_gpu_seconds(folder, RANKS[name])) / found["true_step"]
        holds &= abs(found["shares"]["gpu"] - truth) <= SHARE_POINTS / 100
        print(
            f"{name}: GPU {found['shares']['gpu']:.1%}, by torch.profiler {truth:.1%}; a step "
            f"{found['step_seconds'] or 0:.4f} s, by the job {found['true_step']:.4f}; "
            f"answered in {found['took']:.1f} s\n  {found['verdict']}"
        )
    (folder / "profiles.json").write_text(json.dumps(results, indent=1))
    return holds


def main() -> None:
    folder, names, missed = Path(sys.argv[1]), sys.argv[2:] or list(RANKS), []
    with contextlib.ExitStack() as stack:
        processes = {name: start(folder / name, name, stack) for name in names}
        (folder / "config.yaml").write_text("diagnosis: {window: 4s}\ninterval: 500ms\n")
        port, _ = stack.enter_context(agent(folder, "--config", os.fspath(folder / "config.yaml")))
        for name, process in processes.items():
            missed += [] if check(folder / name, name, process, port) else [name]
            process.terminate()
            process.wait()
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
