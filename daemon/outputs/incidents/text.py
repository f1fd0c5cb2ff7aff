"""A job's report and the node's, as plain text for a terminal or a file."""

import time
from collections.abc import Sequence

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import format_stacks, paragraph
from gpuwhy.text import capitalized, duration, named, printable, step_time

_ROWS = 10  # of a table in the node's report
_INCIDENTS = 20  # of a job
_BAR = 20  # characters for the fastest period
_STALE_SECONDS = 600
_RANK_TIME = {
    "computing": "computing",
    "waiting": "waiting or exchanging",
    "host_busy": "busy on the CPU",
    "idle": "idle",
}


def missing_history(report: Json) -> str:
    """Why a report may not be whole, which must be read before its figures. Empty if it is."""
    notes = []
    if report.get("history_saved") is False:
        why = f" ({printable(problem, 500)})" if (problem := report.get("history_problem")) else ""
        notes.append(
            f"History is not being saved{why}. What waits in the agent's memory is counted here, "
            "and is lost if the agent stops."
            if report["source"] == "agent"
            else f"History is not being saved{why}, so incidents and jobs may be missing."
        )
    if lost := report.get("history_lost_until"):
        notes.append(f"Some incidents or jobs up to {_moment(lost)} could not be saved.")
    return " ".join(notes)


def job_text(report: Json) -> str:
    """A Slurm job has a part for each of its steps, the first one first."""
    by_id = {incident["id"]: incident for incident in report["incidents"]}
    return "\n\n\n".join(
        _job(job, [by_id[name] for name in job["incident_ids"] if name in by_id])
        for job in reversed(report["jobs"])
    )


def _job(job: Json, incidents: Sequence[Json]) -> str:
    gpus = f" on {named('GPU', job['gpus'])}" if job["gpus"] else ""
    head = [
        printable(f"Job {job['job_id']}: {job['name']}, run by {job['user']}{gpus}", 400),
        _line(_span(job)),
        _line(f"{job['outcome'].upper()}. {job['ending']}"),
    ]
    if advice := job["advice"]:
        change = [_line(advice["problem"]), _line(advice["change"])]
    else:
        change = [_line("Nothing that gpuwhy saw.")]
    told = [line for incident in reversed(incidents[:_INCIDENTS]) for line in _incident(incident)]
    if len(incidents) > _INCIDENTS:
        told.insert(0, _line(f"{len(incidents) - _INCIDENTS} earlier ones are in --json."))
    return _sections(
        head,
        ["Speed", *_speed(job)] if job["gpus"] else [],
        ["Use of its GPUs", *_use(job)],
        ["Incidents", *(told or [_line("None.")])],
        ["Most worth changing", *change],
    )


def _speed(job: Json) -> list[str]:
    """In steps, or in backward passes if only those were timed."""
    periods, unit, count, each = job["periods"], "step", "step", "step_seconds"
    if not any(p[each] for p in periods) and any(p.get("backward_pass_seconds") for p in periods):
        unit, count, each = "backward pass", "backward_passes", "backward_pass_seconds"
    counts = [period.get(count) for period in periods]
    # The last pace stays in view while a job stands still.
    paces = [
        None if at and counts[at] == counts[at - 1] else period.get(each)
        for at, period in enumerate(periods)
    ]
    fastest = min(filter(None, paces), default=0)
    rows = [
        (
            _moment(period["since"]),
            "" if made is None else str(made),
            step_time(pace) if pace else f"no {unit}" if period.get(each) else "",
            "" if period["utilization"] is None else f"{period['utilization']:.0%}",
            "#" * max(round(_BAR * fastest / pace), 1) if pace else "",
        )
        for period, made, pace in zip(periods, counts, paces, strict=True)
    ]
    table = _table(("From", unit.capitalize(), f"A {unit}", "Utilisation", "Speed"), rows)
    return table + ([] if fastest else [_line("No step time was read from its output.")])


def _use(job: Json) -> list[str]:
    if not job["gpus"]:
        return [_line("It was not seen on a GPU.")]
    lines = [f"{_hours(job['gpu_hours'])} GPU-hours, of which {_hours(job['lost_gpu_hours'])} lost"]
    if job["utilization"] is not None:
        lines.append(f"Mean utilisation {job['utilization']:.0%}")
    if job["peak_memory_ratio"] is not None:
        lines.append(f"At most {job['peak_memory_ratio']:.0%} of a GPU's memory")
    shares = ((job["rank_time"].get(name, 0), words) for name, words in _RANK_TIME.items())
    if spent := [f"{share:.0%} {words}" for share, words in shares if share >= 0.005]:
        lines.append(f"Its ranks' time: {', '.join(spent)}")
    return [_line(line) for line in lines]


