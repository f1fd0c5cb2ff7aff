"""The commands that look at a node by themselves, where that is slow or there are many jobs."""

import subprocess
import time
from contextlib import closing

from gpuwhy.collectors.protocol import Poll
from gpuwhy.collectors.stacks import table
from gpuwhy.daemon.cli import stack_sample
from gpuwhy.daemon.cli.live_jobs import find_jobs
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.live import CollectorRow, LiveFeed
from gpuwhy.model.gpus import Driver
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.snapshot import Snapshot


def job(name, pid=1):
    return Job(name, "ada", "process", (Worker(pid, None, ()),))


class Gpus:
    def poll(self, context):
        return Poll({"driver": Driver("ok")})


class SlowJobs:
    first = True

    def poll(self, context):
        time.sleep(1.2 * self.first)
        self.first = False
        return Poll({"jobs": (job("one"),)})


def test_a_slow_search_for_jobs_is_not_taken_for_no_job():
    rows = [CollectorRow("nvml", Gpus, lambda _: ()), CollectorRow("jobs", SlowJobs, lambda _: ())]
    with closing(LiveFeed(rows)) as feed:
        assert find_jobs(feed, Config()).jobs == (job("one"),)


def test_the_nodes_processes_are_listed_once_for_all_jobs(monkeypatch):
    listed, numbers = [], table.numbers
    monkeypatch.setattr(table, "numbers", lambda path: listed.append(path) or numbers(path))
    monkeypatch.setattr(stack_sample, "may_be_blocked", lambda _: True)
    monkeypatch.setattr(stack_sample, "_TABLE_SECONDS", 600)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        jobs = [job(name, child.pid) for name in "abc"]
        assert len(stack_sample.analysed(jobs, Snapshot(0, 0), Config())) == 3
    assert listed.count("/proc") == 1
