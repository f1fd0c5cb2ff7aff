"""Stacks as a finding shows them."""

from collections.abc import Iterable, Sequence

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.rules.waits.blockages import thread_evidence
from gpuwhy.diagnosis.rules.waits.standing import Standing
from gpuwhy.model.stacks import Frame, ProcessStack, StackGroup
from gpuwhy.text import agreeing, named

MAX_GROUPS = 8
_MOST_DESCRIBED = 4
_UNREAD = {
    "not_python": "it is not Python; `gdb -p {pid} -batch -ex bt` gives its native stack",
    "no_permission": "no permission to read its stack; that takes root, or CAP_SYS_PTRACE and "
    "CAP_DAC_READ_SEARCH, which the service has",
    "too_new": "its Python is too new for this py-spy; upgrade py-spy where gpuwhy is installed",
    "no_py_spy": "py-spy is not installed; install gpuwhy with its dependencies",
    "namespace": "the agent is in another PID namespace; run it in the host's",
    "failed": "py-spy could not read it; try `sudo gpuwhy stacks {pid}` in a moment",
}


def grouped(members: Iterable[tuple[int | None, ProcessStack, bool]]) -> tuple[StackGroup, ...]:
    """Each member is a rank, a stack and whether it waits. Their order is kept."""
    groups: dict[tuple[tuple[Frame, ...], bool], list[tuple[int | None, int]]] = {}
    for rank, stack, waiting in members:
        if stack.frames:
            groups.setdefault((stack.frames, waiting), []).append((rank, stack.pid))
    return tuple(
        StackGroup(
            tuple(sorted({rank for rank, _ in held if rank is not None})),
            tuple(pid for _, pid in held),
            waiting,
            frames,
        )
        for (frames, waiting), held in groups.items()
    )


def stack_groups(awaited: Sequence[Standing], others: Sequence[Standing]) -> tuple[StackGroup, ...]:
    """The culprit's first, and its child's before its own where the line is there."""
    members = [
        (rank.worker.rank, stack, waiting)
        for ranks, waiting in ((awaited, False), (others, True))
        for rank in ranks
        for stack in (rank.child, rank.stack)
        if stack and (stack is rank.stack or rank.line_in_child)
    ]
    return grouped(members)[:MAX_GROUPS]


def names(ranks: Sequence[Standing]) -> str:
    numbers = [rank.worker.rank for rank in ranks if rank.worker.rank is not None]
    return named("rank", numbers) if numbers else named("PID", (r.worker.pid for r in ranks))


def doing_where(rank: Standing, count: int = 1) -> str:
    """`is blocked on a lock in data.py:88 (...)`, for `count` ranks like this one."""
    phrase = f"waits in `{rank.call}`" if rank.call and rank.doing == "waiting" else rank.phrase
    where = f" {'at' if phrase.endswith('`') else 'in'} {rank.location}" if rank.location else ""
    return agreeing(count, phrase + where).rstrip(",")


def under(rank: Standing, others: Sequence[Standing]) -> str:
    """Where its path parts from theirs, which names the task: `evaluate`, not `forward`."""
    shared = {(frame.file, frame.function) for other in others for frame in other.frames}
    own = [f for f in rank.frames if f.package is None and (f.file, f.function) not in shared]
    return f", inside `{own[-1].function}`," if own and own[-1] != rank.location else ""


def stack_evidence(ranks: Sequence[Standing]) -> list[str]:
    """A line for each line of code that ranks stand on."""
    alike: dict[str, list[Standing]] = {}
    for rank in ranks:
        if rank.phrase:
            alike.setdefault(doing_where(rank), []).append(rank)
    lines = []
    for first, *rest in list(alike.values())[:_MOST_DESCRIBED]:
        lines.append(f"{names([first, *rest])} {doing_where(first, 1 + len(rest))}")
        lines += thread_evidence(first.stack) if first.doing == "blocked" else []
    return lines


def why_no_line(job: JobTrack, ranks: Sequence[Standing]) -> list[str]:
    """What would get the line, where there is none."""
    if any(rank.frames for rank in ranks) or not ranks:
        return []
    return [why_unread(job, [rank.stack for rank in ranks if rank.stack])]


def why_unread(job: JobTrack, stacks: Sequence[ProcessStack]) -> str:
    if not job.stacks.enabled:
        return (
            "the line of code is unknown because `stacks.enabled` is off; `sudo gpuwhy stacks` "
            "shows it"
        )
    pid = job.job.workers[0].pid
    stack = next((stack for stack in stacks if stack.unread), ProcessStack(pid, pid, (), "failed"))
    return f"the line of code is unknown: {unread_remedy(stack)}"


def unread_remedy(stack: ProcessStack) -> str:
    return _UNREAD[stack.unread].format(pid=stack.pid)
