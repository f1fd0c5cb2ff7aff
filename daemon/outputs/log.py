"""Findings and failures in the agent's own log, which is quiet while nothing changes."""

from dataclasses import replace

from gpuwhy.daemon.outputs.report import finding_json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.log import log
from gpuwhy.model.settings import AFTERMATH
from gpuwhy.text import printable

_FINDING_FIELDS = (
    *("id", "code", "severity", "summary", "blame", "location"),
    *("job_id", "gpus", "ranks", "evidence", "remedy"),
)


class LogOutput:
    """Logs each finding when it is raised and when it clears, and collectors' changes."""

    def __init__(self) -> None:
        self._logged_up: dict[str, bool] = {}
        self._failed_at: dict[str, float] = {}
        self._released = self._standby = False
        self._active: set[str] = set()  # ids, at a hub, whose agents date their own findings

    def publish(self, state: State) -> None:
        fleet, wall_time = state.snapshot.fleet, state.snapshot.wall_time
        for finding in state.diagnosis.raised:
            fields = finding_json(replace(finding, private=None))
            write = {"critical": log.error, "warning": log.warning}.get(finding.severity, log.info)
            known = finding.id in self._active if fleet else finding.since != wall_time
            write(
                "finding worsened" if known else "finding raised",
                **({"node": finding.node} if finding.node else {}),
                **{name: fields[name] for name in _FINDING_FIELDS},
                **({"simulated": True} if state.snapshot.simulated else {}),
            )
        for finding in state.diagnosis.cleared:
            log.info(
                "finding cleared",
                id=finding.id,
                code=finding.code,
                job_id=finding.job_id,
                seconds=round(finding.age_seconds),
                **({"node": finding.node} if finding.node else {}),
            )
        if fleet:
            self._active = {finding.id for finding in state.diagnosis.findings}
            if fleet.standby != self._standby:
                self._standby = fleet.standby
                log.info("an older hub sends the messages" if fleet.standby else "taking over")
        self._log_collectors(state)
        if (released := state.snapshot.driver.state == "released") != self._released:
            self._released = released
            log.info("NVML released" if released else "NVML resumed")

    def _log_collectors(self, state: State) -> None:
        now, calm = state.snapshot.time, AFTERMATH * state.settings.window
        for collector in state.snapshot.collectors:
            name = collector.name
            if collector.up == self._logged_up.get(name, True):
                continue
            if collector.up:
                log.info("collector recovered", collector=name)
            elif now - self._failed_at.get(name, now - calm) >= calm:
                self._failed_at[name] = now
                log.warning(
                    "collector failing", collector=name, problem=printable(collector.problem, 500)
                )
            else:  # one that flaps is logged again only after a while
                continue
            self._logged_up[name] = collector.up
