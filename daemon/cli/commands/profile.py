"""`gpuwhy profile`: where a running job's step goes, and what would make it faster."""

import argparse
import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from importlib.util import decode_source
from multiprocessing.pool import ThreadPool

from gpuwhy.collectors.jobs.access import open_output
from gpuwhy.collectors.jobs.procfs import TICKS_PER_SECOND, read_stat
from gpuwhy.collectors.stacks.profile import profile_job
from gpuwhy.daemon.cli.cluster.hub import add_hub, chosen_hub
from gpuwhy.daemon.cli.cluster.profiles import tell_profiles
from gpuwhy.daemon.cli.doctor.ask import ask_status
from gpuwhy.daemon.cli.live_jobs import NO_JOB, add_job, chosen_jobs, feed_of, find_jobs
from gpuwhy.daemon.cli.local_agent import Unusable
from gpuwhy.daemon.cli.options import add_agent_config, agent_config, flag
from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import Config, Stacks
from gpuwhy.daemon.live import LiveFeed
from gpuwhy.daemon.outputs.breakdown import breakdown_json
from gpuwhy.daemon.outputs.breakdown_text import breakdown_text
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import heading, paragraph
from gpuwhy.diagnosis.history.breakdowns import break_down
from gpuwhy.diagnosis.history.node import NodeHistory
from gpuwhy.diagnosis.history.reports import analyse_jobs
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job.advice import conclude
from gpuwhy.diagnosis.sources import unread_remedy
from gpuwhy.errors import UserError
from gpuwhy.model.findings import Diagnosis
from gpuwhy.model.jobs import Job, JobFile
from gpuwhy.model.stacks import Frame, JobStacks, StackRequest
from gpuwhy.runner import call_within
from gpuwhy.text import duration

_SHORTEST, _LONGEST = 2, 600  # seconds
_USUAL = "10s"
_INTERVAL = 0.2
_START_SECONDS = 1.0  # a slower start comes out of the watch, up to half of it
_MOST_JOBS = 16
_LARGEST_SOURCE = 4 << 20
_PATIENCE = 0.5  # seconds, for a source file or the agent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job(parser)
    parser.add_argument(
        "--for",
        dest="length",
        metavar="DURATION",
        help=f"how long to watch (default {_USUAL}); it should hold two steps",
    )
    parser.add_argument("--json", action="store_true", help="for scripts")
    add_hub(parser)
    add_agent_config(parser)


def main(arguments: argparse.Namespace) -> int:
    length = _USUAL if arguments.length is None else arguments.length
    seconds = flag("--for", values.duration(_SHORTEST, _LONGEST), length)
    config = agent_config(arguments.config)
    procfs, hub = config.host.procfs, chosen_hub(arguments, config, for_=arguments.length)
    if hub and (
        answer := hub.jobs_unless_a_process(
            arguments.job, procfs, ranks=arguments.json and bool(arguments.job)
        )
    ):
        with hub.reading():
            return tell_profiles(answer, bool(arguments.job), arguments.json)
    # History is kept for three windows. Whoever asks for a profile wants its stacks.
    diagnosis = replace(config.diagnosis, window=max(Config().window, seconds / 2))
    brief = replace(config, interval=_INTERVAL, diagnosis=diagnosis, stacks=Stacks())
    with closing(feed_of("nvml", "jobs", "logs", "ports", "torch")) as feed:
        chosen = chosen_jobs(find_jobs(feed, brief), arguments.job, procfs)
        jobs = [job for job in chosen if job.had_gpu or arguments.job]
        if not jobs:
            raise UserError(NO_JOB)
        if len(jobs) > _MOST_JOBS:
            raise UserError(f"{len(jobs)} jobs are on the GPUs; name one, as `gpuwhy top` shows it")
        seconds -= min(max(_age("/proc", os.getpid()) - _START_SECONDS, 0), seconds / 2)
        if sys.stderr.isatty():
            print(f"Watching for {duration(seconds)} …", file=sys.stderr)
        view, profiles = _watch(feed, brief, jobs, seconds)
    reports = [_report(view, *pair, config) for pair in zip(jobs, profiles, strict=True)]
    profiled = [report for report in reports if "verdict" in report]
    if not profiled:
        raise UserError(f"no profile could be taken: {reports[0]['reason']}")
    if arguments.json:
        unprofiled = [report for report in reports if "verdict" not in report]
        print(json.dumps({"jobs": profiled, "unprofiled": unprofiled}, indent=1))
    else:
        print("\n\n".join(_text(report, procfs, len(reports) > 1) for report in reports))
    return 0


