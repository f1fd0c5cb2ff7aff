"""Whether a sleep ends by itself, and when."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from gpuwhy.collectors.stacks.deadlines import read_ending
from gpuwhy.collectors.stacks.process import read_process
from gpuwhy.collectors.stacks.syscalls import Call
from tests.rig.agent import until
from tests.stacks.sampled import as_root, functions, playing, settled, unshared

PAIR = "a, b = socket.socketpair(); "
LIBC = "import ctypes; libc = ctypes.CDLL(None); t = (ctypes.c_long * 2)"
SEMAPHORE = "import multiprocessing; multiprocessing.Semaphore(0)"


def asleep(pid, sleep):
    return settled(pid, lambda s, _: s.sleep == sleep and "pause" in functions(s))[0]


def left(stack):
    return stack.timeout if stack.deadline is None else stack.deadline - time.monotonic()


@pytest.mark.parametrize(
    ("code", "sleep", "seconds"),
    [
        ("time.sleep(300)", "timer", 300),
        ("queue.Queue().get(timeout=300)", "lock", 300),
        (SEMAPHORE + ".acquire(timeout=300)", "lock", 300),  # on the real-time clock
        (PAIR + "a.settimeout(300); a.recv(1)", "poll", 300),
        (PAIR + "select.select([a], [], [], 300)", "poll", 300),
        ("select.epoll().poll(300)", "socket", 300),
        (LIBC + "(300, 0); libc.nanosleep(t, None)", "timer", 300),
        ("signal.signal(signal.SIGALRM, print); signal.alarm(300); signal.pause()", "timer", 0),
        ("signal.pause()", "timer", None),
        ("queue.Queue().get()", "lock", None),
        (PAIR + "a.recv(1)", "socket", None),
        (PAIR + "p = select.poll(); p.register(a, select.POLLIN); p.poll()", "poll", None),
    ],
)
def test_a_sleep_reads_the_same_before_and_after_a_stop(tmp_path, code, sleep, seconds):
    expected = seconds and pytest.approx(seconds - 10, abs=10)
    with playing(tmp_path, f"def pause(): {code}\npause()") as pid:
        assert left(asleep(pid, sleep)) == expected
        os.kill(pid, signal.SIGSTOP)
        while psutil.Process(pid).status() != psutil.STATUS_STOPPED:
            time.sleep(0.01)
        os.kill(pid, signal.SIGCONT)
        assert left(asleep(pid, sleep)) == expected


@as_root
def test_a_deadline_in_a_time_namespace_is_on_our_clock(tmp_path):
    wrapper = unshared("--time", "--monotonic=90000", "--fork")
    with playing(tmp_path, "def pause(): threading.Event().wait(300)\npause()", wrapper) as outer:
        (inner,) = until("it starts", psutil.Process(outer).children)
        assert 280 < asleep(inner.pid, "lock").deadline - time.monotonic() <= 300


def test_a_timeout_that_cannot_be_read_is_not_taken_for_none():
    call = Call(f"/proc/{os.getpid()}/task/{os.getpid()}", "futex", (0, 137, 0, 8, 0, 0))
    assert read_ending(call) == (None, 0.0)


def test_the_wait_for_the_gil_is_no_lock(tmp_path):
    code = """
        import ctypes
        def hog():
            time.sleep(0.05)
            open("hogs", "w").close()
            ctypes.PyDLL(None).sleep(300)
        threading.Thread(target=hog).start()
        while True: time.sleep(0.001)
    """
    with playing(tmp_path, code) as pid:
        until("it holds the GIL", Path(tmp_path, "hogs").exists)
        settled(pid, lambda s, _: s.state == "S" and s.deadline and not s.sleep)
        assert {read_process("/proc", pid, pid).sleep for _ in range(3)} == {""}
