"""The real `gpuwhy run`, seen from outside."""

import json
import os
import pty
import signal
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.rig.node import (
    H100,
    IDLE,
    NODE,
    RTX4090,
    TRAINING,
    V100,
    Node,
    append,
    executable,
    free_port,
    until,
)

STALL = (
    "[W horovod/common/stall_inspector.cc:107] One or more tensors were submitted to be reduced, "
    "gathered or broadcasted by subset of ranks and are waiting for remainder of ranks for more "
    "than 60 seconds. \nMissing ranks:\n{}: [allreduce.fc.bias]\n"
)


def gpuwhy(*arguments):
    command = [executable(), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def logged(node, event):
    lines = map(json.loads, (node.dir / "agent.err").read_text().splitlines())
    return [line for line in lines if line["event"] == event]


def reconfigure(node, agent, **keys):
    path = node.dir / "config.yaml"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))
    agent.process.send_signal(signal.SIGHUP)


def test_a_finding_is_logged_once_when_raised_and_once_when_cleared():
    with Node(RTX4090, 1) as node:
        node.load([0], replace(TRAINING, clock=0.12, reasons=0x20))
        agent = node.agent(window="1s")
        agent.expect("thermal_throttle", gpus=[0], severity="critical")
        node.load([0], TRAINING)
        until("it clears", lambda: logged(node, "finding cleared"))
        assert [line["code"] for line in logged(node, "finding raised")] == ["thermal_throttle"]
        [raised], [cleared] = logged(node, "finding raised"), logged(node, "finding cleared")
        assert raised["id"] and raised["id"] == cleared["id"]
        assert (raised["blame"], raised["location"]) == ("node", None)
        assert agent.value("finding_gpu_seconds_total", code="thermal_throttle") > 0


def test_it_is_readable_on_a_terminal_and_tells_systemd_how_it_is(tmp_path):
    with Node(H100, 1) as node, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0gpuwhy-test-{os.getpid()}")
        systemd.settimeout(20)
        unit = {"NOTIFY_SOCKET": f"@gpuwhy-test-{os.getpid()}", "WATCHDOG_USEC": "300000"}
        (tmp_path / "c.yaml").write_text(f"interval: 1m\nstate_dir: {tmp_path}\nlogs: {{kernel: }}")
        screen, terminal = pty.openpty()
        command = [executable(), "run", "--config", tmp_path / "c.yaml", "--listen", "127.0.0.1:0"]
        process = node.spawn(command, env=node.env | unit, stderr=terminal)
        assert [systemd.recv(64) for _ in range(4)] == [b"READY=1", *[b"WATCHDOG=1"] * 3]
        process.terminate()
        while systemd.recv(64) != b"STOPPING=1":
            pass
        assert process.wait(20) == 0
        text = os.read(screen, 4096).decode()
        assert "http://127.0.0.1:" in text and "{" not in text


def test_a_blocked_driver_stops_only_itself_and_not_a_shutdown():
    with Node(H100, 2) as node:
        log = node.dir / "train.log"
        agent = node.agent([log], window="1s")
        assert not agent.findings()  # the first request starts a thread
        threads = psutil.Process(agent.process.pid).num_threads()
        node.set(NODE, block=1)
        agent.expect("driver_unresponsive")
        assert agent.value("collector_up", collector="nvml") == 0
        assert not agent.series("gpu_power_watts")
        append(log, STALL.format(2))
        agent.expect("collective_stall", ranks=[2])
        assert psutil.Process(agent.process.pid).num_threads() <= threads + 2
        assert len(logged(node, "collector failing")) == 1
        agent.process.terminate()
        assert agent.process.wait(20) == 0


def test_a_driver_that_is_absent_at_start_is_named_and_then_found():
    with Node(H100, 2) as node:
        node.set(NODE, init_error=9)
        agent = node.agent(window="1s")
        agent.expect("driver_unavailable", severity="critical")
        node.set(NODE, init_error=0)
        until("it clears", lambda: agent.series("gpu_power_watts") and not agent.findings(), 30)


