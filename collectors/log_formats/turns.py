"""Gives each of the runs that write to one log, one after another, its own lines.

Linux does not record how long a log was when a run ended. So what is read after a job has gone is
still that job's, up to the line at which the steps begin again.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuwhy.collectors.log_formats.parser import LogParser
from gpuwhy.collectors.log_formats.progress_tracker import TAIL_BYTES, ProgressTracker
from gpuwhy.model.events import Event


class _Handover(NamedTuple):
    """One read held the end of a job's output, and the next job was there already."""

    job_id: str  # of the one that ended
    rest: bytes  # what is surely the next one's


class Turns:
    """Follows who writes to one log. `trackers` has one for any job_id."""

    def __init__(self, file: str, trackers: Mapping[str, ProgressTracker]) -> None:
        self._file, self._trackers = file, trackers
        self.job_id: str | None = None  # of its only writer, or of the last
        self._read_out = False  # it has been read to its end since that job left
        self._had_steps = False  # that job, when it left
        self._over = False  # another run has begun
        self._handover: _Handover | None = None  # in this poll

    def feed(self, tail: bytes, writers: Sequence[str], rewritten: bool = False) -> None:
        """Once a poll, with the end of what is new, and the running jobs that write here."""
        self._handover = None
        if self.job_id and self.job_id not in writers:
            has_its_end = not (self._read_out or rewritten) and len(tail) < TAIL_BYTES
            tail = self._after_its_end(self._trackers[self.job_id], tail, bool(writers), rewritten)
            if not writers:
                return
            self._handover = _Handover(self.job_id, tail) if has_its_end else None
        self._over = self._read_out = False
        self.job_id = writers[0] if len(writers) == 1 else None  # if shared, whose step is it?
        if self.job_id:
            self._trackers[self.job_id].doubts.pop(self._file, None)
            if tail:
                self._trackers[self.job_id].feed(self._file, tail)

    def sort_out(self, events: Sequence[Event], living: Container[int | None]) -> list[Event]:
        """After `feed`, with that poll's events as the latest writer's, whose PIDs are `living`.

        An error from before the next run's first step is the last run's, and those steps do not
        show that the last run survived it.
        """
        kept = [event for event in events if not (self._over and event.code == "went_on")]
        errors = [index for index, event in enumerate(kept) if _is_error(event)]
        if errors and (ended := self._handover):
            later = sum(map(_is_error, LogParser(file=self._file, stream="").feed(ended.rest)))
            for index in errors[: max(len(errors) - later, 0)]:
                if kept[index].pid not in living:
                    kept[index] = replace(kept[index], job_id=ended.job_id)
        return kept

    def _after_its_end(
        self, tracker: ProgressTracker, tail: bytes, succeeded: bool, rewritten: bool
    ) -> bytes:
        """Feeds the job that has left its part of `tail`, and returns the rest."""
        file, unread, flood = self._file, not self._read_out, len(tail) >= TAIL_BYTES
        self._read_out = True
        if unread:
            self._had_steps = tracker.has_steps
        if self._over:
            if (tail or succeeded) and tracker.doubts.get(file) == "may_have_gone_on":
                del tracker.doubts[file]
            return tail
        none_is_its = rewritten or (succeeded and (flood or not unread))
        rest = tail if none_is_its else tracker.feed_to_next_run(file, tail)
        self._over = rest is not None
        if rest is None:
            if succeeded and not self._had_steps:  # so any steps may be the next run's
                tracker.doubts[file] = "end_unseen"
        elif unread and (rewritten or flood):
            tracker.doubts[file] = "end_unseen"
        elif unread and not succeeded:  # another run, or its own next phase?
            tracker.doubts[file] = "may_have_gone_on"
        return rest or b""


def _is_error(event: Event) -> bool:
    return event.kind in ("error", "failure")
