"""A finding as it is kept: with its true start and end, its owner, and what it cost."""

from pathlib import Path

from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents.dates import in_this_boot, stamp
from gpuwhy.daemon.outputs.index import Index, is_reduced
from gpuwhy.daemon.outputs.report import (
    WITHHELD,
    Json,
    finding_json,
    last_sign,
    node_of,
    true_start,
    with_children_marked,
)
from gpuwhy.diagnosis.catalogue import causes_with
from gpuwhy.diagnosis.harm import greatest_harm, harm_of
from gpuwhy.model.findings import Finding


def incident_json(index: Index, finding: Finding, earlier: Json | None = None) -> Json:
    """`earlier` is the same incident as it last was. It is told as it was at its worst."""
    state = index.state
    nodes = dict.fromkeys((finding.node, *(culprit.node for culprit in finding.culprits)))
    told = finding_json(finding) | {"node": node_of(state, finding)}
    told |= {"nodes": list(filter(None, nodes)), "reduced": WITHHELD in finding.evidence}
    seen, clock = last_sign(state, finding), Clock.of(state)
    earlier = earlier and in_this_boot(migrated(earlier), clock)
    if earlier is None:
        incident: Json = told | {
            **stamp(clock),
            "harm": harm_of(finding),
            "since": true_start(state, finding),
            "raised": finding.since,
            "interrupted": False,
            "job_name": "",
            "account": "",
            "namespace": "",
            "gpu_uuids": {},
            "lost_gpu_hours": 0.0,
            "recording": None,
        }
    elif (harm := _harm_if_worst(finding, earlier)) is None:
        incident = dict(earlier)
        same = all(told[key] == earlier[key] for key in ("user", "ranks"))
        if same and told["location"] and not earlier["location"]:
            incident |= {key: told[key] for key in ("location", "stacks", "wait_graph")}
    else:
        incident = earlier | told | start_of(earlier) | {"harm": harm}
        if not finding.user and finding.job_id == earlier["job_id"]:  # as after a migration
            incident["user"] = earlier["user"]
    incident["last_seen"] = max(seen, incident["since"])
    incident["until"] = None if finding.until is None else incident["last_seen"]
    incident["job_ended"] = finding.job_ended
    incident["interrupted"] &= finding.until is not None
    if status := index.job(incident["job_id"], incident["user"], finding.node):
        job, labels = status.job, status.job.labels
        incident |= {"job_name": job.name, "account": labels.account, "namespace": labels.namespace}
        incident["reduced"] |= is_reduced(status)
    incident["gpu_uuids"] = incident["gpu_uuids"] | _uuids(index, finding)
    return incident


def migrated(incident: Json) -> Json:
    """With the fields that versions 4 and 5 of the store add."""
    added: Json = {"node": None, "nodes": [], "account": "", "namespace": "", "reduced": False}
    return added | {"found_at_start": False, "job_ended": False} | incident


def start_of(incident: Json) -> Json:
    """The fields that say when it began."""
    return {"since": incident["since"], "found_at_start": incident.get("found_at_start", False)}


def _uuids(index: Index, finding: Finding) -> dict[str, int]:
    """Of its culprits on its own node, each with its index."""
    gpus = {culprit.gpu for culprit in finding.culprits if culprit.node in ("", finding.node)}
    return {
        card.uuid: card.index
        for card in index.gpus(finding.node)
        if (card.uuid in finding.uuids if finding.uuids else card.index in gpus)
    }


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


def as_read(incident: Json) -> Json:
    """From the store. Its recording may be gone, as those have a cap of their own."""
    incident = migrated(incident)
    incident["stacks"] = with_children_marked(incident["stacks"])  # older records do not say
    if not (path := incident["recording"]) or Path(path).exists():
        return incident
    return incident | {"recording": None, "recording_removed": True}
