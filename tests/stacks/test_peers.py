"""A wait is followed to the process that could end it."""

import os
import socket
import subprocess
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwhy.collectors.jobs.connections import parse_connections
from gpuwhy.collectors.stacks import table
from gpuwhy.collectors.stacks.sampling import sample_job
from gpuwhy.collectors.stacks.sockets import likely_unix_peers
from tests.rig.agent import until
from tests.stacks.sampled import as_root, functions, install, playing, settled, unshared

# `tail` is a child too, but holds nothing that the worker waits for.
BYSTANDER = "subprocess.Popen(['tail', '-f', '/dev/null'])\n"
HELPER = "subprocess.Popen(['sleep', '300'], "
PAIR = f"a, b = socket.socketpair(); {HELPER} stdout=b); "
TCP = "s = socket.create_server(('127.0.0.1', 0)); a = socket.create_connection(s.getsockname()); "
UNIX = "s, a = socket.socket(1), socket.socket(1); s.bind('s'); s.listen(); a.connect('s'); "
ACCEPTED = f"b = s.accept()[0]; {HELPER} stdout=b); b.close(); a.recv(1)"
PENDING = f"{HELPER} stdout=s); s.close(); a.recv(1)"
LOCKED = "f = open('x.lock', 'w'); fcntl.flock(f, fcntl.LOCK_EX); "
WAITS = {
    "child": HELPER + ").wait()",
    "child with a timeout": HELPER + ").wait(300)",
    "waitid": f"os.waitid(os.P_PID, {HELPER}).pid, os.WEXITED)",
    "pipe": HELPER + "stdout=-1).stdout.read()",
    "full pipe": HELPER + "stdin=-1).stdin.write(bytes(1 << 20))",
    "communicate": HELPER + "stdout=-1, stderr=-1).communicate()",
    "fifo": "os.mkfifo('f'); subprocess.Popen('exec sleep 300 >f', shell=True); open('f').read()",
    "socket pair": PAIR + "a.recv(1)",
    "select": PAIR + "select.select([a], [], [])",
    "asyncio": PAIR + "import asyncio; a.setblocking(False); loop = asyncio.new_event_loop(); "
    "loop.run_until_complete(loop.sock_recv(a, 1))",
    "tcp": TCP + "a.settimeout(300); " + ACCEPTED,
    "tcp, not accepted": TCP + PENDING,
    "unix": UNIX + ACCEPTED,
    "unix, not accepted": UNIX + PENDING,
}


def programs(stack, sample):
    return [sample[peer].program for peer in stack.peers]


def awaits_sleep(stack, sample):
    return programs(stack, sample) == ["sleep"] and sample[stack.peers[0]].timeout


@pytest.mark.parametrize("wait", WAITS)
def test_the_peer_is_the_process_at_the_other_end(tmp_path, wait):
    with playing(tmp_path, BYSTANDER + WAITS[wait]) as pid:
        stack, sample = settled(pid, awaits_sleep)
        assert not stack.remote and sample[stack.peers[0]].worker == pid


@as_root
@pytest.mark.parametrize("wait", ["child", "socket pair", "tcp", "unix"])
def test_so_it_is_in_a_container(tmp_path, wait):
    code = "os.system('ip link set lo up')\n" + BYSTANDER + WAITS[wait]
    with playing(tmp_path, code, unshared("--net", "--pid", "--fork")) as outer:
        (inner,) = until("it starts", psutil.Process(outer).children)
        assert not settled(inner.pid, awaits_sleep)[0].remote


@as_root
@pytest.mark.parametrize("wait", ["pipe", "tcp", "unix"])
def test_the_services_capabilities_are_enough(tmp_path, wait):
    ask = (
        "import sys; from gpuwhy.collectors.stacks.sampling import sample_job\n"
        "pids = [int(sys.argv[1])]; print(*sample_job('/proc', pids, pids)[0].peers)"
    )
    rights = "+sys_ptrace,+dac_read_search"
    nobody = ["setpriv", "--reuid=65534", f"--inh-caps={rights}", f"--ambient-caps={rights}"]
    with playing(tmp_path, WAITS[wait]) as pid:
        (peer,) = settled(pid, awaits_sleep)[0].peers
        assert int(subprocess.check_output([*nobody, sys.executable, "-c", ask, str(pid)])) == peer


def test_only_the_workers_that_are_asked_for_are_followed(tmp_path):
    with playing(tmp_path, WAITS["child"]) as pid:
        settled(pid, awaits_sleep)
        assert [stack.peers for stack in sample_job("/proc", [pid])] == [()]


@as_root
@pytest.mark.parametrize(
    ("wait", "remote"),
    [
        ("socket.create_connection(('10.9.0.2', 80))", True),
        ("a = socket.socket(type=2); a.connect(('127.0.0.53', 53)); a.recv(1)", True),
        (TCP.replace("127.0.0.1", "10.9.0.1") + "a.recv(1)", False),
    ],
)
def test_a_chain_is_followed_to_another_host(tmp_path, wait, remote):
    """The network is the worker's own: a cable with nothing at its far end."""
    (tmp_path / "fetch.py").write_text(f"import socket\n{wait}")
    code = f"""
        os.system('''ip link set lo up; ip address add 10.9.0.1/32 dev lo
            ip link add name near type veth peer name far; ip link set near up; ip link set far up
            ip route add 10.9.0.2 dev near
            ip neighbour add 10.9.0.2 lladdr 02:00:00:00:00:02 dev near''')
        subprocess.run(f"timeout 300 {sys.executable} fetch.py; true", shell=True)
    """

    def chain(stack, sample):
        further = stack.peers not in ((), (stack.pid,))
        return [stack, *(chain(sample[stack.peers[0]], sample) if further else ())]

    with playing(tmp_path, code, unshared("--net")) as pid:
        links = chain(*settled(pid, lambda *seen: chain(*seen)[3].sleep == "socket"))
        assert [(one.program, one.remote) for one in links] == [
            ("", False), ("sh", False), ("timeout", False), ("", remote),
        ]  # fmt: skip


