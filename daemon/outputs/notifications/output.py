"""The output behind `notify`: it paces, sends and retries what is pending, and never waits."""

import math
import time
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuwhy.daemon.config.destinations import Destination
from gpuwhy.daemon.outputs.notifications import messages
from gpuwhy.daemon.outputs.notifications.delivery import Delivery, Receipt
from gpuwhy.daemon.outputs.notifications.order import UNCONFIRMED
from gpuwhy.daemon.outputs.notifications.other_hubs import TRACKER_PREFIX, OtherHubs
from gpuwhy.daemon.outputs.notifications.outbox import (
    Message,
    Outbox,
    load_outbox,
    outbox_bytes,
    save_outbox,
)
from gpuwhy.daemon.outputs.notifications.planner import NotificationPlanner
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.state import State
from gpuwhy.log import log
from gpuwhy.model.settings import JUDGE_EVERY

MAX_PENDING = 200  # for each destination; more are dropped
MOST_AT_ONCE = 4  # senders, of about 40 MiB each
BURST = 3  # messages to one destination in `_BURST_SPAN`; more are spaced out, as digests
MOST_IN_DOUBT = 3  # tries that may each have arrived; then the message counts as unconfirmed
# In windows.
_BURST_SPAN = 4
_GATHER = 1 / 4  # of quiet before sending, so that a storm is seen to be one
_FIRST_RETRY, _LONGEST_RETRY = 1 / 3, 10
_LAST_PAUSE_SECONDS = 1  # between the tries of a process that is about to end


@dataclass
class _Progress:
    """How sending to one destination goes. Times are monotonic."""

    delivery: Delivery | None = None
    checked: bool = False  # Apprise understands its URL
    tracker: bool = False  # it tracks incidents, so it gets each message alone and at once
    problem: str = ""
    hopeless: bool = False  # the problem will not pass by itself
    unconfirmed_until: float = -math.inf  # for so long, that is shown as a problem
    in_doubt: int = 0  # tries of the first waiting message
    failures: int = 0  # in a row
    retry_at: float = -math.inf
    sent_at: deque[float] = field(default_factory=lambda: deque(maxlen=BURST))


def _least_needed_first(waiting: Sequence[Message]) -> list[Message]:
    """First the incidents that began and ended unheard, then the oldest."""
    began, ended = ({m.incident for m in waiting if m.kind == kind} for kind in ("opened", "ended"))
    unheard = began & ended
    return sorted(waiting, key=lambda message: message.incident not in unheard)


def _stands_by(state: State) -> bool:
    """Until its first round, a hub does not know whether another has taken over."""
    fleet = state.snapshot.fleet
    return bool(fleet and (fleet.standby or state.diagnosis.warming_up))


