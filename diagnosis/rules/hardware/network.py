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
    gigabits: Annotated[float, "the least speed, in Gb/s, of a port that `ports` counts"] = 0,
) -> Iterator[Finding]:
    known = view.network.ports
    down, slowed = [p for p in known if p.went_down], [p for p in known if p.slowed]
    evidence = [describe_down(port) for port in down]
    evidence += (f"{p.name} runs at {p.gigabits:g} of {p.best_gigabits:g} Gb/s" for p in slowed)
    up = [port for port in known if port.was_up and not port.went_down]
    unused = [port for port in known if port.up is False]
    never_up = [f"{port.name} has not been up since boot" for port in unused]
    if gigabits:
        counted = sum((port.best_gigabits or 0) >= gigabits for port in up)
    else:
        counted = _counted(up, unused, ports)
    if down:
        cause, summary = "port_down", _subject(down, "is down")
    elif counted < ports and _ports_were_read(view):
        cause, summary = "port_down", f"Only {counted} of {ports:g} network ports are up"
        summary += f" at {gigabits:g} Gb/s" * bool(gigabits)
        if others := len(up) - counted:
            evidence.append(f"not counted, as they are slower or of another kind: {others} more")
        evidence += never_up
        evidence.append(f"`diagnosis.thresholds.network_down.ports` asks for {ports:g}")
    elif slowed:
        cause, summary = "port_slow", _subject(slowed, "runs below full speed")
    elif not gigabits and (doubtful := _may_be_for_compute(up, unused, ports)):
        summary = f"{_subject(doubtful, 'is down')}, and may be meant for compute"
        evidence.append(f"`ports` asks for {ports:g}, which only other ports make up")
        yield _finding(
            "network_down", "warning", summary, evidence + never_up, "port_in_doubt", None, 1
        )
        return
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


def _sets(up: Sequence[Port]) -> list[list[Port]]:
    """The ports by make and speed. First come those that together carry most."""
    sets: dict[tuple[tuple[str, str], float], list[Port]] = {}
    for port in up:
        sets.setdefault((port.make, _speed(port)), []).append(port)
    return sorted(sets.values(), key=lambda like: (-sum(map(_speed, like)), -len(like)))


def _speed(port: Port) -> float:
    return port.best_gigabits or 0


def _is_full_set(count: float) -> bool:
    """Compute ports come in twos, fours, eights and so on, as GPUs do."""
    return int(count).bit_count() == 1


def _counted(up: Sequence[Port], down: Sequence[Port], asked: float) -> int:
    """How many of the ports that are `up` count towards `asked`, where no speed is given.

    The compute ports are taken to be the like ones that together carry most. Slower ones count
    only where the number plainly includes them: beside a full set of compute ports.
    """
    if not (sets := _sets(up)):
        return 0
    first, compute = sets[0][0], len(sets[0])
    if _is_full_set(asked) and compute + sum(port.make == first.make for port in down) >= asked:
        return compute
    if (_is_full_set(compute) and asked in set(accumulate(map(len, sets)))) or asked > len(up):
        return len(up)
    return sum(_speed(port) >= _speed(first) for port in up)


def _may_be_for_compute(up: Sequence[Port], down: Sequence[Port], asked: float) -> list[Port]:
    """Ports that are down, of a better make than those counted, and enough to be the ones meant.

    They look the same as spare ports without a cable, and show no speed while they are down.
    """
    if not (asked and up):
        return []
    first = _sets(up)[0][0]

    def is_rival(port: Port) -> bool:
        speeds = [_speed(other) for other in up if other.make == port.make]
        better = max(speeds) > _speed(first) if speeds else port.kind == "InfiniBand"
        fitted = len(speeds) + sum(other.make == port.make for other in down)
        return better and len(speeds) < asked <= fitted

    return [port for port in down if port.make != first.make and is_rival(port)]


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
