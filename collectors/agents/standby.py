"""Of hubs that have the same destinations, the one that has been at work longest sends.

They know of one another only through Prometheus, by whose clock they date their start.
"""

import asyncio
import random
from math import inf

from gpuwhy.collectors.agents.prometheus import Prometheus

_MOST_TOLD = 65536
# In windows.
_GRACE = 1  # for which a hub may be out of work, or out of Prometheus's answers
_TAKING_OVER = 2  # after that, for which what it has sent still counts


class Standby:
    """This hub's place among the others."""

    def __init__(self, since: float | None = None) -> None:
        self.since = since  # Unix time: when it began to work, perhaps before a restart
        self.waits = False  # for an older hub
        self.told: frozenset[str] = frozenset()  # by the others, while that matters
        self._worked_at = self._older_at = self._told_at = -inf

    async def update(self, server: Prometheus, notify: str, now: float, window: float) -> None:
        """For a hub that is at work. `notify` stands for its destinations."""
        own = f'{{notify="{notify}"}}'
        clock, hubs = await asyncio.gather(
            server.query("vector(0)"), server.query(f"gpuwhy_hub_working_since_seconds{own}")
        )
        ages = [_number(hub.value[1]) for hub in hubs]
        # After a break it keeps its place only if the others have not seen it go.
        if now - self._worked_at > _GRACE * window:
            self.since = self.since if self.since in ages else None
            self._older_at = now if self.waits else self._older_at
        self._worked_at = now
        for sample in clock[:1] if self.since is None else ():
            self.since = sample.value[0] + random.random() / 1000  # so that there is no tie
        since = self.since or inf
        if older := any(age < since for age in ages):
            self._older_at = now
        if older or (ages and since not in ages):  # one that can't send has left its place
            self._told_at = now
            sent = await server.query(f"group by (message) (gpuwhy_hub_sent{own} != {since!r})")
            self.told = frozenset(sample.metric.message for sample in sent[:_MOST_TOLD])
        self.waits = now - self._older_at <= _GRACE * window
        if now - max(self._older_at, self._told_at) > (_GRACE + _TAKING_OVER) * window:
            self.told = frozenset()

    def working_since(self, now: float, window: float) -> float | None:
        return self.since if now - self._worked_at <= _GRACE * window else None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return inf
