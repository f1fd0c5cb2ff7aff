"""Profiles of real processes: each line's share, and what the thread does there."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from gpuwhy.collectors.stacks import pyspy
from gpuwhy.collectors.stacks.profile import profile_job
from tests.rig.agent import until
from tests.stacks.sampled import as_root, functions, install, playing, share, unshared

PRELUDE = """
import hashlib
def ready(): open(f"ready-{os.getpid()}", "w").close()
def fibonacci(n): return 1 if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
def python(end):
    while time.monotonic() < end: fibonacci(10)
def native(data=bytes(4 << 20)): hashlib.sha256(data)
def nap(seconds): time.sleep(seconds)
def decode(): time.sleep(0.05)
"""
TORCH = {
    "autograd/__init__.py": "def backward(work): work()",
    "utils/data/dataloader.py": """
        import multiprocessing
        def _worker_loop(tasks, results, fetch):
            while tasks.get(): results.put(fetch())
        class Loader:
            def __init__(self, fetch):
                context = multiprocessing.get_context("fork")
                self.tasks, self.results = context.Queue(), context.Queue()
                arguments = (self.tasks, self.results, fetch)
                self.workers = [context.Process(target=_worker_loop, args=arguments) for _ in "ab"]
                for worker in self.workers: worker.start()
            def batch(self):
                for _ in self.workers: self.tasks.put(True)
                for _ in self.workers: self.results.get(timeout=5)
            def close(self):
                for _ in self.workers: self.tasks.put(False)
                for worker in self.workers: worker.join()
    """,
}
IMPORTS = "from torch.autograd import backward; from torch.utils.data.dataloader import Loader\n"


@contextmanager
def job(folder, code, wrapper=(), name="train.py"):
    for file, text in TORCH.items():
        install(folder, f"torch/{file}", text)
    before = len(list(folder.glob("ready-*")))
    with playing(folder, PRELUDE + IMPORTS + code, wrapper, name=name) as pid:
        until("it is ready", lambda: len(list(folder.glob("ready-*"))) > before)
        yield pid


def profile(*pids, seconds=1.0):
    return profile_job("/proc", pids, seconds, thorough=True)


def inside(stacks, function):
    return [stack for stack in stacks if function in functions(stack)]


def spies(pid):
    commands = ((p, p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"]))
    return [process for process, words in commands if words[-2:] == ["--pid", str(pid)]]


def test_each_line_has_its_share_its_activity_and_its_place_in_the_program(tmp_path):
    # The step is as long as the mean gap between samples, times four.
    code = """
ready()
while True:
    python(time.monotonic() + 0.01)
    native()
    nap(0.04 - time.monotonic() % 0.04)
"""
    with job(tmp_path, code) as pid:
        stacks = profile(pid, seconds=2)
    python, native, nap = (inside(stacks, name) for name in ("python", "native", "nap"))
    assert share(python, lambda s: s.holds_gil and s.state == "R") > 0.7
    assert share(native, lambda s: not s.holds_gil and s.state == "R") > 0.7
    assert share(nap, lambda s: (s.state, s.sleep, s.holds_gil) == ("S", "timer", False)) > 0.6
    assert 0.1 < share(stacks, python.__contains__) < 0.45
    usual = (max(some, key=lambda s: s.count) for some in (python, native, nap))  # none is torn
    first, second, third = (stack.position for stack in usual)
    assert first < second < third
    assert [stack.count for stack in stacks] == sorted((s.count for s in stacks), reverse=True)


def test_a_wait_on_a_file_names_it(tmp_path):
    os.mkfifo(tmp_path / "shard")
    with job(tmp_path, "ready(); open('shard')") as pid:
        stacks = profile(pid, seconds=0.6)
    assert (stacks[0].state, stacks[0].sleep) == ("S", "pipe")
    assert stacks[0].file == str(tmp_path / "shard") and stacks[0].mount


IN_A_THREAD = """
def train():
    ready()
    while True: {step}; nap(0.02)
def heartbeat():
    while True: time.sleep(0.01)
threading.Thread(target=heartbeat).start()
trainer = threading.Thread(target=train); trainer.start()
{main}
"""


@pytest.mark.parametrize(
    ("step", "main"),
    [("native()", "trainer.join()"), ("backward(native)", "while True: time.sleep(0.1)")],
)
def test_the_thread_that_trains_is_the_one_kept(tmp_path, step, main):
    with job(tmp_path, IN_A_THREAD.format(step=step, main=main)) as pid:
        stacks = profile(pid)
    assert inside(stacks, "train") == list(stacks)
    assert inside(stacks, "nap")[0].sleep == "timer"


def test_a_trainer_that_awaits_its_prefetching_thread_is_still_the_trainer(tmp_path):
    code = """
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1); ready()
while True:
    pool.submit(nap, 0.1).result()
    backward(lambda: time.sleep(0.008))
