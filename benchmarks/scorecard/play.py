"""Runs a job beside the real agent, gives the cue for its fault, and notes what both say."""

import os
import time
import urllib.request

from benchmarks.scorecard.job import REAL_GPU, Job
from benchmarks.scorecard.own_output import TIMED_OUT
from benchmarks.scorecard.score import Observation, answer
from tests.rig.node import Agent, until

PATIENCE = 7  # windows to wait for the answer, and to watch a healthy job
SETTLE_S = 2  # for a second finding to show itself, or the other ranks' timeouts


def play(job: Job, window: float, timeout: float) -> tuple[Observation, bytes]:
    """What was seen, and the agent's recording of it."""
    case = job.case
    job.cue("turn")
    agent = _agent(job, window)
    until("the job trains", job.is_training, 8 * window + 150)
    seen = Observation(case.name, _gpu(agent), window, timeout, case.line())
    # A slowdown is judged by the job's usual step time, which takes a while to learn.
    lead = {"slow": 5 * window, "healthy": 3 * window}.get(case.group, 15)
    fault_at = time.monotonic() + lead

    def watch(seconds: float, done=lambda: False) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end and not done():
            job.runs()
            seen.note(time.monotonic() - fault_at, agent.findings(), len(job.output()))
            time.sleep(0.2)

    watch(fault_at - time.monotonic())
    job.cue("fault")
    cued_at = time.time()
    seen.printed_before = len(job.output())
    watch(PATIENCE * window, lambda: answer(case, seen) or (case.codes and not job.runs()))
    if case.codes and not job.runs():  # there is little left to learn of a job that has ended
        watch(window, lambda: answer(case, seen))
    seen.printed_by_then = len(job.output())
    if case.codes:
        watch(SETTLE_S)
    seen.watched = time.monotonic() - fault_at
    if case.group in ("hang", "fail") and case.processes > 1:
        # What the agent says of the timeout is no part of the score.
        end = fault_at + timeout + 10
        while time.monotonic() < end and job.runs() and not TIMED_OUT.search(job.output()):
            time.sleep(0.2)
        if job.runs():
            time.sleep(SETTLE_S)
        if job.dumped_at():
            time.sleep(SETTLE_S * (len(job.dumped_at()) < case.processes))
            seen.dumped_after, seen.analysis = max(job.dumped_at()) - cued_at, job.analyse_dumps()
    seen.ended, seen.output = not job.runs(), job.output()
    healthy_end = case.codes or not job.process.returncode
    assert healthy_end, f"the healthy job failed: {seen.output[-1000:]}"
    with urllib.request.urlopen(f"http://127.0.0.1:{agent.port}/api/v1/recording") as recording:
        return seen, recording.read()


def _agent(job: Job, window: float) -> Agent:
    real = {}
    if REAL_GPU:
        job.node.env, real = dict(os.environ), {"host": {}, "logs": {"kernel": None}}
    return job.node.agent(interval="1s" if window >= 10 else "500ms", window=f"{window}s", **real)


def _gpu(agent: Agent) -> str:
    return agent.series("gpu_info")[0][0]["model"] if REAL_GPU else "No GPU (a stand-in NVML)"
