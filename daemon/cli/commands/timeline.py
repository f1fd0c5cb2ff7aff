"""A log's events cut down: to bounded memory for the diagnosis, to a few rows for people."""

import re
from collections.abc import Hashable, Sequence
from itertools import accumulate, groupby
from os.path import commonpath, relpath

from gpuwhy.diagnosis.history.echoes import merge_echoes
from gpuwhy.diagnosis.rules.messages import message_of
from gpuwhy.model.events import Event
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
            self._events[-MERGE_EVERY:] = merge_echoes(self._events[-MERGE_EVERY:])
            self._unmerged = 0
        if self._added >= BATCH:
            self._added = self._unmerged = 0
            self._compact()

    def events(self) -> list[Event]:
        """In the order read; or by time, where several files all give one."""
        trouble = [event for event in merge_echoes(self._events) if event.kind != "notice"]
        times = {}
        for event in trouble:
            if time := _CALENDAR_TIME.search(event.timestamp):
                times[event.incident] = time[0]
        if len({event.file for event in trouble}) < 2 or any(
            event.incident not in times for event in trouble
        ):
            return self._events
        return sorted(self._events, key=lambda event: times.get(event.incident, ""))

    def _compact(self) -> None:
        events = merge_echoes(self._events)
        totals = list(accumulate(map(_weight, events)))
        seen: set[Hashable] = set()
        self._events, room = [], KEPT_DISTINCT
        for event, total in zip(events, totals, strict=True):
            kind = (_sameness(event), event.reporting_ranks if event.kind == "notice" else ())
            at_an_end = min(total - _weight(event), totals[-1] - total) < KEPT_AT_EACH_END
            if at_an_end or (room > 0 and kind not in seen):
                self._events.append(event)
                room -= _weight(event)
                seen.add(kind)
            else:
                self.left_out += event.kind != "notice"


def timeline(events: Sequence[Event], *, several_files: bool) -> list[str]:
    """A row for each incident, or run of like incidents."""
    incidents = [event for event in merge_echoes(events) if event.kind != "notice"]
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


def _places(events: Sequence[Event], several_files: bool) -> list[str]:
    if not several_files:
        return [f"line {event.line}" for event in events]
    try:
        folder = commonpath([event.file.rpartition("/")[0] or "." for event in events]) or "."
    except ValueError:  # absolute and relative paths, or none
        folder = "."
    return [f"{printable(relpath(event.file, folder), 60)}:{event.line}" for event in events]


def _sentence(run: Sequence[Event]) -> str:
    event = run[0]
    at = f" at {event.pci_bus_id}" if event.pci_bus_id else ""
    if event.library == "kernel":
        names = {
            "xid": f"Xid {event.xid}",
            "sxid": f"SXid {event.sxid}",
            "gpu_off_bus": "A GPU fell off the bus",
        }
        text = names.get(event.code, "An IOMMU fault") + at
    else:
        text = capitalized(message_of(event))
    if event.missing_ranks:
        text += f"; {named('rank', event.missing_ranks)} missing"
    elif reporters := {rank for other in run for rank in other.reporting_ranks}:
        text += f"; reported by {named('rank', reporters)}"
    return text + (f" ({len(run):,} times)" if len(run) > 1 else "")


def _sameness(event: Event) -> Hashable:
    device = (event.xid, event.sxid, event.pci_bus_id)
    return event.code, event.detail, event.fatal, event.sequence, event.missing_ranks, device


def _weight(event: Event) -> int:
    return 1 + (len(event.missing_ranks) + len(event.reporting_ranks) + len(event.ready_ranks)) // 8
