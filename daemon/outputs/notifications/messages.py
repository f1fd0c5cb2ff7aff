"""What each message says. The news comes first, for a lock screen, and the least needed last."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlencode

from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.clock import moment
from gpuwhy.daemon.outputs.incidents.run_name import RunName
from gpuwhy.daemon.outputs.index import node_names
from gpuwhy.daemon.outputs.notifications.outbox import Incident, Kind, Message, SeenJob
from gpuwhy.daemon.outputs.notifications.plain_text import quoted
from gpuwhy.daemon.outputs.report import hostname, last_sign, true_start, wall_time
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.config import load_web_config
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, causes_with, remedy
from gpuwhy.diagnosis.rules.messages import signal_name
from gpuwhy.errors import UserError
from gpuwhy.model.findings import SEVERITIES, Finding, JobStatus, Severity
from gpuwhy.model.jobs import Job
from gpuwhy.model.outcome import Finish
from gpuwhy.text import duration, listed, long_duration, loss_text, named

MOST_LISTED = 30  # in a digest
_MOST_LINKED = 10  # a longer digest has no room for each job's link
_NAME = 40  # characters
_EVIDENCE: dict[Finish, str] = {
    "exit_status": "It exited with status 0.",
    "last_step": "It reached its last step.",
    "own_word": "Its output says that it finished.",
}
_SAID_BY_HOW = ("exception", "crash", "killed", "terminated", "hangup", "unexplained_exit")
_PLURALS = {"warning": "warnings"}


def job_label(job: Job) -> str:
    return quoted(job.name or job.job_id, _NAME)


def headline(state: State, finding: Finding, job: Job | None) -> str:
    """`A job is hung in a collective: rank 3, data.py:88, GPU 3 (job train.py on node7)`."""
    what = ": ".join(filter(None, [FINDINGS[finding.code].title, _where(finding)]))
    label = job_label(job) if job else finding.job_id and quoted(finding.job_id, _NAME)
    return f"{what} ({_names(state, label, finding.node)})"


def opened(state: State, kind: Kind, incident: Incident, finding: Finding, graver: bool) -> Message:
    """`graver` than its reader was last told."""
    goes_on = graver and finding.code != "job_failed"
    word = f"Now {finding.severity}" if goes_on else finding.severity.capitalize()
    message = _about(state, kind, f"{word}: {incident.headline}", finding, incident.owner)
    return replace(message, incident=incident.id, subject=incident.subject, code=finding.code)


def died(state: State, job: SeenJob, death: Finding) -> Message:
    """A job's end, for those whose filters keep its death from them as an incident."""
    word = "Cancelled" if death.cause in causes_with("on_purpose") else "Died"
    where, names = _where(death), _names(state, job.label, death.node)
    title = f"{word}: {where} ({names})" if where else f"{word}: {names}"
    return _about(state, "finished", title, death, job.user)


def _about(state: State, kind: Kind, title: str, finding: Finding, owner: str) -> Message:
    cause = CAUSES[finding.cause]
    facts = [
        finding.code,
        f"blame: {cause.blame}",
        finding.node and f"node {quoted(finding.node)}",
        finding.job_id and f"job {quoted(finding.job_id)}",
        owner and f"user {quoted(owner)}",
        f"since {'before ' * finding.found_at_start}{moment(true_start(state, finding))}",
    ]

    def body(told: Finding) -> str:
        return _text(
            f"{quoted(told.summary)}.",
            ", ".join(filter(None, facts)),
            link(state, told.id),
            f"Line: {quoted(told.location.place, _NAME)}" if told.location else "",
            f"Next: {remedy(replace(told, advice=told.advice and quoted(told.advice, 600)))}",
            "Evidence:" * bool(told.evidence),
            *(f"- {quoted(line)}" for line in told.evidence),
            f"Why: {cause.explanation}",
        )

    private = body(finding.in_full()) if finding.private else ""
    message = Message(kind, finding.severity, title, body(finding), finding.id)
    message = replace(message, nodes=_nodes(state, finding.node, finding.job_id))
    particulars = _particulars(state, finding.job_id)
    return replace(message, owner=owner, private_body=private, particulars=particulars)


