"""How much of a step a job's GPUs lose to exchanging data.

No counter tells an exchange's kernels from the model's. So the time in which a GPU is in use but
does little is taken for the exchange, as far as the bytes that it sends can account for that.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from gpuwhy.model.breakdown import ExchangePath
from gpuwhy.model.collectives import Traffic

# What a GPU reads while it trains, and while it only exchanges.
_WORKING_SM, _WORKING_MEMORY, _WORKING_POWER, _WAITING_POWER = 0.9, 0.6, 0.95, 0.3
# The least that collectives are taken to reach: as a share of a path's capacity, and in bytes a
# second where that is unknown. The slowest network is gigabit Ethernet.
_LEAST_SHARE = {"nvlink": 0.4, "pcie": 0.3, "host": 0.2, "network": 0.3}
_LEAST_RATE = {"nvlink": 1e10, "pcie": 1e9, "host": 5e8, "network": 1e8}
_WHOLE = 0.25  # how far a ratio of two measured times may lie from a whole number
_STEPS_OF_ROUNDS, _STEPS_OF_MEAN = 1.5, 3  # that the records must span


@dataclass(frozen=True)
class Route:
    """The slowest way that a job's data takes between its GPUs."""

    path: ExchangePath
    cause: str  # one of `communication_bound`'s
    words: str  # follows "exchanges data"
    reason: str = ""  # how that is known
    remedy: str = ""  # if the job could take a faster way
    capacity: float | None = None  # bytes a second in each direction
    link: str = ""  # that has this capacity


class Effort(NamedTuple):
    """One reading of a GPU, as ratios."""

    utilization: float
    sm_active: float | None
    memory: float | None
    power: float | None
    exchanging: bool


class Exposure(NamedTuple):
    """The part of a step in which a GPU does nothing but exchange."""

    share: float
    on_gpu: bool
    estimated: bool


def exposure(
    gpus: Sequence[Sequence[Effort]],
    route: Route,
    rate: float | None,
    backend: str | None,
    waiting: float,
    on_host: float,
) -> Exposure:
    """`rate` is the mean of the bytes a second that a rank sends."""
    least = _LEAST_SHARE[route.path] * (route.capacity or 0) or _LEAST_RATE[route.path]
    longest = min((rate or 0) / least, 1.0)
    idle = 1 - fmean(e.utilization for own in gpus for e in own) if gpus else 1.0
    if backend == "gloo" and not on_host:
        return Exposure(min(max(idle - waiting, 0), longest), False, True)
    blocked = 0.0 if backend == "nccl" else min(on_host, idle)
    slack = max(fmean(map(_slack, gpus)) - waiting, 0) if gpus and backend != "gloo" else 0.0
    if blocked > min(slack, longest) or backend == "gloo":
        return Exposure(blocked, False, False)
    seen = gpus and all(e.sm_active is not None or e.exchanging for own in gpus for e in own[-1:])
    return Exposure(min(slack, longest), True, longest < slack or not seen)


def _slack(efforts: Sequence[Effort]) -> float:
    """The share of the time in which a GPU runs kernels that compute next to nothing."""
    exchanging = [e.memory or 0 for e in efforts if e.exchanging]
    computing = [e.memory or 0 for e in efforts if not e.exchanging]
    # Where a step is long enough for readings to catch its phases, they show how this job works.
    apart = exchanging and computing and fmean(computing) > 2 * fmean(exchanging)
    memory = fmean(computing) if apart else _WORKING_MEMORY
    used = fmean(e.utilization for e in efforts)
    return max(used - fmean(min(_work(e, memory), 1) for e in efforts), 0)


def _work(effort: Effort, working_memory: float) -> float:
    if effort.sm_active is not None:
        return effort.sm_active / _WORKING_SM
    if effort.memory is None:
        return effort.utilization
    by_power = ((effort.power or 0) - _WAITING_POWER) / (_WORKING_POWER - _WAITING_POWER)
    return max(effort.memory / working_memory, by_power)


def covers(traffic: Traffic, step_seconds: float) -> bool:
    """A ring that holds only a part of a step says nothing of the rest."""
    return traffic.span >= step_seconds * (_STEPS_OF_ROUNDS if traffic.repeats else _STEPS_OF_MEAN)


def rounds_in(step_seconds: float, traffic: Traffic) -> float:
    """How many times `traffic` passes in a step. The two are timed apart, so this is rounded."""
    ratio = step_seconds / traffic.seconds
    whole = round(ratio) if ratio >= 1 else 1 / round(1 / ratio)
    return whole if traffic.repeats and abs(ratio / whole - 1) <= _WHOLE else ratio
