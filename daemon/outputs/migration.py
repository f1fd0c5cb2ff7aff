"""Turns what earlier releases stored into today's checkpoint."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuwhy.collectors.jobs.processes import user_name
from gpuwhy.collectors.logs.positions import LogPosition, RingPosition
from gpuwhy.collectors.protocol import Position
from gpuwhy.decoding import decode
from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.model.findings import Finding, PrivateText

# Of the three files that came before the checkpoint.
VERSION = 1
FILES: Mapping[str, type] = {
    "logs.json": LogPosition,
    "kernel-log.json": LogPosition,
    "kmsg.json": RingPosition,
}


def convert(name: str, document: Any) -> Position:
    """One file's state, in today's layout. Events that nobody had been served are kept."""
    state = {**document["state"]}
    state["undelivered"] = state.pop("unacknowledged", [])
    if "files" in state:
        state["files"] = [{**file, "cursor": file["mark"]} for file in state["files"]]
    decode(FILES[name], state, limited=False)
    return state


def positions(converted: Mapping[str, Position | None]) -> dict[str, Position]:
    """By collector, from what `convert` made of each file."""
    kernel = {"ring": converted["kmsg.json"], "file": converted["kernel-log.json"]}
    found = {"logs": converted["logs.json"], "kernel": kernel if any(kernel.values()) else None}
    return {name: position for name, position in found.items() if position}


def remove_files(state_dir: Path) -> None:
    """Left there, they would be migrated again, long out of date, if the checkpoint were lost."""
    for name in FILES:
        with suppress(OSError):
            (state_dir / name).unlink()


def findings_of_version_1(findings: Sequence[Finding], logs: Position) -> tuple[Finding, ...]:
    """With their owners, whom only the positions of their jobs' logs name."""
    outputs = (output for file in logs.get("files", ()) for output in file.get("outputs", ()))
    owners = {output["job_id"]: user_name(output["uid"]) for output in outputs}
    return tuple(replace(_with_private_text(f), user=owners.get(f.job_id, "")) for f in findings)


def _with_private_text(finding: Finding) -> Finding:
    """In version 1 of the checkpoint, nothing marks where a death quotes its exception."""
    summary, evidence = finding.summary, finding.evidence
    private = PrivateText(summary, evidence)
    if finding.code in ("job_failed", "job_error"):
        return replace(finding, summary=FINDINGS[finding.code].title, evidence=(), private=private)
    own = tuple(line for line in evidence if not line.startswith("then: "))  # the deaths it caused
    return finding if own == evidence else replace(finding, evidence=own, private=private)
