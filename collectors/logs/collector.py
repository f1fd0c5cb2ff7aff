"""Follows the configured globs and the jobs' own outputs."""

from collections.abc import Sequence
from pathlib import Path

from gpuwhy.collectors.logs.lazy import LazySource
from gpuwhy.collectors.logs.positions import Positions
from gpuwhy.collectors.logs.store import Store
from gpuwhy.collectors.logs.tail import Tail
from gpuwhy.collectors.protocol import Context, Poll
from gpuwhy.model.events import UserPattern


class LogCollector(LazySource[Tail]):
    """With no `state_dir`, it keeps no state."""

    def __init__(
        self,
        paths: Sequence[str],
        patterns: Sequence[UserPattern],
        interval: float,
        state_dir: Path | None = None,
    ) -> None:
        super().__init__()
        self._paths, self._patterns, self._interval = paths, patterns, interval
        self._store = Store(state_dir, "logs.json", Positions, interval)

    def poll(self, context: Context) -> Poll:
        """`now` is monotonic. The value holds each job whose output is in view, by job_id."""
        return self._started(context.now).poll(context.now, context.snapshot.job_files)

    def _start(self, now: float) -> Tail:
        return Tail(self._paths, self._patterns, self._store, self._interval, now, kernel=False)
