"""What is wrong, or why it is too soon to say, and what could not be checked."""

from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from gpuwhy.daemon.cli import gains
from gpuwhy.daemon.cli.cluster.doubts import doubts
from gpuwhy.daemon.cli.top.layout import COLOURS, DETAILS, Line, Need, Part, labelled, lines, plain
from gpuwhy.daemon.cli.top.view import View
from gpuwhy.daemon.outputs.clock import moment
from gpuwhy.daemon.outputs.report import Json, over_findings
from gpuwhy.daemon.outputs.wait_graph import wait_rows
from gpuwhy.model.settings import WARM_UP
from gpuwhy.text import capitalized, duration, named

_INDENT = 10
_WHOSE = {
    "job": "the job's problem",
    "node": "the node's problem",
    "network": "the network's problem",
    "storage": "the storage's problem",
    "scheduler": "the scheduler, or whoever ended it",
}
_MOST_EARLIER = 3
_MOST_IN_FULL = 5  # of a fleet's findings
_SHORTEST_IN_FULL = 4  # lines that a finding takes, with its details


def verdict(console: Console, view: View) -> Iterator[Part]:
    """Green only where it has seen everything, for long enough, just now."""
    status = view.status
    if not view.live:
        text, style = "" if view.alarms else "There was no finding then.", ""
    elif view.hub and (unsure := doubts(status)):
        what = "Can't tell the rest" if view.alarms else "Can't tell"
        text, style = f"{what}: {unsure[0]}.", "bold yellow"
    elif status["driver"]["state"] == "starting":
        text, style = "Waiting for the NVIDIA driver.", "yellow"
    elif not (view.hub or any(gpu["reading"] for gpu in status["gpus"])):
        released = status["driver"]["state"] == "released"
        why = "they were released on request" if released else status["driver"]["problem"]
        text, style = "No GPU can be read" + (f": {why}" if why else "."), "bold yellow"
    elif status["warming_up"]:
        how = "the agent has just started"
        if not view.from_agent:
            how = f"watched for {duration(view.watched)}"
        wait = duration(WARM_UP * status["window_seconds"])
        what = "to tell the rest" if view.alarms or _waits(view) else "to tell"
        text, style = f"Too soon {what}: {how}; some checks need {wait}.", "yellow"
    elif view.alarms or _waits(view):
        text, style = "", ""
    elif any(finding["cause_code"] == "job_suspended" for finding in status["findings"]):
        text, style = "A job is suspended.", "yellow"
    elif doubt := next(_doubts(view), ""):
        text, style = f"No finding so far, but {doubt}.", "yellow"
    elif _unchecked(view):
        text, style = f"Nothing wrong in what could be checked.{_advice(view)}", "bold"
    else:
        text, style = f"Nothing wrong was found.{_advice(view)}", "bold green"
    if text:
        yield Part(lines(console, plain(text, style)), Need.VERDICT, DETAILS, most=2)


def _advice(view: View) -> str:
    """Waste is no fault, but an all-clear must not read as "nothing to improve"."""
    gain = gains.best_gain(view.status)
    return gain and f" {capitalized(gain)}: see `gpuwhy profile`."


def _doubts(view: View) -> Iterator[str]:
    """A hang looks like this for a minute or two, and so does a checkpoint."""
    for job in (job for job in view.status["jobs"] if job["running"]):
        waiting = (w["waiting"] or w["state"] == "spinning" for w in gains.rank_states(job))
        if job["size"] > 1 and any(waiting):
            yield f"ranks of job {job['job_id']} are waiting"
        elif stall := job.get("stalled_at"):
            yield f"job {job['job_id']} has stood on one line for {duration(stall['seconds'])}"
        elif job["idle_since_start"]:
            yield f"job {job['job_id']} has been idle since gpuwhy started"
        elif seconds := view.silence(job):
            lacks = (
                "made no backward pass" if job["progress"]["step"] is None else "printed no step"
            )
            yield f"job {job['job_id']} has {lacks} for {duration(seconds)}"


