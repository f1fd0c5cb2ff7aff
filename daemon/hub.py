"""The hub's snapshots, which hold the fleet and nothing of this machine."""

from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.collectors.agents.collector import Access, AgentCollector, stale_fleet
from gpuwhy.collectors.agents.received import Catalogue
from gpuwhy.collectors.protocol import Position
from gpuwhy.daemon.config.destinations import fingerprint
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.credentials import load_credentials
from gpuwhy.daemon.live import CollectorRow, LiveFeed
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.errors import UserError
from gpuwhy.model.findings import NO_DIAGNOSIS, Diagnosis
from gpuwhy.model.fleet import Fleet
from gpuwhy.model.snapshot import Snapshot

KNOWN = Catalogue(FINDINGS, CAUSES)
_LONGEST_ROUND = 60  # seconds


class HubFeed(LiveFeed):
    """Of the agents that the configuration's Prometheus scrapes."""

    def __init__(self, config: Config, positions: Mapping[str, Position] | None = None) -> None:
        self._config, self._credentials = config, load_credentials(config)
        arguments = self._access, KNOWN
        row = CollectorRow(
            "agents", AgentCollector, lambda _: arguments, stale_fleet, 0, _LONGEST_ROUND
        )
        super().__init__([row], positions)

    def snapshot(self, config: Config, diagnosis: Diagnosis = NO_DIAGNOSIS) -> Snapshot:
        self._config = config
        snapshot = super().snapshot(config, diagnosis)
        return snapshot if snapshot.fleet else replace(snapshot, fleet=Fleet())

    def _access(self) -> Access:
        """The files are read again each time, as Prometheus does: a token may be rotated."""
        config, problem = self._config, ""
        try:
            self._credentials = load_credentials(config)
        except UserError as error:
            problem = str(error)
        url, jobs = config.prometheus.url or "", config.agents.scrape_jobs
        notify = fingerprint(config.notify)
        return Access(url, config.window, *self._credentials, jobs, notify, problem)
