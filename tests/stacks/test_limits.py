"""py-spy is kept within limits, and its failures are told apart."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

from gpuwhy.collectors.stacks import pyspy
from gpuwhy.collectors.stacks.process import read_process
from gpuwhy.diagnosis.sources import unread_remedy
from tests.rig.agent import until
from tests.stacks.support import marked, ranks

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def reason(monkeypatch, tmp_path, script):
    (tmp_path / "py-spy").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "py-spy").chmod(0o755)
    monkeypatch.setattr(pyspy.sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(pyspy.Unreadable) as caught:
        pyspy.dump(1)
    return caught.value.reason


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo 'Error: Unsupported version of Python: 3.19.0' >&2", "too_new"),
        ("echo 'Permission Denied: Try running again' >&2", "no_permission"),
        ("echo '[{\"frames\": 3}]'", "failed"),
        ("exec yes", "failed"),
        ("exec yes '[{'", "many_threads"),
        ("exec sleep 60", "timed_out"),
    ],
)
def test_whatever_it_does_there_is_a_reason(monkeypatch, tmp_path, script, expected):
    monkeypatch.setattr(pyspy, "TIMEOUT_SECONDS", 1)
    assert reason(monkeypatch, tmp_path, script) == expected


def test_it_is_limited_and_neither_pauses_nor_reads_variables(monkeypatch, tmp_path):
    reason(monkeypatch, tmp_path, f'echo "$@" $(ulimit -d) $(ulimit -t) > {tmp_path}/seen')
    seen = (tmp_path / "seen").read_text().split()
    assert "--nonblocking" in seen and "--locals" not in seen and "unlimited" not in seen


WAITS = """
import mmap, os, sys, threading
def wait(depth): wait(depth - 1) if depth else threading.Event().wait()
for _ in range(int(sys.argv[1])): threading.Thread(target=wait, args=[40], daemon=True).start()
with open(sys.argv[2], "w+b") as file:
    file.truncate(9); library = mmap.mmap(file.fileno(), 9)
if "gone" in file.name: os.unlink(file.name)
print(flush=True); sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("threads", "library", "says"),
    [
        (0, "libpython3.12.so.gone", "replaced or deleted"),
        (0, "libpython3.13t.so", "free-threaded"),
        (1000, "other.so", "too many threads"),
        (0, "libpython3.12.so", "again in a moment"),
    ],
)
def test_the_true_reason_is_given_and_sudo_is_not_advised(
    monkeypatch, tmp_path, threads, library, says
):
    if not threads:  # those are too many for the real one
        reason(monkeypatch, tmp_path, "echo 'Error: Failed to find a python interpreter'")
    command = [sys.executable, "-c", WAITS, str(threads), tmp_path / library]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        remedy = unread_remedy(read_process("/proc", process.pid, process.pid))
    assert says in remedy and "sudo" not in remedy


def test_a_program_that_is_not_python_and_one_that_has_ended():
    with subprocess.Popen(["sleep", "60"]) as process:
        stack = until("it sleeps", lambda: (s := read_process("/proc", process.pid, 0)).sleep and s)
        process.kill()
    assert (stack.unread, stack.program, stack.sleep) == ("not_python", "sleep", "timer")
    assert read_process("/proc", process.pid, 0) is None


@as_root
def test_a_process_in_pid_and_mount_namespaces_of_its_own():
    container = [shutil.which("unshare"), "--pid", "--mount-proc", "--fork"]
    if subprocess.run([*container, "true"], check=False).returncode:
        pytest.skip("namespaces are not allowed here")
    with ranks("empty_queue", wrapper=container) as (_, (outer,)):
        (inner,) = until("it starts", psutil.Process(outer.pid).children)

        def on_its_line():
            stack = read_process("/proc", inner.pid, 0)
            lines = [frame.line for frame in stack.frames]
            return stack.sleep == "lock" and marked("empty_queue") in lines

        assert until("it waits on its line", on_its_line)


@as_root
@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [("+sys_ptrace,+dac_read_search", "lock empty_queue"), ("+dac_read_search", "no_permission")],
)
def test_another_users_process_takes_the_services_capabilities(capabilities, expected):
    look = (
        "import sys; from gpuwhy.collectors.stacks.process import read_process as read\ns = "
        "read('/proc', int(sys.argv[1]), 0); print(s.unread, s.sleep, *(f.function for f in "
        "s.frames[2:3]))"
    )
    nobody = [
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        f"--inh-caps={capabilities}",
        f"--ambient-caps={capabilities}",
    ]
    with ranks("empty_queue") as (_, (process,)):
        command = [*nobody, sys.executable, "-c", look, str(process.pid)]
        until(expected, lambda: subprocess.check_output(command, text=True).strip() == expected, 20)
