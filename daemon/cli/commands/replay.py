"""`gpuwhy replay`: diagnose a recording again.

It knows only what the file holds: a finding can come a few seconds earlier or later than it did,
and counts of stalls start at the file's beginning. A truncated file replays as far as it goes.
"""

import argparse
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from gpuwhy.colour import wants_colour
from gpuwhy.daemon.config.schema import load_config, parse_config
from gpuwhy.daemon.outputs.report import Json, finding_json
from gpuwhy.daemon.outputs.terminal import format_finding, heading, paragraph
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.daemon.recording import Recording, load_recording
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.thresholds import all_thresholds
from gpuwhy.errors import UserError
from gpuwhy.model.findings import SEVERITIES, Diagnosis, Finding
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import duration, on_nodes, printable

MAX_ROWS_SHOWN = 40
MAX_FINDINGS_SHOWN = 8


class Change(NamedTuple):
    """One row of a replay's timeline."""

    time: float  # Unix time
    what: str  # raised, worsened or cleared
    finding: Finding
    successor: str = ""  # the code of the finding that it was cleared to make way for


@dataclass
class Outcome:
    """What the diagnosis made of a recording."""

    timeline: list[Change] = field(default_factory=list)
    # Each as it was when it reached its worst severity; or at the end, if it still stands so.
    findings: list[Finding] = field(default_factory=list)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="saved by an agent or a hub, or by doctor --save"
    )
    parser.add_argument("--json", action="store_true", help="for scripts")
    parser.add_argument(
        "--config", metavar="FILE", help="use its diagnosis settings, not the recorded ones"
    )


def main(arguments: argparse.Namespace) -> int:
    recording, source = load_recording(arguments.file), printable(arguments.file)
    if arguments.config is None:
        settings = recorded_settings(recording, source)
    else:
        settings = load_config(arguments.config).settings
    outcome = replay(recording.snapshots, settings)
    if recording.truncated:
        held = f"{len(recording.snapshots)} of {recording.expected} snapshots"
        print(f"{source} is truncated; replayed as far as it goes: {held}.", file=sys.stderr)
    if arguments.json:
        print(json.dumps(as_json(recording, outcome), indent=1))
    else:
        print(as_text(recording, settings, outcome))
    return int(any(finding.severity != "info" for finding in outcome.findings))


def recorded_settings(recording: Recording, source: str) -> Settings:
    """Checked as a configuration is, without the names that only another release knows."""
    recorded = recording.settings
    thresholds = {
        group: {t.name: given[t.name] for t in known if t.name in given}
        for group, known in all_thresholds().items()
        if (given := recorded.thresholds.get(group))
    }
    diagnosis = {
        "window": round(recorded.window, 9),
        "disable": [code for code in FINDINGS if code in recorded.disable],
        "thresholds": thresholds,
    }
    return parse_config(json.dumps({"diagnosis": diagnosis}).encode(), source).diagnosis


def replay(snapshots: Sequence[Snapshot], settings: Settings) -> Outcome:
    pipeline, outcome = Pipeline(settings), Outcome()
    timeline, findings = outcome.timeline, outcome.findings
    places: dict[str, int] = {}  # of the active ones, in `findings`
    active: tuple[Finding, ...] = ()
    for before, snapshot in zip((*snapshots[:1], *snapshots), snapshots, strict=False):
        _check_codes(snapshot)
        if snapshot.after_gap:
            pipeline = _restarted(pipeline.diagnosis, settings, snapshot.time - before.time)
        diagnosis = pipeline.step(snapshot).diagnosis
        active = diagnosis.findings
        if any(finding.cause not in CAUSES for finding in active):  # a fault's code is its cause
            raise UserError("the recording is damaged: an event's code does not fit its kind")
        for finding in diagnosis.cleared:
            successor = _successor(finding, diagnosis.raised)
            timeline.append(Change(snapshot.wall_time, "cleared", finding, successor))
            place = places.pop(finding.id)
            findings[place] = replace(findings[place], until=finding.until)
        for finding in diagnosis.raised:
            known = finding.id in places
            timeline.append(Change(snapshot.wall_time, "worsened" if known else "raised", finding))
            if not known:
                places[finding.id] = len(findings)
                findings.append(finding)
            place = places[finding.id]
            findings[place] = min(findings[place], finding, key=_mildness)
    for finding in active:
        place = places[finding.id]
        findings[place] = min(finding, findings[place], key=_mildness)
    findings.sort(key=_mildness)
    return outcome


