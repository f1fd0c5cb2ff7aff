"""`gpuwhy watch`, behind real pipes and in a real pseudo-terminal."""

import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest

from gpuwhy.daemon.cli.watch.yama import what_opens_stacks
from tests.incidents.support import HOT
from tests.notifications.receivers import webhook
from tests.rig.node import NODE, RTX4090, TRAINING, Node, executable, free_port, until

DEATH = Path(__file__).parents[1] / "data/torchrun-death.log"
INTERACTIVE = """
import os, signal, sys, time, tty
signal.signal(signal.SIGWINCH, lambda *_: print("columns", os.get_terminal_size(1).columns))
print("terminal", *map(os.isatty, (0, 1, 2)), os.get_terminal_size(1).columns)
print("got", input())
modes = tty.tcgetattr(1)
tty.setcbreak(1)
print("press a key")
print("key", sys.stdin.read(1))
tty.tcsetattr(1, tty.TCSANOW, modes)
print("restored")
print("got", input())
try:
    print("training")
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(0.5)  # a second SIGINT would cut this short
    print("saved")
    raise
"""
COUNTS_SIGNALS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("ready", flush=True)
for _ in range(2):
    signal.sigwait([signal.SIGUSR1])
    print("twice" if signal.sigtimedwait([signal.SIGUSR1], 0.4) else "once", flush=True)
