"""The breakdowns that the hub holds, each made from the latest profiles of a job's nodes."""

import json

from gpuwhy.daemon.cli import gains
from gpuwhy.daemon.cli.cluster.doubts import doubts, hidden, nodes, print_notes
from gpuwhy.daemon.outputs.breakdown_text import breakdown_text
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import heading, paragraph
from gpuwhy.errors import COULD_NOT_RUN, UserError
from gpuwhy.text import duration

_MOST_IN_FULL = 3


def tell_profiles(answer: Json, named: bool, as_json: bool) -> int:
    """Of the job that was `named`, or else of those with most to gain. Returns the exit status."""
    unsure, notice = doubts(answer, of_findings=False), hidden(answer, "profile")
    jobs = [job for job in answer["jobs"] if job["running"] or named]
    profiled = [_report(answer, job) for job in jobs if job["profile"]]
    profiled.sort(key=lambda one: (not gains.can_gain(one), -(one["best_speedup"] or 1)))
    unprofiled = [_about(job) | {"reason": _why_not(job)} for job in jobs if not job["profile"]]
    if not profiled:
        why = [*unsure, *(one["reason"] for one in unprofiled), "it knows of no running job"]
        raise UserError(f"the hub has no profile: {why[0]}")
    if as_json:
        rest = {"unprofiled": unprofiled, "doubts": unsure, "hidden": notice or None}
        print(json.dumps({"jobs": profiled} | rest, indent=1))
    else:
        shown = profiled if named else profiled[:_MOST_IN_FULL]
        texts = list(map(_text, shown))
        if named:
            texts += (paragraph(f"Job {one['job_id']}: {one['reason']}") for one in unprofiled)
        elif more := answer["job_count"] - len(shown):
            texts.append(paragraph(f"… and {more} more; name one, as `gpuwhy top` shows it."))
        print("\n\n".join(texts))
        print_notes(unsure, notice)
    return COULD_NOT_RUN if unsure else 0


def _about(job: Json) -> Json:
    return {key: job[key] for key in ("job_id", "name", "user", "size", "nodes")}


def _why_not(job: Json) -> str:
    return str(job["unprofiled"] or "the agents take one once a job has run steadily for a minute")


def _report(answer: Json, job: Json) -> Json:
    profile = job["profile"]
    age = round(max(answer["time"] - profile["time"], 0), 1)
    stepping = gains.is_stepping(answer, job)
    return {**_about(job), **profile, "age_seconds": age, "stepping": stepping}


def _text(report: Json) -> str:
    size = f"{report['size']} rank{'s' * (report['size'] > 1)} on {nodes(report['nodes'])}"
    since = "" if report["stepping"] else " Since then it has stopped: see `gpuwhy doctor`."
    # The public view has a profile's figures, and none of its sentences.
    verdict = report["verdict"] or f"It {'is ' * (not gains.can_gain(report))}{gains.gain(report)}."
    return "\n".join(
        [
            heading(f"Job {report['job_id']}: {report['name']} of {report['user']}"),
            paragraph(f"{size}; profiled {duration(report['age_seconds'])} ago.{since}"),
            "",
            breakdown_text(report | {"verdict": verdict}),
        ]
    )
