"""What each message says. The title is for a lock screen, and the least needed text comes last."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.clock import moment
from gpuwhy.daemon.outputs.notifications.outbox import Incident, Kind, Message, SeenJob
from gpuwhy.daemon.outputs.notifications.plain_text import plain
from gpuwhy.daemon.outputs.report import hostname, last_sign, true_start
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.config import load_web_config
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, remedy
from gpuwhy.errors import UserError
from gpuwhy.model.findings import SEVERITIES, Finding, JobStatus
from gpuwhy.model.jobs import Job
from gpuwhy.text import duration, named

MOST_LISTED = 30  # in a digest
_NAME = 40  # characters
_LOCK_SCREEN = 190


def job_label(job: Job) -> str:
    return plain(job.name or job.job_id, _NAME)


def headline(state: State, finding: Finding, job: Job | None) -> str:
    """`node7, job train.py, rank 3, GPU 3, data.py:88: A job hangs`."""
    parts = [
        _node(state),
        finding.job_id and f"job {job_label(job) if job else plain(finding.job_id, _NAME)}",
        named("rank", finding.ranks) if finding.ranks else "",
        plain(finding.location.place, _NAME) if finding.location else "",
        named("GPU", finding.gpus) if finding.gpus else "",
    ]
    return f"{', '.join(filter(None, parts))}: {FINDINGS[finding.code].title}"


def opened(
    state: State, kind: Kind, incident: Incident, finding: Finding, job: Job | None
) -> Message:
    cause = CAUSES[finding.cause]
    facts = [
        finding.code,
        f"blame: {cause.blame}",
        finding.job_id and f"job {plain(finding.job_id)}",
        f"user {plain(job.user)}" if job and job.user else "",
        f"since {moment(true_start(state, finding))}",
    ]
    lines = [
        f"{incident.summary}.",
        ", ".join(filter(None, facts)),
        link(state, finding.id),
        f"Next: {remedy(replace(finding, advice=plain(finding.advice, 600)))}",
        "Evidence:" * bool(finding.evidence),
        *(f"- {plain(line)}" for line in finding.evidence),
        f"Why: {cause.explanation}",
    ]
    word = finding.severity.capitalize() if kind == "opened" else f"Now {finding.severity}"
    return _message(kind, finding, f"{word}: {incident.headline}", lines, incident.id)


def ended(
    state: State, incident: Incident, job: JobStatus | None, cleared: Finding | None
) -> Message:
    """Without `cleared`, the agent was not running when it ended."""
    end = last_sign(state, cleared) if cleared else state.snapshot.wall_time
    length = duration(seconds := max(end - incident.since, 0))
    word, outcome = "Over", f"It is over, after {length}."
    if seconds < 1:  # a crash, say
        outcome = f"It happened at {moment(incident.since)}."
    if not cleared:
        outcome = f"It began {length} ago, and gpuwhy has not seen it since the agent restarted."
    if incident.job_id and not (job and job.running):
        word, outcome = "Closed", f"The job is not running. {outcome}"
    elif not cleared and incident.code == "job_slowdown":
        word = "Unknown"
        outcome = "The agent restarted and forgot the job's usual pace, so it may still be slow."
    lines = [outcome, f"It was: {incident.summary}.", link(state, incident.finding_id)]
    return _message("ended", None, f"{word}: {incident.headline}", lines, incident.id)


def finished(state: State, job_id: str, job: SeenJob, status: JobStatus | None) -> Message:
    """It says "finished" only with something to go by."""
    word, how = "Ended", "It ended while the agent was not running, so how is unknown."
    pace = status.pace if status else None
    if status and any(end.status == 0 for end in status.job.exits):
        word, how = "Finished", "It exited with status 0."
    elif pace and pace.step and pace.total and pace.step < 0.9 * pace.total:
        # A kill leaves nothing in the output. The margin is for jobs that log every few steps.
        how = f"It stopped short of its {pace.total} steps. Its exit status could not be read."
    elif status and status.log_files:
        word, how = "Finished", "Its output shows no failure. Its exit status could not be read."
    elif status:
        how = "No failure was seen, but gpuwhy could not read its output or its exit status."
    lines = [
        how,
        f"Its last step was {pace.step}." if pace and pace.step is not None else "",
        f"job {plain(job_id)}, user {plain(job.user)}, at {moment(state.snapshot.wall_time)}",
    ]
    return _message("finished", None, f"{word}: {_node(state)}, job {job.label}", lines, job_id)


def digest(state: State, messages: Sequence[Message]) -> Message:
    """One message in place of many. What is still open comes first, the worst at the top."""
    over = {message.incident for message in messages if message.kind == "ended"}
    ordered = sorted(messages, key=lambda m: (m.incident in over, SEVERITIES.index(m.severity)))
    counts = Counter(message.kind for message in messages)
    title = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    lines = [link(state, ""), *(f"- {message.title}" for message in ordered[:MOST_LISTED])]
    if len(ordered) > MOST_LISTED:
        lines.append(f"and {len(ordered) - MOST_LISTED} more: `gpuwhy report` lists them")
    kind: Kind = "ended" if set(counts) == {"ended"} else "opened"
    body = "\n".join(filter(None, lines))
    return Message(kind, ordered[0].severity, f"Digest: {_node(state)}: {title}", body)


def link(state: State, finding_id: str) -> str:
    """To the status page, if there is one."""
    if state.config.external_url:
        return f"{state.config.external_url}/{finding_id and '#'}{finding_id}"
    host, port = state.config.listen
    try:
        secure = load_web_config(state.config.web_config_file).tls is not None
    except UserError:
        secure = True
    address = Address(hostname(state) if host in ("", "0.0.0.0", "::") else host, port)
    return f"http{'s' * secure}://{address}/{finding_id and '#'}{finding_id}" if port else ""


def _message(
    kind: Kind, finding: Finding | None, title: str, lines: Sequence[str], incident: str
) -> Message:
    severity = finding.severity if finding else "info"
    return Message(kind, severity, title[:_LOCK_SCREEN], "\n".join(filter(None, lines)), incident)


def _node(state: State) -> str:
    return hostname(state).partition(".")[0]
