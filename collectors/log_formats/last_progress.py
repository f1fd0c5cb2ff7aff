"""How far a job had come at the end of a whole log, by the reader that follows a running one."""

import re
from collections.abc import Sequence
from itertools import islice
from math import nan
from statistics import median

from gpuwhy.collectors.log_formats.prefixes import any_time
from gpuwhy.collectors.log_formats.progress import MAX_TEXT
from gpuwhy.collectors.log_formats.progress_tracker import ProgressTracker
from gpuwhy.collectors.log_formats.stage import HINTS
from gpuwhy.model.events import UserPattern
from gpuwhy.model.progress import Pace, Progress, Stage

_LINES_READ, _FEW_LINES = 200, 12
_FRAMES_AT_EACH_END = 2  # of a bar
_HINTS = "|".join(map(re.escape, HINTS)).encode()
_WORTH_READING = rb"loss|step|iter|epoch|batch|update|\d/ *\d|" + _HINTS
_CHATTER = re.compile(rb"NCCL INFO|wandb: (?! *train/train_runtime)")
_NUMBER = r"(\d{1,9}(?:\.\d{1,9})?)"
# Each with the seconds that its 1 stands for; or None, where it is steps a second.
_RATES = {
    re.compile(rf"{_NUMBER} ?(?:it|steps?|batch)/s"): None,
    re.compile(rf"{_NUMBER} ?s/(?:it|step|batch)"): 1.0,
    re.compile(rf"{_NUMBER} ?ms/(?:it|step|batch)"): 1e-3,
    re.compile(rf"(?:step_avg:|iteration \(ms\):|, time) {{0,9}}{_NUMBER}(?:ms| \|)"): 1e-3,
}
_MLPERF_TIME = re.compile(r'"time_ms": (\d{1,16})')
_SHORTEST_TIMED_SECONDS = 10  # most logs give whole seconds


def last_progress(
    tail: bytes, patterns: Sequence[UserPattern] = (), brief: bool = False
) -> tuple[Stage | None, Pace | None]:
    """`brief` reads only a few lines, unless those look like a finish, which takes more to show."""
    if brief:
        found = _replayed(_last_lines(tail, patterns, _FEW_LINES), patterns)
        if found[0] in (None, "mid_training"):
            return found
    return _replayed(_last_lines(tail, patterns, _LINES_READ), patterns)


def _replayed(
    lines: Sequence[bytes], patterns: Sequence[UserPattern]
) -> tuple[Stage | None, Pace | None]:
    tracker = ProgressTracker(patterns)
    progress: Progress | None = None
    steps: list[tuple[int, str]] = []  # of the latest rising run, each with its line
    for line in lines:
        tracker.read_lines("", [line])
        before, progress = progress, tracker.progress()
        if progress and progress.step is not None and not (before and before.step == progress.step):
            goes_on = (
                before and before.counter == progress.counter and steps[-1:] < [(progress.step, "")]
            )
            steps = [*(steps if goes_on else ()), (progress.step, line.decode(errors="replace"))]
    if progress is None or (progress.step is None and not progress.has_loss):
        return tracker.stage, None
    loss = nan if progress.divergence else progress.loss
    return tracker.stage, Pace(progress.step, progress.total, loss, _step_seconds(steps))


def _last_lines(tail: bytes, patterns: Sequence[UserPattern], most: int) -> list[bytes]:
    """Those that may tell of progress. Much else can follow, as each rank says that it exits."""
    own = [re.escape(one.contains.encode()) for one in patterns if one.kind == "progress"]
    worth = re.compile(b"|".join([_WORTH_READING, *own]), re.IGNORECASE)
    lines = (frame for line in reversed(tail.split(b"\n")) for frame in reversed(_frames(line)))
    chosen = (line[: 4 * MAX_TEXT] for line in lines if not _CHATTER.search(line, 0, 200))
    return list(islice(filter(worth.search, chosen), most))[::-1]


def _frames(line: bytes) -> list[bytes]:
    frames = [frame for frame in line.split(b"\r") if frame.strip()]
    del frames[_FRAMES_AT_EACH_END : -_FRAMES_AT_EACH_END - 1]
    return frames


def _step_seconds(steps: Sequence[tuple[int, str]]) -> float | None:
    """By the lines' own times; else the rate that they print."""
    timed = [(step, time) for step, text in steps if (time := _time_of(text)) is not None]
    if timed and (span := timed[-1][1] - timed[0][1]) >= _SHORTEST_TIMED_SECONDS:
        return span / (timed[-1][0] - timed[0][0])
    printed = [rate for _, text in steps[-5:] if (rate := _printed_seconds(text))]
    return median(printed) if printed else None


def _time_of(text: str) -> float | None:
    if found := _MLPERF_TIME.search(text):
        return int(found[1]) / 1000
    time = any_time(text[:120])
    return time and time.seconds


def _printed_seconds(text: str) -> float | None:
    for regex, unit in _RATES.items():
        if (found := regex.search(text)) and (value := float(found[1])):
            return value * unit if unit else 1 / value
    return None
