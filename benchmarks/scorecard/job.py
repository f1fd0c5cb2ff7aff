"""One case's real job: its processes, its output and its Flight Recorder's dumps."""

import contextlib
import os
import shutil
import subprocess
import sys

import psutil

from benchmarks.scorecard.cases import HERE, Case
from benchmarks.scorecard.stage import REAL_GPU
from tests.rig.node import Node, free_port

PYTHON = os.path.abspath(shutil.which(os.environ.get("TORCH_PYTHON", sys.executable)))


def lacking(case: Case) -> str | None:
    """What the case needs and this machine does not have."""
    if case.needs_gpu and not REAL_GPU:
        return "a GPU"
    find = f"import importlib.util; exit(not importlib.util.find_spec({case.library!r}))"
    return case.library if subprocess.run([PYTHON, "-c", find], check=False).returncode else None


class Job:
    """Imports its libraries at once, and goes to the GPU on the cue `turn`."""

    def __init__(self, case: Case, node: Node, pause: float, timeout: float, among: int) -> None:
        """`among` jobs share the GPU, so each takes that much less of it."""
        self.case, self.among, folder = case, among, node.dir / case.name
        self.cues, self.log, self._dumps = folder / "cues", folder / "job.log", folder / "dumps"
        self.cues.mkdir(parents=True)
        self._dumps.mkdir()
        self.family: set[psutil.Process] = set()
        self._screen, self._on_screen = None, b""
        if case.terminal:
            self._screen, output = os.openpty()
            os.set_blocking(self._screen, False)
        else:
            output = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={case.processes}"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        settings = {"CUES": self.cues, "PAUSE_S": pause, "TIMEOUT_S": timeout, "AMONG": among}
        settings["TORCH_FR_DUMP_TEMP_FILE"] = self._dumps / "rank_"
        self.process = node.spawn(
            [PYTHON, *(torchrun if case.processes > 1 else []), HERE / case.script, case.name],
            env=os.environ
            | {k: str(v) for k, v in settings.items()}
            | {"GLOO_SOCKET_IFNAME": "lo", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            cwd=folder,
            stdout=output,
            stderr=output,
        )
        os.close(output)

    def cue(self, name: str) -> None:
        (self.cues / name).touch()

    def is_training(self) -> bool:
        assert self.runs(), f"{self.case.name} did not start: {self.output()[-1000:]}"
        return (self.cues / "training").exists()

    def runs(self) -> bool:
        """Also keeps up with the job's processes and its terminal."""
        with contextlib.suppress(psutil.Error):
            self.family |= set(psutil.Process(self.process.pid).children(recursive=True))
        if self._screen is not None:
            with contextlib.suppress(OSError):
                self._on_screen += os.read(self._screen, 1 << 20)
        return self.process.poll() is None

    def pids(self) -> set[int]:
        return {self.process.pid, *(process.pid for process in self.family)}

    def output(self) -> str:
        printed = self._on_screen if self.case.terminal else self.log.read_bytes()
        return printed.decode(errors="replace")

    def dumped_at(self) -> list[float]:
        """The Unix time of each rank's Flight Recorder dump, which an NCCL timeout brings."""
        return [file.stat().st_mtime for file in self._dumps.iterdir()]

    def analyse_dumps(self) -> str:
        command = [PYTHON, "-m", "torch.distributed.flight_recorder.fr_trace", self._dumps]
        command += ["--prefix", "rank_", "--allow-incomplete-ranks"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.stdout + done.stderr

    def end(self) -> None:
        self.runs()
        for process in self.family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if self._screen is not None:
            os.close(self._screen)
