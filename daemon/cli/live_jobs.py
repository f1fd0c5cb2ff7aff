"""Finds the running jobs that a command is asked about, without the agent."""

import argparse
import time
from collections.abc import Sequence

from gpuwhy.collectors.jobs.procfs import running_pid
from gpuwhy.collectors.stacks.table import ProcessTable
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.live import LiveFeed
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.errors import UserError
from gpuwhy.model.jobs import Job, Worker, is_called
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import printable

NO_JOB = "no job is on the GPUs; give a PID for any other process"
_DRIVER_SECONDS = 20
_JOBS_SECONDS = 4


def add_job(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="JOB or PID",
        nargs="?",
        help="a job's id or name, Slurm's number for it, or any process; by default every job on "
        "the GPUs",
    )


def feed_of(*collectors: str) -> LiveFeed:
    return LiveFeed([row for row in COLLECTORS if row.name in collectors])


def find_jobs(feed: LiveFeed, config: Config) -> Snapshot:
    deadline, answers = time.monotonic() + _DRIVER_SECONDS, 0
    while True:  # the jobs are found a poll after the GPUs
        snapshot = feed.snapshot(config)
        answers += snapshot.driver.state != "starting"
        if answers > 2 or time.monotonic() > deadline:
            return snapshot
        if answers:  # on a large or a busy node that poll is slow, and "no job" would be untrue
            feed.wait_for("jobs", _JOBS_SECONDS)
        time.sleep(0.1)


def jobs_called(snapshot: Snapshot, wanted: str) -> tuple[Job, ...]:
    return tuple(job for job in snapshot.jobs if is_called(wanted, job.job_id, job.name))


def jobs_of_process(snapshot: Snapshot, wanted: str, procfs: str) -> tuple[Job, ...]:
    """Those in which the PID `wanted`, or a descendant of it, is a worker."""
    pid = running_pid(wanted, procfs)
    family = [pid, *ProcessTable(procfs).descendants(pid)] if pid else []
    return tuple(job for job in snapshot.jobs if any(w.pid in family for w in job.workers))


def chosen_jobs(snapshot: Snapshot, wanted: str | None, procfs: str) -> Sequence[Job]:
    jobs = snapshot.jobs
    if wanted is not None:
        jobs = jobs_called(snapshot, wanted) or jobs_of_process(snapshot, wanted, procfs)
        if not jobs and (pid := running_pid(wanted, procfs)):
            return [Job("", "", "process", (Worker(pid, None, ()),))]
    if jobs:
        return jobs
    known = ", ".join(job.job_id for job in snapshot.jobs) or "none"
    problem = snapshot.driver.problem and f"{snapshot.driver.problem}; give a PID"
    if wanted is None:
        raise UserError(problem or NO_JOB)
    raise UserError(f"no job or process '{printable(wanted, 80)}'; the jobs on the GPUs: {known}")
