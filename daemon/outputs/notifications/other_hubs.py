"""Hubs with the same destinations plan the same messages, and only one of them sends.

Each serves the fingerprints of what its destinations were last told. One that stands by keeps a
message until it sees that, so that it can send the rest when it takes over.
"""

from collections.abc import Iterable

from gpuwhy.bounded import remember
from gpuwhy.collectors.digest import digest
from gpuwhy.daemon.outputs.notifications.outbox import Message, Outbox
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.fleet import Fleet
from gpuwhy.model.settings import AFTERMATH

TRACKER_PREFIX = "hub"  # in place of a host's name: one hub closes what another has opened


class OtherHubs:
    """What this hub tells the others, and what it leaves to them."""

    def __init__(self) -> None:
        self._ends: dict[tuple[str, str], tuple[Message, float]] = {}  # lately settled, and when
        self._waiting_since: dict[str, float] = {}  # by message

    def settled(self, messages: Iterable[Message], now: float) -> None:
        for message in messages:
            self._ends.pop(_thread(message), None)
            if message.kind in ("ended", "finished"):
                remember(self._ends, _thread(message), (message, now))

    def sent(self, state: State, outbox: Outbox) -> frozenset[str]:
        horizon = state.snapshot.time - AFTERMATH * state.settings.window
        self._ends = {key: end for key, end in self._ends.items() if end[1] > horizon}
        told = [
            Message("opened", severity, "", "", "", name, subject=one.subject, code=one.code)
            for one in outbox.incidents.values()
            for name, severity in one.told.items()
        ]
        waiting = set(map(_thread, outbox.pending))
        ends = (message for message, _ in self._ends.values())
        return frozenset(
            _fingerprint(state, m) for m in (*told, *ends) if _thread(m) not in waiting
        )

    def needless(self, state: State, fleet: Fleet, outbox: Outbox) -> set[str]:
        """The ids of those that another hub has sent, or that are old news of what is over."""
        now, sent, ids = state.snapshot.time, set(), set()
        since = self._waiting_since
        since = self._waiting_since = {m.id: since.get(m.id, now) for m in outbox.pending}
        still_open = {incident.id for incident in outbox.incidents.values()}
        for message in reversed(outbox.pending):  # a later one speaks for those before it
            if fleet.told and _fingerprint(state, message) in fleet.told:
                sent.add(_thread(message))
            old = now - since[message.id] > AFTERMATH * state.settings.window
            over = fleet.standby and fleet.current and message.incident not in still_open
            if _thread(message) in sent or (old and over):
                ids.add(message.id)
        return ids


def _thread(message: Message) -> tuple[str, str]:
    return message.subject, message.destination


def _fingerprint(state: State, message: Message) -> str:
    """Anyone may read it, so it holds the destination's place and nothing of its URL."""
    place = len({one.key for one in state.config.notify if one.key < message.destination})
    news = message.kind in ("opened", "worse") and (message.code, message.severity)
    return digest(message.subject, place, news)
