"""`make soak`: 24 simulated hours and 10,000 jobs through the real collectors and diagnosis.

The clock is simulated; the processes, their logs, /proc and the pynvml binding are real.
"""

import ctypes
import gc
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from benchmarks import measure
from benchmarks.training_log import ordinary_output
from gpuwhy.daemon.config.schema import Config, HostRoots, Logs
from gpuwhy.daemon.live import LiveFeed
from gpuwhy.daemon.outputs.metrics.output import MetricsOutput
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.daemon.pipeline import Pipeline
from tests.rig.node import H100, IDLE, POWER_CAPPED, TRAINING, WAITING, Node, append

HOURS = float(sys.argv[1]) if sys.argv[1:] else 24
JOBS_AN_HOUR = 10_000 / 24
INTERVAL = 2
LONG_JOB_GPUS, SHORT_JOB_GPUS = [0, 1], range(2, 8)
OUTPUT = ordinary_output(400)


@dataclass
class Job:
    gpus: list[int]
    ranks: list[subprocess.Popen]
    log: Path
    warm_at: float
    ends: float


class Cluster:
    """Starts and ends healthy jobs: an hour-long one, and a stream of short ones beside it."""

    def __init__(self, node: Node) -> None:
        self.node, self.rng, self.jobs, self.started = node, random.Random(1), [], 0

    def advance(self, now: float) -> None:
        for job in list(self.jobs):
            if now >= job.ends:
                self._end(job)
            elif now >= job.warm_at:
                append(job.log, OUTPUT)
                if job.warm_at:
                    job.warm_at, load = 0, self.rng.choice([TRAINING, POWER_CAPPED])
                    # The stand-in's counters follow the real clock, which is far slower.
                    self.node.load(job.gpus, replace(load, nvlink=1e12))
        busy = {gpu for job in self.jobs for gpu in job.gpus}
        if LONG_JOB_GPUS[0] not in busy:
            self._start(now, LONG_JOB_GPUS, 3600)
        free = [gpu for gpu in SHORT_JOB_GPUS if gpu not in busy]
        if free and self.started < (now + INTERVAL) / 3600 * JOBS_AN_HOUR:
            self._start(now, free[: self.rng.choice([1, 1, 2])], self.rng.expovariate(1 / 25) + 4)

    def _start(self, now: float, gpus: list[int], seconds: float) -> None:
        self.started += 1
        log, ranks = self.node.dir / f"job{self.started}.out", []
        job = {"WORLD_SIZE": str(len(gpus)), "TORCHELASTIC_RUN_ID": f"run{self.started}"}
        for rank, gpu in enumerate(gpus):
            environment = {"PATH": os.defpath, "RANK": str(rank), "LOCAL_RANK": str(rank), **job}
            with log.open("ab") as out:
                streams = {"stdin": subprocess.PIPE, "stdout": out, "stderr": out}
                ranks.append(subprocess.Popen(["cat"], env=environment, **streams))
            self.node.add_process(gpu, ranks[-1].pid)
        self.node.load(gpus, WAITING)
        self.jobs.append(Job(gpus, ranks, log, now + INTERVAL, now + seconds))

    def _end(self, job: Job) -> None:
        for gpu, rank in zip(job.gpus, job.ranks, strict=True):
            rank.communicate()  # it exits with 0, as its input ends
            self.node.set(gpu, pid0=None)
        self.node.load(job.gpus, IDLE)
        job.log.unlink()
        self.jobs.remove(job)

    def close(self) -> None:
        for job in list(self.jobs):
            self._end(job)


def soak(node: Node, cluster: Cluster) -> bool:
    config = Config(
        interval=INTERVAL,
        state_dir=node.dir / "state",
        logs=Logs(kernel=str(node.kernel_log)),
        host=HostRoots(sysfs=str(node.dir / "sys")),
    )
    now = 0
    feed, pipeline = LiveFeed(COLLECTORS, clock=lambda: now), Pipeline(config.settings)
    metrics, own = MetricsOutput(), psutil.Process()
    known, raised, seen, rows = set(), [], 0, []
    print("hour   jobs seen   MiB  descriptors  threads  series")
    for now in range(0, int(HOURS * 3600) + 1, INTERVAL):
        cluster.advance(now)
        asked = time.monotonic()
        snapshot = feed.snapshot(config)
        if time.monotonic() - asked > 0.1:  # a late collector must not be outrun by the clock
            time.sleep(1)
        state = pipeline.step(snapshot)
        seen += sum(job.job_id not in known for job in snapshot.jobs)
        known = {job.job_id for job in snapshot.jobs}
        metrics.publish(state)
        raised += [finding for finding in state.diagnosis.raised if finding.severity != "info"]
        if now % 60 == 0:
            exposition, _ = metrics.render()
        if now and now % 3600 == 0:
            gc.collect()
            row = (own.memory_info().rss / 2**20, own.num_fds(), measure.series_in(exposition))
            rows.append(row)
            print(
                f"{now // 3600:4} {seen:11} {row[0]:5.1f} {row[1]:12} {own.num_threads():8} "
                f"{row[2]:7}",
                flush=True,
            )
    feed.close()
    # Memory settles during the first hours, so the last quarter is judged against the rest.
    earlier, later = rows[: len(rows) * 3 // 4], rows[len(rows) * 3 // 4 :]
    flat = all(
        max(row[column] for row in later) <= 1.05 * max(row[column] for row in earlier) + slack
        for column, slack in enumerate((0, 4, 0))
    )
    print(f"{cluster.started} jobs, {seen} seen; {len(raised)} findings above info; flat: {flat}")
    for finding in raised[:10]:
        print(" ", finding.code, finding.summary)
    return flat and not raised and seen >= 0.999 * cluster.started


def main() -> int:
    with Node(H100, 8) as node:
        # The loader reads its search path once, so the stand-in is loaded by its full name.
        ctypes.CDLL(f"{node.env['LD_LIBRARY_PATH']}/libnvidia-ml.so.1")
        os.environ.update(FAKE_NVML=node.env["FAKE_NVML"], FAKE_NVML_EAGER="1")
        cluster = Cluster(node)
        try:
            return not soak(node, cluster)
        finally:
            cluster.close()


if __name__ == "__main__":
    sys.exit(main())
