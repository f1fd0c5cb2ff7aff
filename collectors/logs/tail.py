"""One poll of a set of files: find them, read them, store how far."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from gpuwhy.collectors.logs import trouble
from gpuwhy.collectors.logs.attribution import Progress, with_job
from gpuwhy.collectors.logs.clock import Moment
from gpuwhy.collectors.logs.discovered import DiscoveredFiles
from gpuwhy.collectors.logs.followed import Followed, FollowedFiles
from gpuwhy.collectors.logs.follower import Turn
from gpuwhy.collectors.logs.globbed import GlobbedFiles
from gpuwhy.collectors.logs.opening import Refused
from gpuwhy.collectors.logs.outbox import Outbox
from gpuwhy.collectors.logs.positions import Positions, positions_of, restore
from gpuwhy.collectors.logs.reading import Reading
from gpuwhy.collectors.logs.store import ACKNOWLEDGE_SECONDS, CLOSE_SECONDS, Store
from gpuwhy.collectors.protocol import Poll
from gpuwhy.model.events import Event, UserPattern
from gpuwhy.model.jobs import JobFile

SAVE_SECONDS = 60  # for positions alone: reading ordinary output twice does no harm
MAX_EVENTS = 512  # from one file in one poll; as many again are kept if they say something new
LIMITS = (
    "line_length", "events", "files", "folders", "job_files", "unacknowledged_events", "state_file",
)  # fmt: skip


class Tail:
    """With `kernel`, it gives the kernel's events and no others; without, all but those."""

    def __init__(
        self,
        paths: Sequence[str],
        patterns: Sequence[UserPattern],
        store: Store[Positions],
        interval: float,
        now: float,
        kernel: bool,
    ) -> None:
        self._store, self._interval, self._kernel = store, interval, kernel
        state = store.load() or Positions(Moment.now())
        self._first_start = state.first_start
        self._files = FollowedFiles(patterns)
        restore(state, self._files, set(paths), now)
        self._globbed = GlobbedFiles(paths, state.globs, self._files, interval)
        self._discovered = DiscoveredFiles(self._files, state.first_start, interval)
        self._reading = Reading(self._files, interval, self._take)
        self._progress = Progress()
        self._outbox = Outbox(state.unacknowledged)
        self._events: list[Event] = []
        self._event_counts: Counter[Followed] = Counter()
        self._gists: dict[Followed, set[object]] = {}
        self._moved = True
        self._saved = -math.inf

    def poll(self, now: float, outputs: Sequence[JobFile]) -> Poll:
        self._read(now, outputs)
        events, self._events = self._outbox.hand_over(self._events), []
        self._event_counts.clear()
        self._gists.clear()
        if events or self._files.changed or (self._moved and now - self._saved >= SAVE_SECONDS):
            self._store.dirty, self._saved = True, now
            self._files.changed = self._moved = False
        self._store.save_in_poll(self._state, now)
        return self._report(events, now)

    def acknowledge(self, events: Iterable[Event]) -> None:
        if self._outbox.remove(events):
            self._store.save(self._state, ACKNOWLEDGE_SECONDS)

    def close(self) -> None:
        if self._moved or self._store.dirty:
            self._store.save(self._state, CLOSE_SECONDS)
        self._globbed.close()
        self._discovered.close()
        self._reading.close(CLOSE_SECONDS)

    def _read(self, now: float, outputs: Sequence[JobFile]) -> None:
        start = time.monotonic()

        def by(share: float) -> float:
            return start + share * self._interval

        self._discovered.update(outputs, now, by(0.15))
        self._globbed.update(now, by(0.35))
        behind = self._reading.first_turns(self._reading.due(now), now, by(0.8))
        if successors := self._globbed.adopt(now, by(0.8)):
            behind += self._reading.first_turns(successors, now, by(0.8))
        self._reading.catch_up(behind, now, by(0.8))

    def _take(self, file: Followed, turn: Turn) -> None:
        self._moved = True
        self._files.dropped["line_length"] += turn.overlong_lines
        self._progress.add(file, turn.ordinary_bytes)
        self._globbed.look_again(file, turn.vacated, turn.rotations)
        for event in turn.events:
            if (event.library == "kernel") == self._kernel and self._has_room(file, event):
                self._events.append(with_job(event, file))

    def _has_room(self, file: Followed, event: Event) -> bool:
        self._event_counts[file] += 1
        if self._event_counts[file] <= MAX_EVENTS:
            return True
        gists = self._gists.setdefault(file, set())
        ranks = (event.missing_ranks, event.reporting_ranks)
        gist = (event.code, event.detail, ranks, event.xid, event.pci_bus_id)
        if gist in gists or len(gists) >= MAX_EVENTS * (2 if event.kind == "stall" else 1):
            self._files.dropped["events"] += 1
            return False
        gists.add(gist)
        return True

    def _state(self) -> Positions:
        watches, files = self._globbed.watches(), positions_of(self._files)
        return Positions(
            self._first_start, watches, files, self._files.remembered, tuple(self._outbox)
        )

    def _report(self, events: tuple[Event, ...], now: float) -> Poll:
        files = self._files.by_identity.values()
        troubles = [(file.name, file.error) for file in files if file.error]
        troubles += self._globbed.trouble()
        # A user's odd file, or an unprivileged agent's kernel log, is no reason to wake anyone.
        expected = (Refused, PermissionError) if self._kernel else Refused
        failed = [one for one in troubles if not isinstance(one[1], expected)]
        skipped = [one for one in troubles if isinstance(one[1], expected)]
        unread = self._reading.blocked(now)
        blocked = unread + self._globbed.blocked(now) + self._discovered.blocked(now)
        logs = self._progress.job_logs(
            [file for file in files if file.claims],
            self._discovered.by_job(),
            lambda file: self._reading.in_view(file, unread),
        )
        dropped = {limit: self._files.dropped[limit] for limit in LIMITS}
        dropped["unacknowledged_events"] = self._outbox.overflowed
        dropped["state_file"] = self._store.set_aside
        problem = "; ".join(trouble.problems(failed, blocked) + self._store.report())
        unchecked = trouble.unchecked([*skipped, *self._discovered.trouble()])
        return Poll({"logs": logs}, events, problem, unchecked, dropped)
