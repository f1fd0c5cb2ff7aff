"""`gpuwhy stacks`: where each rank of a job stands now."""

import argparse
import json
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace

from gpuwhy.collectors.stacks.sampling import sample_job
from gpuwhy.daemon.cli.live_jobs import NO_JOB, add_job, chosen_jobs, feed_of, find_jobs
from gpuwhy.daemon.cli.options import add_agent_config, agent_config
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import format_stacks, heading, paragraph
from gpuwhy.diagnosis.history.node import NodeHistory
from gpuwhy.diagnosis.history.reports import analyse_at_once
from gpuwhy.diagnosis.job.frames import may_be_blocked
from gpuwhy.diagnosis.rules.waits.evidence import of_records
from gpuwhy.diagnosis.rules.waits.wording import cause_of, phrase_of, stack_groups
from gpuwhy.diagnosis.sources import unread_remedy
from gpuwhy.errors import UserError
from gpuwhy.model.jobs import Job
from gpuwhy.model.ranks import JobAnalysis, RankStatus
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import JobStacks, StackGroup, own_frame
from gpuwhy.text import capitalized


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job(parser)
    parser.add_argument("--json", action="store_true", help="for scripts")
    add_agent_config(parser)


def main(arguments: argparse.Namespace) -> int:
    config = agent_config(arguments.config)
    with closing(feed_of("nvml", "jobs", "torch")) as feed:
        snapshot = find_jobs(feed, config)
    jobs = chosen_jobs(snapshot, arguments.job, config.host.procfs)
    analysed = [
        (job, found)
        for job, found in zip(jobs, _analysed(jobs, snapshot, config), strict=True)
        if job.had_gpu or arguments.job or found.in_rendezvous
    ]
    if not analysed:
        raise UserError(NO_JOB)
    # A job that has stopped comes first, and of those one whose ranks wait.
    reports = [_report(*pair) for pair in sorted(analysed, key=lambda pair: _liveliness(pair[1]))]
    if not any(report["stacks"] for report in reports):
        reasons = [one["reason"] for report in reports for one in report["unread"]]
        raise UserError(f"no stack could be read: {reasons[0] if reasons else 'it has ended'}")
    print(
        json.dumps({"jobs": reports}, indent=1)
        if arguments.json
        else "\n\n".join(map(_text, reports))
    )
    return 0


def _analysed(jobs: Sequence[Job], snapshot: Snapshot, config: Config) -> list[JobAnalysis]:
    """As the agent would, were these jobs stalled, but from one sample."""
    procfs, samples = config.host.procfs, {}
    for job in jobs:
        pids = [worker.pid for worker in job.workers]
        followed = [s.pid for s in sample_job(procfs, pids) if may_be_blocked(s)]
        samples[job.job_id] = JobStacks(0, sample_job(procfs, pids, followed))
    now = time.monotonic()
    stacks = {job_id: replace(sample, time=now) for job_id, sample in samples.items()}
    seen = replace(snapshot, time=now, jobs=tuple(jobs), stacks=stacks)
    view = NodeHistory(config.settings).take(seen)
    return [analyse_at_once(view, view.tracks[job.job_id]) for job in jobs]


def _liveliness(found: JobAnalysis) -> tuple[bool, bool]:
    states = {rank.state for rank in found.ranks}
    return "computing" in states, "in_collective" not in states


def _report(job: Job, found: JobAnalysis) -> Json:
    waiting = [rank for rank in found.ranks if rank.state == "in_collective"]
    others = [rank for rank in found.ranks if rank not in waiting]
    by_pid = {rank.worker.pid: rank for rank in found.ranks}
    return {
        "job_id": job.job_id,
        "name": job.name,
        "user": job.user,
        "waits": of_records(found),
        "stacks": [
            asdict(group) | _about(group, by_pid.get(group.pids[0]))
            for group in stack_groups(others, waiting, 2 * len(found.ranks))
        ],
        "unread": [
            {"pid": rank.worker.pid, "rank": rank.rank, "reason": unread_remedy(rank.stack)}
            for rank in found.ranks
            if rank.stack and rank.stack.unread
        ],
    }


def _about(group: StackGroup, rank: RankStatus | None) -> Json:
    """`rank` is None for a child's stack. One sample can't tell what a running process is at."""
    asleep = rank and rank.stack and rank.stack.state != "R" and not group.waiting
    known = rank and asleep and cause_of(rank) not in ("rank_stuck", "rank_working")
    location = own_frame(group.frames)
    return {
        "child": rank is None,
        "doing": phrase_of(rank).rstrip(",") if rank and known else "",
        "location": location and asdict(location),
    }


def _text(report: Json) -> str:
    title = report["job_id"] and heading(
        f"Job {report['job_id']}: {report['name']} of {report['user']}"
    )
    unread = [
        paragraph(f"PID {one['pid']}: {one['reason']}", "  ", "    ") for one in report["unread"]
    ]
    waits = [paragraph(capitalized(line), "  ", "    ") for line in report["waits"]]
    return "\n".join(filter(None, [title, *waits, format_stacks(report["stacks"]), *unread]))
