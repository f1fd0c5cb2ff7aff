"""The pressure collector: real processes and mounts, and made-up cgroup files."""

import subprocess
import sys
from contextlib import closing

import pytest

from gpuwhy.collectors.host.pressure import PressureCollector
from gpuwhy.collectors.protocol import Context
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.pressure import CpuLimit, Memory
from gpuwhy.model.snapshot import Snapshot

# In a mount namespace of its own. Nobody serves the FUSE mount, so every call on it blocks.
MOUNTS = """
import ctypes, os, sys
libc, folder = ctypes.CDLL(None), sys.argv[1]
def mount(kind, name, options):
    os.mkdir(f"{folder}/{name}")
    assert not libc.mount(b"none", f"{folder}/{name}".encode(), kind, 0, options.encode())
assert not libc.unshare(0x20000) and not libc.mount(None, b"/", None, 0x44000, None)
fuse = os.open("/dev/fuse", os.O_RDWR)
mount(b"fuse", "dead", f"fd={fuse},rootmode=40000,user_id=0,group_id=0")
mount(b"tmpfs", "small disk", "size=1m")
file = open(f"{folder}/small disk/checkpoint", "wb", buffering=0)
file.write(bytes(1000 << 10))
print("ready", flush=True)
input()
file.close()
print("closed", flush=True)
input()
"""


def look(collector, now, pid=7, waiting=False):
    job = Job("job", "ada", "process", (Worker(pid, 0, (0,), in_disk_wait=waiting),))
    return collector.poll(Context(Snapshot(now, now, jobs=(job,)))).readings["pressure"]["job"]


@pytest.fixture
def host(tmp_path):
    def write(files):
        for name, text in files.items():
            path = tmp_path / name.replace("CG", "sys/fs/cgroup")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")

    with closing(PressureCollector(f"{tmp_path}/proc", f"{tmp_path}/sys", 1, 10)) as collector:
        yield write, collector


def stall(seconds):
    return f"some avg10=0.00 avg60=0.00 avg300=0.00 total={seconds * 10**6}\nfull total=0"


def counters(n):
    return {
        "proc/meminfo": "MemTotal: 1000 kB\nMemFree: 5 kB\nMemAvailable: 300 kB",
        "proc/pressure/memory": stall(7 * n),
        "proc/7/stat": f"7 (a) b) R 1 7 7 0 -1 0 999 0 {2000 * n} 0 0 0",
        "proc/7/status": "Name: a\nVmSwap:\t 2048 kB",
    }


@pytest.mark.parametrize("contained", [False, True])
def test_cgroup_2(host, contained):
    write, collector = host
    own, above = ("proc/7/root/CG",) * 2 if contained else ("CG/pod/train", "CG/pod")
    write({"proc/7/cgroup": "0::/../train" if contained else "0::/pod/train"})
    write({"proc/7/mountinfo": "40 30 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw"})
    write({f"{own}/cpu.max": "max 100000", f"{own}/memory.max": "max"})
    write({f"{above}/cpu.max": "250000 100000", f"{above}/memory.max": 2**30})
    for n in (1, 2):
        write(counters(n) | {f"{own}/memory.pressure": stall(4 * n)})
        write({f"{above}/cpu.stat": f"usage_usec 1\nnr_periods {100 * n}\nnr_throttled {80 * n}"})
        write({f"{above}/memory.events": f"low 0\nhigh 0\nmax {50 * n}\noom 0"})
        pressure = look(collector, 10 * n)
        assert n == 2 or (pressure.cpu, pressure.memory.own_stall) == (None, None)
    assert pressure.cpu == CpuLimit(2.5, 0.8)
    assert pressure.memory == Memory(0.4, 0.7, 2**30, 0.3, 2 << 20, 200)
    old_counts = look(collector, 30)
    assert (old_counts.cpu, old_counts.memory.limit_bytes) == (None, None)


def test_cgroup_1(host):
    write, collector = host
    write({"proc/7/cgroup": "4:memory:/job_5\n2:cpu,cpuacct:/job_5\n0::/"})
    write({"CG/cpu/cpu.cfs_quota_us": -1, "CG/cpu/cpu.cfs_period_us": 100000})
    write({"CG/cpu/job_5/cpu.cfs_quota_us": 50000, "CG/cpu/job_5/cpu.cfs_period_us": 100000})
    write({"CG/memory/job_5/memory.limit_in_bytes": 2**30})
    for n in (1, 2):
        write(counters(n) | {"CG/memory/job_5/memory.failcnt": n})
        write({"CG/cpu/job_5/cpu.stat": f"nr_periods {100 * n}\nnr_throttled {100 * n}"})
        pressure = look(collector, 10 * n)
    assert pressure.cpu == CpuLimit(0.5, 1)
    assert pressure.memory == Memory(None, 0.7, 2**30, 0.3, 2 << 20, 200)


def test_a_process_that_has_gone_gives_unknowns(host):
    look(host[1], 10)
    assert look(host[1], 20).memory == Memory()


def test_a_blocked_mount_does_not_keep_a_full_one_from_being_seen(tmp_path):
    command = [sys.executable, "-c", MOUNTS, tmp_path]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as job,
        closing(PressureCollector("/proc", "/sys", 1, 10)) as collector,
    ):
        if not job.stdout.readline():
            pytest.skip("it needs to mount a file system")
        assert not any(mount.kind == "fuse" for mount in look(collector, 0, job.pid).mounts)
        job.stdin.write(b"\n")
        job.stdout.readline()
        look(collector, 10, job.pid, waiting=True)
        mounts = {mount.path: mount for mount in look(collector, 20, job.pid, True).mounts}
        job.kill()
    dead, small = mounts[f"{tmp_path}/dead"], mounts[f"{tmp_path}/small disk"]
    assert (dead.blocked, dead.written, small.blocked, small.written) == (True, False, False, True)
    assert (small.free_bytes, small.total_bytes) == (24 << 10, 1 << 20)
