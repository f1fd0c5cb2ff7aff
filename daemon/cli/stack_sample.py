"""One sample of the stacks of jobs on this machine, for a person who has asked where they stand."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from gpuwhy.collectors.stacks.sampling import sample_job
from gpuwhy.collectors.stacks.table import ProcessTable
from gpuwhy.daemon.cli.live_jobs import feed_of, find_jobs
from gpuwhy.daemon.config.schema import Config
from gpuwhy.diagnosis.history.node import NodeHistory
from gpuwhy.diagnosis.history.reports import analyse_at_once
from gpuwhy.diagnosis.job.frames import may_be_blocked
from gpuwhy.model.jobs import Job
from gpuwhy.model.ranks import JobAnalysis
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import JobStacks

_TABLE_SECONDS = 0.5  # for which jobs share a list of the node's processes, which is slow to read


def jobs_and_records(config: Config) -> Snapshot:
    with closing(feed_of("nvml", "jobs", "torch")) as feed:
        return find_jobs(feed, config)


def analysed(jobs: Sequence[Job], snapshot: Snapshot, config: Config) -> list[JobAnalysis]:
    """As the agent would, were these jobs stalled, but from one sample."""
    procfs, samples = config.host.procfs, {}
    table, made = ProcessTable(procfs), time.monotonic()
    for job in jobs:
        pids = [worker.pid for worker in job.workers]
        processes = sample_job(procfs, pids)
        if followed := [stack.pid for stack in processes if may_be_blocked(stack)]:
            if time.monotonic() > made + _TABLE_SECONDS:
                table, made = ProcessTable(procfs), time.monotonic()
            processes = sample_job(procfs, pids, followed, table=table)
        samples[job.job_id] = JobStacks(0, processes)
    now = time.monotonic()
    stacks = {job_id: replace(sample, time=now) for job_id, sample in samples.items()}
    seen = replace(snapshot, time=now, jobs=tuple(jobs), stacks=stacks)
    view = NodeHistory(config.settings).take(seen)
    return [analyse_at_once(view, view.tracks[job.job_id]) for job in jobs]
