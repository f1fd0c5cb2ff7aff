"""A job's latest breakdown, and when it is next to be profiled."""

from collections import deque
from math import inf
from typing import NamedTuple

from gpuwhy.diagnosis.job.advice import Facts
from gpuwhy.diagnosis.job.lost_time import HostWork
from gpuwhy.model.breakdown import Breakdown, LostLine
from gpuwhy.model.progress import UnitTime

BUDGET_SECONDS = 10.0  # of profiles of one job, in each period

# In windows.
_BUDGET_PERIOD = 20
STEADY = 2  # for which a job must have run before its first profile
_FRESH = 2  # how long before a rule first asks a profile may have been taken
_LENGTH = 1 / 6

SHORTEST_SECONDS = 2.0
_OTHER_PACE = 1.2  # times as long, or as short
_OTHER_USE = 0.2  # of the GPU's time


class Regime(NamedTuple):
    """How a job runs. A breakdown holds for as long as this stays the same."""

    run: int
    unit_time: UnitTime | None
    busy: float | None
    late: frozenset[int]  # the PIDs that are late for much of a step
    neighbours: frozenset[str]

    def differs(self, old: "Regime") -> bool:
        if (self.run, self.late, self.neighbours) != (old.run, old.late, old.neighbours):
            return True
        new, was = self.unit_time, old.unit_time
        if new and was and new.unit == was.unit:
            return not 1 / _OTHER_PACE < new.seconds / was.seconds < _OTHER_PACE
        return bool(new and not was) or abs((self.busy or 0) - (old.busy or 0)) > _OTHER_USE


class Profiled(NamedTuple):
    """A breakdown, with what is needed to compare a later one with it."""

    time: float  # monotonic: when its profile began
    facts: Facts
    paused: float  # the share of the profile that fell in pauses
    breakdown: Breakdown  # with the pauses that it missed
    regime: Regime
    host: dict[int, HostWork]  # by PID
    power: float | None  # of its GPUs, as a share of their limit


class ProfileHistory:
    """Of one job."""

    def __init__(self) -> None:
        self.latest: Profiled | None = None
        self.usual: Profiled | None = None  # the last from before its present slowdown
        self.earlier: Profiled | None = None  # than that, in case a slowdown had already begun
        self.in_pauses: LostLine | None = None  # where a profile that fell in one found it
        self.missed: tuple[float, LostLine | None] = 0.0, None  # what `latest` has of its pauses
        self.unprofiled = ""  # why there is none
        self.read: tuple[float, bool] | None = None  # the last profile's time; was it slowed?
        self._run, self._pids = 0, set[int]()
        self.steady_since: float | None = None
        self.changed_since: float | None = None  # since when the latest has not held
        self.late_since: dict[int, float] = {}  # by PID
        self.first_busy: float | None = None  # its GPUs' use when it began to work
        self._spent: deque[tuple[float, float]] = deque(maxlen=16)  # when, and for how long
        self._wanted_since = self._wanted_at = -inf
        self._slowed_at: float | None = None

    def follow_run(self, run: int, pids: set[int]) -> None:
        """A new trial is not compared with the last, and new processes begin with no profile."""
        if run != self._run:
            self.usual = self.earlier = self.first_busy = None
        if self._pids.isdisjoint(pids):
            self.latest = self.steady_since = self.in_pauses = None
        self._run, self._pids = run, pids

    def wanted_since(self, now: float, window: float) -> float:
        """Since when the rules have been asking for one."""
        return self._wanted_since if now - self._wanted_at <= _FRESH * window else now

    def want(self, now: float, window: float) -> None:
        self._wanted_since, self._wanted_at = self.wanted_since(now, window), now

    def note_slowdown(self, since: float | None) -> None:
        """A new one is a new trouble, even in a job that was slow before."""
        if since is not None and since != self._slowed_at:
            self._wanted_at, self.in_pauses = -inf, None
        self._slowed_at = since

    def fresh_from(self, now: float, window: float) -> float:
        """From when a profile shows the trouble that the rules ask about."""
        return max(self.wanted_since(now, window) - _FRESH * window, self._slowed_at or -inf)

    def spend(self, time: float, seconds: float) -> None:
        if not self._spent or self._spent[-1][0] != time:
            self._spent.append((time, seconds))

    def affordable_at(self, seconds: float, window: float) -> float:
        """When a profile of this length will fit the budget."""
        for time, spent in reversed(self._spent):
            if (seconds := seconds + spent) > BUDGET_SECONDS:
                return time + spent + _BUDGET_PERIOD * window
        return -inf


def profile_seconds(step_seconds: float, window: float) -> float:
    """Whole steps where they fit, so that it sees each part of one as often as the others."""
    seconds = max(min(_LENGTH * window, BUDGET_SECONDS / 2), SHORTEST_SECONDS)
    if step_seconds > seconds:
        return min(step_seconds, BUDGET_SECONDS)
    return seconds - seconds % step_seconds if step_seconds > seconds / 8 else seconds
