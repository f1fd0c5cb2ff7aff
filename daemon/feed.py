"""Where snapshots come from: this node, or the demo."""

from collections.abc import Mapping
from typing import Protocol

from gpuwhy.collectors.protocol import Position
from gpuwhy.daemon.config.schema import Config
from gpuwhy.model.findings import Diagnosis
from gpuwhy.model.snapshot import Snapshot


class Feed(Protocol):
    """Gives the agent one snapshot after another."""

    def snapshot(self, config: Config, diagnosis: Diagnosis) -> Snapshot:
        """The node now, given the configuration and the last diagnosis. Never blocks."""

    @property
    def positions(self) -> Mapping[str, Position]:
        """Where each collector stood in the last snapshot, by its name."""

    def close(self) -> None: ...