def _waits(view: View) -> list[Json]:
    """The jobs whose ranks wait for a known one, and that no finding speaks of yet."""
    judged = {finding["job_id"] for finding in view.alarms if finding["ranks"]}
    return [j for j in view.status["jobs"] if j["waits_for"] and j["job_id"] not in judged]


def waits(console: Console, view: View) -> Iterator[Part]:
    """Stacks name the rank and the line well before a rule may call it a hang."""
    for n, job in enumerate(_waits(view)):
        wait = job["waits_for"]
        text = (
            f"Job {job['job_id']} has stood for at least {duration(wait['seconds'])}: its other "
            f"ranks probably wait for {named('rank', wait['ranks'])}"
            f"{', still at work' * wait['working']}. It may only be a pause."
        )
        label = Text.assemble(plain("WAITING", "bold reverse yellow"), " " * (_INDENT - 7))
        first = n == 0 and not view.alarms
        drawn = labelled(console, label, plain(text, "bold"))
        yield (head := Part(drawn, Need.VERDICT if first else Need.FINDINGS, "wait", most=3))
        if line := _line(wait):
            need = Need.FIRST_FINDING if first else Need.REMEDIES
            yield Part(labelled(console, _row_label("Line"), line), need, DETAILS, head, 2)


def _row_label(name: str) -> Text:
    return Text.assemble((f"  {name:<{_INDENT - 2}}", "dim"))


def findings(console: Console, view: View, most: int | None) -> Iterator[Part]:
    """The worst first. Those past `most` can't fit, and so are only counted."""
    for n, finding in enumerate(view.status["findings"]):
        if most is not None and n >= most:
            yield Part([[]] * (most + 1), Need.EVIDENCE, "finding")
            continue
        first = n == 0 and finding["severity"] != "info"
        colour = COLOURS.get(finding["severity"], "default")
        label = plain(finding["severity"].upper(), f"bold reverse {colour}")
        label = Text.assemble(label, " " * (_INDENT - label.cell_len))
        drawn = labelled(console, label, plain(finding["summary"], "bold"))
        need = Need.VERDICT if first else Need.FINDINGS
        head = Part(drawn, need, "finding", most=3 if first else 2)
        yield head
        if view.hub and n >= _MOST_IN_FULL:
            yield Part(
                labelled(console, _row_label("Where"), _where(view, finding)), need, DETAILS, head
            )
            continue
        if most is not None and n > most // _SHORTEST_IN_FULL:
            yield Part([[]] * (most + 1), Need.EVIDENCE, DETAILS)
            continue
        main = Need.FIRST_FINDING if first else Need.REMEDIES
        rows = [
            ("Where", _where(view, finding), main),
            ("Line", _line(finding), main),
            ("Whose", _whose(finding), main),
            ("Why", plain(finding["cause"]), Need.CAUSES),
            ("Next", plain(finding["remedy"]), main),
            *(
                ("Seen" * (not n), plain(e), Need.EVIDENCE)
                for n, e in enumerate(finding["evidence"])
            ),
        ]
        for name, text, need in rows:
            if text:
                label = _row_label(name) + Text("- " * (need == Need.EVIDENCE), "dim")
                drawn = labelled(console, label, text)
                yield Part(drawn, need, DETAILS, head, 2 if need == Need.FIRST_FINDING else None)
            if name == "Line" and (graph := finding.get("wait_graph")):
                room = Need.FIRST_WAITS if first else Need.CAUSES
                yield Part(list(_wait_lines(console, graph, colour)), room, DETAILS, head)


def _wait_lines(console: Console, graph: Json, colour: str) -> Iterator[Line]:
    for n, row in enumerate(wait_rows(graph)):
        text = plain(row.text)
        text.stylize(f"bold {colour}", 0, len(row.mark))
        label = _row_label("Waits" * (not n)) + Text(row.first, "dim")
        yield from labelled(console, label, text, _row_label("") + Text(row.rest, "dim"))


