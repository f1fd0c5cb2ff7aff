"""A job's memory grows, and will run out before the job ends."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.memory import Forecast
from gpuwhy.diagnosis.history.view import (
    MAX_EVIDENCE,
    View,
    culprits_of,
    culprits_on,
    gpus_and_ranks,
)
from gpuwhy.diagnosis.rules.host.pressure import memory_shortage
from gpuwhy.model.findings import Finding
from gpuwhy.model.jobs import Worker
from gpuwhy.model.memory import Growth, HostMemory
from gpuwhy.text import byte_size, duration, named

_STANDS_OUT = 0.3  # of the rise of the rank that has grown most


class _Place(NamedTuple):
    """Where host memory has grown."""

    cause: str
    words: str
    workers: Sequence[Worker]


def memory_growth(view: View) -> Iterator[Finding]:
    for job in view.jobs:
        on_gpus = [one for one in job.memory.forecasts if one.gpu is not None]
        on_host = next((one for one in job.memory.forecasts if one.gpu is None), None)
        if on_host and job.memory.host:
            yield _on_host(view, job, on_host, job.memory.host)
        if on_gpus:
            yield _on_gpus(job, on_gpus)


def _on_host(view: View, job: JobTrack, forecast: Forecast, host: HostMemory) -> Finding:
    growth, place = forecast.growth, _place(job, forecast.growth)
    bound = "its cgroup's limit of" if host.in_cgroup else "the node's"
    evidence = [
        _history(forecast),
        f"{byte_size(host.free_bytes)} is left of {bound} {byte_size(host.limit_bytes)}",
    ]
    if growth.drain > 1.5 * growth.rate:
        evidence.append(f"together with other processes, {_rate(growth.drain)} is used up")
    shortage = memory_shortage(view, job)
    one_of_many = len(place.workers) < len(job.job.workers)
    return Finding(
        "memory_growth",
        "warning",
        f"Host memory grows by {_rate(growth.rate)}{place.words}, {_outlook(job, forecast)}",
        (*evidence, *shortage, *_unknown_end(job)),
        "leak_at_limit" if shortage else place.cause,
        job.job.job_id,
        culprits_of(place.workers) if one_of_many else (),
        pids=tuple(worker.pid for worker in place.workers),
        variant="host",
        harm=forecast.level.used,
        began_at=growth.first.start,
    )


def _on_gpus(job: JobTrack, forecasts: Sequence[Forecast]) -> Finding:
    first = forecasts[0]
    culprits = culprits_on((one.gpu for one in forecasts if one.gpu is not None), job)
    each = [
        f"GPU {one.gpu}: {_history(one)}; {byte_size(one.level.free)} is free"
        for one in forecasts[: MAX_EVIDENCE - 1]
    ]
    rate = "up to " * (len(forecasts) > 1) + _rate(max(one.growth.rate for one in forecasts))
    return Finding(
        "memory_growth",
        "warning",
        f"Memory on {gpus_and_ranks(culprits)} grows by {rate}, {_outlook(job, first)}",
        (*each, *_unknown_end(job)),
        "gpu_leak",
        job.job.job_id,
        culprits,
        variant="gpu",
        harm=first.level.used,
        began_at=first.growth.first.start,
    )


def _place(job: JobTrack, growth: Growth) -> _Place:
    first, last, workers = growth.first.low, growth.last.low, job.job.workers
    before = {rank.pid: rank for rank in first.ranks}
    pairs = [(before[rank.pid], rank) for rank in last.ranks if rank.pid in before]
    own = {new.pid: new.own - old.own for old, new in pairs}
    loaders = {new.pid: new.children - old.children for old, new in pairs}
    rises = max(own, loaders, key=lambda rises: sum(rises.values()))
    if last.shared - first.shared > sum(rises.values()):
        return _Place("shared_memory_leak", " in shared or pinned memory", workers)
    if sum(rises.values()) < _STANDS_OUT * (last.used - first.used):
        return _Place("host_leak", "", workers)
    least = _STANDS_OUT * max(rises.values(), default=0)
    grown = [worker for worker in workers if rises.get(worker.pid, 0) >= least]
    ranks = [worker.rank for worker in grown if worker.rank is not None]
    who = named("rank", ranks) if ranks and job.job.size > 1 else ""
    if rises is own:
        return _Place("host_leak", f" in {who or 'the main process'}", grown)
    whose = f"the loader workers of {who}" if who else "its loader workers"
    return _Place("loader_leak", f" in {whose}", grown)


def _rate(bytes_a_second: float) -> str:
    return f"{byte_size(bytes_a_second * 3600)} an hour"


def _outlook(job: JobTrack, forecast: Forecast) -> str:
    left, needs = forecast.seconds_left, job.memory.needs_seconds
    words = (
        f"and at that rate runs out in about {duration(left)}" if left >= 1 else "and has run out"
    )
    return words if needs is None else f"{words}; the job needs {duration(needs)} more"


def _history(forecast: Forecast) -> str:
    growth = forecast.growth
    rise = byte_size(growth.last.low.used - growth.first.low.used)
    holds = byte_size(forecast.level.used)
    return f"the job holds {holds}, after a steady rise of {rise} in {duration(growth.seconds)}"


def _unknown_end(job: JobTrack) -> list[str]:
    return ["its output does not say when it will end"] * (job.memory.needs_seconds is None)
