"""A watched job's output: it survives `watch`'s processes, and is read however much there is."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
import tty
from contextlib import suppress

import psutil
import pytest

from gpuwhy.collectors.protocol import Poll
from gpuwhy.daemon.cli.watch import diagnosis as watcher
from gpuwhy.daemon.cli.watch import ring
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.live import CollectorRow, LiveFeed
from gpuwhy.daemon.outputs.incidents import queries, store
from tests.rig.node import TRAINING, until
from tests.watch.support import all_end, processes, running, send, start, words

pytestmark = pytest.mark.slow

DATA = random.Random(0).randbytes(3 << 20)
FLOOD = """
import sys
def flood(stream, mib):
    for _ in range(mib * 16):
        stream.write(("x" * 63 + "\\n") * 1024)
"""


def connection(kind):
    """The reader's end and the writer's."""
    if kind == "terminal":
        ends = os.openpty()
        tty.setraw(ends[1])
        return ends
    return os.pipe() if kind == "pipe" else [end.detach() for end in socket.socketpair()]


def read(descriptor, count):
    data = b""
    with suppress(OSError):  # how a terminal ends
        while len(data) < count and (more := os.read(descriptor, count - len(data))):
            data += more
    return data


def splices_terminals():
    (master, slave), (taken, take) = os.openpty(), os.pipe()
    try:
        os.write(slave, b"x")
        return os.splice(master, take, 1) == os.splice(taken, slave, 1)
    except OSError:
        return False
    finally:
        for descriptor in (master, slave, taken, take):
            os.close(descriptor)


def relays(node):
    """Oldest first, wherever their parents' deaths have left them."""
    found = []
    for one in psutil.process_iter():
        with suppress(psutil.Error):
            if one.name() == "watch-relay" and str(node.config) in one.cmdline():
                found.append(one)
    return sorted(running(found), key=lambda one: (one.create_time(), one.pid))


@pytest.fixture(params=["pipe", "terminal", "socket"])
def writing(request, node):
    """A job that is held up by its reader, so that there are always bytes on their way."""
    if request.param == "terminal" and not splices_terminals():
        pytest.skip("this kernel cannot splice a terminal")
    (node.dir / "data").write_bytes(DATA)
    (temporary := node.dir / "tmp").mkdir()
    node.env["TMPDIR"] = str(temporary)
    reader, writer = connection(request.param)
    script = f"cat {node.dir}/data; echo $? > {node.dir}/status"
    with (node.dir / "err").open("wb") as err:
        watch = start(node, "bash", "-c", script, stdout=writer, stderr=err)
    os.close(writer)
    got = bytearray(read(reader, 1000))
    everyone = processes(watch)
    (job,) = (one for one in everyone if one.name() == "bash")

    def kill(victim):
        send([victim], signal.SIGKILL)
        all_end([victim])
        got.extend(read(reader, 50_000))
        while len(relays(node)) < 2:  # a relay that waits for its reader has yet to notice
            assert len(got) < len(DATA), "the relay was not replaced"
            got.extend(read(reader, 20_000))
            time.sleep(0.02)

    yield watch, [one for one in everyone if one not in (job, *job.children())], kill
    got += read(reader, len(DATA) * 2)
    os.close(reader)
    assert len(got) == len(DATA) and got == DATA
    all_end(everyone + relays(node))
    assert (node.dir / "status").read_text() == "0\n"
    assert not list(temporary.iterdir())


def test_no_byte_is_lost_or_repeated_as_its_processes_are_killed_one_by_one(node, writing):
    _, own, kill = writing
    for one in own:
        kill(one)
    for which in (0, 1) * 3:
        kill(relays(node)[which])


def test_nor_when_all_that_name_gpuwhy_are_killed_at_once(writing):
    _, own, _ = writing
    named = [one for one in own if "gpuwhy" in " ".join(one.cmdline())]
    send(named, signal.SIGSTOP)
    send(named, signal.SIGKILL)


def test_an_exception_is_still_seen_after_a_relay_was_killed(node):
    watch = start(node, sys.executable, "-uc", "print('up'); input(); raise KeyError('late')")
    assert watch.stdout.readline() == b"up\n"
    relays = [one for one in psutil.Process(watch.pid).children() if one.name() == "watch-relay"]
    assert len(relays) == 2
    send(relays, signal.SIGKILL)
    assert "failed at <string>:1: KeyError" in words(watch.communicate(b"\n")[1])


