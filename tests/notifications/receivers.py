"""A webhook on loopback, and the output with made-up findings."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gpuwhy.daemon.config.schema import parse_config
from gpuwhy.daemon.outputs.notifications.outbox import load_outbox
from gpuwhy.daemon.outputs.protocol import OutputError
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.findings import Culprit, Diagnosis, Finding, JobStatus
from gpuwhy.model.jobs import Job
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import Frame

SECRET = "T0ken-in-the-url"
JOB = JobStatus(Job("slurm-7-abc", "ada", "slurm", (), "llama"), True, {}, ("/log",))
HANG = Finding(
    "collective_hang",
    "critical",
    "Rank 3 is stuck",
    ("7 ranks wait",),
    "rank_stuck",
    JOB.job.job_id,
    (Culprit(3, 3),),
    location=Frame("/home/ada/data.py", 88, "load"),
    id="00000000aa",
    since=1.7e9,
    user="ada",
)
ENDED = replace(JOB, running=False)
DEATH = replace(HANG, code="job_failed", cause="exception", id="00000000bb")


def hot(gpu, **fields):
    finding = Finding("thermal_throttle", "critical", "Hot", (), "hot_core", "", (Culprit(gpu),))
    return replace(finding, id=f"{gpu:010x}", variant=str(gpu), **fields)


def state_of(folder, notify, *findings, jobs=(JOB,), **diagnosis):
    config = parse_config(json.dumps({"state_dir": str(folder), "notify": notify}).encode(), "test")
    snapshot = Snapshot(time.monotonic(), time.time())
    return State(snapshot, Diagnosis(findings, jobs=jobs, **diagnosis), Settings(0.1), (), config)


def publish_until(output, state, condition):
    """`condition` is given the output's problem."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        problem = ""
        try:
            output.publish(state)
        except OutputError as error:
            problem = str(error)
        if condition(problem):
            return problem
        time.sleep(0.05)
    raise AssertionError(f"it never happened; the problem: {problem}")


def settle(output, state):
    publish_until(output, state, lambda _: not load_outbox(state.config.state_dir)[0].pending)


@contextmanager
def webhook():
    """It counts its `tries`, and keeps what it `took`.

    Once `open` is set, and after a `delay`, it answers with its `status`; with None, it hangs up.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.tries += 1
            server.open.wait(60)
            time.sleep(server.delay)
            if not (status := server.status):
                return
            server.took += [message] * (status == 200)
            with suppress(OSError):
                self.send_response(status)
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.tries, server.took, server.open = 200, 0, [], threading.Event()
        server.open.set()
        server.delay = 0
        server.url = f"json://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.open.set()
            server.shutdown()
