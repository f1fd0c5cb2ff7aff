"""A finding as it is kept: with its true start and end, its owner, and what it cost."""

import math
from pathlib import Path

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents.dates import redated, stamp
from gpuwhy.daemon.outputs.report import Json, finding_json, last_sign, node_of, true_start
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.catalogue import causes_with
from gpuwhy.diagnosis.harm import greatest_harm, harm_of
from gpuwhy.model.findings import Finding


def incident_json(state: State, finding: Finding, earlier: Json | None = None) -> Json:
    """`earlier` is the same incident as it last was. It is told as it was at its worst."""
    told = finding_json(finding) | {"node": node_of(state, finding)}
    clock = Clock.of(state)
    seen = last_sign(state, finding)
    earlier = earlier and stamp(clock) | redated(earlier, clock)
    if earlier is None:
        incident: Json = told | {
            **stamp(clock),
            "harm": harm_of(finding),
            "since": true_start(state, finding),
            "raised": finding.since,
            "interrupted": False,
            "job_name": "",
            "gpu_uuids": {},
            "lost_gpu_hours": 0.0,
            "recording": None,
        }
    elif (harm := _harm_if_worst(finding, earlier)) is None:
        incident = dict(earlier)
        same = all(told[key] == earlier[key] for key in ("user", "ranks"))
        if same and told["location"] and not earlier["location"]:
            incident |= {"location": told["location"], "stacks": told["stacks"]}
    else:
        incident = earlier | told | {"since": earlier["since"], "harm": harm}
        if not finding.user and finding.job_id == earlier["job_id"]:  # as after a migration
            incident["user"] = earlier["user"]
    incident["last_seen"] = max(seen, incident["since"])
    incident["until"] = None if finding.until is None else incident["last_seen"]
    for status in state.diagnosis.jobs:
        if (status.job.job_id, status.job.user) == (incident["job_id"], incident["user"]):
            incident["job_name"] = status.job.name
    cards = (gpu.card for gpu in state.snapshot.gpus)
    incident["gpu_uuids"] = incident["gpu_uuids"] | {
        card.uuid: card.index
        for card in cards
        if (card.uuid in finding.uuids if finding.uuids else card.index in finding.gpus)
    }
    return incident


def _harm_if_worst(finding: Finding, earlier: Json) -> float | None:
    leaving = (
        finding.cause in causes_with("rank_leaving") and earlier["cause_code"] != finding.cause
    )
    if leaving and finding.code == "collective_hang":  # somebody is ending the job that hung
        return None
    return greatest_harm(finding, earlier["severity"], earlier.get("harm", 0))


def interrupted(record: Json) -> Json:
    """An incident or a job that was open when the agent stopped, and over when it came back."""
    return record | {"until": record["last_seen"], "interrupted": True}


class LostTime:
    """Charges each second of a GPU to one incident at most, so that the sums can be trusted."""

    def __init__(self) -> None:
        self._charged_until: dict[int, float] = {}  # by GPU

    def charge(self, state: State, finding: Finding, start: float, end: float) -> float:
        """The GPU-hours that it lost in this span of uptime. Ask for the costliest first."""
        shares = dict.fromkeys(finding.affected_gpus, finding.lost_share)
        if finding.lasts and finding.severity == "critical":  # broken, and awaiting repair
            shares |= dict.fromkeys(set(finding.gpus) - _computing(state), 1.0)
        seconds = 0.0
        for gpu, share in shares.items():
            begin = max(start, self._charged_until.get(gpu, -math.inf))
            if share > 0 and end > begin:
                seconds += share * (end - begin)
                self._charged_until[gpu] = end
        return seconds / 3600


def _computing(state: State) -> set[int]:
    return {
        gpu
        for status in state.diagnosis.jobs
        for worker in status.job.workers
        if status.states.get(worker.pid) == "computing"
        for gpu in worker.gpus
    }


def still_on_disk(incident: Json) -> Json:
    """Recordings have a cap of their own, and go sooner."""
    if not (path := incident["recording"]) or Path(path).exists():
        return incident
    return incident | {"recording": None, "recording_removed": True}
