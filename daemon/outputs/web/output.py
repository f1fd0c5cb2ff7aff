"""Published state: the loop writes it, and HTTP only reads it."""

import os
from collections import Counter
from itertools import chain

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.metrics.catalogue import HTTP_REFUSED, families
from gpuwhy.daemon.outputs.metrics.dcgm import dcgm_families
from gpuwhy.daemon.outputs.metrics.exposition import render
from gpuwhy.daemon.outputs.metrics.process import process_families
from gpuwhy.daemon.outputs.state import State


class WebOutput:
    """Holds the latest state for HTTP."""

    state: State

    def __init__(self) -> None:
        self.refused: Counter[str] = Counter()  # by the HTTP server, by reason
        self._rendered: tuple[State, bytes] | None = None

    def publish(self, state: State) -> None:
        self.state = state

    @property
    def config(self) -> Config:
        return self.state.config

    @property
    def hostname(self) -> str:
        return "simulated-node" if self.state.snapshot.simulated else os.uname().nodename

    def metrics(self) -> bytes:
        """Rendered on demand, at most once a poll."""
        state = self.state
        if self._rendered is None or self._rendered[0] is not state:
            parts = [families(state), process_families()]
            if (dcgm := self.config.dcgm).enabled:
                totals = state.diagnosis.totals
                parts.append(dcgm_families(state.snapshot, totals, dcgm.host_label, self.hostname))
            refused = HTTP_REFUSED.family([("", self.refused)])
            self._rendered = state, render(chain(*parts, [refused]))
        return self._rendered[1]
