"""The CPU time of one poll of 8 to 1,000 ranks: python -m benchmarks.jobs

On a busy two-core virtual machine, a poll after the first took 0.36 ms for 8 ranks, 2.7 for 96 and
28 for 1,000.
"""

import os
import tempfile
import time
from pathlib import Path

import psutil

from gpuwhy.collectors.jobs.collector import JobCollector
from gpuwhy.collectors.protocol import Context
from gpuwhy.model.snapshot import Snapshot
from tests.jobs.scene import GIB, RANK, Scene, torchrun

POLLS = 120


def timed(scene):
    """Milliseconds of CPU in a poll, without the making of its input."""
    gpus = scene.gpus()
    scene.now += 1
    start = time.thread_time()
    scene.source.poll(Context(Snapshot(scene.now, 0, gpus=gpus)))
    return (time.thread_time() - start) * 1e3


def steady(scene, log, processes, loaders=0):
    script = "sleep 300 & " * loaders + f"exec {RANK}"
    for n in range(processes):
        scene.start(script, torchrun(n % 8, 8, port=1000 + n // 8), stdout=log, stderr=log)
    for n, pid in enumerate(scene.pids(processes)):
        scene.put(n % 80, pid)
    first = timed(scene)
    mean = sum(timed(scene) for _ in range(POLLS)) / POLLS
    print(f"{processes} ranks, {loaders} children each: first {first:.1f} ms, then {mean:.2f} ms")


def churn(scene, log):
    agent = psutil.Process()
    for count in range(1, 10_001):
        child = scene.start(env=torchrun(0, port=count), stdout=log, stderr=log)
        scene.listed = {0: {child.pid: GIB}}
        assert scene.job().workers[0].pid == child.pid
        scene.end(scene.children.pop())
        if count in (1000, 10_000):
            resident = agent.memory_info().rss / 2**20
            print(f"after {count} jobs: {resident:.2f} MiB, {agent.num_fds()} descriptors")


def main():
    for case, *arguments in ((steady, 8), (steady, 8, 8), (steady, 96), (steady, 1000), (churn,)):
        with tempfile.TemporaryDirectory() as folder, Scene(Path(folder)) as scene:
            scene.source = JobCollector("/proc", True, slow_interval=15)
            with open(os.path.join(folder, "job.log"), "w") as log:
                case(scene, log, *arguments)


if __name__ == "__main__":
    main()