signal.pause()
"""


@pytest.fixture
def node():
    with Node(RTX4090, 2) as node:
        config = {
            "listen": f"127.0.0.1:{free_port()}",
            "interval": "100ms",
            "state_dir": str(node.dir / "state"),
            "logs": {"kernel": str(node.kernel_log)},
            "host": {"sysfs": str(node.dir / "sys")},
            "diagnosis": {"window": 1},
        }
        node.config = node.dir / "watch.yaml"
        node.config.write_text(json.dumps(config))
        node.watch = [executable(), "watch", "--config", str(node.config), "--"]
        yield node


def start(node, *command, **options):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    process = subprocess.Popen(
        [*node.watch, *command], env=node.env, start_new_session=True, **streams
    )
    node.children.append(process)
    return process


class Terminal:
    """A real shell with job control, as in tmux."""

    def __init__(self, node):
        self.master, slave = os.openpty()
        self.unread = b""
        self.resize(91)
        shell = subprocess.Popen(
            ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
            env=node.env | {"PS1": "$ ", "NO_COLOR": "1", "HISTFILE": ""},
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        node.children.append(shell)
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.master)

    def resize(self, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", 30, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())
        return self

    def expect(self, pattern):
        deadline = time.monotonic() + 30
        while not (found := re.search(pattern.encode(), self.unread)):
            ready = select.select([self.master], [], [], max(deadline - time.monotonic(), 0))[0]
            assert ready, f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.master, 4096)
        self.unread = self.unread[found.end() :]
        return found


def test_in_a_terminal_the_job_has_its_keys_its_size_and_job_control(node):
    (script := node.dir / "job.py").write_text(INTERACTIVE)
    with Terminal(node) as terminal:
        terminal.type(f"{' '.join(node.watch)} {sys.executable} {script}\n")
        terminal.expect("terminal True True True 91\r\n")
        terminal.resize(120)
        terminal.expect("columns 120")
        terminal.type("one\n").expect("got one\r\npress a key")
        terminal.type("k").expect("key k\r\nrestored")
        terminal.type("\x1a").expect(r"Stopped")
        # The shell says so once `watch` has stopped, when the job may still be reading keys.
        started = psutil.Process(node.children[-1].pid).children(recursive=True)
        (job,) = (one for one in started if one.cmdline() == [sys.executable, str(script)])
        until("the job has stopped", lambda: job.status() == psutil.STATUS_STOPPED)
        terminal.type("fg\n").expect("job.py\r\n")
        terminal.type("two\n").expect("got two\r\ntraining")
        time.sleep(0.1)
        terminal.type("\x03").expect("saved")
        terminal.expect("CANCELLED")
        terminal.type("echo status $?\n").expect("status 130")


def test_a_job_in_a_terminal_is_diagnosed_from_its_output_and_no_other_job_is(node):
    steps = 'echo pid $$; for n in $(seq 900); do echo "step $n/900 loss 2.5"; sleep 0.1; done'
    node.job([0], launcher=None)
    node.load([0], HOT)
    with Terminal(node) as terminal:
        terminal.type(f"{' '.join(node.watch)} sh -c '{steps}'\n")
        pid = int(terminal.expect(r"pid (\d+)\r")[1])
        node.set(1, pid0=pid)
        node.load([1], TRAINING)
        terminal.expect("step 30/")
        node.load([1], HOT)
        assert terminal.expect(r"GPU (\d) is throttled by heat")[1] == b"1"
        os.kill(pid, signal.SIGKILL)
        terminal.expect("FAILED. The job died of SIGKILL")
        terminal.expect("Most worth changing")
        terminal.type("echo status $?\n").expect("status 137")
    command = [executable(), "report", "last", "--json", "--config", node.config]
    report = json.loads(subprocess.check_output(command))
    gpus = {one["code"]: one["gpus"] for one in report["incidents"]}
    assert gpus.keys() == {"thermal_throttle", "job_failed"} and gpus["thermal_throttle"] == [1]
    assert report["jobs"][0]["progress"]["step"] >= 30


def test_bytes_and_streams_pass_unchanged_even_when_the_diagnosis_is_killed(node):
    data = bytes(range(256)) * 8000
    watch = start(node, "sh", "-c", "echo up; cat; printf 'e\\377\\n' >&2; exit 7")
    assert watch.stdout.read(3) == b"up\n"
    children = psutil.Process(watch.pid).children()
    (diagnosis,) = (child for child in children if os.getsid(child.pid) == child.pid)
    diagnosis.kill()
    until("watch has noticed", lambda: not diagnosis.is_running())
    out, err = watch.communicate(data)
    assert (watch.returncode, out == data) == (7, True)
    assert b"e\xff\n" in err and b"the diagnosis has died" in err


def test_a_signal_arrives_once_however_it_was_sent_and_its_death_is_ours(node):
    watch = start(node, sys.executable, "-c", COUNTS_SIGNALS)
    assert watch.stdout.readline() == b"ready\n"
    for send in (os.kill, os.killpg):
        send(watch.pid, signal.SIGUSR1)
        assert watch.stdout.readline() == b"once\n"
    watch.terminate()
    assert b"died of SIGTERM" in watch.communicate()[1]
    assert watch.returncode == -signal.SIGTERM


@pytest.mark.parametrize("to_file", [False, True])
def test_an_exception_is_reported_with_its_line_with_no_driver(node, to_file):
    node.set(-1, count=0)
    node.env.pop("LD_LIBRARY_PATH")
    (script := node.dir / "train.py").write_text("print(1)\nraise ValueError('bad batch')\n")
    with (node.dir / "out").open("wb") as file:
        watch = start(node, sys.executable, script, stderr=file if to_file else subprocess.PIPE)
        out, err = watch.communicate()
    text = " ".join((err or (node.dir / "out").read_bytes()).decode().split())
    assert (watch.returncode, out) == (1, b"1\n")
    assert re.search(r"FAILED\. .*train\.py:2: ValueError", text), text


def test_with_no_rank_on_a_gpu_a_death_is_one_finding_and_not_its_victims(node):
    # The victims speak well before the launcher does, as they do under torchrun.
    script = 'grep rank.]: "$0" >&2; sleep 3; grep -v rank.]: "$0" >&2; exit 1'
    text = " ".join(start(node, "sh", "-c", script, DEATH).communicate()[1].decode().split())
    assert "FAILED. Rank 2 failed at train.py:25: KeyError" in text
    assert "job_error" not in text


def test_a_caught_error_is_no_failure_and_a_process_left_behind_still_writes(node):
    caught = "import traceback\ntry: 1/0\nexcept Exception: traceback.print_exc()"
    later = f'(while [ ! -e {node.dir}/go ]; do sleep 0.1; done; echo later) & "$0" -c "$1"'
    (node.dir / "state/watch").mkdir(parents=True)
    (node.dir / "state/watch/incidents.sqlite").write_text("no database" * 99)
    watch = start(node, "sh", "-c", later, sys.executable, caught)
    until("watch has ended", lambda: watch.poll() is not None, 30)
    (node.dir / "go").touch()
    out, err = watch.communicate()
    assert (watch.returncode, out) == (0, b"later\n")
    assert b"FINISHED" in err and b"job_failed" not in err
    assert b"is corrupt, and was set aside" in err and b"not kept" not in err


@pytest.mark.parametrize(("script", "title"), [("true", "Finished"), ("exit 3", "Warning: .*died")])
def test_its_end_is_notified_once_before_it_returns(node, script, title):
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    messages = []
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        to = {"url": f"json://127.0.0.1:{server.server_port}", "severity": "warning"}
        config = json.loads(node.config.read_text()) | {"notify": [to | {"finished": True}]}
        node.config.write_text(json.dumps(config))
        start(node, "sh", "-c", script).communicate()
        server.shutdown()
    (message,) = messages
    assert re.match(title, message["title"]) and "http://" not in message["message"], message


def test_a_job_that_reaches_its_gpu_is_not_said_to_have_ended_until_it_has(node):
    with webhook() as phone:
        config = json.loads(node.config.read_text())
        node.config.write_text(
            json.dumps(config | {"notify": [{"url": phone.url, "finished": True}]})
        )
        watch = start(node, "sh", "-c", "echo $$; sleep 7")  # past the warm-up
        node.set(1, pid0=int(watch.stdout.readline()))
        node.load([1], TRAINING)
        watch.communicate()
    assert [message["title"].partition(":")[0] for message in phone.took] == ["Finished"]


def test_a_reader_that_goes_away_ends_the_job_as_it_would_have(node):
    with start(node, "yes", stderr=subprocess.DEVNULL) as watch:
        watch.stdout.close()
        assert watch.wait(30) == -signal.SIGPIPE


def test_a_script_that_names_no_interpreter_runs_even_with_its_output_closed(node):
    (script := node.dir / "job").write_text('exit "$1"')
    script.chmod(0o755)
    closed = ["sh", "-c", 'exec "$@" >&- 2>&-', "sh", *node.watch, script, "4"]
    assert subprocess.run(closed, env=node.env, check=False, timeout=60).returncode == 4


def test_what_cannot_run_is_refused_before_it_starts(node):
    watch = start(node, "no-such-program")
    assert b"no-such-program: No such file" in watch.communicate()[1] and watch.returncode == 127
    node.config.write_text("histroy: {}")
    watch = start(node, "echo", "ran")
    out, err = watch.communicate()
    assert (watch.returncode, out) == (2, b"") and b"histroy" in err


@pytest.mark.parametrize(
    ("scope", "is_root", "alone", "says"),
    [(0, False, False, "^$"), (1, False, True, "^$"), (2, True, False, "^$"),
     (1, False, False, "sysctl.*prctl"), (2, False, True, "scope=0`.$"), (3, True, True, "reboot")],
)  # fmt: skip
def test_what_would_open_the_stacks_under_yama(tmp_path, scope, is_root, alone, says):
    (tmp_path / "sys/kernel/yama").mkdir(parents=True)
    (tmp_path / "sys/kernel/yama/ptrace_scope").write_text(f"{scope}\n")
    assert re.search(says, what_opens_stacks(str(tmp_path), is_root, alone))


def test_with_no_gpu_it_says_what_it_will_miss(node):
    node.set(NODE, init_error=9)
    watch = start(node, "cat")
    assert b"no GPU can be read, so a death will be seen, but not a hang" in watch.stderr.readline()
    assert (watch.communicate()[0], watch.returncode) == (b"", 0)
