"""A log's events cut down: to bounded memory for the diagnosis, to a few rows for people."""

import re
from collections.abc import Hashable, Sequence
from itertools import accumulate, groupby
from operator import itemgetter
from os.path import commonpath, relpath
from typing import get_args

from gpuwhy.diagnosis.history.duplicates import merge_duplicates
from gpuwhy.diagnosis.private_text import unmarked
from gpuwhy.diagnosis.rules.messages import message_of
from gpuwhy.model.events import Event, EventCode
from gpuwhy.text import capitalized, named, printable

MERGE_EVERY = 256  # adding thousands of ranks to an incident one by one takes quadratic time
# In events; a long list of ranks counts for several.
BATCH = 10_000
KEPT_AT_EACH_END = 2_000
KEPT_DISTINCT = 40_000

FIRST_ROWS, LAST_ROWS = 8, 4
_CALENDAR_TIME = re.compile(r"\d\d-\d\d \d\d:.*")


class KeptEvents:
    """Keeps the first and last incidents, and the first of each kind between them."""

    def __init__(self) -> None:
        self.left_out = 0
        self._events: list[Event] = []
        self._added = 0
        self._unmerged = 0

    def add(self, event: Event) -> None:
        self._events.append(event)
        self._added += _weight(event)
        self._unmerged += 1
        if self._unmerged == MERGE_EVERY:
            self._events[-MERGE_EVERY:] = merge_duplicates(self._events[-MERGE_EVERY:])
            self._unmerged = 0
        if self._added >= BATCH:
            self._added = self._unmerged = 0
            self._compact()

    def events(self) -> list[Event]:
        """In the order read; or by time, where several files all give one."""
        trouble = [e for e in merge_duplicates(self._events) if e.kind in ("stall", "error")]
        times = {}
        for event in trouble:
            if time := _CALENDAR_TIME.search(event.timestamp):
                times[event.incident] = time[0]
        if len({event.file for event in trouble}) < 2 or any(
            event.incident not in times for event in trouble
        ):
            return self._events
        # A message with no time of its own stays after the one before it in its file.
        latest: dict[str, str] = {}
        timed = []
        for event in self._events:
            latest[event.file] = times.get(event.incident) or latest.get(event.file, "")
            timed.append((latest[event.file], event))
        return [event for _, event in sorted(timed, key=itemgetter(0))]

    def _compact(self) -> None:
        events = merge_duplicates(self._events)
        totals = list(accumulate(map(_weight, events)))
        went_on = {event.file: at for at, event in enumerate(events) if event.code == "went_on"}
        seen: set[Hashable] = set()
        self._events, room = [], KEPT_DISTINCT
        for at, (event, total) in enumerate(zip(events, totals, strict=True)):
            survived = at < went_on.get(event.file, 0)
            # Who else raised an exception, and who was only a victim, decides whom to name.
            by_rank = event.kind == "notice" or (event.kind == "failure" and not survived)
            rank = (event.reporting_ranks, event.tasks, event.pid) if by_rank else ()
            kind = (_sameness(event), survived, rank)
            at_an_end = min(total - _weight(event), totals[-1] - total) < KEPT_AT_EACH_END
            decisive = went_on.get(event.file) == at or event.code == "recovered"
            # However many ranks say the same, there is room for one that says something else.
            news = (_sameness(event), survived) not in seen and len(seen) < 2 * KEPT_DISTINCT
            if (
                at_an_end
                or (event.kind == "failure" and news)
                or (room > 0 and (decisive or kind not in seen))
            ):
                self._events.append(event)
                room -= _weight(event)
                seen.update((kind, kind[:2]))
            else:
                self.left_out += event.kind != "notice"


def timeline(events: Sequence[Event], *, several_files: bool) -> list[str]:
    """A row for each incident, or run of like incidents."""
    incidents = [event for event in merge_duplicates(events) if _has_a_row(event)]
    runs = [list(run) for _, run in groupby(incidents, _sameness)]
    hidden = runs[FIRST_ROWS:-LAST_ROWS]
    shown = runs[:FIRST_ROWS] + runs[FIRST_ROWS + len(hidden) :]
    places = _places([run[0] for run in shown], several_files)
    times = [run[0].timestamp.partition(".")[0] for run in shown]
    times = [f"boot + {time} s" if time.isdigit() else time for time in times]
    rows = []
    for run, time, place in zip(shown, times, places, strict=True):
        columns = (time.ljust(max(map(len, times))), place.ljust(max(map(len, places))))
        rows.append("  ".join([*filter(None, columns), _sentence(run)]))
    if hidden:
        rows.insert(FIRST_ROWS, f"… {sum(map(len, hidden)):,} more …")
    return rows


def _has_a_row(event: Event) -> bool:
    """An exception that is a known stall or fault has its row as that."""
    retold = event.code == "exception" and event.detail in ("timeout", *get_args(EventCode))
    return (
        event.kind != "notice"
        and not retold
        and (event.code != "exit" or bool(event.exit_code or event.detail))
    )


def _places(events: Sequence[Event], several_files: bool) -> list[str]:
    if not several_files:
        return [f"line {event.line}" for event in events]
    try:
        folder = commonpath([event.file.rpartition("/")[0] or "." for event in events]) or "."
    except ValueError:  # absolute and relative paths, or none
        folder = "."
    names = [printable(relpath(event.file, folder), 60) for event in events]
    return [f"{name}:{e.line}" if e.line else name for name, e in zip(names, events, strict=True)]


def _sentence(run: Sequence[Event]) -> str:
    event = run[0]
    at = f" at {event.pci_bus_id}" if event.pci_bus_id else ""
    if event.library == "kernel" and event.kind == "error":
        names = {
            "xid": f"Xid {event.xid}",
            "sxid": f"SXid {event.sxid}",
            "gpu_off_bus": "A GPU fell off the bus",
        }
        text = names.get(event.code, "An IOMMU fault") + at
    else:
        text = unmarked(message_of(event))
        text = text if event.exception else capitalized(text)
    if event.location:
        text += f", at {event.location.place}"
    if event.missing_ranks:
        text += f"; {named('rank', event.missing_ranks)} missing"
    elif reporters := {rank for other in run for rank in other.reporting_ranks}:
        text += f"; {'on' if event.kind == 'failure' else 'reported by'} {named('rank', reporters)}"
    return text + (f" ({len(run):,} times)" if len(run) > 1 else "")


def _sameness(event: Event) -> Hashable:
    device = (event.xid, event.sxid, event.pci_bus_id)
    failure = (event.exception, event.location, event.exit_code)
    said = (event.code, event.detail, event.fatal, event.sequence, event.missing_ranks)
    return said, device, failure


def _weight(event: Event) -> int:
    return 1 + (len(event.missing_ranks) + len(event.reporting_ranks) + len(event.ready_ranks)) // 8