def _incident(incident: Json) -> list[str]:
    lost = incident["lost_gpu_hours"]
    cost = f"; {_hours(lost)} GPU-hours lost" if lost else ""
    details = [
        incident["summary"],
        f"{_span(incident)}{cost}. Blame: {incident['blame']}",
        *(f"- {line}" for line in incident["evidence"]),
        f"Next: {incident['remedy']}",
        *([f"Recording: {incident['recording']}"] if incident["recording"] else []),
    ]
    stacks = format_stacks(incident["stacks"][:1], incident["location"]).splitlines()
    return [
        _line(f"{incident['severity'].upper()} {incident['code']} ({incident['id']})"),
        *(paragraph(line, "    ", "      ") for line in details),
        *(f"  {line}" for line in stacks[:_ROWS]),
    ]


def node_text(report: Json) -> str:
    head = [
        printable(f"{report['hostname']}, since {_moment(report['since'])}"),
        _line(
            f"Jobs: {report['job_count']}, with {_hours(report['gpu_hours'])} GPU-hours. "
            f"Incidents: {report['incident_count']}, which lost {_hours(report['lost_gpu_hours'])}."
        ),
    ]
    if report["source"] != "agent":
        head.append(_line(f"No agent answered, so this is from {report['source']}"))

    def lost(title: str, key: str, **columns: str) -> list[str]:
        rows = [
            (
                _hours(row["lost_gpu_hours"]),
                str(row["incidents"]),
                *(row[c] or "-" for c in columns),
            )
            for row in report[key]
        ]
        return _titled(title, ("GPU-hours", "Incidents", *columns.values()), rows)

    failing = [
        (
            str(gpu["gpu"]),
            gpu["uuid"],
            _moment(gpu["last_seen"]),
            ", ".join(f"{count} {code}" for code, count in gpu["codes"].items()),
        )
        for gpu in report["failing_gpus"]
    ]
    incidents = [
        (_moment(one["since"]), _length(one), one["code"], printable(one["summary"], 70))
        for one in report["incidents"][:_ROWS]
    ]
    jobs = [
        (_moment(job["since"]), _length(job), job["job_id"], job["user"], job["outcome"])
        for job in report["jobs"][:_ROWS]
    ]
    return _sections(
        head,
        lost("Lost, by cause", "by_cause", code="Finding", cause_code="Cause", blame="Blame"),
        lost("Lost, by blame", "by_blame", blame="Blame"),
        lost("Lost, by user", "by_user", user="User"),
        _titled("GPUs that keep failing", ("GPU", "UUID", "Last", "Incidents"), failing),
        _titled("Latest incidents", ("Began", "Lasted", "Finding", "Summary"), incidents),
        _titled("Latest jobs", ("Began", "Lasted", "Job", "User", "Outcome"), jobs),
    )


def _titled(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    more = [_line(f"{len(rows) - _ROWS} more are in --json.")] if len(rows) > _ROWS else []
    return [title, *_table(headings, rows[:_ROWS]), *more] if rows else []


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Without the columns that are empty."""
    columns = [list(map(printable, c)) for c in zip(headings, *rows, strict=True) if any(c[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return [f"  {'  '.join(row)}".rstrip() for row in zip(*padded, strict=True)]


def _span(record: Json) -> str:
    start, seen = _moment(record["since"]), _moment(record["last_seen"])
    if record["until"] is None and time.time() - record["last_seen"] < _STALE_SECONDS:
        return f"Since {start} ({_length(record)})"
    unsure = record["interrupted"] or record["until"] is None
    return capitalized(f"from {start} to {seen}{' or later' * unsure} ({_length(record)})")


def _length(record: Json) -> str:
    length = duration(record["last_seen"] - record["since"])
    if record["interrupted"]:
        return f"at least {length}"
    return f"{length} so far" if record["until"] is None else length


def _moment(unix_time: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(unix_time))


def _hours(hours: float) -> str:
    return f"{hours:.1f}" if hours >= 1 else f"{hours:.2g}" if hours >= 0.0001 else "0"


def _line(text: str) -> str:
    return paragraph(text, "  ", "  ")


def _sections(*sections: Sequence[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
