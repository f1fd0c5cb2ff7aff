"""When a stalled job's stacks are sampled: often at first, and ever more rarely."""

from gpuwhy.diagnosis.job import frames
from gpuwhy.model.settings import PATIENCE
from gpuwhy.model.stacks import JobStacks, StackRequest

# In windows.
FIRST_SAMPLE = 0.2  # after a job has stopped
_PERIODS = ((4, 0.1), (PATIENCE, 0.5), (float("inf"), 2))  # until when, and how often


def next_sample(
    job_id: str, now: float, window: float, stalled_at: float, last: JobStacks | None
) -> StackRequest:
    """With the ranks whose waits are worth following: those asleep outside a collective."""
    period = next(every for until, every in _PERIODS if now - stalled_at < until * window) * window
    followed = tuple(
        stack.pid
        for stack in (last.processes if last else ())
        if stack.pid == stack.worker and frames.may_be_blocked(stack)
    )
    return StackRequest(
        job_id, max(last.time + period, stalled_at) if last else stalled_at, followed
    )


def next_notebook_sample(
    job_id: str, window: float, stalled_at: float, last: JobStacks | None
) -> StackRequest:
    """A notebook is mostly idle, so one sample now and then only asks whether a cell runs."""
    asked = last and last.time > stalled_at
    return StackRequest(job_id, last.time + PATIENCE * window if last and asked else stalled_at)
