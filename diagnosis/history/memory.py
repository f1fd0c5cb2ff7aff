"""What is remembered of one job's memory, on the host and on each GPU, and when it will run out."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

from gpuwhy.diagnosis.history.trend import extended, room_left
from gpuwhy.model.gpus import Gpu
from gpuwhy.model.jobs import Job
from gpuwhy.model.memory import Growth, HostMemory, Level, SavedMemory, Trend
from gpuwhy.model.progress import Pace
from gpuwhy.model.snapshot import Snapshot

_HOST = ""
_READ_EVERY = 0.5  # windows, for a GPU as for the host
# People need no less time to act where the window is shorter.
_SHORT_NOTICE_SECONDS = 90 * 60
_FORESIGHT = (
    4  # beyond that notice, how far ahead growth is trusted, against how long it has lasted
)
_MARGIN = 2  # by which a forecast must have improved for its warning to end
_STALE = 6  # windows without a reading, as once the job has left a GPU

_Reading = tuple[str, int | None, float, Level]  # after its trend's name, its GPU and its time


@dataclass(frozen=True, kw_only=True)
class GrowthLimits:
    """The thresholds of `memory_growth`. The job's status shows the same forecast."""

    windows: Annotated[float, "how long memory has grown steadily"] = 12
    hours: Annotated[float, "how soon it runs out, if the job's own end is not known"] = 6


class Forecast(NamedTuple):
    """Memory that runs out before the job ends."""

    gpu: int | None  # None for the host's
    growth: Growth
    level: Level
    seconds_left: float


class MemoryHistory:
    """The trends of one run of a job."""

    def __init__(self, saved: SavedMemory | None = None) -> None:
        saved = saved or SavedMemory()
        self.host: HostMemory | None = None  # the latest
        self.needs_seconds: float | None = None  # the job, to its end
        self._trends = dict(saved.trends)
        self._forecasts: dict[str, tuple[float, Forecast]] = {}  # each with its time
        self._counts_epochs = saved.counts_epochs  # so its total is not the job's end
        self._pace, self._advanced_at = Pace(), float("-inf")
        self._gpus_read: float | None = None

    @property
    def forecasts(self) -> list[Forecast]:
        """The soonest first."""
        return sorted((one for _, one in self._forecasts.values()), key=lambda f: f.seconds_left)

    @property
    def seconds_left(self) -> float | None:
        return min((one.seconds_left for _, one in self._forecasts.values()), default=None)

    def update(
        self,
        snapshot: Snapshot,
        job: Job,
        pace: Callable[[], Pace | None],
        limits: GrowthLimits | None,
        window: float,
    ) -> None:
        """Without `limits` it only notes what the job holds, as during its start-up."""
        now, levels = snapshot.time, list(self._new_levels(snapshot, job, window))
        fresh = now - _STALE * window if limits else now
        self._forecasts = {name: one for name, one in self._forecasts.items() if one[0] > fresh}
        if limits is None or not levels:
            return
        self._follow_pace(now, pace() or Pace())
        for name, gpu, time, level in levels:
            trend = self._trends.get(name, Trend())
            if now - self._advanced_at > window:
                trend = replace(trend, rested_at=now)
            trend = extended(trend, time, level, window)
            forecast = self._forecast(trend, gpu, level, limits, window)
            self._trends[name] = replace(trend, warned=forecast is not None)
            self._forecasts.pop(name, None)
            if forecast:
                self._forecasts[name] = now, forecast

    def save(self) -> SavedMemory:
        return SavedMemory(tuple(self._trends.items()), self._counts_epochs)

    def _new_levels(self, snapshot: Snapshot, job: Job, window: float) -> Iterator[_Reading]:
        before, host = self.host, snapshot.memory.get(job.job_id)
        self.host = host
        if host and not (before and host.time == before.time):
            level = Level(host.used_bytes, host.free_bytes, host.shared_bytes, host.ranks)
            yield _HOST, None, host.time, level
        if (turn := snapshot.time // (_READ_EVERY * window)) != self._gpus_read:
            self._gpus_read, pids, indexes = turn, {w.pid for w in job.workers}, job.gpus
            for gpu in snapshot.gpus:
                if gpu.card.index in indexes and (on_gpu := _level_on(gpu, pids)):
                    yield gpu.card.uuid, gpu.card.index, snapshot.time, on_gpu

    def _follow_pace(self, now: float, pace: Pace) -> None:
        before, self._pace = self._pace, pace
        if (pace.step, pace.backward_passes) != (before.step, before.backward_passes):
            self._advanced_at = now
        if pace.step is not None and pace.total == before.total:
            self._counts_epochs |= pace.step < (before.step or 0)
        if self._counts_epochs and pace.run_total == pace.total:
            self.needs_seconds = None
        elif pace.seconds_left is not None:
            self.needs_seconds = pace.run_seconds_left

    def _forecast(
        self, trend: Trend, gpu: int | None, level: Level, limits: GrowthLimits, window: float
    ) -> Forecast | None:
        """A cache looks like a leak until it is full, so this waits for as long as is safe."""
        if (growth := trend.spurt or trend.growth) is None:
            return None
        left = room_left(trend, growth, level) / growth.drain
        if (needs := self.needs_seconds) is None:
            needs = max(limits.hours * 3600, self._pace.seconds_left or 0)
        trusted = left <= max(_SHORT_NOTICE_SECONDS, _FORESIGHT * growth.seconds)
        lasted = growth.seconds >= (limits.windows - _READ_EVERY) * window
        begins, stands = left < needs and lasted and trusted, left < _MARGIN * needs
        return Forecast(gpu, growth, level, left) if (stands if trend.warned else begins) else None


def _level_on(gpu: Gpu, pids: Set[int]) -> Level | None:
    """What these processes hold, and what is free on the GPU or in their MIG instance."""
    own = sum(one.memory_bytes or 0 for one in gpu.processes or () if one.pid in pids)
    if instance := next((i for i in gpu.instances if not pids.isdisjoint(i.pids or ())), None):
        total, used = instance.memory_total_bytes, instance.memory_used_bytes
        reserved = instance.memory_reserved_bytes
    else:
        total = gpu.card.memory_total_bytes
        used = gpu.reading.memory_used_bytes if gpu.reading else None
        reserved = gpu.health.memory_reserved_bytes if gpu.health else None
    return Level(own, max(total - used - (reserved or 0), 0)) if own and total and used else None
