"""A few lines of Python as a real worker, and its sample once it has settled."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from textwrap import dedent

import pytest

from gpuwhy.collectors.stacks.sampling import sample_job

# Another interpreter may play the worker: the waits differ between Pythons.
PYTHON = os.environ.get("SAMPLED_PYTHON", sys.executable)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@contextmanager
def playing(folder, code, wrapper=(), python=PYTHON, name="train.py"):
    """Its PID. It finds packages in `site-packages` there, and has the usual modules."""
    modules = "fcntl, os, queue, select, signal, socket, subprocess, sys, threading, time"
    (folder / name).write_text(f"import {modules}\n{dedent(code)}")
    with subprocess.Popen(
        [*wrapper, python, "-B", folder / name],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "PYTHONPATH": str(folder / "site-packages")},
        start_new_session=True,
    ) as process:
        try:
            yield process.pid
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def install(folder, name, code):
    (path := folder / "site-packages" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(code))


def settled(pid, ready, others=(), seconds=20):
    """The worker's stack and the whole sample by PID, as soon as `ready` holds of the two."""
    deadline = time.monotonic() + seconds
    while True:
        sample = {one.pid: one for one in sample_job("/proc", [pid, *others], [pid])}
        with suppress(LookupError, AttributeError):
            if ready(sample[pid], sample):
                return sample[pid], sample
        assert time.monotonic() < deadline and pid in sample, sample
        time.sleep(0.03)


def functions(stack):
    return [frame.function for frame in stack.frames]


def share(stacks, holds):
    """Of a profile's samples."""
    return sum(stack.count for stack in stacks if holds(stack)) / sum(s.count for s in stacks)


def unshared(*options):
    """A wrapper that gives the worker namespaces of its own."""
    if subprocess.run(["unshare", *options, "true"], check=False).returncode:
        pytest.skip("namespaces are not allowed here")
    return ["unshare", *options]
