"""A job's report, as plain text for a terminal or a file."""

import math
import time
from bisect import bisect_left
from collections.abc import Sequence

from gpuwhy.daemon.outputs.breakdown_text import breakdown_text
from gpuwhy.daemon.outputs.incidents.job import PERIOD_FIELDS, paces
from gpuwhy.daemon.outputs.incidents.layout import (
    began,
    goes_on,
    hours,
    length,
    line,
    moment,
    sections,
    table,
)
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import format_stacks, paragraph
from gpuwhy.model.progress import Unit
from gpuwhy.model.stacks import Frame
from gpuwhy.text import (
    byte_size,
    capitalized,
    duration,
    listed,
    loss_text,
    named,
    printable,
    step_time,
)

_STACK_LINES = 10
_INCIDENTS = 20  # of a job
_BAR = 20  # characters for the fastest period
_STALE_SECONDS = 600
_ROUNDING = 0.1  # seconds, of a curve's times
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
        notes.append(f"Some incidents or jobs up to {moment(lost)} could not be saved.")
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
    if nodes := job.get("nodes"):
        gpus = (
            f"{gpus} of {nodes[0]}" if gpus else f" on {job['gpu_count']} GPUs of {listed(nodes)}"
        )
    head = [
        printable(f"Job {job['job_id']}: {job['name']}, run by {job['user']}{gpus}", 400),
        line(_span(job)),
        line(f"{job['outcome'].upper()}. {job['ending']}"),
        *map(line, _last_figures(job["progress"] or {})),
    ]
    told = [text for incident in reversed(incidents[:_INCIDENTS]) for text in _incident(incident)]
    if len(incidents) > _INCIDENTS:
        told.insert(0, line(f"{len(incidents) - _INCIDENTS} earlier ones are in --json."))
    return sections(
        head,
        ["Speed", *_speed(job)] if _had_gpus(job) else [],
        _profile("Where its time went", job["profile"], job),
        _profile("Where it went of late", job["latest_profile"], job),
        ["Use of its GPUs", *_use(job)],
        ["Incidents", *(told or [line("None.")])],
        ["Most worth changing", *map(line, last_advice(job))],
    )


def last_loss(progress: Json) -> str:
    """Empty if it is not known."""
    loss = math.nan if progress.get("diverged") else progress.get("loss")
    return "" if loss is None else loss_text(loss)


def _last_figures(progress: Json) -> list[str]:
    step, total, loss = progress.get("step"), progress.get("total"), last_loss(progress)
    of_step = "" if step is None else f"last step {step}" + f" of {total}" * bool(total)
    text = ", ".join(filter(None, [of_step, loss and f"last loss {loss}"]))
    return [capitalized(text)] if text else []


def _had_gpus(job: Json) -> bool:
    return bool(job["gpus"] or job.get("gpu_count"))


def last_advice(job: Json) -> list[str]:
    """The problem most worth mending and the change, or why there is none."""
    advice = job["advice"]
    return [advice["problem"], advice["change"]] if advice else [job["why_no_advice"]]


def _profile(title: str, profile: Json | None, job: Json) -> list[str]:
    """Without what the report says at its end."""
    if not profile or job.get("hidden"):
        return []
    last_words, shown = " ".join(last_advice(job)), dict(profile)
    if profile["advice"] in last_words:
        shown["advice"] = ""
    if profile["exchange"] and profile["exchange"]["summary"] in last_words:
        shown["exchange"] = None
    return [f"{title} ({duration(profile['held_seconds'])})", breakdown_text(shown, indent="  ")]


def _speed(job: Json) -> list[str]:
    """In steps, or in backward passes if only those were timed."""
    periods = job["periods"]
    timed = (name for name, (_, each) in PERIOD_FIELDS.items() if any(p.get(each) for p in periods))
    unit: Unit = next(timed, "step")
    count, each = PERIOD_FIELDS[unit]
    counts, times = [period.get(count) for period in periods], paces(periods, unit)
    fastest = min(filter(None, times), default=0)
    rows = [
        (
            moment(period["since"]),
            "" if made is None else str(made),
            step_time(pace) if pace else f"no {unit}" if period.get(each) else "",
            loss,
            "" if period["utilization"] is None else f"{period['utilization']:.0%}",
            "#" * max(round(_BAR * fastest / pace), 1) if pace else "",
        )
        for period, made, pace, loss in zip(periods, counts, times, _losses(job), strict=True)
    ]
    shown = table(("From", unit.capitalize(), f"A {unit}", "Loss", "Utilisation", "Speed"), rows)
    return shown + ([] if fastest else [line("No step time was read from its output.")])


def _losses(job: Json) -> list[str]:
    """The last one of each period."""
    starts = [period["since"] - job["since"] for period in job["periods"]]
    losses = [""] * len(starts)
    if starts and (curve := job.get("curve")):
        for at, loss, bad in zip(curve["seconds"], curve["loss"], curve["diverged"], strict=True):
            period = max(bisect_left(starts, at - _ROUNDING) - 1, 0)
            losses[period] = last_loss({"loss": loss, "diverged": bad})
    return losses


def _use(job: Json) -> list[str]:
    if not _had_gpus(job):
        return [line("It was not seen on a GPU.")]
    lines = [f"{hours(job['gpu_hours'])} GPU-hours, of which {hours(job['lost_gpu_hours'])} lost"]
    if held := job.get("held_gpu_hours"):
        lines.append(f"For {hours(held)} of them it held a GPU that did no work")
    if spare := job.get("allocated_gpu_hours"):
        lines.append(f"{hours(spare)} more were allocated to it, on GPUs where it had no process")
    if job["utilization"] is not None:
        lines.append(f"Mean utilisation {job['utilization']:.0%}")
    if job["peak_memory_ratio"] is not None:
        lines.append(f"At most {job['peak_memory_ratio']:.0%} of a GPU's memory")
    if peak := job.get("peak_host_memory_bytes"):
        lines.append(f"At most {byte_size(peak)} of host memory")
    shares = ((job["rank_time"].get(name, 0), words) for name, words in _RANK_TIME.items())
    spent = [f"{share:.0%} {words}" for share, words in shares if share >= 0.005]
    if spent and not job["profile"]:  # which tells it better
        lines.append(f"Its ranks' time: {', '.join(spent)}")
    return [line(text) for text in lines]


def _incident(incident: Json) -> list[str]:
    lost = incident["lost_gpu_hours"]
    cost = f"; {hours(lost)} GPU-hours lost" if lost else ""
    details = [
        incident["summary"],
        f"{_span(incident)}{cost}. Blame: {incident['blame']}",
        *([f"Node: {listed(incident['nodes'])}"] if incident.get("nodes") else []),
        *(f"- {text}" for text in incident["evidence"]),
        *([f"Line: {Frame(**incident['location']).place}"] if incident["location"] else []),
        f"Next: {incident['remedy']}",
        *([f"Recording: {incident['recording']}"] if incident["recording"] else []),
    ]
    stacks = format_stacks(incident["stacks"][:1], incident["location"]).splitlines()
    return [
        line(f"{incident['severity'].upper()} {incident['code']} ({incident['id']})"),
        *(paragraph(text, "    ", "      ") for text in details),
        *(f"  {text}" for text in stacks[:_STACK_LINES]),
    ]


def _span(record: Json) -> str:
    start, seen = began(record), moment(record["last_seen"])
    if goes_on(record) and time.time() - record["last_seen"] < _STALE_SECONDS:
        return f"Since {start} ({length(record)})"
    unsure = record["interrupted"] or goes_on(record)
    return capitalized(f"from {start} to {seen}{' or later' * unsure} ({length(record)})")
