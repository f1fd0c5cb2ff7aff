"""Keeps what a hang's end would destroy: its finding, each rank's stack, and a recording."""

import os
import shutil
import time
from pathlib import Path

from gpuwhy.atomic import replace_file
from gpuwhy.daemon.cli.watch.hang_timer import PagedHang
from gpuwhy.daemon.outputs.report import finding_json
from gpuwhy.daemon.outputs.stacks import wait_lines
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.terminal import format_finding, format_stacks
from gpuwhy.daemon.recording import encode_recording
from gpuwhy.hostname import own_hostname

MOST_KEPT = 50  # hangs, as a retry loop may run for weeks


def save_evidence(parent: Path, paged: PagedHang, state: State) -> Path:
    """Returns its new folder, which only this user can read. Raises OSError."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(state.snapshot.wall_time))
    folder = parent / f"{stamp}-{own_hostname()}-{os.getpid()}"
    folder.mkdir(0o700, parents=True)
    hang = finding_json(paged.hang)
    shown = [paged.page] if paged.page.code == paged.hang.code else [paged.page, paged.hang]
    parts = [format_finding(finding, colour=False) for finding in shown]
    drawing = wait_lines(hang["wait_graph"]) if hang["wait_graph"] else []
    parts.append("\n".join([*drawing, format_stacks(hang["stacks"], hang["location"])]))
    replace_file(folder / "hang.txt", "\n\n".join(parts).encode(errors="replace") + b"\n")
    if state.config.recordings.max_bytes:
        replace_file(folder / "recording.jsonl.gz", encode_recording(paged.history, state.settings))
    for old in sorted(set(parent.glob("*Z-*")) - {folder}, reverse=True)[MOST_KEPT - 1 :]:
        shutil.rmtree(old, ignore_errors=True)
    return folder
