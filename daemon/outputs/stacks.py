"""Where a job's ranks stand, as JSON and as text, the same for one node and for a whole job."""

from collections.abc import Sequence
from dataclasses import asdict

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import format_stacks, heading, paragraph
from gpuwhy.daemon.outputs.wait_graph import wait_graph_json, wait_rows
from gpuwhy.diagnosis.job.graph import without
from gpuwhy.diagnosis.rules.waits.drawing import wait_graph
from gpuwhy.diagnosis.rules.waits.evidence import of_records
from gpuwhy.diagnosis.rules.waits.wording import cause_of, phrase_of, stack_groups
from gpuwhy.diagnosis.sources import unread_remedy
from gpuwhy.model.jobs import Job
from gpuwhy.model.ranks import JobAnalysis, RankStatus
from gpuwhy.model.stacks import StackGroup, own_frame
from gpuwhy.text import capitalized, named, on_nodes

_MOST_SHOWN = 5  # stacks of a job on several nodes: of ranks that wait, and of those that don't


def stacks_json(job: Job, found: JobAnalysis) -> Json:
    """The ranks that are waited for come first, and those that wait last."""
    ranks = [*found.culprits, *without(found.ranks, found.culprits)]
    waiting = [rank for rank in ranks if rank.state == "in_collective"]
    groups = stack_groups(without(ranks, waiting), waiting, 2 * len(ranks))
    members = _Members(found.ranks)
    return {
        "job_id": job.job_id,
        "name": job.name,
        "user": job.user,
        "waits": of_records(found),
        "wait_graph": wait_graph_json(wait_graph(found)),
        "stacks": [_group_json(group, members.of(group)) for group in groups],
        "unread": [
            {"pid": _shown(rank.worker.pid), "rank": rank.rank, "node": rank.node, "reason": why}
            for rank in found.ranks
            if (why := _why_unread(rank))
        ],
    }


class _Members:
    """Finds a group's ranks. Two nodes can have one PID, and not every launcher gives ranks."""

    def __init__(self, ranks: Sequence[RankStatus]) -> None:
        self._by_rank = {rank.rank: rank for rank in ranks}
        self._by_pid = {rank.worker.pid: rank for rank in ranks}

    def of(self, group: StackGroup) -> list[RankStatus]:
        by_pid = [self._by_pid[pid] for pid in group.pids if pid in self._by_pid]
        return [self._by_rank[rank] for rank in group.ranks] or by_pid


def _group_json(group: StackGroup, members: Sequence[RankStatus]) -> Json:
    """One sample can't tell what a running process is at."""
    rank = next((one for one in members if one.frames == group.frames), None)  # or else a child's
    asleep = rank and rank.stack and rank.stack.state != "R" and not group.waiting
    known = rank and asleep and cause_of(rank) not in ("rank_stuck", "rank_working")
    location = own_frame(group.frames)
    return {
        "ranks": list(group.ranks),
        "pids": list(filter(_shown, group.pids)),
        "nodes": sorted({one.node for one in members} - {""}),
        "waiting": group.waiting,
        "frames": list(map(asdict, group.frames)),
        "child": rank is None,
        "doing": phrase_of(rank).rstrip(",") if rank and known else "",
        "location": location and asdict(location),
    }


def _shown(pid: int) -> int | None:
    """The public view has negative stand-ins."""
    return pid if pid > 0 else None


def _why_unread(rank: RankStatus) -> str:
    if rank.stack and rank.stack.unread:
        return unread_remedy(rank.stack)
    if rank.frames or not rank.node:
        return ""
    return "exited" if rank.state == "exited" else "not sampled; the node has seen no stall"


def stacks_text(report: Json) -> str:
    title = report["job_id"] and heading(
        f"Job {report['job_id']}: {report['name']} of {report['user']}"
    )
    groups = shown = report["stacks"]
    if any(group["nodes"] for group in groups):
        waiting = sorted((g for g in groups if g["waiting"]), key=lambda g: -len(g["ranks"]))
        shown = [g for g in groups if not g["waiting"]][:_MOST_SHOWN] + waiting[:_MOST_SHOWN]
    more = len(groups) - len(shown)
    notes = [f"… and {more} more stacks; --json lists them"] * bool(more) + _unread(report)
    lines = [
        title,
        *_waits(report),
        format_stacks(shown),
        *(paragraph(note, "  ", "    ") for note in notes),
    ]
    return "\n".join(filter(None, lines))


def _waits(report: Json) -> list[str]:
    """There is no graph while it is too early to say who holds up whom, or from an older hub."""
    if not (graph := report.get("wait_graph")):
        return [paragraph(capitalized(line), "  ", "    ") for line in report["waits"]]
    return wait_lines(graph)


def wait_lines(graph: Json) -> list[str]:
    rows = (paragraph(row.text, f"    {row.first}", f"    {row.rest}") for row in wait_rows(graph))
    return ["  Who waits for whom:", *rows]


def _unread(report: Json) -> list[str]:
    alike: dict[str, list[Json]] = {}
    for one in report["unread"]:
        alike.setdefault(one["reason"], []).append(one)
    return [f"{_who(same)}: {reason}" for reason, same in list(alike.items())[: 2 * _MOST_SHOWN]]


def _who(unread: Sequence[Json]) -> str:
    ranks = [one["rank"] for one in unread if one["rank"] is not None and one["node"]]
    pids = [one["pid"] for one in unread if one["pid"]]
    who = named("Rank", ranks) if ranks else named("PID", pids) if pids else "Processes"
    return who + on_nodes(one["node"] for one in unread)
