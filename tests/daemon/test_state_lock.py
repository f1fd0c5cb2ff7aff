"""One agent to a state folder."""

import os
import subprocess
import threading
from pathlib import Path

import pytest

from gpuwhy.daemon import state_lock
from gpuwhy.daemon.state_lock import StateLock
from gpuwhy.errors import UserError
from tests.daemon.test_agent import gpuwhy, logged, reconfigure
from tests.rig.node import V100, Node, free_port, until


def is_taken(folder):
    try:
        StateLock(folder).release()
    except UserError:
        return True
    return False


def test_a_second_agent_is_refused_until_the_first_is_killed():
    with Node(V100, 1) as node:
        first, config = node.agent(), node.dir / "config.yaml"
        second = gpuwhy("run", "--config", config, "--listen", f"127.0.0.1:{free_port()}")
        assert second.returncode == 2 and len(second.stderr.splitlines()) == 1
        assert (
            f"(PID {first.process.pid}) is using the state folder {node.dir}/state" in second.stderr
        )
        assert gpuwhy("report", "--config", config).returncode == 0
        first.process.kill()
        first.process.wait()
        node.agent()


def test_the_lock_follows_a_reload_unless_the_new_folder_is_taken():
    with Node(V100, 1) as node:
        agent, old, new = node.agent(), node.dir / "state", node.dir / "new"
        other = StateLock(node.dir / "taken")
        reconfigure(node, agent, state_dir=str(node.dir / "taken"))
        until("it is refused", lambda: logged(node, "configuration refused; keeping the old one"))
        assert is_taken(old) and os.listdir(node.dir / "taken") == [state_lock.FILE]
        other.release()
        (node.dir / "alias").symlink_to(new)
        for count, folder in enumerate((new, node.dir / "alias"), 1):
            reconfigure(node, agent, state_dir=str(folder))
            until("it moves", lambda n=count: len(logged(node, "configuration reloaded")) == n)
            until("the old one is free", lambda: not is_taken(old))
            assert is_taken(new)


def test_a_child_does_not_keep_it(tmp_path):
    lock = StateLock(tmp_path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, close_fds=False):
        assert is_taken(tmp_path)
        lock.release()
        until("it is free", lambda: not is_taken(tmp_path))


@pytest.mark.parametrize("trouble", ["hangs", "fails"])
def test_a_folder_in_trouble_stops_nothing_and_is_locked_later(tmp_path, monkeypatch, trouble):
    mended, mkdir = threading.Event(), Path.mkdir

    def troubled(*arguments, **options):
        if not mended.wait(None if trouble == "hangs" else 0):
            raise OSError
        mkdir(*arguments, **options)

    monkeypatch.setattr(Path, "mkdir", troubled)
    monkeypatch.setattr(state_lock, "_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(state_lock, "_RETRY_SECONDS", 0.05)
    lock, file = StateLock(tmp_path), tmp_path / state_lock.FILE
    mended.set()
    until("it is locked", lambda: file.exists() and file.read_text())
    monkeypatch.undo()
    assert is_taken(tmp_path)
    lock.release()
