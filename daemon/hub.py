"""The hub's snapshots, which hold the fleet and nothing of this machine."""

from dataclasses import replace

from gpuwhy.collectors.agents.collector import AgentCollector, stale_fleet
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.live import CollectorRow, LiveFeed
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.model.findings import NO_DIAGNOSIS, Diagnosis
from gpuwhy.model.fleet import Fleet
from gpuwhy.model.snapshot import Snapshot

_KNOWN = {("finding", code) for code in FINDINGS} | {("cause", code) for code in CAUSES}
_LONGEST_ROUND = 60  # seconds


class HubFeed(LiveFeed):
    """Of the agents that the Prometheus at `url` scrapes."""

    def __init__(self, url: str) -> None:
        def arguments(config: Config) -> tuple[object, ...]:
            return url, config.window, _KNOWN

        row = CollectorRow("agents", AgentCollector, arguments, stale_fleet, 0, _LONGEST_ROUND)
        super().__init__([row])

    def snapshot(self, config: Config, diagnosis: Diagnosis = NO_DIAGNOSIS) -> Snapshot:
        snapshot = super().snapshot(config, diagnosis)
        return snapshot if snapshot.fleet else replace(snapshot, fleet=Fleet())
