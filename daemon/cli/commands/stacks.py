"""`gpuwhy stacks`: where each rank of a job stands now."""

import argparse
import json
import time
from collections.abc import Sequence
from dataclasses import asdict

from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.collectors.stacks.sampling import sample_job
from gpuwhy.collectors.stacks.table import ProcessTable
from gpuwhy.daemon.cli.options import add_agent_config, agent_config
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.live import LiveFeed
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import format_stacks, heading, paragraph
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.diagnosis.history import signs
from gpuwhy.diagnosis.history.activity import Classifier
from gpuwhy.diagnosis.rules.waits.blockages import blockage
from gpuwhy.diagnosis.rules.waits.lines import grouped, unread_remedy
from gpuwhy.errors import UserError
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import ProcessStack, own_frame
from gpuwhy.text import printable

_DRIVER_SECONDS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="JOB or PID",
        nargs="?",
        help="a job's id or name, Slurm's number for it, or any process; by default every job on "
        "the GPUs",
    )
    parser.add_argument("--json", action="store_true", help="for scripts")
    add_agent_config(parser)


def main(arguments: argparse.Namespace) -> int:
    config = agent_config(arguments.config)
    snapshot = _find_jobs(config)
    jobs = _chosen(snapshot, arguments.job, config.host.procfs)
    # A job that has stopped comes first, and of those one whose GPUs spin.
    jobs = sorted(jobs, key=lambda job: _liveliness(_activities(job.gpus, snapshot)))
    reports = [_report(job, snapshot, config.host.procfs) for job in jobs]
    if not any(report["stacks"] for report in reports):
        reasons = [one["reason"] for report in reports for one in report["unread"]]
        raise UserError(f"no stack could be read: {reasons[0] if reasons else 'it has ended'}")
    print(
        json.dumps({"jobs": reports}, indent=1)
        if arguments.json
        else "\n\n".join(map(_text, reports))
    )
    return 0


def _find_jobs(config: Config) -> Snapshot:
    feed = LiveFeed([row for row in COLLECTORS if row.name in ("nvml", "jobs")])
    deadline, answers = time.monotonic() + _DRIVER_SECONDS, 0
    try:
        while True:  # the jobs are found a poll after the GPUs
            snapshot = feed.snapshot(config)
            answers += snapshot.driver.state != "starting"
            if answers > 2 or time.monotonic() > deadline:
                return snapshot
            time.sleep(0.1)
    finally:
        feed.close()


def _chosen(snapshot: Snapshot, wanted: str | None, procfs: str) -> Sequence[Job]:
    jobs = snapshot.jobs
    if wanted is not None:
        pid = int(wanted) if wanted.isdecimal() and len(wanted) < 10 else 0
        family_pids = [pid, *ProcessTable(procfs).descendants(pid)] if pid else []
        jobs = tuple(
            job
            for job in jobs
            if wanted in (job.job_id, job.name, job.job_id.removeprefix("slurm-").partition(".")[0])
        ) or tuple(job for job in jobs if any(worker.pid in family_pids for worker in job.workers))
        if not jobs and pid and read_stat(procfs, pid):
            return [Job("", "", "process", (Worker(pid, None, ()),))]
    if jobs:
        return jobs
    known = ", ".join(job.job_id for job in snapshot.jobs) or "none"
    problem = snapshot.driver.problem and f"{snapshot.driver.problem}; give a PID"
    if wanted is None:
        raise UserError(problem or "no job is on the GPUs; give a PID for any other process")
    raise UserError(f"no job or process '{printable(wanted, 80)}'; the jobs on the GPUs: {known}")


def _report(job: Job, snapshot: Snapshot, procfs: str) -> Json:
    ranks = {worker.pid: worker.rank for worker in job.workers}
    workers = sample_job(procfs, list(ranks))
    waiting = {stack.pid for stack in workers if _waits(job, stack, snapshot)}
    kin = sample_job(procfs, list(ranks), ranks.keys() - waiting)
    # Idle workers stand wholly in libraries.
    children = [s for s in kin if s.pid not in ranks and any(f.package is None for f in s.frames)]
    stacks = sorted([*children, *workers], key=lambda stack: stack.pid in waiting)
    groups = grouped((ranks[stack.worker], stack, stack.pid in waiting) for stack in stacks)
    by_pid = {stack.pid: stack for stack in stacks}
    return {
        "job_id": job.job_id,
        "name": job.name,
        "user": job.user,
        "stacks": [
            asdict(group) | _about(by_pid[group.pids[0]], group.waiting) for group in groups
        ],
        "unread": [
            {"pid": stack.pid, "rank": ranks[stack.pid], "reason": unread_remedy(stack)}
            for stack in workers
            if stack.unread
        ],
    }


def _activities(indexes: Sequence[int], snapshot: Snapshot) -> set[str | None]:
    gpus = (gpu for gpu in snapshot.gpus if gpu.card.index in indexes)
    return {Classifier().activity(gpu.card, gpu.reading) for gpu in gpus if gpu.reading}


def _liveliness(activities: set[str | None]) -> tuple[bool, bool]:
    return "computing" in activities, "spinning" not in activities


def _waits(job: Job, stack: ProcessStack, snapshot: Snapshot) -> bool:
    """As far as one look can tell."""
    if job.size < 2:
        return False
    states = _activities([g for w in job.workers if w.pid == stack.pid for g in w.gpus], snapshot)
    if signs.collective_call(stack) or (stack.gloo_waits and not signs.awaits_python_lock(stack)):
        return True
    in_cuda = signs.runs_native_code(stack) and "spinning" in states
    return "computing" not in states and (signs.in_sync(stack) or in_cuda)


def _about(stack: ProcessStack, waiting: bool) -> Json:
    cause, phrase = blockage(stack)
    if waiting or stack.state == "R" or cause == "rank_stuck":
        phrase = ""
    location = own_frame(stack.frames)
    return {
        "child": stack.pid != stack.worker,
        "doing": phrase,
        "location": location and asdict(location),
    }


def _text(report: Json) -> str:
    title = report["job_id"] and heading(
        f"Job {report['job_id']}: {report['name']} of {report['user']}"
    )
    unread = [
        paragraph(f"PID {one['pid']}: {one['reason']}", "  ", "    ") for one in report["unread"]
    ]
    return "\n".join(filter(None, [title, format_stacks(report["stacks"]), *unread]))
