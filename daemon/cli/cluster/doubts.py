"""What keeps an answer about whole jobs from being an all-clear, and what its reader can't see."""

import shlex
from collections.abc import Iterator, Sequence

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import paragraph
from gpuwhy.errors import UserError
from gpuwhy.model.jobs import slurm_number
from gpuwhy.text import agreeing, duration, listed, printable

_STUCK_SECONDS = 60
_MOST_JOBS = 3


def hub_doubts(answer: Json) -> list[str]:
    """Of the hub itself. Each is a clause."""
    coverage = answer["coverage"]
    if answer.get("age_seconds", 0) > _STUCK_SECONDS:
        return [f"the hub has judged nothing for {duration(answer['age_seconds'])}"]
    if answer["warming_up"]:
        return ["the hub is warming up: it has had no answer from Prometheus since it started"]
    if not coverage["current"]:
        return ["the hub is cut off from Prometheus, so it may miss nodes, jobs and their troubles"]
    return []


def doubts(answer: Json, of_findings: bool = True) -> list[str]:
    """Each is a clause. With any, to have no finding does not mean that all is well.

    Only findings take some minutes of history; stacks and profiles do not.
    """
    return [*hub_doubts(answer), *_of_nodes(answer, of_findings)]


def _of_nodes(answer: Json, of_findings: bool) -> Iterator[str]:
    coverage = answer["coverage"]
    if not (coverage["node_count"] or hub_doubts(answer)):
        yield "Prometheus names no agent to the hub"
    for one in coverage["unread"]:
        yield f"{nodes(one['nodes'])} could not be read: {one['problem']}"
    if of_findings and (young := coverage["warming_up"]):
        yield f"{nodes(young)} {agreeing(len(young), 'has')} been watched for too short a time"
    unheard = [job for job in answer["jobs"] if job["running"] and job["unheard_ranks"]]
    why = "" if coverage["unread"] else ": they have not started, or their node has no agent"
    for job in unheard[:_MOST_JOBS]:
        count = f"{job['unheard_ranks']} of the {job['size']} ranks"
        yield f"no node reports {count} of job {job['job_id']}{why}"
    if more := len(unheard[_MOST_JOBS:]):
        yield f"no node reports some ranks of {more} more jobs"


def nodes(names: Sequence[str]) -> str:
    return f"node{'s' * (len(names) > 1)} {listed(names)}"


class UnknownJob(UserError):
    """The hub answers, and has no such job."""


class JobWithoutProcess(UnknownJob):
    """The scheduler has given it GPUs, and it has used none."""


def unused(answer: Json) -> str:
    """As a clause. Empty if the job that was named uses all its GPUs."""
    count, seconds = answer["coverage"]["unused_gpus"], answer["coverage"]["unused_seconds"]
    if not count:
        return ""
    return f"{count} of its GPUs {agreeing(count, 'has')} done no work for {duration(seconds)}"


def require_job(answer: Json, job: str | None, source: object) -> None:
    """Raises unless something is known of the job that was named."""
    if not job or answer["jobs"] or answer["findings"] or answer["coverage"]["unread"]:
        return
    name = printable(job, 80)
    if doubt := hub_doubts(answer):
        raise UserError(f"{source} can't say whether job '{name}' runs: {doubt[0]}")
    if idle := unused(answer):
        raise JobWithoutProcess(f"job '{name}' has no process on a GPU, and {idle}")
    raise UnknownJob(
        f"{source} knows no job '{name}' that runs on a GPU, or has just ended; `gpuwhy top` "
        f"lists the jobs, and `gpuwhy report {shlex.quote(name)}` shows a past one"
    )


def hidden(answer: Json, command: str) -> str:
    """How to get what the public view leaves out. Empty if the reader has all of it."""
    records = [*answer["jobs"], *answer["findings"]]
    withheld = any(one.get("hidden") for one in records)
    if not (withheld or answer["coverage"]["public_only"]):
        return ""
    numbers = {slurm_number(job["job_id"]) for job in answer["jobs"]}
    way = f"`gpuwhy {command} --no-hub` on one of its nodes"
    if command != "profile" and all(numbers) and numbers:
        number = min(numbers) if len(numbers) == 1 else "JOB"
        way = f"`gpuwhy {command} {number} --no-hub`, which asks its nodes through Slurm"
    if answer["coverage"]["public_only"]:
        why, also = "the hub has no password for the agents", ""
    else:
        why = "the hub does not know them to be yours"
        also = "; an operator puts a password of the hub's in its URL"
    return (
        f"Of jobs this shows only what /metrics holds, with no folder, function, stack or log "
        f"text, as {why}. A job's owner gets the rest with {way}{also}."
    )


def print_notes(unsure: Sequence[str], notice: str = "") -> None:
    """Under a command's text: its doubts, and what is hidden."""
    for note in filter(None, [*(f"Incomplete: {doubt}." for doubt in unsure), notice]):
        print(f"\n{paragraph(note, '', '  ')}")
