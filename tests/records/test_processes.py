"""Real processes that load a small library with PyTorch's name and symbols."""

import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest

from gpuwhy.collectors.protocol import Context
from gpuwhy.collectors.torch import libraries, process
from gpuwhy.collectors.torch.collector import TorchCollector
from gpuwhy.daemon.config.schema import parse_config
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.snapshot import Snapshot
from tests.fuzz import targets
from tests.records.library import build
from tests.stacks.sampled import as_root, unshared

# It runs each line that it is sent, and then answers.
OBEDIENT = "import ctypes, os, sys\nfor line in sys.stdin: exec(line); print(flush=True)"
# Polls as another user, who has only the capabilities that are given as a mask.
AS_NOBODY = """
import ctypes, os, sys
from tests.records.test_processes import Reader
mask, *pids = map(int, sys.argv[1:])
reader, libc = Reader(*pids), ctypes.CDLL(None)
libc.prctl(8, 1, 0, 0, 0), os.setresgid(*[65534] * 3), os.setresuid(*[65534] * 3)
assert not libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)(mask, mask))
records = reader.poll()
print([(one.backward_passes, one.unrecorded) for one in records], len(reader.unchecked))
"""
CAP_DAC_READ_SEARCH, CAP_SYS_PTRACE = 1 << 2, 1 << 19


class Reader:
    def __init__(self, *pids, procfs="/proc"):
        self.collector, self.now = TorchCollector(procfs, 1), 0
        self.jobs = (Job("job", "ada", "process", tuple(Worker(pid, None, ()) for pid in pids)),)

    def poll(self, seconds=1):
        self.now += seconds
        poll = self.collector.poll(Context(Snapshot(self.now, time.time(), jobs=self.jobs)))
        self.unchecked = poll.unchecked
        return poll.readings["records"].get("job", ())

    def passes(self, seconds=1):
        return [record.backward_passes for record in self.poll(seconds)]


class Child(subprocess.Popen):
    def __init__(self, wrapper=()):
        command = [*wrapper, sys.executable, "-S", "-c", OBEDIENT]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def do(self, line):
        self.stdin.write(f"{line}\n".encode())
        assert self.stdout.readline()

    def load(self, library, passes):
        self.do(f"ctypes.CDLL({str(library)!r}).make_passes({passes})")
        return self


@pytest.fixture
def start():
    with ExitStack() as children:
        yield lambda *wrapper: children.enter_context(Child(*wrapper))


@pytest.fixture
def library(tmp_path):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/version.py").write_text("__version__ = '2.11.0+cu128'\n")
    (path := tmp_path / "torch/lib/libtorch_cpu.so").write_bytes(build())
    return path


def counted(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or real(*given))
    return calls


def test_pytorch_is_found_when_it_is_loaded_later(start, library):
    child = start()
    reader = Reader(child.pid)
    assert reader.poll() == ()
    child.load(library, 3)
    (record,) = reader.poll()
    assert (record.version, record.backward_passes, record.unrecorded) == ("2.11", 3, "")
    child.load(library, 2)
    assert reader.passes() == [5]


def test_a_process_without_pytorch_is_searched_once_a_minute_at_last(start, monkeypatch):
    reader, searches = Reader(start().pid), counted(monkeypatch, process, "loaded_libraries")
    for _ in range(3600):
        reader.poll()
    assert 60 < len(searches) < 90


def test_after_exec_only_the_new_program_is_read(start, library):
    child = start().load(library, 3)
    reader = Reader(child.pid)
    assert reader.passes() == [3]
    again = [sys.executable, "-S", "-c", f"print(flush=True)\n{OBEDIENT}"]
    child.do(f"os.execv(sys.executable, {again!r})")
    assert reader.passes() == []
    child.load(library, 8)
    assert reader.passes() == [8]


def test_a_pid_that_passes_to_another_process_is_not_read(start, library, tmp_path):
    first = start().load(library, 1)
    time.sleep(0.02)  # start times are in hundredths of a second
    second = start().load(library, 2)
    (tmp_path / "7").symlink_to(f"/proc/{first.pid}")
    reader = Reader(7, procfs=str(tmp_path))
    assert reader.passes() == [1]
    first.kill(), first.wait(), (tmp_path / "7").unlink()
    (tmp_path / "7").symlink_to(f"/proc/{second.pid}")
    assert reader.passes() == reader.passes() == []


