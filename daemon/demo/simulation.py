"""A story as snapshots. There is no clock here: the caller says what time it is.

To fill a database with an hour in which a job hangs after 40 minutes, for 10:

    pipeline, metrics = Pipeline(Settings()), MetricsOutput()
    times = range(start, start + 3600, 5)  # Unix times
    for snapshot in simulate(find_story("hang"), times, lead=2400, lasts=600, node="dgx-2"):
        metrics.publish(pipeline.step(snapshot))
        text, _ = metrics.render()

Keep the times at most a third of a window apart, or the rules have too few samples.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from random import Random

from gpuwhy.daemon.demo.gpu import SimulatedGpu
from gpuwhy.daemon.demo.job import SimulatedJob
from gpuwhy.daemon.demo.loads import UNUSED
from gpuwhy.daemon.demo.stories import Scene, Story
from gpuwhy.diagnosis.history.profiles import STEADY
from gpuwhy.model.gpus import Driver, GpuProcess
from gpuwhy.model.memory import HostMemory
from gpuwhy.model.snapshot import CollectorStatus, Snapshot
from gpuwhy.model.stacks import JobStacks

_PROFILED = 1 / 6  # of a window
_COLLECTORS = ("nvml", "jobs", "logs", "host", "kernel")


def simulate(
    story: Story,
    times: Iterable[float],
    *,
    window: float = 30,
    lead: float | None = None,
    lasts: float = math.inf,
    seed: int = 0,
    node: str = "",
    job_id: str = "",
) -> Iterator[Snapshot]:
    """A snapshot for each of `times`, which are Unix times in rising order.

    The trouble begins `lead` seconds after the first, and `lasts` for that many seconds.
    Each `node` has GPUs and noise of its own.
    """
    story = story if lead is None else replace(story, lead=lead / window)
    simulation = Simulation(story, lasts / window, seed, node, job_id)
    for time in times:
        yield simulation.snapshot(time, time, window)


class Simulation:
    """Plays one story as snapshots."""

    def __init__(
        self, story: Story, lasts: float, seed: int = 0, node: str = "", job_id: str = ""
    ) -> None:
        """The trouble `lasts` for that many windows."""
        self.story, self.lasts = story, lasts
        self.age = -story.lead  # windows since the trouble began
        machine, serial = story.machine, f"{node}/{story.name}"
        self._random = random = Random(f"{serial}/{seed}")
        self._gpus = [SimulatedGpu(machine, index, serial, random) for index in range(machine.gpus)]
        self._job = SimulatedJob(story, job_id or story.job_id, random)
        self._driver = Driver("ok", machine.driver, machine.cuda)
        self._hosts = machine.host(story.iommu_translates), machine.host(iommu_translates=False)
        self._previous: tuple[float, float] | None = None
        self._slow_read_at = -math.inf
        self._steady: tuple[Scene | None, float] = None, 0.0  # the scene, and since when
        self._profile: JobStacks | None = None

    @property
    def over(self) -> bool:
        return self.age >= self.lasts

    def snapshot(self, time: float, wall_time: float, window: float) -> Snapshot:
        """`time` may run faster than `wall_time`. Counters follow the latter, as scrapes do."""
        before, self._previous = self._previous or (time, wall_time), (time, wall_time)
        elapsed, scraped = time - before[0], max(wall_time - before[1], 0)
        self.age += elapsed / window
        if slow := time - self._slow_read_at >= window / 2:
            self._slow_read_at = time
        scene = self._scene()
        if scene != self._steady[0]:
            self._steady = scene, time
        job = self._job.job(scene, scraped) if scene else None
        workers = {worker.rank: worker for worker in job.workers} if job else {}
        gpus, counters = [], {}
        for index, gpu in enumerate(self._gpus):
            load, process = UNUSED, None
            if scene and (worker := workers.get(index)):
                load = scene.exceptions.get(index, scene.load)
                process = GpuProcess(worker.pid, worker.gpu_memory_bytes)
            gpus.append(gpu.read(load, process, elapsed, slow))
            counters[gpu.card.uuid] = gpu.count(gpus[-1].reading, scraped)
        snapshot = Snapshot(
            time,
            wall_time,
            self._driver,
            tuple(gpus),
            counters,
            host=self._hosts[self.over],
            collectors=tuple(CollectorStatus(name, True, "", wall_time) for name in _COLLECTORS),
            simulated=True,
        )
        if not (scene and job):
            return snapshot
        log, events = self._job.write_log(scene, elapsed, window)
        if step_seconds := scene.load.step_seconds:
            profile = self._profiled(scene, time, window)
            snapshot = replace(
                snapshot,
                stacks={},
                profiles={job.job_id: profile} if profile else {},
                records={job.job_id: self._job.records(step_seconds, window)},
            )
        elif processes := self._job.stacks(scene):  # a job that has stopped is looked at
            snapshot = replace(snapshot, stacks={job.job_id: JobStacks(time, processes)})
        if scene.load.call:
            records = self._job.open_calls(scene, self._steady[1])
            snapshot = replace(snapshot, records={job.job_id: records})
        owned = tuple(replace(event, job_id=job.job_id) for event in events)
        memory = {job.job_id: HostMemory(0, len(workers) * 11 << 30, 150 << 30, 256 << 30)}
        return replace(snapshot, jobs=(job,), logs={job.job_id: log}, events=owned, memory=memory)

    def _profiled(self, scene: Scene, time: float, window: float) -> JobStacks | None:
        """A fresh one for each window of steady steps, as often as a rule may ask."""
        last = self._profile.time if self._profile else -math.inf
        if time >= max(self._steady[1], last) + STEADY * window:
            stacks = self._job.profile(scene.load)
            self._profile = JobStacks(time - window, stacks, _PROFILED * window)
        return self._profile

    def _scene(self) -> Scene | None:
        if self.age < 0:
            return self.story.before
        return self.story.after if self.over else self.story.trouble(self.age, self._random)
