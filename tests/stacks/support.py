"""Real Python processes as ranks, with just enough of torch's layout for their stacks."""

import os
import re
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.rig.node import H100, SPINNING, TRAINING, WAITING, Node, free_port

SCRIPT = Path(__file__).with_name("rank.py")
TORCH = {
    "distributed/distributed_c10d.py": """
import _thread
def all_reduce(): lock = _thread.allocate_lock(); lock.acquire(); lock.acquire()
def recv(): lock = _thread.allocate_lock(); lock.acquire(); lock.acquire()
""",
    "utils/data/dataloader.py": """
import multiprocessing
def load(fetch):
    context = multiprocessing.get_context("fork")
    batches = context.Queue()
    for target in (batches.get, fetch, batches.get):
        context.Process(target=_worker_loop, args=(target,)).start()
    context.Queue().get()
def _worker_loop(target): target()
""",
}


def marked(case):
    lines = enumerate(SCRIPT.read_text().splitlines(), 1)
    return next((number for number, text in lines if re.search(rf"# <- {case}\b", text)), None)


@contextmanager
def ranks(*cases, script=SCRIPT, wrapper=()):
    """A node on which rank n plays `cases[n]`, and their processes."""
    with Node(H100, len(cases)) as node:
        for name, text in TORCH.items():
            path = node.dir / "site-packages/torch" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        job = {
            "WORLD_SIZE": str(len(cases)),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
        }
        job |= {
            "PYTHONPATH": str(node.dir / "site-packages"),
            "FOLDER": str(node.dir),
            "PATH": os.defpath,
        }
        processes = []
        try:
            for rank, case in enumerate(cases):
                env = job | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
                processes.append(node.spawn([*wrapper, sys.executable, script, case], env=env))
                node.set(rank, pid0=processes[-1].pid, mem_used=40 << 30)
            node.load(range(len(cases)), TRAINING)
            yield node, processes
        finally:
            for process in processes:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def stop_computing(node, spinning=()):
    node.load(range(node.count), WAITING)
    node.load(spinning, SPINNING)


def agent_on(node, **settings):
    return node.agent(
        interval="100ms", window="1.5s", host={"sysfs": str(node.dir / "sys")}, **settings
    )
