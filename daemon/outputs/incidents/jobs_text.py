"""A list of jobs, as plain text."""

from collections.abc import Sequence

from gpuwhy.daemon.outputs.incidents.layout import length, line, moment, table
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.text import listed, printable

HEADINGS = ("Ended", "Lasted", "Job", "User", "Name", "GPUs", "Outcome", "Nodes")
_WIDEST_NAME = 24


def jobs_text(report: Json) -> str:
    """Each under the name that `gpuwhy report` takes for that very run."""
    if not (jobs := report["jobs"]):
        return "No job on record matches." if report["search"] else "No job is on record."
    more = [line("Earlier ones match too: add a word, or --json for more.")] * report["more"]
    return "\n".join([*table(HEADINGS, [job_row(job, job["run_name"]) for job in jobs]), *more])


def job_row(job: Json, name: str) -> Sequence[str]:
    return (
        "after " * job["interrupted"] + moment(job["until"]) if job["until"] else "",
        length(job),
        name,
        job["user"],
        printable(job["name"], _WIDEST_NAME),
        str(job["gpu_count"]),
        job["outcome"],
        listed(job["nodes"]),
    )
