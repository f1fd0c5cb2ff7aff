"""Real processes, a list that stands for NVML's, and a JobCollector on an injected clock."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from gpuwhy.collectors.jobs.collector import JobCollector
from gpuwhy.collectors.jobs.procfs import read, read_stat
from gpuwhy.collectors.protocol import Context
from gpuwhy.collectors.stacks.pools import is_pool_worker
from gpuwhy.model.gpus import Card, Gpu, GpuProcess
from gpuwhy.model.snapshot import Snapshot

GIB = 1 << 30
NOBODY = 65534
SLEEP = ["sleep", "300"]
PYTHON = [sys.executable, "-S"]
# For shell scripts: a process that adds its PID to the file `pids`, and sleeps.
RANK = "sh -c 'echo $$ >> pids; exec sleep 300'"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def past_exec(pid):
    """A process has its new name a moment before it has its new environment."""
    return read(f"/proc/{pid}/environ") or read_stat("/proc", pid).dead


def torchrun(rank, size=2, run="none", port=29500, address="127.0.0.1", **more):
    return {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": size,
        "LOCAL_WORLD_SIZE": size,
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
        "TORCHELASTIC_RUN_ID": run,
        **more,
    }


class Scene:
    def __init__(self, folder):
        self.folder = folder
        self.listed = {}  # by GPU: the memory of each PID, or None when the driver cannot say
        self.now = 0.0
        self.children, self._others = [], {}
        self.restart()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid, started in self._others.items():
            if (stat := read_stat("/proc", pid)) and stat.started == started:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for child in self.children:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.communicate()

    def restart(self, procfs="/proc", discover=True, slow_interval=1, memory=True):
        sysfs, pools = str(self.folder / "sys"), is_pool_worker if memory else None
        self.source = JobCollector(str(procfs), discover, slow_interval, sysfs, pools, os.getpid())

    def start(self, command=SLEEP, env=(), **options):
        """A text is run by the shell."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        child = subprocess.Popen(
            ["sh", "-c", command] if isinstance(command, str) else command,
            env={"PATH": os.defpath, **{name: str(value) for name, value in dict(env).items()}},
            start_new_session=True,
            **{"cwd": self.folder, **quiet, **options},
        )
        self.children.append(child)
        until(lambda: past_exec(child.pid))
        return child

    def script(self, name, text, env=(), **options):
        (self.folder / name).write_text(text)
        return self.start([*PYTHON, name], env, **options)

    def pids(self, count, program="sleep"):
        """Those that scripts wrote to the file `pids`, once each runs `program`."""
        path = self.folder / "pids"
        until(lambda: path.exists() and path.read_text().count("\n") >= count)
        pids = [int(line) for line in path.read_text().split()]
        path.unlink()
        for pid in pids:
            self._others[pid] = read_stat("/proc", pid).started
            until(lambda pid=pid: read_stat("/proc", pid).name.startswith(program))
            until(lambda pid=pid: past_exec(pid))
        return pids

    def variable(self, pid, name):
        return psutil.Process(pid).environ()[name]

    def ranks(self, environments, first_gpu=0, **options):
        """One sleeping process for each environment, each on the next GPU."""
        children = [self.start(env=env, **options) for env in environments]
        self.spread([child.pid for child in children], first_gpu)
        return children

    def spread(self, pids, first_gpu=0):
        for gpu, pid in enumerate(pids, first_gpu):
            self.put(gpu, pid)

    def put(self, gpu, pid, memory=10 * GIB):
        self.listed.setdefault(gpu, {})[pid] = memory

    def end(self, child):
        child.kill()
        child.wait()

    def gpus(self):
        return [
            Gpu(
                Card(index, f"GPU-{index}", "H100", f"0000:{index:02x}:00.0"),
                processes=None if held is None else tuple(GpuProcess(*p) for p in held.items()),
            )
            for index, held in sorted(self.listed.items())
        ]

    def poll(self, seconds=1.0):
        self.now += seconds
        return self.source.poll(Context(Snapshot(self.now, 0, gpus=self.gpus())))

    def jobs(self):
        return sorted(self.poll().readings["jobs"], key=lambda job: job.gpus)

    def job(self):
        (job,) = self.jobs()
        return job

    def files(self):
        return sorted(os.path.basename(output.name) for output in self.poll().readings["job_files"])

    def reasons(self):
        return " ".join(each.reason for each in self.poll().unchecked)


def seats(job):
    return [(worker.rank, worker.gpus) for worker in job.workers]
