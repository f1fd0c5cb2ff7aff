"""Real files and processes for the tests, and a collector driven by an injected clock."""

import json
import os
import subprocess
import time
from contextlib import contextmanager

from gpuwhy.collectors.logs.collector import LogCollector
from gpuwhy.collectors.logs.kernel import KernelCollector
from gpuwhy.collectors.protocol import Context
from gpuwhy.model.jobs import JobFile
from gpuwhy.model.snapshot import Snapshot

INTERVAL = 1.0
NOBODY = 65534
STEP = "step 1 loss 0.25\n"


def stall(rank, when=None):
    """A Horovod warning. `when` is a Unix time, or False for a log that hides times."""
    date = (
        "" if when is False else time.strftime("%Y-%m-%d %H:%M:%S.302538: ", time.localtime(when))
    )
    return (
        f"[{date}W horovod/common/stall_inspector.cc:107] One or more tensors were submitted to be "
        "reduced, gathered or broadcasted by subset of ranks and are waiting for remainder of "
        "ranks for more than 60 seconds. \n"
        f"Missing ranks:\n{rank}: [allreduce.fc.bias, allreduce.fc.weight]\n"
    )


def xid(number):
    return f"NVRM: Xid (PCI:0000:3a:00): {number}, pid=4242, name=python, details"


def append(path, text):
    with open(path, "ab") as log:
        log.write(text if isinstance(text, bytes) else text.encode())


def tick():
    """Let file times, and the start times of processes, move on."""
    time.sleep(0.04)


@contextmanager
def unprivileged():
    """Root reads and writes whatever a file's mode says."""
    root = os.geteuid() == 0
    if root:
        os.seteuid(NOBODY)
    try:
        yield
    finally:
        if root:
            os.seteuid(0)


def open_files(folder):
    links = []
    for number in os.listdir("/proc/self/fd"):
        try:
            links.append(os.readlink(f"/proc/self/fd/{number}"))
        except FileNotFoundError:
            continue
    return [link for link in links if link.startswith(f"{folder}/")]


class Agent:
    """Polls a collector as the daemon does, and keeps what it was given."""

    def __init__(self, collector, position):
        self.collector, self.position = collector, position
        self.now, self.outputs, self.events, self.last = 1000.0, [], [], None

    @property
    def logs(self):
        return self.last.readings["logs"]

    @property
    def ranks(self):
        return [rank for event in self.events for rank in event.missing_ranks]

    @property
    def xids(self):
        return [event.xid for event in self.events if event.xid and not event.past]

    @property
    def past_xids(self):
        return [event.xid for event in self.events if event.past]

    def poll(self, times=1):
        for _ in range(times):
            self.now += INTERVAL
            snapshot = Snapshot(self.now, time.time(), job_files=tuple(self.outputs))
            self.last = self.collector.poll(Context(snapshot, self.position))
            self.position = self.last.position or self.position
            self.events += self.last.events
        return self.last

    def until(self, condition):
        deadline = time.monotonic() + 30
        while self.poll() and not condition():
            assert time.monotonic() < deadline, f"still {self.ranks} and {self.last}"
            time.sleep(0.005)

    def expect(self, *ranks):
        """Exactly these ranks have been called missing, each once, and no more follow."""
        self.until(lambda: len(self.ranks) >= len(ranks))
        self.poll(4)
        assert sorted(self.ranks) == sorted(ranks)


class Node:
    def __init__(self, folder):
        self.logs, self.position = folder / "logs", None
        self.logs.mkdir()
        self.log = self.logs / "train.log"
        self.agents, self.processes = [], []

    def start(self, *globs, outputs=(), patterns=()):
        paths = [str(self.logs / glob) for glob in globs]
        return self._started(LogCollector(paths, patterns, INTERVAL), outputs)

    def start_kernel(self, path):
        return self._started(KernelCollector(str(path), INTERVAL), ())

    def kill(self, agent):
        """The next agent has only the last position that this one gave."""
        self.position = json.loads(json.dumps(agent.position))
        assert self.position == agent.position, "it is not plain JSON"
        agent.collector.close()

    def job(self, path, job_id="job", ranks=1, mode="ab"):
        """Start processes that hold `path` as their standard error, and return their outputs."""
        started = time.time()
        with open(path, mode, buffering=0) as log:
            own = [subprocess.Popen(["sleep", "120"], stderr=log) for _ in range(ranks)]
        self.processes += own
        tick()
        return [
            JobFile(job_id, "descriptor", f"/proc/{one.pid}/fd/2", str(path), one.pid, os.getuid(),
                   started, appending="a" in mode, stderr_of=(one.pid,))
            for one in own
        ]  # fmt: skip

    def end_jobs(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def close(self):
        self.end_jobs()
        for agent in self.agents:
            agent.collector.close()

    def _started(self, collector, outputs):
        agent = Agent(collector, self.position)
        agent.outputs = list(outputs)
        self.agents.append(agent)
        tick()
        agent.poll(3)
        tick()
        return agent