def subscriptions(agent):
    """Its sockets to the proc connector, by inode."""
    held = set()
    for link in Path(f"/proc/{agent.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            held.add(os.readlink(link))
    rows = [row.split() for row in Path("/proc/net/netlink").read_text().splitlines()]
    return {row[-1] for row in rows if row[1] == "11" and f"socket:[{row[-1]}]" in held}


def test_an_upgraded_driver_gets_a_fresh_process_on_the_same_port():
    with Node(H100, 2) as node:
        node.install_library(0)
        agent = node.agent(window="1s")
        config = node.dir / "config.yaml"
        good, subscribed = config.read_text(), subscriptions(agent)
        config.write_text("half-edited")
        node.install_library(1)
        node.set(NODE, module_release=1)
        until("it holds on", lambda: logged(node, "cannot start afresh for the new driver"), 30)
        config.write_text(good)

        def restarted():
            with suppress(ConnectionResetError):  # one that the old process had just accepted
                agent.get("/healthz", 20)  # never refused: it waits for the new process
            return len(logged(node, "started")) == 2

        until("it starts afresh", restarted, 30)
        until("readings return", lambda: len(agent.series("gpu_power_watts")) == 2)
        assert agent.process.poll() is None
        assert "another agent" in gpuwhy("run", "--config", config).stderr
        # Before Linux 6.6, it could not subscribe to exit statuses again.
        assert subscriptions(agent) == subscribed


def test_a_reload_to_a_shorter_interval_does_not_sit_out_the_longer_one():
    with Node(V100, 1) as node:
        log = node.dir / "train.log"
        agent = node.agent([log], interval="30s", window="300s")
        reconfigure(node, agent, interval="250ms")
        until("it is applied", lambda: logged(node, "configuration reloaded"))
        time.sleep(0.5)  # past the poll that the reload itself brings
        append(log, STALL.format(1))
        agent.expect("collective_stall")


def test_sigterm_ends_an_agent_that_is_blocked_on_a_file():
    with Node(V100, 1) as node:
        os.mkfifo(config := node.dir / "blocked.yaml")
        process = node.spawn([executable(), "run", "--config", config])
        with config.open("w"):  # returns once the agent is reading
            process.terminate()
            assert process.wait(20) == 0


def test_a_reload_applies_a_good_file_and_keeps_the_old_one_for_a_bad():
    with Node(V100, 1) as node:
        log = node.dir / "train.log"
        agent = node.agent([log], window="1s")
        append(log, STALL.format(1))
        agent.expect("collective_stall")
        reconfigure(node, agent, interval="soon")
        until("it is refused", lambda: logged(node, "configuration refused; keeping the old one"))
        assert agent.value("diagnosis_window_seconds") == 1

        port, other = free_port(), node.dir / "other.log"
        logs = {"paths": [str(log), str(other)], "kernel": None}
        reconfigure(node, agent, interval="250ms", listen=f"127.0.0.1:{port}", logs=logs)
        until("it is applied", lambda: logged(node, "configuration reloaded"))
        agent.port = port
        time.sleep(1)
        append(other, STALL.format(2))
        until("the new file is followed", lambda: len(agent.findings("collective_stall")) == 2)
        assert agent.value("stall_warnings_total") == 2


def test_a_release_pages_nobody_and_ends():
    with Node(H100, 2) as node:
        node.job([0, 1])
        node.load([0, 1], IDLE)
        agent, config = node.agent(window="0.5s"), node.dir / "config.yaml"
        assert gpuwhy("release", "--config", config).returncode == 0
        node.set(NODE, init_error=9)
        until("it says so", lambda: agent.value("nvml_released") == 1)
        agent.expect_only(seconds=2)
        assert not agent.series("gpu_up") and agent.value("collector_up", collector="nvml") == 1
        node.set(NODE, init_error=0)
        assert gpuwhy("release", "--end", "--config", config).returncode == 0
        until("readings return", lambda: agent.value("gpu_up") == 2)


def test_a_busy_port_is_one_clear_line(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = gpuwhy("run", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "in use" in done.stderr


@pytest.mark.parametrize("command", [["run", "--config"], ["check-config"]])
def test_a_bad_configuration_is_one_clear_line(tmp_path, command):
    (tmp_path / "c.yaml").write_text("lisen: 1\n")
    done = gpuwhy(*command, tmp_path / "c.yaml")
    assert done.returncode == 2
    assert (
        done.stderr == f"gpuwhy: {tmp_path}/c.yaml: unknown key 'lisen'; the nearest is 'listen'\n"
    )


def test_a_dead_jobs_exception_is_in_its_finding_and_in_no_metric():
    with Node(H100, 4) as node:
        log = node.job([0, 1, 2, 3])
        agent = node.agent()
        until("the job is seen", lambda: agent.series("job_info"))
        append(
            log,
            "[rank2]: Traceback (most recent call last):\n"
            '[rank2]:   File "/srv/train.py", line 47, in <module>\n'
            "[rank2]: ValueError: unlabelled sample, token=QWERTY\n"
            "failed (exitcode: 1) local_rank: 2 (pid: 1) of binary: python\n",
        )
        agent.expect("job_failed", says=["unlabelled sample", "train.py:47"], ranks=[2], gpus=[2])
        assert "unlabelled" not in agent.get("/metrics")
        assert "QWERTY" not in agent.get("/api/v1/status")
