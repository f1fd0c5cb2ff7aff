"""InfiniBand, RoCE and EFA ports that go down, slow down or lose packets."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Annotated

from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, View
from gpuwhy.model.findings import Finding, Severity
from gpuwhy.model.network import Port
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import agreeing, duration

_HANG_WINDOWS = 4  # after which a hang has been raised, if there is one
_STEADY_RISES = 3  # a counter that rises at this many reads is no stray error, however slowly
_MOST_NAMED = 4
# Each count is a moment in which the link carried nothing.
_INTERRUPTIONS = {
    "link_downed",
    "link_error_recovery",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
}
_CORRUPTIONS = {"symbol_error", "port_rcv_errors", "port_rcv_remote_physical_errors"}
_HOW_DOWN = {
    "init": "has a link, but no subnet manager has set it up (INIT)",
    "armed": "has a link, but the subnet manager has not made it active (ARMED)",
    "gone": "is gone: its adapter has left the PCI bus",
}


def ports_down(view: View, job: JobTrack) -> list[Port]:
    """The ports that can have stopped the job: not one that it has long computed without."""
    if job.all_ranks_local:
        return []
    horizon = (job.last_computed or float("-inf")) - AFTERMATH * view.window
    down_since = view.network.down_since
    return [p for p in view.network.ports if p.went_down and down_since[p.name] > horizon]


def describe_down(port: Port) -> str:
    physical = f" ({port.physical_state})" if port.physical_state else ""
    return f"{port.name} was up, and {_HOW_DOWN.get(port.state, f'is down{physical}')}"


def network_down(
    view: View,
    *,
    ports: Annotated[float, "how many compute ports must be up, even if they never were"] = 0,
) -> Iterator[Finding]:
    known = view.network.ports
    down, slowed = [p for p in known if p.went_down], [p for p in known if p.slowed]
    evidence = [describe_down(port) for port in down]
    evidence += (f"{p.name} runs at {p.gigabits:g} of {p.best_gigabits:g} Gb/s" for p in slowed)
    up = [port for port in known if port.was_up and not port.went_down]
    counted = _counted(up, [port for port in known if port.up is False], ports)
    if down:
        cause, summary = "port_down", _subject(down, "is down")
    elif counted < ports and _ports_were_read(view):
        cause, summary = "port_down", f"Only {counted} of {ports:g} network ports are up"
        if others := len(up) - counted:
            evidence.append(f"not counted, as they are slower or of another kind: {others} more")
        evidence += [f"{p.name} has not been up since boot" for p in known if p.up is False]
        evidence.append(f"`diagnosis.thresholds.network_down.ports` asks for {ports:g}")
    elif slowed:
        cause, summary = "port_slow", _subject(slowed, "runs below full speed")
    else:
        return
    if down:
        evidence.append(
            f"{len(up)} of the {len(up + down)} ports that have been up since boot are up"
        )
    job = _job_across_nodes(view)
    severity: Severity = "critical" if job else "warning"
    if job and _may_be_hanging(view, job):
        severity = "info"  # the hang will say it, with this cause, in one page
    harm = max(len(down), ports - counted) + sum(
        1 - (p.gigabits or 0) / (p.best_gigabits or 1) for p in slowed
    )
    yield _finding("network_down", severity, summary, evidence, cause, job, harm)


def _counted(up: Sequence[Port], down: Sequence[Port], asked: float) -> int:
    """How many of the ports that are `up` count towards the number `asked` for.

    The compute ports are the like ones that together carry most. Those for storage or management
    must not stand in for them, so they count only where the number plainly includes them: beside
    a full set (2, 4, 8, ...) of compute ports.
    """
    groups: dict[tuple[tuple[str, str], float], int] = {}
    for port in up:
        key = port.make, port.best_gigabits or 0
        groups[key] = groups.get(key, 0) + 1
    if not groups:
        return 0
    order = sorted(groups, key=lambda key: (key[1] * groups[key], groups[key]), reverse=True)
    (make, gigabits), compute = order[0], groups[order[0]]
    if compute + sum(port.make == make for port in down) >= asked:
        return compute
    whole_groups = set(accumulate(groups[key] for key in order))
    if (compute.bit_count() == 1 and asked in whole_groups) or asked > len(up):
        return len(up)
    return sum(count for (_, speed), count in groups.items() if speed >= gigabits)


def _ports_were_read(view: View) -> bool:
    statuses = (status for status in view.snapshot.collectors if status.name == "ports")
    return bool(view.network.ports) or any(s.up and s.last_success for s in statuses)


def _may_be_hanging(view: View, job: JobTrack) -> bool:
    """Whether a hang may follow: ranks take up to a step to reach the failed collective."""
    down_since = [view.network.down_since[port.name] for port in ports_down(view, job)]
    patience = (_HANG_WINDOWS if view.now - job.pauses.since > view.window / 2 else 1) * view.window
    return bool(down_since) and view.now - min(down_since) < patience


def network_errors(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 2,
    errors: Annotated[float, "new corrupt packets or symbols; one lost link is enough"] = 10,
    retries: Annotated[float, "new packets that were dropped or resent"] = 100,
) -> Iterator[Finding]:
    span = windows * view.window
    up = {port.name: port for port in view.network.ports if port.up}
    steps: dict[tuple[str, str], list[int]] = {}
    for port, counter, rise in view.network.new_errors(view.now - span):
        if port.name in up:
            steps.setdefault((port.name, counter), []).append(rise)
    on_link, on_path = {}, {}
    for (name, counter), rises in steps.items():
        line = f"{name}: {counter} rose by {sum(rises)} in {duration(span)}"
        corrupt = counter in _CORRUPTIONS and (sum(rises) >= errors or len(rises) >= _STEADY_RISES)
        if corrupt or counter in _INTERRUPTIONS:
            on_link[line] = up[name]
        elif sum(rises) >= retries:
            on_path[line] = up[name]
    if not (faulty := on_link or on_path):
        return
    job = _job_across_nodes(view)
    # Packets to a rank that has died are sent again too, but then no data moves.
    harmful = on_link or view.network_moves(0.5)
    yield _finding(
        "network_errors",
        "critical" if job and harmful else "warning",
        _subject(list(faulty.values()), "has rising errors" if on_link else "loses packets"),
        [*on_link, *on_path],
        "port_errors" if on_link else "packet_loss",
        job,
        sum(map(sum, steps.values())),
    )


def _job_across_nodes(view: View) -> JobTrack | None:
    """The largest. What a dead job has left behind does not count."""
    jobs = [
        track
        for track in view.jobs
        if not track.all_ranks_local and not all(w.orphaned for w in track.job.workers)
    ]
    return max(jobs, key=lambda track: track.job.size, default=None)


def _subject(ports: Sequence[Port], predicate: str) -> str:
    names = list(dict.fromkeys(port.name for port in ports))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    listed = ", ".join(names[:_MOST_NAMED]) + more
    return f"{ports[0].kind or 'Network'} {listed} {agreeing(len(names), predicate)}"


def _finding(
    code: str,
    severity: Severity,
    summary: str,
    evidence: Sequence[str],
    cause: str,
    track: JobTrack | None,
    harm: float,
) -> Finding:
    lines = tuple(evidence[: MAX_EVIDENCE - 1])
    if track is None:
        return Finding(code, severity, summary, lines, cause, harm=harm)
    job = track.job
    lines += (f"the job spans nodes: {len(job.workers)} of its {job.size} ranks are here",)
    return Finding(
        code, severity, summary, lines, cause, job.job_id, affected_gpus=job.gpus, harm=harm
    )
