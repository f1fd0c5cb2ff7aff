"""The stacks that have been sampled of one job."""

from collections import deque
from dataclasses import dataclass

from gpuwhy.diagnosis.history import signs
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import Frame, JobStacks, ProcessStack, StackGroup

_LOOKS_KEPT = 48  # over four windows, at the quickest pace


@dataclass(frozen=True)
class Awaited:
    """The ranks that stacks last showed the others to wait for. A timeout ends them all."""

    time: float
    ranks: tuple[int, ...]
    working: bool
    location: Frame | None
    stacks: tuple[StackGroup, ...]
    evidence: tuple[str, ...]


class StackHistory:
    """A job's latest looks and profile."""

    def __init__(self) -> None:
        self.enabled = False
        self.looks: deque[JobStacks] = deque(maxlen=_LOOKS_KEPT)
        self.profile: JobStacks | None = None
        self.profile_wanted = (float("-inf"), float("-inf"))  # since when, and when last
        self.awaited: Awaited | None = None
        self.seen_training = self.seen_serving = self.ran_backward = False

    def update(self, snapshot: Snapshot, job_id: str) -> None:
        self.enabled = snapshot.stacks is not None
        look, profile = (snapshot.stacks or {}).get(job_id), snapshot.profiles.get(job_id)
        if look and not (self.looks and self.looks[-1].time == look.time):
            self.looks.append(look)
            self._learn(look)
        if profile and not (self.profile and self.profile.time == profile.time):
            self.profile = profile
            self._learn(profile)

    def of(self, pid: int, since: float) -> list[tuple[float, ProcessStack]]:
        """One process's stacks, each with its time."""
        recent = (look for look in self.looks if look.time > since)
        return [(look.time, one) for look in recent for one in look.processes if one.pid == pid]

    def _learn(self, answer: JobStacks) -> None:
        workers = [stack for stack in answer.processes if stack.pid == stack.worker]
        self.seen_training |= any(map(signs.trains, workers))
        self.ran_backward |= any(stack.ran_backward for stack in workers)
        self.seen_serving |= any(map(signs.awaits_requests, workers))
        # A barrier is how a trainer's ranks wait for the first to set up, or to log in.
        if all(signs.collective_call(stack) != "barrier" for stack in workers):
            self.seen_serving |= any(map(signs.may_await_requests, workers))
