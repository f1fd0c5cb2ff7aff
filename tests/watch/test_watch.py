"""`gpuwhy watch`, behind real pipes and in a real pseudo-terminal."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from gpuwhy.daemon.cli.watch.yama import what_opens_stacks
from tests.incidents.support import HOT
from tests.rig.node import NODE, TRAINING, executable, until
from tests.watch.support import Terminal, start, words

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


RING = {"TORCH_FR_BUFFER_SIZE": "2000"}
FAULTHANDLER = {"PYTHONFAULTHANDLER": "1"}


@pytest.mark.parametrize(
    ("own", "added", "says"),
    [
        ({}, RING | FAULTHANDLER, ["PyTorch's Flight Recorder and Python's faulthandler"]),
        ({"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}, FAULTHANDLER, ["Python's faulthandler"]),
        ({"TORCH_FR_BUFFER_SIZE": "50", "PYTHONFAULTHANDLER": ""}, {}, []),
    ],
)
def test_it_turns_on_what_the_user_has_not_set(node, own, added, says):
    node.env = {k: v for k, v in node.env.items() if k not in RING | FAULTHANDLER} | own
    out, err = start(node, "env", "-0").communicate()
    assert dict(one.split("=", 1) for one in out.decode().split("\0")[:-1]) == node.env | added
    assert re.findall("gpuwhy: turned on (.*) for this job", err.decode()) == says


def test_a_native_crash_gets_its_line(node):
    (script := node.dir / "train.py").write_text("import ctypes\nctypes.string_at(0)\n")
    watch = start(node, "sh", "-c", 'ulimit -c 0; exec "$@"', "sh", sys.executable, script)
    text = words(watch.communicate()[1])
    assert re.search(r"FAILED\. .*train\.py:2", text) and "SIGSEGV" in text, text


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


@pytest.mark.parametrize(("script", "title"), [("true", "Finished"), ("exit 3", "code 3")])
def test_its_end_is_notified_once_before_it_returns(node, phone, script, title):
    start(node, "sh", "-c", script).communicate()
    (message,) = phone.took
    assert title in str(message) and "http://" not in message["message"], message


@pytest.mark.parametrize(
    ("end", "title", "outcome"),
    [
        ("exit 0", "Finished", "FINISHED"),
        ("kill -9 $$", "SIGKILL", "FAILED"),
        ("exit 3", "code 3", "FAILED"),
    ],
)
def test_a_job_on_a_gpu_ends_in_one_message_that_its_status_decides(
    node, phone, end, title, outcome
):
    steps = 'for n in $(seq 148); do echo "step $n/150 loss 2.5"; sleep 0.01; done'
    last = 'echo "step 149/150 loss 2.5"; echo "step 150/150 loss 2.5"'
    watch = start(node, "sh", "-c", f"echo $$; {steps}; {last}; {end}")
    node.set(1, pid0=int(watch.stdout.readline()))
    node.load([1], TRAINING)
    assert f"{outcome}." in words(watch.communicate()[1])
    (message,) = phone.took
    assert title in str(message), message
    command = [executable(), "report", "last", "--json", "--config", node.config]
    (job,) = json.loads(subprocess.check_output(command))["jobs"]
    assert (job["gpus"], job["progress"]["step"], job["progress"]["total"]) == ([1], 150, 150)
    assert job["finish"] == ("exit_status" if end == "exit 0" else None)


@pytest.mark.parametrize(("end", "says"), [("kill -9 $$", "SIGKILL"), ("exit 3", "code 3")])
def test_a_death_behind_tee_is_no_finish(node, phone, end, says):
    config = json.loads(node.config.read_text()) | {"diagnosis": {"window": 30}}
    node.config.write_text(json.dumps(config))
    steps = 'for n in $(seq 100); do echo "step $n/5000 loss 2.5"; sleep 0.02; done'
    watch = start(node, "sh", "-c", f"sh -c 'echo $$; {steps}; {end}' | tee /dev/null")
    node.set(1, pid0=int(watch.stdout.readline()))
    node.load([1], TRAINING)
    assert "FAILED." in words(watch.communicate()[1]) and watch.returncode == 0
    (message,) = phone.took
    assert "died" in message["title"] and (says in str(message) or "vanished" in str(message))


def test_a_message_has_the_exceptions_text(node, phone):
    (script := node.dir / "train.py").write_text("raise ValueError('bad batch')")
    start(node, sys.executable, script).communicate()
    (message,) = phone.took
    assert "ValueError: bad batch" in message["title"] + message["message"]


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
    assert b"turned on" in watch.stderr.readline()
    assert b"no GPU can be read, so a death will be seen, but not a hang" in watch.stderr.readline()
    assert (watch.communicate()[0], watch.returncode) == (b"", 0)


def test_a_port_in_use_is_told_with_who_holds_it(node):
    with socket.create_server(("127.0.0.1", 0)) as server:
        bind = f"import socket; socket.create_server({server.getsockname()})"
        said = words(start(node, sys.executable, "-c", bind).communicate()[1])
    assert f"is now held by PID {os.getpid()}" in said and "--master-port" in said


def test_a_death_with_no_gpu_is_not_older_than_the_watch(node):
    node.set(NODE, init_error=9)
    said = words(start(node, sys.executable, "-c", "1 / 0").communicate()[1])
    assert "job_failed" in said and "From before" not in said and "at least" not in said
