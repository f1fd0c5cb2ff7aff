"""The stacks that have been sampled of one job."""

from collections import deque

from gpuwhy.diagnosis.job import frames
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import JobStacks, ProcessStack

_SAMPLES_KEPT = 48  # over four windows, at the quickest pace


class StackHistory:
    """A job's latest samples and profile."""

    def __init__(self) -> None:
        self.enabled = False
        self.samples: deque[JobStacks] = deque(maxlen=_SAMPLES_KEPT)
        self.profile: JobStacks | None = None
        self.seen_training = self.seen_serving = self.seen_notebook = self.ran_backward = False

    @property
    def latest(self) -> JobStacks | None:
        return self.samples[-1] if self.samples else None

    @property
    def runs_a_cell(self) -> bool:
        return bool(self.latest and any(map(frames.in_a_cell, self.latest.processes)))

    def update(self, snapshot: Snapshot, job_id: str) -> None:
        self.enabled = snapshot.stacks is not None
        sample, profile = (snapshot.stacks or {}).get(job_id), snapshot.profiles.get(job_id)
        if sample and not (self.latest and self.latest.time == sample.time):
            self.samples.append(sample)
            self._learn(sample)
        if profile and not (self.profile and self.profile.time == profile.time):
            self.profile = profile
            self._learn(profile)

    def by_process(self, since: float) -> dict[int, list[tuple[float, ProcessStack]]]:
        """Each process's stacks, each with its time."""
        found: dict[int, list[tuple[float, ProcessStack]]] = {}
        for sample in (sample for sample in self.samples if sample.time > since):
            for stack in sample.processes:
                found.setdefault(stack.pid, []).append((sample.time, stack))
        return found

    def _learn(self, answer: JobStacks) -> None:
        workers = [stack for stack in answer.processes if stack.pid == stack.worker]
        self.seen_training |= any(map(frames.trains, workers))
        self.ran_backward |= any(stack.ran_backward for stack in workers)
        self.seen_serving |= any(map(frames.awaits_requests, workers))
        self.seen_notebook |= any(map(frames.is_notebook, workers))
        # A barrier is how a trainer's ranks wait for the first to set up, or to log in.
        if all(frames.collective_call(stack) != "barrier" for stack in workers):
            self.seen_serving |= any(map(frames.may_await_requests, workers))