@pytest.mark.parametrize("call", ["flock", "lockf"])
def test_the_holder_of_a_file_lock_may_be_another_worker_and_is_followed(tmp_path, call):
    lock = LOCKED.replace("flock", call)
    with playing(tmp_path, lock + WAITS["child"], name="first.py") as holder:
        settled(holder, awaits_sleep)
        with playing(tmp_path, lock) as pid:
            stack, sample = settled(pid, lambda s, _: s.peers, others=[holder])
            assert stack.peers == (holder,) and awaits_sleep(sample[holder], sample)
            assert {one.worker for one in sample.values() if one.pid != pid} == {holder}


def test_a_lock_that_outlives_its_taker_is_its_heirs(tmp_path):
    code = f"if not os.fork(): {LOCKED}{HELPER} stdout=f); os._exit(0)\nos.wait(); {LOCKED}"
    with playing(tmp_path, code) as pid:
        settled(pid, lambda s, sample: s.sleep == "file_lock" and awaits_sleep(s, sample))


def test_a_lock_that_is_polled_for(tmp_path):
    install(tmp_path, "filelock/api.py", "import time\ndef acquire():\n while 1: time.sleep(0.05)")
    with (
        playing(tmp_path, LOCKED + "time.sleep(300)", name="first.py") as holder,
        playing(tmp_path, "from filelock import api; api.acquire()") as pid,
    ):
        settled(pid, lambda s, _: s.peers == (holder,), others=[holder])


@as_root
def test_an_extensions_lock_is_stale_unless_its_user_builds(tmp_path):
    install(tmp_path, "torch/utils/file_baton.py", "import time\ndef wait(): time.sleep(300)")
    become = "os.setuid({}); ".format
    build = "{}open('/proc/self/comm', 'w').write('ninja'); time.sleep(300)".format
    prepare = "import ctypes; from torch.utils import file_baton; "
    user = lambda uid: prepare + become(uid) + "ctypes.CDLL(None).prctl(4, 1); "  # noqa: E731
    with (
        playing(tmp_path, build(user(64002)), name="other.py") as other,
        playing(tmp_path, user(64001) + "file_baton.wait()") as pid,
    ):
        until("another user builds", lambda: psutil.Process(other).name() == "ninja")
        assert settled(pid, lambda s, _: functions(s)[0] == "wait")[0].peers == ()
        with playing(tmp_path, build(user(64001)), name="build.py") as builder:
            settled(pid, lambda s, _: s.peers == (builder,))


SERVER = """
    server = socket.create_server(("127.0.0.1", {port}))
    {first}
    open("listens", "w").close()
    client = server.accept()
    def serve():
        while True: {work}
    threading.Thread(target=serve).start()
    server.accept()
"""


def served(tmp_path, first, work):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tmp_path.chmod(0o777)
    with playing(tmp_path, SERVER.format(port=port, first=first, work=work), name="s.py") as server:
        until("it listens", (tmp_path / "listens").exists)
        with playing(tmp_path, f"socket.create_connection(('127.0.0.1', {port})).recv(1)") as pid:
            before = settled(pid, lambda s, _: s.peers == (server,))[1][server]
            spent = before.cpu_seconds + 0.1
            return settled(pid, lambda _, sample: sample[server].cpu_seconds > spent)[1][server]


@pytest.mark.parametrize("work", ["pass", "os.system('head -c 50M /dev/zero | cksum >/dev/null')"])
def test_a_servers_work_counts_in_any_thread_or_child(tmp_path, work):
    assert served(tmp_path, "", work).frames


@as_root
def test_of_another_users_server_only_its_work_is_read(tmp_path):
    server = served(tmp_path, "os.setuid(64002)", "pass")
    assert (server.frames, server.program, server.file, server.sleep) == ((), "", "", "")
    assert (server.unread, server.io_bytes) == ("no_permission", 0)


def test_the_search_of_the_node_is_bounded(monkeypatch):
    monkeypatch.setattr(table, "MOST_LINKS", 2)
    with open(__file__) as held:
        found = table.ProcessTable("/proc").holders([__file__], [os.getpid()] * 50)
        assert list(found) == [(os.getpid(), held.fileno())]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 400), st.sets(st.integers(0, 8), min_size=1))
def test_tables_that_are_cut_anywhere_are_read_and_pairs_are_paired(cut, pairs):
    row = b"0: 0100007F:0050 0000000000000000FFFF00000100007F:1F90 01 0:0 0:0 0 0 0 77 1\n"
    ends = ((b"\x7f\0\0\1", 80), (b"\x7f\0\0\1", 8080))
    assert set(parse_connections((row * 6)[:cut])) <= {ends}
    assert parse_connections(row) == {ends: 77}
    rows = b"".join(b"0: 3 0 0 0001 03 %d\n" % (101 + 2 * n + i) for n in pairs for i in (0, 1))
    likely_unix_peers(rows[:cut], 101)
    for first in (101 + 2 * n for n in pairs):
        assert likely_unix_peers(rows, first) == (first + 1,)
        assert likely_unix_peers(rows, first + 1) == (first,)
