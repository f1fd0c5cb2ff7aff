"""`make test-records`: real ranks of each PyTorch that the table of layouts names."""

import json
import math
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwhy.collectors.protocol import Context
from gpuwhy.collectors.torch import layouts
from gpuwhy.collectors.torch.collector import TorchCollector
from gpuwhy.model.findings import NO_DIAGNOSIS
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import Frame, StackRequest, own_frame
from tests.rig.agent import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

SCRIPT = Path(__file__).with_name("recorded_rank.py")
TOOLS = Path(__file__).parents[2] / ".tools/records"
# Between them, every Python whose code objects are decoded. uv finds or fetches each.
PYTHONS = {
    "2.6": "3.11", "2.7": "3.10", "2.8": "3.11", "2.9": "3.10", "2.10": "3.13", "2.11": "3.12",
    "2.12": "3.12", "2.13": "3.11", "2.14": "3.14",
}  # fmt: skip
ON = {"TORCH_NCCL_TRACE_BUFFER_SIZE": "100"}
WITH_RINGS = [version for version, layout in layouts.LAYOUTS.items() if layout]


def python_with(version):
    folder, uv = TOOLS / version, [sys.executable, "-m", "uv", "--quiet"]
    python = folder / "bin/python"
    if not (folder / "bin/torchrun").exists():
        subprocess.run([*uv, "venv", "--clear", "--python", PYTHONS[version], folder], check=True)
        wanted = [f"torch=={version}.*", "numpy"]
        subprocess.run([*uv, "pip", "install", "--python", python, *wanted], check=True)
    return python


class Ranks:
    def __init__(self, processes):
        self.processes, self.collector = processes, TorchCollector("/proc", 0.05)
        workers = tuple(Worker(process.pid, rank, ()) for rank, process in enumerate(processes))
        self.job = Job("job", "ada", "torchrun", workers)

    def play(self, scene):
        for process in self.processes:
            print(scene, file=process.stdin, flush=True)
        return [json.loads(process.stdout.readline()) for process in self.processes]

    def poll(self, *requests):
        snapshot = Snapshot(time.monotonic(), time.time(), jobs=(self.job,))
        context = Context(snapshot, diagnosis=replace(NO_DIAGNOSIS, stack_requests=requests))
        return self.collector.poll(context).readings["records"]["job"]

    def calls(self):
        records = self.poll()
        assert not any(record.unrecorded for record in records)
        return [call for record in records for call in record.collectives]


@pytest.fixture
def start(tmp_path):
    def start(version, environment):
        environment = (
            os.environ | environment | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        )
        processes = []
        for rank in range(3):
            command = [python_with(version), SCRIPT, str(rank), tmp_path]
            process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=environment)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        ranks = Ranks(processes)
        stack.callback(ranks.collector.close)
        ranks.play("connect")
        return ranks

    with ExitStack() as stack:
        yield start


def line_of(mark):
    lines = enumerate(SCRIPT.read_text().splitlines(), 1)
    return next(number for number, line in lines if line.endswith(f"# <- {mark}"))


def assert_as_in_dump(history, entries):
    recorder = history.recorder
    assert len(recorder.ids) >= len(entries) - 1 > 10
    for entry in entries[-len(recorder.ids) :]:
        row = recorder.row(entry["record_id"])
        (call,) = history.calls(row.id)
        assert (recorder.title(row).decode(), row.time) == (
            entry["profiling_name"],
            entry["time_created_ns"],
        )
        assert (call.group, call.sequence) == (
            entry["process_group"][0],
            entry["collective_seq_id"],
        )
        assert (call.open, call.timeout) == (not entry["retired"], entry["timeout_ms"] / 1000)
        if call.operation != "barrier" and "sparse" not in entry["profiling_name"]:
            assert call.values == sum(map(math.prod, entry["input_sizes"]))
            dtype = entry["input_dtypes"][0]
            names = {"Float": "float32", "Long": "int64", "Int": "int32", "Byte": "uint8"}
            assert call.dtype == names.get(dtype, dtype.lower())
        frames = [Frame(f["filename"], f["line"], f["name"]) for f in entry["frames"]]
        assert call.location == own_frame(frames)


@pytest.mark.parametrize("version", WITH_RINGS)
def test_the_records_are_what_the_ranks_did(start, version):
    ranks = start(version, ON)
    assert not ranks.calls()
    ranks.play("train")
    until("all is retired", lambda: not ranks.calls())
    records = ranks.poll()
    assert [(r.version, r.backward_passes) for r in records] == [(version, n) for n in (3, 4, 5)]
    assert [(g.name, g.default) for g in records[1].groups] == [("0", True), ("1", False)]
    assert records[1].groups[1].queued == 120
    for process, entries in zip(
        ranks.collector._processes.values(), ranks.play("dump"), strict=True
    ):
        assert_as_in_dump(process.torch.histories["gloo"], entries)

    ranks.play("reconnect")
    for _ in range(5):
        ranks.play("late_step")
        late = [record.late_seconds for record in ranks.poll()]
    assert late[1] > 0.1 > max(late[0], late[2])

    ranks.play("wait_alone")
    until("rank 0 waits", ranks.calls)
    (call,) = ranks.calls()
    assert (call.operation, call.sequence, call.values, call.open) == ("all_reduce", 17, 6, True)
    assert call.location == Frame(str(SCRIPT), line_of("alone"), "wait_alone")
    assert 0 < time.monotonic() - call.queued_at < 30
    ranks.play("join")
    until("all is retired", lambda: not ranks.calls())

    ranks.play("mix_types")
    ranks.poll()
    ranks.play("go_on")
    assert [(call.dtype, call.location.line) for call in ranks.calls()] == [
        (dtype, line_of("types")) for dtype in ("float32", "float32", "int32")
    ]


@pytest.mark.parametrize("version", WITH_RINGS)
def test_a_round_of_ddp_passes_the_bytes_of_its_gradients(start, version):
    ranks = start(version, ON)
    size = ranks.play("accumulate")[0]
    assert ranks.poll(StackRequest("job", 0))[0].traffic is None
    traffic = ranks.poll(StackRequest("job", 0, profile_seconds=10))[0].traffic
    assert traffic.repeats and traffic.passed_bytes == pytest.approx(size, rel=0.001)
    assert (traffic.backend, traffic.operation, traffic.group_size) == ("gloo", "all_reduce", 3)


@pytest.mark.parametrize("version", layouts.LAYOUTS)
def test_at_its_defaults_the_backward_passes_are_counted(start, version):
    ranks = start(version, {})
    ranks.play("late_step")
    expected = {"2.6": "unknown_layout", "2.7": "unknown_layout"}
    expected |= dict.fromkeys(("2.8", "2.9", "2.10"), "ring_off")
    assert {(record.backward_passes, record.unrecorded) for record in ranks.poll()} == {
        (1, expected.get(version, ""))
    }


@pytest.mark.parametrize("version", ["2.9", "2.14"])
def test_a_build_that_is_no_release_proves_its_layout(start, version, monkeypatch):
    monkeypatch.setattr("gpuwhy.collectors.torch.process.released_layout", lambda _: None)
    ranks = start(version, ON)
    ranks.play("late_step"), ranks.play("wait_alone")
    until("rank 0 waits", ranks.calls)
    assert [call.sequence for call in ranks.calls()] == [4]
