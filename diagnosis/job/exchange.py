"""How much of a step a job's GPUs lose to exchanging data.

No counter tells an exchange's kernels from the model's. So the time in which a GPU is in use but
does little is taken for the exchange, as far as the bytes that it sends can account for that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from gpuwhy.model.breakdown import ExchangePath
from gpuwhy.model.collectives import Traffic

# What a GPU reads while it trains, and while it only exchanges. The first ran from 0.7 to 0.97
# on an H100, and a model far from it makes the share wrong in proportion.
_WORKING_SM, _WORKING_MEMORY, _WORKING_POWER, _WAITING_POWER = 0.8, 0.6, 0.95, 0.25
_LIGHT_WORK = 0.2  # of a working GPU's
_USUAL_SHARE = 0.35  # of a path's capacity: large collectives reach at least this
# Bytes a second. A host's memory and sockets may be far slower than its slots.
_ACROSS_A_HOST = 3e9
_UNKNOWN = {"nvlink": 1e10, "pcie": 1e9, "host": 5e8, "network": 1e8}  # the last: gigabit Ethernet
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
    memory: float | None  # its utilisation, of the `working_memory`
    power: float | None


class Exposure(NamedTuple):
    """The part of a step in which a GPU does nothing but exchange."""

    share: float
    on_gpu: bool
    estimated: bool


class Waits(NamedTuple):
    """Shares of a step, by the ranks' lateness and their stacks."""

    for_ranks: float  # that are late, which is no exchange
    in_collectives: float
    blocked: float  # in those, or in a call such as `backward` that may hide one


def exposure(
    gpus: Sequence[Sequence[Effort]], route: Route, rate: float, backend: str | None, waits: Waits
) -> Exposure:
    """`rate` is the mean of the bytes a second that a rank sends."""
    if not gpus:
        return Exposure(waits.in_collectives, False, False)
    used = fmean(effort.utilization for own in gpus for effort in own)
    on_host = 0.0 if backend == "nccl" else min(waits.in_collectives, 1 - used)
    if backend == "gloo":
        likely = min(1 - used - waits.for_ranks, waits.blocked, rate / _least_rate(route, 1))
        return Exposure(max(on_host, likely), False, likely > on_host)
    slack = fmean(map(_slack, gpus))
    longest = rate / _least_rate(route, 1 - slack / used if used else 1)
    share = slack = max(slack - waits.for_ranks, 0)
    if longest < slack:
        # The less of the slack that the bytes can explain, the likelier the model is just light.
        share = max(longest**2 / slack, rate / (route.capacity or math.inf))
    if on_host > share:
        return Exposure(on_host, False, False)
    return Exposure(share, True, share < slack or any(own[-1].sm_active is None for own in gpus))


def _least_rate(route: Route, work: float) -> float:
    """Bytes a second that collectives reach at worst. `work` is that of the kernels that run."""
    usual = _USUAL_SHARE * route.capacity if route.capacity else _UNKNOWN[route.path]
    if route.path in ("pcie", "host"):
        usual = min(usual, _ACROSS_A_HOST)
    # With next to no work between them, messages are small, and each waits for the last.
    return usual * min(max(work / _LIGHT_WORK, 0.1), 1)


def working_memory(computing: Sequence[float], exchanging: Sequence[float]) -> float:
    """A job's memory utilisation while it computes: its own, if readings catch its two phases."""
    apart = exchanging and computing and fmean(computing) > 2 * fmean(exchanging)
    return fmean(computing) if apart else _WORKING_MEMORY


def _slack(efforts: Sequence[Effort]) -> float:
    """The share of the time in which a GPU runs kernels that compute next to nothing."""
    return max(fmean(e.utilization - min(_work(e), 1) for e in efforts), 0)


def _work(effort: Effort) -> float:
    if effort.sm_active is not None:
        return effort.sm_active / _WORKING_SM
    if effort.memory is None:
        return effort.utilization
    by_power = ((effort.power or 0) - _WAITING_POWER) / (_WORKING_POWER - _WAITING_POWER)
    return max(effort.memory, by_power)


def covers(traffic: Traffic, step_seconds: float) -> bool:
    """A ring that holds only a part of a step says nothing of the rest."""
    return traffic.span >= step_seconds * (_STEPS_OF_ROUNDS if traffic.repeats else _STEPS_OF_MEAN)


def rounds_in(step_seconds: float, traffic: Traffic) -> float:
    """How many times `traffic` passes in a step. The two are timed apart, so this is rounded."""
    ratio = step_seconds / traffic.seconds
    whole = round(ratio) if ratio >= 1 else 1 / round(1 / ratio)
    return whole if traffic.repeats and abs(ratio / whole - 1) <= _WHOLE else ratio