def test_no_descriptor_outlives_its_job(start, library):
    reader, held = Reader(start().load(library, 1).pid), psutil.Process().num_fds
    before = held()
    assert reader.passes() == [1]
    reader.jobs = ()
    assert (reader.poll(), held()) == ((), before)


def test_a_library_that_only_a_container_has_is_read(start, library, tmp_path):
    (inside := tmp_path / "inside").mkdir()
    child = start(unshared("--mount"))
    child.do(f"assert not os.system('mount --bind {library.parents[1]} {inside}')")
    child.load(inside / "lib/libtorch_cpu.so", 4)
    assert not os.listdir(inside)
    assert Reader(child.pid).passes() == [4]


def test_a_mapping_of_the_file_that_is_not_run_is_passed_over(start, library):
    child = start().load(library, 4)
    child.do(f"import mmap; f = open('{library}'); m = mmap.mmap(f.fileno(), 0, prot=1)")
    assert Reader(child.pid).passes() == [4]


@pytest.mark.parametrize("by", ["fifo", "another build", "nothing"])
def test_a_library_that_has_been_replaced_is_unknown(start, library, by):
    child = start().load(library, 4)
    library.unlink(), (version := library.parents[1] / "version.py").unlink()
    if by == "fifo":
        os.mkfifo(library), os.mkfifo(version)
    elif by == "another build":
        library.write_bytes(build("-DPADDING=64"))
    (record,) = Reader(child.pid).poll()
    assert (record.backward_passes, record.unrecorded) == (None, "unknown_layout")


def test_a_stripped_library_is_unknown(start, library):
    library.write_bytes(build("-s"))
    assert Reader(start().load(library, 4).pid).poll()[0].unrecorded == "unknown_layout"


@as_root
def test_symbols_are_found_once_for_each_user(start, library, monkeypatch):
    children = [start().load(library, 1) for _ in range(3)]
    children[2].do("os.setuid(65534)")
    searches = counted(monkeypatch, libraries, "find_symbols")
    assert Reader(*(child.pid for child in children)).passes() == [1, 1, 1]
    assert len(searches) == 2


def test_a_users_ever_new_files_must_wait_their_turn(start, library, tmp_path, monkeypatch):
    monkeypatch.setattr(libraries, "_REST", 1e9)
    other = shutil.copytree(tmp_path / "torch", tmp_path / "other") / "lib/libtorch_cpu.so"
    assert Reader(start().load(library, 1).pid, start().load(other, 2).pid).passes() == [1]


@as_root
@pytest.mark.parametrize(
    ("capabilities", "seen"),
    [
        (0, "[(None, 'no_permission'), (None, 'no_permission')] 1"),
        (CAP_DAC_READ_SEARCH | CAP_SYS_PTRACE, "[(4, ''), (4, '')] 0"),  # as the service has
    ],
)
def test_reading_takes_the_services_capabilities(start, library, capabilities, seen):
    pids = [start().load(library, 4).pid for _ in range(2)]
    command = [sys.executable, "-c", AS_NOBODY, *map(str, [capabilities, *pids])]
    assert subprocess.check_output(command, text=True).strip() == seen


def test_a_procfs_without_memory_gives_nothing(tmp_path):
    reader = Reader(1, procfs=str(tmp_path))
    assert reader.poll() == reader.unchecked == ()


def test_with_stacks_off_no_memory_is_read():
    (row,) = (row for row in COLLECTORS if row.name == "torch")
    assert row.arguments(parse_config(b"stacks: {enabled: true}", "config.yaml"))
    assert row.arguments(parse_config(b"stacks: {enabled: false}", "config.yaml")) is None


def test_a_damaged_library_never_breaks_the_search_for_symbols():
    chance, whole = random.Random(0), build()
    for _ in range(300):
        data = bytearray(whole)
        for _ in range(chance.randrange(1, 60)):  # the headers are at either end
            data[chance.choice([chance.randrange(64), -chance.randrange(2048)])] = chance.randrange(
                256
            )
        targets.symbols(bytes(data[: chance.choice([None, chance.randrange(len(data))])]))
