"""When a job last moved, and the pauses that it has come back from."""

from collections import Counter
from collections.abc import Mapping

from gpuwhy.bounded import remember
from gpuwhy.diagnosis.history.stacks import StackHistory
from gpuwhy.model.findings import RankState
from gpuwhy.model.stacks import Frame, own_frame

_KEPT = 64
_SHORTEST = 0.25  # windows


class Pauses:
    """A pause lasts for as long as some rank does not compute and no step is made."""

    def __init__(self, now: float) -> None:
        self.since = now  # of the present one
        self._moved_at: dict[int, float] = {}  # by pid
        # By line. None stands for the time in which no rank here worked, on whatever line.
        self._longest: dict[Frame | None, float] = {}
        self._worked_at, self._quiet_seconds, self._has_moved = now, 0.0, False

    def moved_at(self, pid: int) -> float:
        return self._moved_at.get(pid, self.since)

    def longest(self, line: Frame | None) -> float:
        return self._longest.get(line, 0.0)

    def update(
        self,
        now: float,
        states: Mapping[int, RankState],
        stepped: bool,
        stacks: StackHistory,
        window: float,
    ) -> None:
        self._moved_at = {
            pid: now if stepped or state == "computing" else self._moved_at.get(pid, now)
            for pid, state in states.items()
        }
        self._quiet_seconds = max(self._quiet_seconds, now - self._worked_at)
        if stepped or not {"computing", "host_busy"}.isdisjoint(states.values()):
            self._worked_at = now
        began, self.since = self.since, min(self._moved_at.values(), default=now)
        if self.since - began >= _SHORTEST * window and states:
            self._remember(began, stacks)
        if self.since > began:
            self._worked_at, self._quiet_seconds = max(self._worked_at, self.since), 0.0
            self._has_moved |= bool(states)

    def _remember(self, began: float, stacks: StackHistory) -> None:
        looks = [look for look in stacks.looks if began < look.time < self.since]
        if any(stack.state == "T" for look in looks for stack in look.processes):
            return  # how long somebody kept it suspended says nothing of its own pauses
        seen = Counter(
            line for look in looks for line in {own_frame(p.frames) for p in look.processes}
        )
        lengths: dict[Frame | None, float] = {
            line: self.since - began
            for line, count in seen.items()
            if line and count > len(looks) / 3
        }
        if self._has_moved:  # its start-up says nothing of its later pauses
            lengths[None] = self._quiet_seconds
        for line, seconds in lengths.items():
            remember(self._longest, line, max(seconds, self.longest(line)), _KEPT)
