"""A job that one poll sees, and that is dead by the next."""

from dataclasses import replace

import pytest

from gpuwhy.collectors.logs.collector import LogCollector
from gpuwhy.collectors.protocol import Context
from gpuwhy.model.snapshot import Snapshot
from tests.jobs.scene import until

FIRST = "node:1:1 [0] NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000"
LAST = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


@pytest.mark.parametrize("output", ["> job.log 2>&1", ">> job.log 2>&1", "2>&1 | tee job.log"])
def test_its_first_and_last_lines_are_read(scene, output):
    logs, snapshot, events = LogCollector((), (), 1.0), Snapshot(0, 0), []

    def poll():
        files = scene.poll().readings["job_files"]
        events.extend(logs.poll(Context(replace(snapshot, time=scene.now, job_files=files))).events)
        return {(event.code, event.job_id) for event in events}

    poll()
    (scene.folder / "rank").write_text(
        f"sleep 0.1; echo '{FIRST}'; echo step 1; echo $$ >> pids; read _; echo '{LAST}' >&2"
    )
    shell = scene.start(f"sh rank {output}", stdin=-1)
    scene.spread(scene.pids(1, "sh"))
    until(lambda: "step 1" in (scene.folder / "job.log").read_text())
    job_id = scene.job().job_id
    poll()
    shell.communicate(b"\n")
    scene.listed.clear()
    until(lambda: poll() == {("duplicate_gpu", job_id), ("out_of_memory", job_id)}, 3)
    logs.close()
