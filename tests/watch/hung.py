"""A job under `watch --stop-on-hang` whose rank 1 hangs on demand, on the stand-in driver."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.rig.node import TRAINING, WAITING, executable, until
from tests.stacks.support import TORCH
from tests.watch.support import processes, send

# It runs on real PyTorch, and on the imitation that has only its stacks.
TRAIN = """\
import itertools, os, signal, threading, time
from torch.distributed import distributed_c10d as dist
rank, real = int(os.environ["RANK"]), hasattr(dist, "init_process_group")
if real:
    import torch
    dist.init_process_group("gloo")
if "DEAF" in os.environ:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
def go_on(*_):
    raise InterruptedError
signal.signal(signal.SIGUSR1, go_on)
with open(f"pid{rank}.new", "w") as file:
    print(os.getpid(), file=file)
os.rename(file.name, f"pid{rank}")
for step in itertools.count():
    try:
        if os.path.exists("hang") and rank == 1:
            threading.Event().wait()
        if real:
            dist.all_reduce(torch.ones(8))
        elif os.path.exists("hang"):
            dist.all_reduce()
    except InterruptedError:
        pass
    if os.path.exists("finish"):
        time.sleep(1)
        os._exit(0)  # Gloo may abort as Python ends
    print(f"step {step} loss 2.5", flush=True)
    time.sleep(0.1)
"""
LINE = "train.py:18"
_LAUNCHER = """\
import os, subprocess, sys
job = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(os.getpid())}
ranks = [
    subprocess.Popen([sys.executable, "train.py"], env=job | {"RANK": r}, start_new_session=True)
    for r in "01"
]
sys.exit(max(abs(rank.wait()) for rank in ranks))
"""


def imitation(folder):
    """Writes the job there, and gives its command."""
    for name, text in TORCH.items():
        (path := folder / "site-packages/torch" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (folder / "train.py").write_text(TRAIN)
    (folder / "launch.py").write_text(_LAUNCHER)
    return ["env", f"PYTHONPATH={folder}/site-packages", sys.executable, "launch.py"]


def pids_in(folder, count):
    """Once that many ranks have started."""
    files = [folder / f"pid{rank}" for rank in range(count)]
    until("the ranks start", lambda: all(file.exists() for file in files), 300)
    return [int(file.read_text()) for file in files]


class Watched:
    def __init__(self, node, process):
        self.node, self.process, self.seen = node, process, []

    @property
    def text(self):
        return " ".join((self.node.dir / "out").read_text().split())

    def says(self, words):
        until(words, lambda: words in self.text, 120)

    def train(self):
        self.ranks = list(map(psutil.Process, pids_in(self.node.dir, 2)))
        for gpu, rank in enumerate(self.ranks):
            self.node.set(gpu, pid0=rank.pid)
        self.node.load([0, 1], TRAINING)
        self.says("step 40 ")
        self.seen = processes(self.process)
        return self

    def hang(self):
        (self.node.dir / "hang").touch()
        self.node.load([0, 1], WAITING)
        return self


@contextmanager
def watched(node, command, after="2s", around=(), **env):
    config = json.loads(node.config.read_text()) | {"diagnosis": {"window": 2}}
    node.config.write_text(json.dumps(config))
    option = ["--stop-on-hang", after] if after else []
    watch = [*around, executable(), "watch", "--config", node.config, *option, "--", *command]
    with (node.dir / "out").open("w") as out:
        streams = {"stdout": out, "stderr": subprocess.STDOUT}
        job = Watched(node, node.spawn(watch, env=node.env | env, cwd=node.dir, **streams))
    try:
        yield job
    finally:
        send(job.seen, signal.SIGKILL)