def _restarted(last: Diagnosis, settings: Settings, away: float) -> Pipeline:
    """Past a gap it goes on as an agent does that was stopped for that long."""
    findings = [replace(one, age_seconds=one.age_seconds + away) for one in last.findings]
    return Pipeline(settings, findings, last.ended_signs, [j.outdated() for j in last.saved_jobs])


def _check_codes(snapshot: Snapshot) -> None:
    """Of what a hub's agents had found."""
    nodes = snapshot.fleet.nodes if snapshot.fleet else ()
    findings = (one for node in nodes if node.report for one in node.report.findings)
    if any(one.code not in FINDINGS or one.cause not in CAUSES for one in findings):
        raise UserError("the recording has a finding that this gpuwhy does not know; upgrade it")


def _successor(cleared: Finding, raised: Sequence[Finding]) -> str:
    """A warning that has become a hang is no trouble that has ended."""
    same_job = (one for one in raised if cleared.job_id and one.job_id == cleared.job_id)
    return next((one.code for one in same_job if cleared.code in FINDINGS[one.code].hides), "")


def _mildness(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def as_json(recording: Recording, outcome: Outcome) -> Json:
    snapshots = recording.snapshots
    return {
        "findings": [finding_json(finding) for finding in outcome.findings],
        "timeline": [
            {
                "time": when,
                "change": what,
                "code": f.code,
                "severity": f.severity,
                "job_id": f.job_id,
            }
            for when, what, f, _ in outcome.timeline
        ],
        "start": snapshots[0].wall_time,
        "end": snapshots[-1].wall_time,
        "snapshots": len(snapshots),
        "truncated": recording.truncated,
        "simulated": snapshots[-1].simulated,
    }


def as_text(recording: Recording, settings: Settings, outcome: Outcome) -> str:
    first, last = recording.snapshots[0], recording.snapshots[-1]
    began = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(first.wall_time))
    gaps = sum(new.time - old.time for old, new in pairwise(recording.snapshots) if new.after_gap)
    left_out = f", without {duration(gaps)} in the middle of a hang" if gaps else ""
    about = paragraph(
        f"{duration(last.time - first.time)} of {_subject(recording)}, from {began}{left_out}. "
        f"Recorded by gpuwhy {printable(recording.written_by, 20)}, and diagnosed with "
        f"diagnosis.window set to {settings.window:.3g}s."
    )
    if not outcome.findings:
        return (
            f"{about}\n\nNo finding was "
            f"raised{' in the part that could be read' * recording.truncated}."
        )
    rows = [_row(change) for change in outcome.timeline[:MAX_ROWS_SHOWN]]
    replaced = {change.finding.id for change in outcome.timeline if change.successor}
    findings = [finding for finding in outcome.findings if finding.id not in replaced]
    shown = findings[:MAX_FINDINGS_SHOWN]
    rows += (_row(Change(last.wall_time, "still on", f)) for f in shown if f.until is None)
    colour = wants_colour(sys.stdout)
    parts = [about, "\n".join([heading("Timeline"), *rows])]
    parts += [format_finding(finding, colour) for finding in shown]
    if len(outcome.timeline) > MAX_ROWS_SHOWN or len(findings) > MAX_FINDINGS_SHOWN:
        parts.append("There is more than is shown here; --json lists it all.")
    return "\n\n".join(parts)


def _subject(recording: Recording) -> str:
    last = recording.snapshots[-1]
    if last.fleet:
        count = max(len(one.fleet.nodes) for one in recording.snapshots if one.fleet)
        return f"a hub's view of {count} node{'s' * (count != 1)}"
    node = "a SIMULATED node" if last.simulated else "a node"
    return f"{node} with {len(last.gpus)} GPU{'s' * (len(last.gpus) != 1)}"


def _row(change: Change) -> str:
    finding, clock = change.finding, time.strftime("%H:%M:%S", time.gmtime(change.time))
    what, detail = change.what, str(finding.severity)
    if change.successor:
        what, detail = "replaced", f"by {change.successor}"
    elif what == "cleared":
        detail = f"after {duration(finding.age_seconds)}"
    job = f"  job {printable(finding.job_id, 60)}" if finding.job_id else ""
    return f"  {clock}  {what:<8}  {finding.code} ({detail}){job}{on_nodes([finding.node])}"
