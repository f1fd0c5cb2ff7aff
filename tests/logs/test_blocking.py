"""Calls on real files are held up as a dead network mount would hold them."""

import os
import threading

import pytest

from gpuwhy.collectors.logs import pool
from tests.logs.support import STEP, append, stall


class DeadMount:
    def __init__(self, monkeypatch):
        self.monkeypatch, self.recovered, self.waiting = monkeypatch, threading.Event(), []

    def block(self, call):
        """Hold `os.<call>` for every path with `dead` in it."""
        real = getattr(os, call)

        def held(target, *arguments, **options):
            path = f"/proc/self/fd/{target}" if isinstance(target, int) else os.fsdecode(target)
            path = os.readlink(path) if path.startswith("/proc/self/fd/") else path
            if "dead" in path and not self.recovered.is_set():
                self.waiting.append(threading.current_thread())
                self.recovered.wait()
            return real(target, *arguments, **options)

        self.monkeypatch.setattr(os, call, held)


@pytest.fixture
def mount(node, monkeypatch):
    mount = DeadMount(monkeypatch)
    yield mount
    mount.recovered.set()


@pytest.mark.parametrize("call", ["pread", "stat"])
def test_a_file_that_blocks_stops_only_itself_and_loses_nothing(node, mount, call):
    dead = node.logs / "dead.log"
    append(dead, STEP)
    agent = node.start("*.log")
    append(dead, stall(1))
    mount.block(call)
    append(node.log, stall(2))
    agent.expect(2)
    agent.poll(20)
    assert agent.last.problem == f"reading {dead} is blocked, as on a dead network mount"
    assert len(mount.waiting) == 1
    mount.recovered.set()
    agent.expect(1, 2)
    assert agent.last.problem == ""


@pytest.mark.parametrize("call", ["scandir", "stat", "open"])
def test_a_folder_that_blocks_does_not_stop_the_rest_of_its_glob(node, mount, call):
    agent = node.start("*/*.log")
    for rank, folder in enumerate(["dead", "local"]):
        (node.logs / folder).mkdir()
        append(node.logs / folder / "a.log", stall(rank))
    mount.block(call)
    agent.expect(1)
    assert f"{node.logs}/dead" in agent.last.problem
    mount.recovered.set()
    agent.expect(0, 1)


def test_a_mount_with_many_files_takes_only_a_few_threads(node, mount):
    agent = node.start("*.log")
    for rank in range(30):
        append(node.logs / f"dead{rank}.log", stall(rank))
    mount.block("pread")
    agent.poll(40)
    assert len(mount.waiting) == pool.MAX_BLOCKED_IN_GROUP
    mount.recovered.set()
    agent.expect(*range(30))
    agent.collector.close()
    for thread in mount.waiting:
        thread.join(30)
        assert not thread.is_alive()


def test_a_job_whose_log_blocks_is_out_of_view_and_not_silent(node, mount):
    agent = node.start(outputs=node.job(node.logs / "dead.log"))
    assert "job" in agent.logs
    append(node.logs / "dead.log", STEP)
    mount.block("pread")
    agent.until(lambda: agent.last.problem)
    assert agent.logs == {}
    mount.recovered.set()
    agent.until(lambda: agent.logs and agent.logs["job"].progress_bytes == len(STEP))


def test_a_read_that_returns_late_does_not_move_the_position_before_its_events(node, mount):
    dead = node.logs / "dead.log"
    append(dead, STEP)
    agent = node.start("*.log")
    append(dead, stall(1))
    mount.block("pread")
    append(node.log, stall(2))
    agent.expect(2)
    node.kill(agent)
    mount.recovered.set()
    node.start("*.log").expect(1)