def ended(
    state: State, incident: Incident, job: JobStatus | None, cleared: Finding | None
) -> Message:
    """Without `cleared`, the agent was not running when it ended."""
    end = last_sign(state, cleared) if cleared else state.snapshot.wall_time
    length = duration(seconds := max(end - incident.since, 0))
    unsure = bool(cleared and cleared.found_at_start)
    word, outcome = "Over", f"It is over, after {'at least ' * unsure}{length}."
    if seconds < 1:  # a crash, say
        outcome = f"It happened {'before' if unsure else 'at'} {moment(incident.since)}."
    if not cleared:
        outcome = (
            f"It began {length} ago, and gpuwhy has not seen it since {_self(state)} restarted."
        )
    if incident.job_id and not (job and job.running):
        word, outcome = "Closed", f"The job is not running. {outcome}"
    elif not cleared and incident.code == "job_slowdown" and not state.snapshot.fleet:
        word = "Unknown"
        outcome = "The agent restarted and can't judge the job's pace, so it may still be slow."

    def body(summary: str) -> str:
        return _text(outcome, summary and f"It was: {summary}.", link(state, incident.finding_id))

    private = incident.private_summary and body(incident.private_summary)
    title = f"{word}: {incident.headline}"
    message = Message("ended", "info", title, body(incident.summary), incident.id)
    nodes = _nodes(state, incident.node, incident.job_id)
    message = replace(message, subject=incident.subject, nodes=nodes)
    particulars = _particulars(state, incident.job_id)
    return replace(message, owner=incident.owner, private_body=private, particulars=particulars)


def continued(incident: Incident, heir: Incident) -> Message:
    """Closes, in a tracker, an incident that has become part of another."""
    title, body = f"Merged: {incident.headline}", f"It goes on as: {heir.headline}."
    message = Message("ended", "info", title, body, incident.id, trackers_only=True)
    return replace(message, subject=incident.subject)


def job_ended(
    state: State,
    job_id: str,
    job: SeenJob,
    status: JobStatus | None,
    findings: Sequence[Finding],
    span: tuple[float, float] | None = None,
) -> Message:
    """An end with no death. It is "Finished" only on evidence. `span` is monotonic, if known."""
    word, how = "Ended", "It ended while the agent was not running, so how is unknown."
    if state.snapshot.fleet:
        how = "Its nodes no longer report it to the hub, so how it ended is unknown."
    if status and (finish := status.outcome.finish):
        word, how = "Finished", _EVIDENCE[finish]
    elif status and (code := next((end.status for end in status.job.exits if end.status), 0)):
        how = f"exited with status {code}" if code > 0 else f"died of {signal_name(-code)}"
        how = f"A process of it {how}."
    elif status:
        how = "Nothing shows whether it finished or was stopped."
        how += " gpuwhy could not read its output." * _has_no_log(state, status)
    step, passes = _step(status), _passes(status)
    since, until = (wall_time(state, one) for one in span or [state.snapshot.time] * 2)
    run = RunName.of(job_id, since, until, next(iter(job.nodes), ""))
    loss = _loss(status)
    body = _text(
        how,
        f"It ran for {long_duration(until - since)}." if span else "",
        step and f"Its last step was {step}.",
        passes and f"Its last backward pass was number {passes}.",
        loss and f"Its last loss was {loss}.",
        link(state, urlencode({"job": run}, errors="replace")),
        *(f"At its end: {quoted(one.summary)}." for one in findings if one.severity != "info"),
        f"job {quoted(job_id)}, user {quoted(job.user)}",
    )
    title = f"{word}: {_names(state, job.label, listed(job.nodes))}"
    message = Message("finished", "info", title, body, job_id)
    return replace(message, particulars=_particulars(state, job_id), nodes=job.nodes)


