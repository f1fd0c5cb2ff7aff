"""With no hub, a command gathers a job's parts by itself, and joins them as the hub would."""

import sys
import time
from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.collectors.agents.http import Unanswered
from gpuwhy.collectors.agents.received import Catalogue, Receiver
from gpuwhy.daemon.cli.cluster import slurm
from gpuwhy.daemon.cli.cluster.doubts import nodes
from gpuwhy.daemon.cli.cluster.transport import Kind, Part
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.node_report import encoded
from gpuwhy.daemon.outputs.whole_jobs import Question, whole_jobs
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.fleet.engine import FleetEngine
from gpuwhy.errors import UserError
from gpuwhy.model.fleet import Fleet, Node
from gpuwhy.model.jobs import is_called
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import duration


def through_slurm(
    job: slurm.SlurmJob, kind: Kind, question: Question, config_file: str | None
) -> Json:
    if sys.stderr.isatty():
        slow = "; one with no agent is watched for 45 s" * (kind == "doctor")
        print(f"Asking {nodes(job.nodes)} through srun{slow} …", file=sys.stderr)
    parts = slurm.gather(job, kind, config_file)
    if not any(part.report for part in parts.values()):
        why = next(iter(parts.values())).problem
        raise slurm.OutOfReach(f"{nodes(job.nodes)} of job {job.number} could not be read: {why}")
    answer = joined(parts, replace(question, job=job.wanted))
    if not (answer["jobs"] or answer["coverage"]["unread"]):
        raise UserError(
            f"{job.wanted} has no process on a GPU, and no rank that is starting, on "
            f"{nodes(job.nodes)}"
        )
    return answer | {"source": "srun"}


def joined(parts: Mapping[str, Part], question: Question) -> Json:
    """As `whole_jobs`. The parts are by node."""
    now, receiver = time.monotonic(), Receiver(Catalogue(FINDINGS, CAUSES))

    def node(name: str, part: Part) -> Node:
        try:
            if not part.report:
                raise Unanswered(part.problem)
            report = receiver.received(bytearray(encoded(part.report)), name, now)
        except Unanswered as error:
            return Node(name, name, job_ids=(question.job,), problem=str(error))
        return Node(name, name, report=report, heard_at=now)

    fleet = [node(name, part) for name, part in parts.items()]
    having = {name: part for name, part in parts.items() if _has(part, question.job)}
    # A node that was only watched has too short a past for an agent's patience.
    settings = min(
        (part.settings for part in having.values()), key=lambda s: s.window, default=Settings()
    )
    snapshot = Snapshot(now, time.time(), fleet=Fleet(tuple(fleet), current=True))
    state = State(snapshot, FleetEngine(settings).step(snapshot), settings, ())
    answer = whole_jobs(state, question)
    if watched := {
        name: part.watched_seconds for name, part in having.items() if part.watched_seconds
    }:
        subject = f"anything before these {duration(min(watched.values()))} on {nodes([*watched])}"
        reason = "no agent there has a longer history; `gpuwhy scan FILE` reads the job's log"
        answer["unchecked"].append({"subject": subject, "reason": reason})
    return answer


def _has(part: Part, job: str) -> bool:
    statuses = part.report.jobs if part.report else ()
    return any(is_called(job, one.job.job_id, one.job.name) for one in statuses)
