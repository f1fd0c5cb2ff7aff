"""Signals to every process of a watched job, as systemd and Slurm send them."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.rig.node import until
from tests.watch.support import Terminal, all_end, processes, running, send, start, words

pytestmark = pytest.mark.slow

NAMES = ("USR1", "USR2", "HUP", "INT", "QUIT", "XCPU", "ALRM", "CONT", "URG", "PWR", "TERM")
SIGNALS = [signal.Signals[f"SIG{name}"] for name in NAMES]
# Takes each signal at once, so that a second one is seen. SIGRTMIN ends it.
LISTS_SIGNALS = """
import os, signal, sys
if sys.argv[1:] == ["apart"]:
    os.setpgid(0, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print("ready", flush=True)
while (number := signal.sigwait(signal.valid_signals())) != signal.SIGRTMIN:
    print(int(number), flush=True)
raise ValueError("out of time")
"""


def named(watch, name):
    return [one for one in running(processes(watch)) if one.name() == name]


def senders(watch):
    return [one for one in running(processes(watch)) if "sender" in one.cmdline()[-1]]


@pytest.mark.parametrize("group", ["ours", "apart"])
def test_the_job_gets_each_once_and_the_user_the_message_and_the_report(node, phone, group):
    watch = start(node, sys.executable, "-c", LISTS_SIGNALS, group)
    assert watch.stdout.readline() == b"ready\n"
    holders = named(watch, "watch-relay") + named(watch, "sh")
    for number in SIGNALS:
        send(processes(watch), number)
        assert int(watch.stdout.readline()) == number
    everyone, still_holding = processes(watch), running(holders)
    watch.send_signal(signal.SIGRTMIN)  # passed on after all the others, which have lower numbers
    out, err = watch.communicate()
    assert (out, watch.returncode) == (b"", 1)
    assert "FAILED." in words(err) and "diagnosis has died" not in words(err)
    (message,) = phone.took
    assert "ValueError" in message["title"] + message["message"]
    assert holders and still_holding == holders
    all_end(everyone)


def test_a_job_that_saves_and_exits_with_0_at_sigterm_has_not_finished(node, phone):
    saves = "trap 'echo saved; exit 0' TERM; echo ready; while :; do sleep 0.05; done"
    watch = start(node, "sh", "-c", saves)
    assert watch.stdout.readline() == b"ready\n"
    watch.terminate()
    out, err = watch.communicate()
    assert (out, watch.returncode) == (b"saved\n", 0)
    (message,) = phone.took
    assert "SIGTERM" in message["title"] and "Finished" not in message["title"]
    assert "told to stop" in words(err) and "FINISHED" not in words(err).upper()


def test_a_signal_to_the_group_reaches_a_job_that_has_left_it(node):
    watch = start(node, sys.executable, "-c", LISTS_SIGNALS, "apart")
    assert watch.stdout.readline() == b"ready\n"
    os.killpg(watch.pid, signal.SIGUSR1)
    assert int(watch.stdout.readline()) == signal.SIGUSR1
    watch.send_signal(signal.SIGRTMIN)
    assert watch.communicate()[0] == b""


def test_a_signal_still_comes_once_after_the_witnesses_were_killed(node):
    watch = start(node, sys.executable, "-c", LISTS_SIGNALS)
    assert watch.stdout.readline() == b"ready\n"
    send(witnesses := named(watch, "watch-witness"), signal.SIGKILL)
    all_end(witnesses)
    until("they are replaced", lambda: len(named(watch, "watch-witness")) == 2)
    send(processes(watch), signal.SIGUSR1)
    assert int(watch.stdout.readline()) == signal.SIGUSR1
    watch.send_signal(signal.SIGRTMIN)
    assert watch.communicate()[0] == b""


@pytest.mark.parametrize("to", ["all", "watch"])
def test_a_signal_before_the_job_has_started_ends_it_and_is_reported(node, phone, to):
    settings = node.config.read_text()
    node.config.rename(node.dir / "unused")
    (slow := node.dir / "slow").mkdir()  # holds the diagnosis at its very start
    (slow / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        f"while sys.argv[0] == '-c' and not os.path.exists('{node.config}'): time.sleep(0.01)"
    )
    node.env["PYTHONPATH"] = str(slow)
    watch = start(node, "sleep", "60")
    until(
        "the diagnosis starts", lambda: any(os.getsid(p.pid) == p.pid for p in processes(watch)[1:])
    )
    send(processes(watch) if to == "all" else [psutil.Process(watch.pid)], signal.SIGTERM)
    (node.dir / "draft").write_text(settings)
    (node.dir / "draft").rename(node.config)
    assert "died of SIGTERM" in words(watch.communicate(timeout=30)[1])
    assert (watch.returncode, len(phone.took)) == (-signal.SIGTERM, 1)


def test_the_last_message_is_sent_through_any_signal_and_watch_waits_for_it(node, phone):
    phone.open.clear()
    watch = start(node, "sh", "-c", "exit 3")
    until("it is being sent", lambda: phone.tries, 30)
    everyone, sending = processes(watch), senders(watch)
    for number in SIGNALS:
        send(everyone, number)
    with pytest.raises(subprocess.TimeoutExpired):
        watch.wait(0.5)
    assert sending and running(sending) == sending
    phone.open.set()
    err = words(watch.communicate()[1])
    assert "FAILED." in err and "not notified" not in err
    assert (watch.returncode, phone.tries, len(phone.took)) == (3, 1, 1)
    all_end(everyone)


def test_ctrl_c_cuts_the_wait_for_a_message_short(node, phone):
    phone.open.clear()
    with Terminal(node) as terminal:
        terminal.type(f"{' '.join(node.watch)} sh -c 'exit 3'; echo status $?\n")
        until("it is being sent", lambda: phone.tries, 30)
        terminal.type("\x03").expect("status 3")
        assert not phone.took


def test_the_job_has_the_mask_and_the_dispositions_that_it_would_have_had(node):
    def unusual():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)

    show = ["grep", "^Sig[BI]", "/proc/self/status"]
    for before in (None, unusual):
        alone = subprocess.Popen(show, stdout=subprocess.PIPE, preexec_fn=before)  # noqa: PLW1509
        assert start(node, *show, preexec_fn=before).communicate()[0] == alone.communicate()[0]