def digest(state: State, messages: Sequence[Message]) -> Message:
    """One message in place of many. What is still open comes first, the worst at the top.

    It holds only their titles, particulars and links, in which there is no private text.
    """
    over = {message.incident for message in messages if message.kind == "ended"}

    def is_open(message: Message) -> bool:
        return message.kind in ("opened", "worse") and message.incident not in over

    ordered = sorted(messages, key=lambda m: (not is_open(m), SEVERITIES.index(m.severity)))
    counts = Counter(m.title.partition(":")[0].lower().removeprefix("now ") for m in ordered)
    title = ", ".join(
        f"{count} {_PLURALS.get(word, word) if count > 1 else word}"
        for word, count in counts.items()
    )
    page, lines = link(state, ""), []
    for message in ordered[:MOST_LISTED]:
        lines.append(f"- {message.title}{message.particulars and ': '}{message.particulars}")
        if page and len(ordered) <= _MOST_LINKED:
            lines += (
                f"  {one}" for one in message.body.splitlines() if one.startswith(f"{page}#job=")
            )
    if len(ordered) > MOST_LISTED:
        lines.append(f"and {len(ordered) - MOST_LISTED} more: `gpuwhy report` lists them")
    kind: Kind = "ended" if all(message.kind == "ended" for message in messages) else "opened"
    severity: Severity = ordered[0].severity if is_open(ordered[0]) else "info"
    body = _text(*lines, page)
    nodes = listed(node for message in messages for node in message.nodes)
    return Message(kind, severity, f"Digest: {title} ({_names(state, '', nodes)})", body)


def link(state: State, place: str) -> str:
    """To the status page, if there is one. `place` is a finding's id, or names a job."""
    if state.config.external_url:
        return f"{state.config.external_url}/{place and '#'}{place}"
    host, port = state.config.listen
    try:
        secure = load_web_config(state.config.web_config_file).tls is not None
    except UserError:
        secure = True
    address = Address(hostname(state) if host in ("", "0.0.0.0", "::") else host, port)
    return f"http{'s' * secure}://{address}/{place and '#'}{place}" if port else ""


def _text(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def _step(status: JobStatus | None) -> str:
    pace = status.pace if status else None
    if not pace or pace.step is None:
        return ""
    return f"{pace.step} of {pace.total}" if pace.total else str(pace.step)


def _loss(status: JobStatus | None) -> str:
    loss = status.pace.loss if status and status.pace else None
    return "" if loss is None else loss_text(loss)


def _passes(status: JobStatus | None) -> str:
    """Only of a job that prints no steps."""
    pace = status.pace if status else None
    return str(pace.backward_passes or "") if pace and pace.step is None else ""


def _status(state: State, job_id: str) -> JobStatus | None:
    return next((one for one in state.diagnosis.jobs if one.job.job_id == job_id), None)


def _nodes(state: State, culprit: str, job_id: str) -> tuple[str, ...]:
    """At a hub: the node to blame, or else all of the job's."""
    if culprit:
        return (culprit,)
    return tuple(node_names(status)) if (status := _status(state, job_id)) else ()


def _particulars(state: State, job_id: str) -> str:
    status = _status(state, job_id)
    step, passes, loss = _step(status), _passes(status), _loss(status)
    parts = [
        job_id and quoted(job_id),
        step and f"step {step}",
        passes and f"backward pass {passes}",
        loss and f"loss {loss}",
    ]
    return ", ".join(filter(None, parts))


def _how(death: Finding) -> str:
    """`SIGKILL`, `exit code 3`, or `disk full, OSError`."""
    if death.cause in causes_with("on_purpose"):
        return ""
    sign = death.ended_by and quoted(death.ended_by, _NAME)
    cause = "" if sign and death.cause in _SAID_BY_HOW else death.cause.replace("_", " ")
    return ", ".join(filter(None, [cause, sign]))


def _where(finding: Finding) -> str:
    """And first, for a death, how."""
    parts = [
        _how(finding) if finding.code == "job_failed" else "",
        named("rank", finding.ranks) if finding.ranks else "",
        quoted(finding.location.place, _NAME) if finding.location else "",
        named("GPU", finding.gpus) if finding.gpus else "",
    ]
    return ", ".join(filter(None, parts))


def _names(state: State, job: str, nodes: str = "") -> str:
    """A hub names the `nodes` that a message is about, if any, and never its own machine."""
    where = hostname(state).partition(".")[0]
    if state.snapshot.fleet:
        where = nodes and quoted(nodes, 2 * _NAME)
    return " on ".join(filter(None, [job and f"job {job}", where])) or "hub"


def _self(state: State) -> str:
    return "the hub" if state.snapshot.fleet else "the agent"


def _has_no_log(state: State, status: JobStatus) -> bool:
    """A hub may not be told of any."""
    return not (status.log_files or state.snapshot.fleet)