"""
    with job(tmp_path, code) as pid:
        stacks = profile(pid, seconds=1.5)
    assert inside(stacks, "<module>") == list(stacks)


@as_root
def test_a_trainer_in_a_container(tmp_path):
    code = IN_A_THREAD.format(step="native()", main="trainer.join()")
    with job(tmp_path, code, unshared("--pid", "--mount-proc", "--fork")) as outer:
        stacks = profile(psutil.Process(outer).children()[0].pid)
    assert inside(stacks, "nap")[0].sleep == "timer"


@pytest.mark.parametrize(
    "loop",
    [
        "idle = Loader(native); loader = Loader(decode); ready()\nwhile True: loader.batch()",
        "ready()\nwhile one := Loader(decode): [one.batch() for _ in range(12)]; one.close()",
    ],
    ids=["beside an idle loader", "replaced each epoch"],
)
def test_a_loaders_busy_workers_are_there_too(tmp_path, loop):
    with job(tmp_path, loop) as pid:
        stacks = profile(pid, seconds=2)
    theirs = [stack for stack in stacks if stack.pid != pid]
    assert {stack.worker for stack in stacks} == {pid} and len({s.pid for s in theirs}) <= 2
    assert share(theirs, lambda stack: stack.frames[0].function == "decode") > 0.6
    assert sum(stack.count for stack in theirs) > 100  # more than one epoch's


def test_the_one_rank_that_starves_has_its_workers_read(tmp_path):
    starved = "loader = Loader(decode); ready()\nwhile True: loader.batch()"
    with ExitStack() as jobs:
        pids = [jobs.enter_context(job(tmp_path, "ready(); nap(99)")) for _ in range(2)]
        pids.append(jobs.enter_context(job(tmp_path, starved, name="starved.py")))
        stacks = profile(*pids, seconds=1.5)
    assert {stack.worker for stack in inside(stacks, "decode")} == {pids[2]}
    assert {stack.worker for stack in stacks} == set(pids)


def test_a_process_that_ends_midway_keeps_its_samples(tmp_path):
    with job(tmp_path, "ready(); nap(1)") as pid:
        began = time.monotonic()
        stacks = profile(pid, seconds=30)
    assert inside(stacks, "nap") and time.monotonic() - began < 20


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo 'Permission Denied' >&2", "no_permission"),
        ("exec yes", "failed"),
        ("exec sleep 60", "failed"),
    ],
)
def test_when_py_spy_fails_there_is_still_an_answer(monkeypatch, tmp_path, script, expected):
    (tmp_path / "py-spy").write_text(
        f'#!/bin/sh\necho "$@" $(ulimit -d) >> {tmp_path}/seen\n{script}'
    )
    (tmp_path / "py-spy").chmod(0o755)
    monkeypatch.setattr(pyspy.sysconfig, "get_path", lambda _: str(tmp_path))
    with job(tmp_path, "ready(); nap(99)") as pid:
        (stack,) = profile(pid, seconds=0.2)
    assert (stack.pid, stack.frames, stack.unread) == (pid, (), expected)
    for run in (tmp_path / "seen").read_text().splitlines():
        assert "--nonblocking" in run and "--locals" not in run and "unlimited" not in run


@pytest.mark.parametrize("how", ["killed", "Ctrl-C"])
def test_no_py_spy_outlives_its_caller(tmp_path, how):
    call = (
        "import sys, threading; from gpuwhy.collectors.stacks.profile import profile_job as p\n"
        "t = threading.Thread(target=p, args=('/proc', [int(sys.argv[1])], 60))\n"
        "t.start(); t.join()"
    )
    with job(tmp_path, "ready(); nap(99)") as pid:
        command = [sys.executable, "-c", call, str(pid)]
        with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as caller:
            try:
                until("it samples", lambda: any(p.num_threads() > 2 for p in spies(pid)))
                if how == "killed":
                    caller.kill()
                else:
                    os.killpg(caller.pid, signal.SIGINT)
                until("py-spy has gone", lambda: not spies(pid), 10)
                caller.wait(10)
            finally:
                caller.kill()