def _where(view: View, finding: Json) -> Text:
    ranks, gpus = finding["ranks"], finding["gpus"]
    trees = (finding.get("wait_graph") or {}).get("trees", ())
    shown = any(head["mark"] == "root" for tree in trees for head in tree["heads"])
    inferred = bool(finding["suspect_ranks"]) and not (finding["missing_ranks"] or shown)
    places = [
        finding["job_id"] and f"job {finding['job_id']}",
        view.hub and finding["node"] and f"node {finding['node']}",
        ranks and "probably " * inferred + named("rank", ranks),
        gpus and named("GPU", gpus),
    ]
    return plain(", ".join(filter(None, places)))


def _line(finding: Json) -> Text:
    if not (location := finding["location"]):
        return Text()
    place = plain(f"{location['file']}:{location['line']}", "bold cyan")
    return Text.assemble(place, plain(location["function"] and f" in {location['function']}"))


def _whose(finding: Json) -> Text:
    whose = _WHOSE.get(finding["blame"], "not known")
    muted = f", muted until {moment(end)}" if (end := finding["muted_until"]) else ""
    return Text.assemble(whose, plain(f" ({finding['code']}{muted})", "dim"))


def _unchecked(view: View) -> list[str]:
    """What hides most comes first. Those with one reason share a line."""
    status, subjects = view.status, dict[str, list[str]]()
    pairs = [*view.unchecked.items(), *((u["subject"], u["reason"]) for u in status["unchecked"])]
    failing = {collector["problem"] for collector in status["collectors"] if not collector["up"]}
    for subject, reason in sorted(pairs, key=lambda pair: pair[1] not in failing):
        if reason != status["driver"]["problem"]:  # which the verdict has told
            hint = "; try sudo" * ("CAP_" in reason and not view.from_agent)
            subjects.setdefault(reason + hint, []).append(subject)
    found = (doubts(status)[1:] if view.hub else []) + _by_reason(subjects)
    if not view.from_agent:
        began = moment(status["time"] - view.watched)
        found.append(f"jobs that died or slowed before top began, {began}")
    return found


def _unprofiled(status: Json) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for job_id, reason in gains.unprofiled(status):
        subjects.setdefault(reason, []).append(f"job {job_id}")
    return _by_reason(subjects)


def _by_reason(subjects: dict[str, list[str]]) -> list[str]:
    return [
        f"{', '.join(names[:2])}{f' and {len(names) - 2} more' * (len(names) > 2)}: {reason}"
        for reason, names in subjects.items()
    ]


def notes(console: Console, view: View) -> Iterator[Part]:
    status = view.status
    rows = [("Not checked", text, Need.UNCHECKED) for text in _unchecked(view)]
    if not view.alarms:  # a finding would say it again
        problems = (check for check in status["checks"] if check["status"] == "problem")
        rows += (("Worth a look", f"{c['name']}: {c['detail']}", Need.NOTES) for c in problems)
    rows += (("Not profiled", text, Need.NOTES) for text in _unprofiled(status))
    for finding in over_findings(status)[:_MOST_EARLIER]:
        end = finding["last_seen"]  # it clears a while after its end
        rows.append(("Ended", f"{moment(end)}: {finding['summary']}", Need.NOTES))
    sent = {"finding": len(status["findings"]), "job": len(status["jobs"])}
    for noun, count in sent.items() if view.hub else ():
        if more := status[f"{noun}_count"] - count:
            rows.append(
                ("Left out", f"{more} more {noun}s; `gpuwhy top JOB` has one job's", Need.NOTES)
            )
    if hidden := status.get("hidden"):
        rows.append(("Hidden", hidden, Need.NOTES))
    for n, (name, text, need) in enumerate(rows):
        label = Text(f"{name}: ", "yellow" if need == Need.UNCHECKED else "dim")
        first = n == 0 and need == Need.UNCHECKED
        drawn = labelled(console, label, plain(text))
        yield Part(drawn, Need.FIRST_UNCHECKED if first else need, "note", most=first or None)
