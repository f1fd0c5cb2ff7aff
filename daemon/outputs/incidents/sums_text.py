"""The report of an agent's node or the hub's fleet, as plain text."""

from collections.abc import Sequence

from gpuwhy.daemon.outputs.incidents.jobs_text import HEADINGS, job_row
from gpuwhy.daemon.outputs.incidents.layout import (
    began,
    hours,
    length,
    line,
    moment,
    sections,
    table,
)
from gpuwhy.daemon.outputs.incidents.run_name import run_name
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.text import listed, printable

_ROWS = 10  # of a table
_UNUSED = {"held_gpu_hours": "Held", "allocated_gpu_hours": "Allocated"}


def node_text(report: Json) -> str:
    """Of the fleet, if the hub has answered."""
    head = [
        printable(f"{report['hostname']}, since {moment(report['since'])}"),
        line(
            f"Jobs: {report['job_count']}, with {hours(report['gpu_hours'])} GPU-hours. "
            f"Incidents: {report['incident_count']}, which lost {hours(report['lost_gpu_hours'])}."
        ),
    ]
    if report.get("fleet"):
        head[0] = f"The fleet, as seen by the hub on {head[0]}"
    if report.get("unused"):
        held, allocated = (hours(report[name]) for name in _UNUSED)
        head.append(
            line(
                f"Unused besides: {held} GPU-hours held by a process that did no work, and "
                f"{allocated} allocated to a job that had no process on the GPU."
            )
        )
    if report["source"] not in ("agent", "hub"):
        head.append(line(f"No agent answered, so this is from {report['source']}"))
    incidents = [
        (began(i), length(i), i["code"], _nodes(i), printable(i["summary"], 70))
        for i in report["incidents"][:_ROWS]
    ]
    latest = {job["job_id"]: job for job in reversed(report["jobs"])}  # which its id alone names
    jobs = [
        job_row(job, job["job_id"] if latest[job["job_id"]] is job else run_name(job))
        for job in report["jobs"][:_ROWS]
    ]
    causes = {"code": "Finding", "cause_code": "Cause", "blame": "Blame"}
    return sections(
        head,
        _lost("Lost, by cause", report["by_cause"], causes),
        _lost("Lost, by blame", report["by_blame"], {"blame": "Blame"}),
        _by_owner(report["by_user"], "user"),
        *(_by_owner(report.get(f"by_{name}", []), name) for name in ("account", "namespace")),
        _failing_nodes(report.get("failing_nodes", [])),
        _failing_gpus(report["failing_gpus"]),
        _unused(report.get("unused", [])),
        _titled("Latest incidents", ("Began", "Lasted", "Finding", "Node", "Summary"), incidents),
        _titled("Latest jobs", HEADINGS, jobs),
    )


def _lost(title: str, sums: Sequence[Json], columns: dict[str, str]) -> list[str]:
    rows = [(*_cost(row), *(row[name] or "-" for name in columns)) for row in sums]
    return _titled(title, ("GPU-hours", "Incidents", *columns.values()), rows)


def _by_owner(sums: Sequence[Json], name: str) -> list[str]:
    """Where Slurm or Kubernetes is not in use, no job has an account or a namespace."""
    if name != "user" and not any(row[name] for row in sums):
        return []
    if not any(row.get(kind) for row in sums for kind in _UNUSED):
        return _lost(f"Lost, by {name}", sums, {name: name.capitalize()})
    rows = [(*_cost(row), *(hours(row[k]) for k in _UNUSED), row[name] or "-") for row in sums]
    headings = ("Lost", "Incidents", *_UNUSED.values(), name.capitalize())
    return _titled(f"GPU-hours lost and unused, by {name}", headings, rows)


def _cost(row: Json) -> tuple[str, str]:
    return hours(row["lost_gpu_hours"]), str(row["incidents"])


def _failing_nodes(nodes: Sequence[Json]) -> list[str]:
    rows = [
        (
            n["node"],
            str(n["failures"]),
            hours(n["lost_gpu_hours"]),
            moment(n["last_seen"]),
            _codes(n),
        )
        for n in nodes
    ]
    headings = ("Node", "Failures", "GPU-hours", "Last", "Findings")
    return _titled("Nodes that keep failing", headings, rows)


def _failing_gpus(gpus: Sequence[Json]) -> list[str]:
    rows = [
        (gpu.get("node") or "", str(gpu["gpu"]), gpu["uuid"], moment(gpu["last_seen"]), _codes(gpu))
        for gpu in gpus
    ]
    return _titled("GPUs that keep failing", ("Node", "GPU", "UUID", "Last", "Incidents"), rows)


def _unused(jobs: Sequence[Json]) -> list[str]:
    rows = [
        (
            *(hours(job[kind]) for kind in _UNUSED),
            moment(job["last_seen"]),
            job["job_id"],
            job["user"],
            job["node"] + f" and {job['node_count'] - 1} more" * (job["node_count"] > 1),
        )
        for job in jobs
    ]
    headings = (*_UNUSED.values(), "Last", "Job", "User", "Nodes")
    return _titled("GPU-hours unused, by job", headings, rows)


def _codes(failing: Json) -> str:
    return ", ".join(f"{count} {code}" for code, count in failing["codes"].items())


def _nodes(record: Json) -> str:
    return listed(record.get("nodes", ()))


def _titled(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    more = [line(f"{len(rows) - _ROWS} more are in --json.")] if len(rows) > _ROWS else []
    return [title, *table(headings, rows[:_ROWS]), *more] if rows else []
