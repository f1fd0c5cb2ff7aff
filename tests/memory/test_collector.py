"""A job's host memory: real processes, forks, mappings and a cgroup, and made-up cgroup files."""

import os
import signal
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import psutil
import pytest

from gpuwhy.collectors.host.cgroups import cgroup_folders
from gpuwhy.collectors.host.memory import MemoryCollector
from gpuwhy.collectors.protocol import Context
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.snapshot import Snapshot
from tests.rig.agent import until

MIB, GIB = 2**20, 2**30
_times = count()


class Holder:
    def __init__(self):
        command, pipe = [sys.executable, Path(__file__).with_name("holder.py")], subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, start_new_session=True
        )
        self.pid = self.process.pid

    def do(self, order):
        print(order, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "ok\n"
        return self

    def end(self):
        if self.process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            self.process.communicate()


@pytest.fixture
def start():
    holders = []

    def started(order="pass"):
        holders.append(Holder())
        return holders[-1].do(order)

    yield started
    for holder in holders:
        holder.end()


@pytest.fixture
def collector():
    return MemoryCollector("/proc", "/sys", 1)


def look(collector, *pids):
    job = Job("job", "ada", "process", tuple(Worker(pid, n, (n,)) for n, pid in enumerate(pids)))
    now = next(_times)
    return collector.poll(Context(Snapshot(now, now, jobs=(job,)))).readings["memory"].get("job")


def mib(expected, within=24):
    """Python itself takes a few."""
    return pytest.approx(expected * MIB, abs=within * MIB)


def test_forks_count_only_for_what_they_copy_or_add(start, collector):
    rank = start("take(200); fork(12)")
    first = look(collector, rank.pid)
    assert (first.used_bytes, first.ranks[0].own) == (mib(200, 48), mib(200))
    copied = look(collector, rank.do("each('write(40)')").pid).ranks[0]
    assert copied.children - first.ranks[0].children == mib(12 * 40, 60)
    added = look(collector, rank.do("each('take(10)')").pid).ranks[0]
    assert (added.own, added.children - copied.children) == (mib(200), mib(12 * 10))


def test_an_agent_that_starts_late_sees_the_copies_too(start, collector):
    rank = start("take(100); fork(2); each('write(60)')")
    assert look(collector, rank.pid).ranks[0].children == mib(2 * 60)


def test_forks_that_idle_are_not_charged_with_the_copies_of_the_others(start, collector):
    rank = start("take(64); fork(8); each('write(48)'); fork(8)")
    assert look(collector, rank.pid).ranks[0].children == mib(8 * 48, 64)


def test_workers_that_a_thread_has_started(start, collector):
    forks = "import threading; e = threading.Event(); "
    forks += "threading.Thread(target=lambda e=e: (fork(1), e.set(), threading.Event().wait()))"
    rank = start(f"global threading; {forks}.start(); e.wait(); each('take(80)')")
    assert look(collector, rank.pid).ranks[0].children == mib(80)


def test_ranks_that_one_script_has_forked_share_its_dataset(start, collector):
    script = start("take(150); fork(3); each('take(20)')")
    memory = look(collector, *(child.pid for child in psutil.Process(script.pid).children()))
    assert memory.used_bytes == mib(150 + 3 * 20)
    assert [rank.own for rank in memory.ranks] == [mib(20, 8)] * 3


@pytest.mark.parametrize("folder", ["/var/tmp", "/dev/shm"])
def test_reading_through_a_mapped_dataset_is_no_growth(start, collector, folder):
    ranks = [start(), start()]
    with tempfile.NamedTemporaryFile(dir=folder) as dataset:
        dataset.write(bytes(48 * MIB))
        dataset.flush()
        before = look(collector, *(rank.pid for rank in ranks))
        after = look(collector, *(rank.do(f"touch({dataset.name!r}, 48)").pid for rank in ranks))
    assert after.used_bytes - before.used_bytes == mib(0, 16)


def test_shared_memory_counts_once_however_many_map_it(start, collector):
    ranks = [start(), start()]
    look(collector, *(rank.pid for rank in ranks))
    for rank in ranks:
        rank.do("share(40); fork(3); each('kept[0][::PAGE]')")
    assert look(collector, *(rank.pid for rank in ranks)).shared_bytes == mib(2 * 40)


def test_batches_that_a_rank_keeps_unread_are_its_shared_memory_and_no_other_jobs(start, collector):
    rank, other = start(), start()
    others = MemoryCollector("/proc", "/sys", 1)
    look(collector, rank.pid), look(others, other.pid)
    with tempfile.NamedTemporaryFile(dir="/dev/shm", prefix="torch_") as batch:
        batch.write(bytes(64 * MIB))
        batch.flush()
        rank.do(f"touch({batch.name!r}, 0)")
        assert look(collector, rank.pid).shared_bytes == mib(64)
        assert look(others, other.pid).shared_bytes == 0
        assert look(collector, rank.do("kept.clear()").pid).shared_bytes == 0


def test_a_process_that_has_gone_is_unknown(start, collector):
    rank = start()
    rank.end()
    assert look(collector, rank.pid) is None


@pytest.fixture
def cgroup():
    """Below the test's own, with a limit of 300 MiB."""
    try:
        own = cgroup_folders("/proc", "/sys", os.getpid(), "memory")[0]
        folder = Path(tempfile.mkdtemp(prefix="gpuwhy-test-", dir=own))
    except (IndexError, OSError):
        pytest.skip("it needs to make a cgroup")
    limits = [
        f for name in ("memory.max", "memory.limit_in_bytes") if (f := folder / name).exists()
    ]
    if not limits:
        folder.rmdir()
        pytest.skip("it needs a cgroup with the memory controller")
    limits[0].write_text(str(300 * MIB))
    yield folder
    until("the cgroup is empty", lambda: not (folder / "cgroup.procs").read_text())
    folder.rmdir()


def test_a_real_cgroup_with_page_cache_and_another_job(cgroup, start, collector):
    rank, other = start(), start()
    for holder in (rank, other):
        (cgroup / "cgroup.procs").write_text(str(holder.pid))
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as file:
        rank.do("take(60)")
        rank.do(f"open({file.name!r}, 'wb').write(bytes(100 * MIB))")
        other.do("take(50)")
        memory = look(collector, rank.pid)
    assert (memory.in_cgroup, memory.limit_bytes) == (True, 300 * MIB)
    assert (memory.used_bytes, memory.free_bytes) == (mib(60), mib(300 - 60 - 50))


def test_a_job_alone_in_its_cgroup_has_its_files_in_dev_shm_counted(cgroup, start, collector):
    rank = start()
    (cgroup / "cgroup.procs").write_text(str(rank.pid))
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        rank.do(f"open({file.name!r}, 'wb').write(bytes(40 * MIB))")
        until("it is counted", lambda: look(collector, rank.pid).shared_bytes == mib(40, 4))


VERSION_2 = {
    "proc/7/cgroup": "0::/job_5/step_0/task_0",
    "CG/job_5/step_0/task_0/memory.max": "max",
    "CG/job_5/step_0/memory.max": 64 * GIB,
    "CG/job_5/step_0/memory.current": 10 * GIB,
    "CG/job_5/memory.max": 64 * GIB,
    "CG/job_5/memory.current": 63 * GIB,
    "CG/job_5/memory.stat": f"anon 1\nfile {50 * GIB}\nshmem {10 * GIB}\ninactive_file {30 * GIB}\n"
    f"active_file {10 * GIB}\nslab_reclaimable {GIB}",
}
VERSION_1 = {
    "proc/7/cgroup": "4:memory:/pod/train\n0::/",
    "CG/memory/pod/train/memory.limit_in_bytes": 2**63 - 4096,
    "CG/memory/pod/memory.limit_in_bytes": 64 * GIB,
    "CG/memory/pod/memory.usage_in_bytes": 63 * GIB,
    "CG/memory/pod/memory.kmem.usage_in_bytes": GIB,
    "CG/memory/pod/memory.stat": f"cache 0\ninactive_file 0\ntotal_cache {50 * GIB}\n"
    f"total_inactive_file {30 * GIB}\ntotal_active_file {10 * GIB}",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
@pytest.mark.parametrize(("available", "room"), [(90, (42, 64, True)), (5, (5, 100, False))])
def test_what_it_would_run_out_of_first(tmp_path, files, available, room):
    process = {
        "proc/meminfo": f"MemTotal: {100 * MIB} kB\nMemAvailable: {available * MIB} kB",
        "proc/7/stat": "7 (a) R 1 7 7" + " 0" * 40,
        "proc/7/status": f"RssAnon: {2 * MIB} kB\nRssFile: {MIB} kB\nVmSwap: {MIB} kB",
    }
    for name, text in (files | process).items():
        path = tmp_path / name.replace("CG", "sys/fs/cgroup")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    memory = look(MemoryCollector(f"{tmp_path}/proc", f"{tmp_path}/sys", 1), 7)
    assert memory.used_bytes - memory.shared_bytes == 3 * GIB
    assert (memory.free_bytes / GIB, memory.limit_bytes / GIB, memory.in_cgroup) == room