class NotificationOutput:
    """Tells each destination when an incident opens, gets worse and ends."""

    def __init__(self, own_job: bool = False) -> None:
        """`own_job`, for `watch`: each destination may get private text, and nothing is saved."""
        self._own_job = own_job
        self.counts: dict[str, int] = {}  # for the metrics
        self.sent: frozenset[str] = frozenset()  # likewise, at a hub: see `OtherHubs`
        self.cannot_send = False  # likewise
        self._others = OtherHubs()
        self._planned_at = -math.inf
        self._state: State | None = None
        self._state_dir: Path | None = None
        self._outbox = Outbox()
        self._planner = NotificationPlanner(self._outbox)
        self._saved, self._unsaved = outbox_bytes(self._outbox), ""
        self._progress: dict[str, _Progress] = {}
        self._queued_at: dict[str, float] = {}  # by message

    def publish(self, state: State) -> None:
        if not state.config.notify and self._state is None:
            return
        self._state = state
        if self._state_dir is None:
            self._outbox, problem = load_outbox(state.config.state_dir)
            self._planner, self._saved = (
                NotificationPlanner(self._outbox),
                outbox_bytes(self._outbox),
            )
            self.counts = dict.fromkeys(("sent", "unconfirmed", "failed", "dropped"), 0)
            if problem:
                log.warning("pending notifications lost", problem=problem)
        self._state_dir = state.config.state_dir
        if self._is_due(state):
            self._planner.update(state)
            self._work(state, hurry=False)
        if problems := self._problems(state):
            raise OutputError("; ".join(problems))

    def _is_due(self, state: State) -> bool:
        """A hub follows thousands of jobs, and learns nothing of them between two rounds."""
        now, diagnosis = state.snapshot.time, state.diagnosis
        busy = diagnosis.raised or diagnosis.cleared or self._outbox.pending or self._sending()
        known = all(destination.key in self._progress for destination in state.config.notify)
        soon = now - self._planned_at < JUDGE_EVERY * state.settings.window
        if state.snapshot.fleet and known and soon and not busy:
            return False
        self._planned_at = now
        return True

    def forget_job(self, job_id: str) -> None:
        """Its end is no news."""
        self._outbox.jobs.pop(job_id, None)

    def keep_jobs(self, job_ids: Collection[str]) -> None:
        """The ends of all others are no news."""
        for job_id in self._outbox.jobs.keys() - job_ids:
            self.forget_job(job_id)

    @property
    def is_idle(self) -> bool:
        return not self._outbox.pending

    def close(self) -> None:
        """Senders go on after the agent has gone, so what can be sent now is."""
        if self._state:
            self._planner.update(self._state, closing=True)
            self._work(self._state, hurry=True)

    def flush(self, seconds: float) -> list[str]:
        """For a process that will not run again: tries while it may help. Returns the problems."""
        deadline = time.monotonic() + seconds
        for progress in self._progress.values():
            progress.retry_at = -math.inf
        if not (state := self._state):
            return []
        self._planner.update(state, closing=True)
        self._planner.leave(state)
        self._work(state, hurry=True)
        while (now := time.monotonic()) < deadline:
            hopeful = [
                progress
                for key, progress in self._progress.items()
                if self._waiting(key) and progress.problem and not progress.hopeless
            ]
            if not (hopeful or self._sending()):
                break
            for progress in hopeful:
                progress.retry_at = min(progress.retry_at, now + _LAST_PAUSE_SECONDS)
            time.sleep(0.1)
            self._work(state, hurry=True)
        # What waits behind a slow answer would be lost with this process.
        for key, destination in {d.key: d for d in state.config.notify}.items():
            ahead = self._progress[key].delivery
            if ahead and (behind := [m for m in self._waiting(key) if m.id not in ahead.ids]):
                self._deliver(state, destination, behind, None)
        return self._problems(state)

    def _work(self, state: State, hurry: bool) -> None:
        destinations = {destination.key: destination for destination in state.config.notify}
        for key in destinations:
            self._progress.setdefault(key, _Progress())
        for key, progress in self._progress.items():
            if progress.delivery and progress.delivery.is_done():
                self._conclude(progress, progress.delivery, state.settings.window)
            if key not in destinations:
                progress.problem = ""
        self._drop_unwanted(destinations)
        if fleet := state.snapshot.fleet:
            self._forget(self._others.needless(state, fleet, self._outbox))
            self.sent = self._others.sent(state, self._outbox)
            failing = {key for key, progress in self._progress.items() if progress.failures > 1}
            self.cannot_send = any(m.destination in failing for m in self._outbox.pending)
        self._save(state)
        # The longest untried first, so that dead receivers do not starve the others.
        for key in sorted(destinations, key=lambda key: self._progress[key].retry_at):
            self._start(state, destinations[key], hurry)

    def _conclude(self, progress: _Progress, delivery: Delivery, window: float) -> None:
        now, progress.delivery = time.monotonic(), None
        outcome = delivery.outcome()
        progress.problem, progress.tracker = outcome.problem, outcome.tracker
        progress.hopeless = outcome.hopeless
        progress.in_doubt = (0 if outcome.done else progress.in_doubt) + bool(outcome.in_doubt)
        if progress.in_doubt >= MOST_IN_DOUBT:
            progress.problem, progress.in_doubt = "", 0
            outcome.done += outcome.in_doubt
            outcome.unconfirmed += 1
        self._forget(outcome.done)
        self.counts["sent"] += outcome.sent
        self.counts["unconfirmed"] += outcome.unconfirmed
        if outcome.sent or outcome.unconfirmed:
            progress.sent_at.append(now)
            progress.unconfirmed_until = now + _LONGEST_RETRY * window * bool(outcome.unconfirmed)
        if progress.problem:
            self.counts["failed"] += bool(delivery.ids)
            pause = min(_FIRST_RETRY * 2 ** min(progress.failures, 16), _LONGEST_RETRY)
            progress.failures, progress.retry_at = progress.failures + 1, now + pause * window
        else:
            progress.checked, progress.failures = True, 0

    def _drop_unwanted(self, destinations: Collection[str]) -> None:
        for key in {message.destination for message in self._outbox.pending}:
            waiting = self._waiting(key)
            excess = _least_needed_first(waiting)[:-MAX_PENDING] if key in destinations else waiting
            self.counts["dropped"] += len(excess)
            self._forget({message.id for message in excess})
        under_way = {id for delivery in self._sending() for id in delivery.ids}
        for incident in (one for one in self._outbox.incidents.values() if one.muted):
            for message in [m for m in self._outbox.pending if m.incident == incident.id]:
                if message.kind == "opened" and message.id not in under_way:
                    incident.told.pop(message.destination, None)  # so it is told after the mute
                    self._forget([message.id])

    def _start(self, state: State, destination: Destination, hurry: bool) -> None:
        now, window = time.monotonic(), state.settings.window
        progress, waiting = self._progress[destination.key], self._waiting(destination.key)
        busy = sum(one.delivery is not None for one in self._progress.values())
        if progress.delivery or now < progress.retry_at or (busy >= MOST_AT_ONCE and not hurry):
            return
        if not waiting or _stands_by(state):
            if not (progress.checked or busy or hurry):  # a slip shows now, not at 02:00
                progress.delivery = Delivery(destination)
            return
        ages = [now - self._queued_at.setdefault(message.id, now) for message in waiting]
        allowed = BURST - sum(now - sent < _BURST_SPAN * window for sent in progress.sent_at)
        hurry |= progress.tracker
        too_soon = not allowed and now - progress.sent_at[-1] < _BURST_SPAN / BURST * window
        if not hurry and (too_soon or (ages[-1] < _GATHER * window and ages[0] < window)):
            return
        state_dir = state.config.state_dir
        with suppress(BlockingIOError), closing(Receipt(state_dir, destination)) as receipt:
            self._forget(receipt.delivered())
            self._save(state)  # before the receipt is written over
            if waiting := self._waiting(destination.key):
                news = sum(not message.trackers_only for message in waiting)
                batch = waiting if hurry or news > allowed else waiting[:1]
                progress.delivery = self._deliver(state, destination, batch, receipt.descriptor)

    def _deliver(
        self, state: State, destination: Destination, batch: list[Message], receipt: int | None
    ) -> Delivery:
        batch = [self._as_allowed(state, message) for message in batch]
        news = [message for message in batch if not message.trackers_only]
        digest = messages.digest(state, news) if len(news) > 1 else None
        prefix = TRACKER_PREFIX if state.snapshot.fleet else self._outbox.node
        return Delivery(destination, prefix, batch, digest, receipt)

    def _as_allowed(self, state: State, message: Message) -> Message:
        """The one way out for private text, by the configuration at the time of sending.

        Entries with one URL have the same readers, so each of them must name the job's owner.
        """
        entries = [d for d in state.config.notify if d.key == message.destination]
        named = bool(message.owner) and all(message.owner in entry.users for entry in entries)
        private = message.private_body if self._own_job or named else ""
        return replace(message, body=private or message.body, private_body="")

    def _sending(self) -> list[Delivery]:
        return [p.delivery for p in self._progress.values() if p.delivery]

    def _waiting(self, key: str) -> list[Message]:
        return [message for message in self._outbox.pending if message.destination == key]

    def _forget(self, ids: Collection[str]) -> None:
        settled = (one for one in self._outbox.pending if one.subject and one.id in ids)
        self._others.settled(settled, self._planned_at)
        self._outbox.pending = [one for one in self._outbox.pending if one.id not in ids]
        for id in ids:
            self._queued_at.pop(id, None)

    def _save(self, state: State) -> None:
        if not self._own_job and (content := outbox_bytes(self._outbox)) != self._saved:
            try:
                save_outbox(state.config.state_dir, content)
                self._saved, self._unsaved = content, ""
            except OSError as error:
                self._unsaved = (
                    f"can't write to {state.config.state_dir}: {error.strerror}; "
                    "a restart may repeat or miss messages"
                )

    def _problems(self, state: State) -> list[str]:
        problems = {}
        for index, destination in enumerate(state.config.notify):
            key, name = destination.key, destination.name(index)
            if (progress := self._progress[key]).problem:
                problems[key] = (
                    f"{name}: {progress.problem} (failed tries: {progress.failures}, "
                    f"messages waiting: {len(self._waiting(key))})"
                )
            elif time.monotonic() < progress.unconfirmed_until:
                problems[key] = f"{name}: {UNCONFIRMED}"
        return list(filter(None, [*problems.values(), self._unsaved]))
