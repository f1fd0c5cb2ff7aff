"""A scene with one job of two ranks, whose memory can be set to grow."""

from collections import Counter
from dataclasses import replace

from gpuwhy.model.gpus import GpuProcess
from gpuwhy.model.memory import HostMemory, RankMemory
from gpuwhy.model.mig import MigInstance
from tests.diagnosis.scene import WINDOW, Scene
from tests.rig.cards import H100, TRAINING

GIB, HOUR = 2**30, 3600


class MemoryScene(Scene):
    """The job holds 16 GiB of 116 on the host, and 30 GiB of each GPU. It has 10**6 steps."""

    def __init__(self, step_seconds=0.05, load=TRAINING, mig=False, **settings):
        super().__init__(H100, 2, **settings)
        self.job().load(self.all, load)
        if step_seconds:
            self.steps(step_seconds, every=round(1 / step_seconds))
        self.mig, self.others, self.snapshots = mig, 0, []
        self._rates, self._grown, self._then, self._host = {}, Counter(), 0.0, None

    def grow(self, part, rate):
        """`part` is `own`, `children`, `shared` or `gpu`, with a rank."""
        self._rates[part] = rate
        return self

    def snapshot(self):
        for part, rate in self._rates.items():
            self._grown[part] += round(rate * (self.time - self._then))
        self._then, snapshot = self.time, super().snapshot()
        if job := self.jobs.get("train"):
            if self._host is None or self.time >= self._host.time + WINDOW / 2:
                self._host = self._on_host(job.workers)
            gpus = tuple(map(self._on_gpu, snapshot.gpus, job.workers))
            snapshot = replace(snapshot, gpus=gpus, memory={"train": self._host})
        self.snapshots.append(snapshot)
        return snapshot

    def _on_host(self, workers):
        grown = self._grown
        ranks = tuple(
            RankMemory(w.pid, 6 * GIB + grown["own", w.rank], 2 * GIB + grown["children", w.rank])
            for w in workers
        )
        used = sum(rank.own + rank.children for rank in ranks) + grown["shared", 0]
        free = 116 * GIB - used - self.others
        return HostMemory(self.time, used, free, 116 * GIB, True, grown["shared", 0], ranks)

    def _on_gpu(self, gpu, worker):
        used = 30 * GIB + self._grown["gpu", worker.rank]
        instance = MigInstance(1, "3g.40gb", (), 40 * GIB, used, 0, (worker.pid,))
        return replace(
            gpu,
            card=replace(gpu.card, memory_total_bytes=80 * GIB),
            reading=replace(gpu.reading, memory_used_bytes=used),
            processes=(GpuProcess(worker.pid, used),),
            instances=(instance,) * self.mig,
        )


def leaking(windows=17):
    """Rank 1 uses up the job's memory in an hour."""
    return MemoryScene().grow(("own", 1), 100 * GIB / HOUR).run(windows)
