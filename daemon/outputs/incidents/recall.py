"""Finds a record that was closed too soon, or before a restart, so that it goes on."""

import sqlite3
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from gpuwhy.daemon.outputs.incidents import store
from gpuwhy.daemon.outputs.incidents.unsaved import reading
from gpuwhy.daemon.outputs.report import Json

_UNREADABLE = (store.Unusable, sqlite3.Error, OSError, ValueError)  # the next write reports it


class Recall(ExitStack):
    """Opens the store only when it is first asked, as most polls ask nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def latest(self, table: str, **columns: list[str]) -> Json | None:
        with suppress(*_UNREADABLE):
            if self._database:
                return store.latest(self._database, table, **columns)
        return None

    @cached_property
    def _database(self) -> sqlite3.Connection | None:
        with suppress(*_UNREADABLE):
            return self.enter_context(reading(self._path, None))
        return None