def _watch(
    feed: LiveFeed, config: Config, jobs: Sequence[Job], seconds: float
) -> tuple[View, list[JobStacks]]:
    """Reads the counters, logs and records for as long as the stacks are sampled."""
    history, began = NodeHistory(config.settings), time.monotonic()
    asked = Diagnosis(stack_requests=tuple(StackRequest(j.job_id, 0, (), seconds) for j in jobs))
    others = tuple(job for job in jobs if not job.job_id)  # a process that is on no GPU
    pool = ThreadPool(len(jobs))  # whose threads do not keep an interrupted command alive
    pids = ([worker.pid for worker in job.workers] for job in jobs)
    taken = [
        pool.apply_async(profile_job, (config.host.procfs, own, seconds, True)) for own in pids
    ]
    pool.close()
    while True:
        snapshot = feed.snapshot(config, asked)
        view = history.take(replace(snapshot, jobs=snapshot.jobs + others, stacks={}))
        left = began + seconds - time.monotonic()
        if left <= 0 or not any(
            job.job_id in {j.job_id for j in view.snapshot.jobs} for job in jobs
        ):
            break
        time.sleep(min(_INTERVAL, left))
    analyse_jobs(view)
    return view, [JobStacks(began, one.get(), seconds) for one in taken]


def _report(view: View, job: Job, profile: JobStacks, config: Config) -> Json:
    about = {"job_id": job.job_id, "name": job.name, "user": job.user}
    track, unread = view.tracks.get(job.job_id), [s for s in profile.processes if s.unread]
    if not (track and track.running and profile.processes):
        return about | {"reason": "it has ended; `gpuwhy report` shows the agent's last profile"}
    refused = all(stack.unread == "no_permission" for stack in profile.processes)
    if refused and (kept := _agents_profile(config, job)):
        return about | kept
    if found := break_down(view, track, profile, profile.seconds):
        return about | breakdown_json(conclude(found[0]))
    return about | {"reason": unread_remedy(unread[0]) if unread else "it gave no sample"}


def _agents_profile(config: Config, job: Job) -> Json | None:
    """The service may read a job's stacks where its owner may not."""
    with suppress(Unusable):
        status = ask_status(config.listen, _PATIENCE) or {"jobs": []}
        kept = (one["profile"] for one in status["jobs"] if one["job_id"] == job.job_id)
        if (profile := next(kept, None)) and profile.get("verdict"):
            age = duration(max(time.time() - profile["time"], 0))
            limit = f"the job as it is now: this is the agent's profile of {age} ago"
            limit += "; try sudo" if os.geteuid() else ""
            return {**profile, "limits": [limit, *profile["limits"]]}
    return None


def _text(report: Json, procfs: str, titled: bool) -> str:
    title = heading(f"Job {report['job_id']}: {report['name']} of {report['user']}")
    if "verdict" not in report:
        return f"{title}\n{paragraph('No profile: ' + report['reason'])}"
    text = breakdown_text(report, partial(_source, procfs, report["ranks"][0]["pid"]))
    return f"{title}\n{text}" if titled else text


def _source(procfs: str, pid: int, line: Frame) -> str:
    """Only from a file of the job's user's, as a job may claim that its code is in any file."""

    def read() -> str:
        start = "root" if line.file.startswith("/") else "cwd"
        uid, path = os.stat(f"{procfs}/{pid}").st_uid, f"{procfs}/{pid}/{start}/{line.file}"
        with open(open_output(JobFile("", "named", path, "", pid, uid, 0)), "rb") as file:
            if time.time() - os.fstat(file.fileno()).st_mtime < _age(procfs, pid) - _START_SECONDS:
                return ""  # it has been edited since the job read it
            return decode_source(file.read(_LARGEST_SOURCE)).split("\n")[line.line - 1].strip()

    with suppress(OSError, SyntaxError, ValueError, IndexError):
        return call_within(_PATIENCE, read)
    return ""


def _age(procfs: str, pid: int) -> float:
    stat = read_stat(procfs, pid)
    return time.clock_gettime(time.CLOCK_BOOTTIME) - stat.started / TICKS_PER_SECOND if stat else 0
