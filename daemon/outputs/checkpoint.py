"""What a restart needs: the open findings, and where the logs had been read to.

They are one file, written in one step. So whatever a log said is either among the findings, or
after the positions and read again.
"""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from gpuwhy.atomic import replace_file
from gpuwhy.collectors.boot import boot_id
from gpuwhy.collectors.protocol import Position
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.state import State
from gpuwhy.decoding import decode
from gpuwhy.model.findings import Finding
from gpuwhy.model.settings import AFTERMATH

VERSION = 1
FILE = "checkpoint.json"
_LONGEST_ABSENCE = 4 * AFTERMATH  # windows; what was open longer ago than this is no news
_QUIET_INTERVALS = 5  # between writes, while positions move and no finding changes


@dataclass(frozen=True)
class Checkpoint:
    """The file's content."""

    positions: Mapping[str, Position] = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    time: float = 0.0  # monotonic
    boot_id: str = ""
    version: int = VERSION


class CheckpointOutput:
    """Writes at once when a log says something or a finding changes, and else now and then."""

    def __init__(self) -> None:
        self._written = Checkpoint(time=float("-inf"))
        self._latest: State | None = None
        self._urgent = True

    def publish(self, state: State) -> None:
        self._latest, diagnosis, written = state, state.diagnosis, self._written
        self._urgent |= bool(state.snapshot.events or diagnosis.raised or diagnosis.cleared)
        overdue = state.snapshot.time - written.time >= _QUIET_INTERVALS * state.config.interval
        if self._urgent or (
            overdue and (diagnosis.findings or state.positions != written.positions)
        ):
            self._write(state)

    def close(self) -> None:
        if self._latest:
            self._write(self._latest)

    def _write(self, state: State) -> None:
        # A warning that has not been judged yet is in no finding, so it must be read again.
        held_back = state.diagnosis.unjudged_events and self._written.positions
        checkpoint = Checkpoint(
            held_back or state.positions, state.diagnosis.findings, state.snapshot.time, boot_id()
        )
        findings = [asdict(finding) for finding in checkpoint.findings]
        text = json.dumps(vars(checkpoint) | {"findings": findings}, separators=(",", ":"))
        path = state.config.state_dir / FILE
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Syncing can take seconds while a job saves its weights.
            replace_file(path, text.encode(), mode=0o600, sync=False)
        except OSError as error:
            raise OutputError(
                f"can't write {path}: {error.strerror}; a restart may repeat or miss warnings"
            ) from None
        self._written, self._urgent = checkpoint, False


def load_checkpoint(state_dir: Path, window: float) -> Checkpoint:
    """With the findings that may still hold, on today's clock."""
    try:
        document = json.loads((state_dir / FILE).read_bytes())
    except OSError:
        return Checkpoint()
    positions = document.pop("positions")
    checkpoint = replace(decode(Checkpoint, document), positions=positions)
    findings = checkpoint.findings
    absence = time.monotonic() - checkpoint.time
    if checkpoint.boot_id != boot_id() or absence > _LONGEST_ABSENCE * window:
        return replace(checkpoint, findings=())
    return replace(checkpoint, findings=tuple(_paused(f, absence) for f in findings))


def _paused(finding: Finding, absence: float) -> Finding:
    """Nobody could read it while the agent was down, so that time does not run it out."""
    ends_at = None if finding.ends_at is None else finding.ends_at + absence
    return replace(finding, ends_at=ends_at, age_seconds=finding.age_seconds + absence)
