"""When a job last moved, and the pauses that it has come back from."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from gpuwhy.bounded import remember
from gpuwhy.diagnosis.history.stacks import StackHistory
from gpuwhy.model.findings import RankState
from gpuwhy.model.stacks import Frame, own_frame

_KEPT = 64
_SHORTEST = 0.25  # windows


class Pauses:
    """A pause lasts while no step is made, and some rank neither computes nor makes a pass."""

    def __init__(self, now: float) -> None:
        self.since = now  # of the present one
        self._moved_at: dict[int, float] = {}  # by pid
        self._advanced_at: dict[int, float] = {}
        # By line. None stands for the time in which no rank here worked, on whatever line.
        self._longest: dict[Frame | None, float] = {}
        self._worked_at, self._quiet_seconds = now, 0.0
        self.has_moved = False

    def moved_at(self, pid: int) -> float:
        return self._moved_at.get(pid, self.since)

    def advanced_at(self, pid: int) -> float | None:
        """When it was last seen to make a step or a backward pass, whatever its GPU did."""
        return self._advanced_at.get(pid)

    def longest(self, line: Frame | None) -> float:
        return self._longest.get(line, 0.0)

    def save(self) -> tuple[tuple[Frame | None, float], ...]:
        return tuple(self._longest.items())

    def restore(self, longest: Iterable[tuple[Frame | None, float]], has_moved: bool) -> None:
        """Not the present pause: the job may have moved while nobody looked."""
        self._longest, self.has_moved = dict(longest), has_moved

    def update(
        self,
        now: float,
        states: Mapping[int, RankState | None],
        stepped: bool,
        passed: Collection[int],
        stacks: StackHistory,
        window: float,
    ) -> None:
        """A state of None is a rank's whose GPU says nothing. `passed` made a backward pass."""
        self._moved_at = {
            pid: now
            if stepped or state == "computing" or pid in passed
            else self._moved_at.get(pid, now)
            for pid, state in states.items()
        }
        advanced = dict.fromkeys(states if stepped else passed, now)
        self._advanced_at = {p: t for p, t in (self._advanced_at | advanced).items() if p in states}
        self._quiet_seconds = max(self._quiet_seconds, now - self._worked_at)
        if stepped or passed or not {"computing", "host_busy"}.isdisjoint(states.values()):
            self._worked_at = now
        began, self.since = self.since, min(self._moved_at.values(), default=now)
        if self.since - began >= _SHORTEST * window and states:
            self._remember(began, stacks)
        if self.since > began:
            self._worked_at, self._quiet_seconds = max(self._worked_at, self.since), 0.0
            self.has_moved |= bool(states)

    def _remember(self, began: float, stacks: StackHistory) -> None:
        samples = [sample for sample in stacks.samples if began < sample.time < self.since]
        if any(stack.state == "T" for sample in samples for stack in sample.processes):
            return  # how long somebody kept it suspended says nothing of its own pauses
        seen = Counter(
            line for sample in samples for line in {own_frame(p.frames) for p in sample.processes}
        )
        lengths: dict[Frame | None, float] = {
            line: self.since - began
            for line, count in seen.items()
            if line and count > len(samples) / 3
        }
        if self.has_moved:  # its start-up says nothing of its later pauses
            lengths[None] = self._quiet_seconds
        for line, seconds in lengths.items():
            remember(self._longest, line, max(seconds, self.longest(line)), _KEPT)