def test_an_agent_finds_the_log_beyond_the_relay(node):
    agent, log = node.agent(), node.dir / "train.log"
    with subprocess.Popen(["tee", log], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as tee:
        watch = start(node, "sh", "-c", "echo $$; exec cat", stdout=tee.stdin)
        pid = int(until("it has started", lambda: log.exists() and log.read_text()))
        node.mirror_proc()
        node.set(1, pid0=pid)
        node.load([1], TRAINING)
        try:
            until("the log is found", lambda: str(log) in agent.get("/api/v1/status"))
        finally:
            watch.communicate()


def test_a_terminal_that_cannot_be_spliced_gets_every_byte(node):
    master, slave = connection("terminal")
    (node.dir / "data").write_bytes(DATA)
    with open(os.ttyname(slave), "ab", opener=lambda *a: os.open(a[0], a[1] | os.O_NOCTTY)) as end:
        os.set_blocking(end.fileno(), False)
        watch = start(node, "cat", node.dir / "data", stdout=end)  # splice refuses O_APPEND
    os.close(slave)
    assert read(master, len(DATA) * 2) == DATA
    os.close(master)
    watch.communicate()


def test_a_flood_takes_no_room_and_does_not_wait_for_a_stopped_diagnosis(node):
    (temporary := node.dir / "tmp").mkdir()
    node.env["TMPDIR"] = str(temporary)
    job = "print(flush=True); input(); flood(sys.stdout, 200); print(flush=True); input(); {}[7]"
    watch = start(node, sys.executable, "-c", FLOOD + job)
    watch.stdout.readline()
    (diagnosis,) = (one for one in processes(watch)[1:] if os.getsid(one.pid) == one.pid)
    diagnosis.suspend()
    try:
        os.write(watch.stdin.fileno(), b"\n")
        assert sum(len(watch.stdout.read(1 << 20)) for _ in range(200)) == 200 << 20
        held = [f"/proc/{diagnosis.pid}/fd/{n}" for n in os.listdir(f"/proc/{diagnosis.pid}/fd")]
        in_memory = sum(os.stat(one).st_size for one in held if "memfd" in os.readlink(one))
        assert not list(temporary.iterdir()) and 0 < in_memory <= ring.SIZE
    finally:
        diagnosis.resume()
    assert "KeyError: 7" in words(watch.communicate(b"\n")[1]).partition("FAILED.")[2]


@pytest.mark.parametrize("to", ["stdout", "stderr", "file"])
def test_an_exception_is_seen_after_a_flood(node, to):
    job = f"{FLOOD}flood(sys.{'stdout' if to == 'stdout' else 'stderr'}, 200); {{}}[7]"
    with (node.dir / "err").open("w+b") as file:
        stderr = file if to == "file" else subprocess.PIPE
        watch = start(node, sys.executable, "-c", job, stdout=subprocess.DEVNULL, stderr=stderr)
        err = watch.communicate()[1] or os.pread(file.fileno(), 9000, 200 << 20)
    assert "KeyError: 7" in words(err[-9000:]).partition("FAILED.")[2]


def test_a_log_whose_polls_are_late_is_still_read_to_its_end():
    class SlowLog:
        left = 3

        def poll(self, context):
            if not self.left:
                return Poll()
            time.sleep(0.5)
            self.left -= 1
            return Poll(position={"left": self.left})

    feed = LiveFeed([CollectorRow("logs", SlowLog, lambda config: ())])
    feed.snapshot(Config())
    watcher._catch_up(feed, lambda: feed.snapshot(Config()))
    assert feed.positions == {"logs": {"left": 0}}


def test_steps_that_a_slow_reader_holds_back_do_not_pass_for_steps_after_the_exception(node):
    job = """
import os, time
os.write(1, b"x" * 65535 + b"\\n")  # fills the reader's pipe
for n in range(9):
    time.sleep(0.02)
    print(f"step {n}/900 loss 2.5", flush=True)
{}[7]
"""
    watch = start(node, sys.executable, "-c", job)
    while b"KeyError" not in os.read(watch.stderr.fileno(), 4096):
        pass
    assert "KeyError: 7" in words(watch.communicate()[1]).partition("FAILED.")[2]


def test_steps_in_the_other_stream_show_that_an_exception_was_caught(node):
    job = """
import os, time, traceback
try: {}[7]
except KeyError: traceback.print_exc()
for n in range(35):
    print(f"step {n}/900 loss 2.5", flush=True)
    time.sleep(0.1)
os.kill(os.getpid(), 9)
"""
    report = words(start(node, sys.executable, "-c", job).communicate()[1]).partition("FAILED.")[2]
    assert "died of SIGKILL" in report and "KeyError" not in report


def test_short_lines_fit_in_a_pipe_that_is_read_only_after_the_end(node):
    watch = start(node, "sh", "-c", "for n in $(seq 60); do echo $n; sleep 0.002; done")
    assert watch.wait(20) == 0
    assert watch.communicate()[0].split() == [b"%d" % n for n in range(1, 61)]


def test_a_reader_that_has_stalled_holds_back_neither_the_message_nor_a_kill(node, phone):
    watch = start(node, "sh", "-c", "head -c 100000 /dev/zero; exit 3")
    until("the message has come", lambda: phone.took, 30)
    until("watch has ended", lambda: watch.terminate() or watch.poll() is not None, 30)
    assert (len(watch.communicate()[0]), watch.returncode) == (100_000, 3)


def test_a_ring_gives_all_to_a_reader_that_keeps_up_and_the_end_to_one_that_does_not():
    one = ring.Ring.create("stdout")

    def drained():
        return b"".join(iter(lambda: one.read(one.written), b""))

    for _ in range(4):
        one.write(DATA)
        assert drained() == DATA
    one.write(DATA * 4)
    got = drained()
    assert got[:1] == b"\n" and (DATA * 4).endswith(got[1:]) and len(got) > 0.9 * ring.SIZE
    os.close(one.descriptor)


def test_each_run_of_a_sweep_keeps_its_last_step(node):
    steps = 'echo $$; echo "step 1/50 loss 2"; read go; echo "step 50/50 loss 2"'
    run = f"exec 3>{node.dir}/metrics$$.log; {steps}"
    watch = start(node, "sh", "-c", f"for trial in 1 2; do sh -c '{run}'; done")
    for _ in range(2):
        node.set(1, pid0=int(watch.stdout.readline()))
        watch.stdout.readline()
        time.sleep(1.5)  # nothing shows that `watch` has found a job
        watch.stdin.write(b"\n")
        watch.stdin.flush()
        watch.stdout.readline()
    watch.communicate()
    kept = node.dir / "state" / store.WATCH_FOLDER / store.FILE
    jobs = queries.node_report(kept, 0)["jobs"]
    assert [(job["progress"]["step"], job["outcome"]) for job in jobs] == [(50, "finished")] * 2
