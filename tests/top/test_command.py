"""The real command, beside a real agent on the stand-in NVML."""

import json
import re
import signal
import subprocess
import sys

import psutil
import pytest

from gpuwhy.collectors.requests import request
from tests.rig.node import H100, TRAINING, Node, executable, free_port, until
from tests.top.terminal import PLAIN, Terminal, once
from tests.web.site import hashed

PRINTS_STEPS = "for n in $(seq 9999); do echo step $n/9999 loss 2.5; sleep 0.2; done"
HANGS = """import os, queue
from distributed_c10d import all_reduce
if os.environ["RANK"] == "1":
    queue.Queue().get()
all_reduce()
"""


@pytest.fixture
def node():
    with Node(H100, 8) as node:
        node.job([0], command=("sh", "-c", PRINTS_STEPS))
        node.load([0], TRAINING)
        yield node


def config_without_agent(node, **more):
    config = {
        "listen": f"127.0.0.1:{free_port()}",
        "interval": "250ms",
        "state_dir": str(node.dir / "state"),
        "logs": {"kernel": str(node.kernel_log)},
        "host": {"procfs": str(node.dir / "proc"), "sysfs": str(node.dir / "sys")},
    }
    (node.dir / "config.yaml").write_text(json.dumps(config | more))
    return "--config", node.dir / "config.yaml"


def test_it_follows_the_agent_says_when_it_blocks_or_stops_and_recovers(node):
    agent = node.agent()
    with Terminal("--config", node.dir / "config.yaml", env=node.env) as terminal:
        terminal.shows("from the agent", "/9999", "553/700")
        terminal.resize(150, 40)
        terminal.shows("NVLink", "1821/1980")
        agent.process.send_signal(signal.SIGSTOP)
        terminal.shows("NOT LIVE", "did not answer", without="Nothing wrong")
        agent.process.kill()
        terminal.shows("NOT LIVE", "it is not running")
        node.set(3, mem_used=33 << 30)
        command = [executable(), "run", "--config", node.dir / "config.yaml"]
        node.spawn(command, env=node.env, stderr=subprocess.DEVNULL)
        terminal.shows("from the agent", "33/80", without="NOT LIVE")
        terminal.type(b"q")
        assert terminal.process.wait(10) == 0 and terminal.is_as_it_was()


def test_by_itself_it_gives_no_early_all_clear_lets_go_on_request_and_writes_nothing(node):
    words = config_without_agent(node)
    with Terminal(*words, env=node.env, NO_COLOR="1", LC_ALL="C") as terminal:
        terminal.shows("by itself", "Too soon to tell", "/9999", "####", without="Nothing wrong")
        assert not (node.dir / "state").exists()
        terminal.process.send_signal(signal.SIGTSTP)
        assert terminal.is_as_it_was()
        (node.dir / "state").mkdir()
        request(node.dir / "state", 60)
        until("it has stopped", lambda: psutil.Process(terminal.process.pid).status() == "stopped")
        terminal.process.send_signal(signal.SIGCONT)
        terminal.shows("released on request")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait(10) == 0 and terminal.is_as_it_was()
        assert terminal.written.isascii() and not re.search(rb"\x1b\[[\d;]*m", terminal.written)
    assert [path.name for path in (node.dir / "state").iterdir()] == ["release.json"]


def test_one_frame_by_itself_waits_to_name_the_rank_and_line_of_a_hung_job(tmp_path):
    (script := tmp_path / "train.py").write_text(HANGS)
    (library := tmp_path / "site-packages/torch/distributed").mkdir(parents=True)
    (library / "distributed_c10d.py").write_text("import time\ndef all_reduce(): time.sleep(99)")
    with Node(H100, 3) as node:
        node.job([0, 1, 2], command=(sys.executable, script), PYTHONPATH=str(library))
        words = config_without_agent(node, diagnosis={"window": "6s"})
        text = " ".join(once(*words, env=node.env, COLUMNS="200").stdout.split())
    assert "probably wait for rank 1" in text and f"{script}:4 in <module>" in text


def test_a_dumb_terminal_gets_one_plain_frame_from_a_guarded_agent(node):
    (node.dir / "web.yaml").write_text(json.dumps({"basic_auth_users": {"ada": hashed("x")}}))
    words = config_without_agent(node)
    command = [executable(), "run", *words, "--web.config.file", node.dir / "web.yaml"]
    agent = psutil.Process(node.spawn(command, env=node.env, stderr=subprocess.DEVNULL).pid)
    until("it listens", lambda: any(c.status == "LISTEN" for c in agent.net_connections()), 20)
    until("it has polled", (node.dir / "state").exists)
    with Terminal(*words, env=node.env, TERM="dumb") as terminal:
        assert terminal.process.wait(30) == 0
    text = terminal.written.decode()
    assert "from the agent" in text and "\x1b" not in text


def test_a_pipe_whose_reader_has_gone_is_quiet(node):
    command = [executable(), "top", *config_without_agent(node)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=node.env | PLAIN, **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_named_agent_is_never_replaced_by_own_readings():
    port = free_port()
    result = once("--agent", f"http://127.0.0.1:{port}/")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == f"gpuwhy: the agent at 127.0.0.1:{port}: it is not running\n"
