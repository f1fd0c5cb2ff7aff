#!/usr/bin/python3
"""Requeues a hung Slurm job from its alert, without the node that is to blame.

Run it as Slurm's user or an operator, on Alertmanager's machine. Read its log for some days before
you take out --dry-run: a job that cannot resume from a checkpoint starts from the beginning.

    slurm-requeue.py --prometheus http://prometheus:9090 --token-file /etc/gpuwhy/token --dry-run

The token is any secret, such as that of `openssl rand -hex 16`. In alertmanager.yml, put this
before the other `routes`, and add the receiver. With several clusters, match `cluster` too.

    routes:
      - matchers: ['code=~"collective_hang|collective_stall"', 'severity="critical"']
        receiver: requeue
        continue: true  # people are paged as before
        group_by: [cluster, job_id]
        group_wait: 5m  # for the hang to end by itself, or for somebody to look at it
        group_interval: 5m
        repeat_interval: 10m
    receivers:
      - name: requeue
        webhook_configs:
          - url: http://127.0.0.1:5002/
            send_resolved: false
            http_config:
              authorization:
                credentials_file: /etc/gpuwhy/token

The alert's `retry` decides: `same` requeues the job, `elsewhere` also excludes the alert's `node`,
and `no` leaves it to its owner. So does `sbatch --no-requeue`, or a silence in Alertmanager.
"""

import argparse
import hmac
import json
import logging
import os
import re
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

HANGS = ("collective_hang", "collective_stall")
SLURM_JOB = re.compile(r"slurm-(\d+)(?:[.-][\w.-]+)?", re.ASCII)  # with its step or launch
FIELDS = ["JobID", "JobArrayID", "UserName", "UserID", "State", "StartTime", "BatchFlag"]
FIELDS += ["Requeue", "RestartCnt", "NodeList", "ReqNodes", "ExcNodes"]
LARGEST_BODY = 32 << 20
SECONDS = 30  # for each answer
log = logging.getLogger()


class LeftAlone(Exception):
    """Why a job is not requeued."""


def slurm(*command: str) -> str:
    env = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
    env["SLURM_TIME_FORMAT"] = "%s"
    done = subprocess.run(
        command, capture_output=True, text=True, env=env, timeout=SECONDS, check=False
    )
    if done.returncode:
        raise OSError(f"{' '.join(command)}: {done.stderr.strip()}")
    return done.stdout


def running_job(number: str) -> "dict[str, str]":
    """An array's last task has the array's own number, for which squeue lists every task."""
    columns = ",".join(f"{name}:|" for name in FIELDS)
    for line in slurm("squeue", "--noheader", "--all", "--Format", columns).splitlines():
        job = dict(zip(FIELDS, line.replace("(null)", "").split("|"), strict=False))
        if (job["JobID"], job["State"]) == (number, "RUNNING"):
            return job
    raise LeftAlone("it is not running")


def hosts(node_list: str) -> "set[str]":
    return set(slurm("scontrol", "show", "hostnames", node_list).split()) if node_list else set()


def stall_query(labels: "dict[str, str]") -> str:
    """An alert outlasts its hang: by five minutes, if the job timed out and restarted itself.

    It must be stalled on every node, as the others also page while one only evaluates.
    """
    job = ",".join(f"{name}={json.dumps(labels.get(name, ''))}" for name in ("cluster", "job_id"))
    return f"min(gpuwhy_job_stalled{{{job}}} and gpuwhy_job_running{{{job}}} == 1) == 1"


def is_stalled(prometheus: str, labels: "dict[str, str]") -> bool:
    query = stall_query(labels)
    url = f"{prometheus.rstrip('/')}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
    with urllib.request.urlopen(url, timeout=SECONDS) as answer:
        return bool(json.load(answer)["data"]["result"])


def began(alert: Any) -> float:
    stamp = re.sub(r"\.\d+", "", alert["startsAt"]).replace("Z", "+00:00")
    return datetime.fromisoformat(stamp).timestamp()


def to_exclude(job: "dict[str, str]", alerts: "list[Any]") -> "set[str]":
    """By Slurm's names, which may lack the domain."""
    own, found = hosts(job["NodeList"]), set()
    for alert in alerts:
        if alert["annotations"]["retry"] == "elsewhere" and (node := alert["labels"].get("node")):
            if not (known := own & {node, node.partition(".")[0]}):
                raise LeftAlone(f"{node!r} is none of its nodes: give targets a `node` label")
            found |= known
    if required := found & hosts(job["ReqNodes"]):
        raise LeftAlone(f"it has asked for {min(required)}, which is to blame")
    return found


class Requeuer:
    """Decides on each job that a notification names."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.done: dict[tuple[str, str], float] = {}  # when, by job and start

    def receive(self, notification: Any) -> None:
        by_job: dict[str, list[Any]] = {}
        for alert in notification["alerts"]:
            labels = alert["labels"]
            pages = (alert["status"], labels.get("severity")) == ("firing", "critical")
            job = SLURM_JOB.fullmatch(labels.get("job_id", ""))
            if pages and job and labels.get("code") in HANGS:
                by_job.setdefault(job[1], []).append(alert)
        for number, alerts in by_job.items():
            try:
                self.requeue(running_job(number), alerts)
            except LeftAlone as why:
                log.info("job %s is left alone: %s", number, why)

    def requeue(self, job: "dict[str, str]", alerts: "list[Any]") -> None:
        # Any process can claim a job's number, and a requeued job keeps its own.
        owners, start = (job["UserName"], job["UserID"]), float(job["StartTime"])
        alerts = [a for a in alerts if a["labels"].get("user") in owners and began(a) >= start]
        if not alerts:
            raise LeftAlone("the alert is about another user's processes, or an earlier run")
        if any(a["annotations"].get("retry") not in ("same", "elsewhere") for a in alerts):
            raise LeftAlone("its alert does not say that running it again can help")
        if "0" in (job["BatchFlag"], job["Requeue"]):
            raise LeftAlone("it is no batch job, or may not be requeued")
        if not is_stalled(self.options.prometheus, alerts[0]["labels"]):
            raise LeftAlone("it is not stalled, or not on all its nodes")
        excluded = to_exclude(job, alerts)
        self.count(job)
        name = job["JobArrayID"]
        without = f", without {','.join(sorted(excluded))}" if excluded else ""
        if self.options.dry_run:
            log.info("job %s would be requeued%s", name, without)
            return
        slurm("scontrol", "requeuehold", name)  # or it could start on that node again
        try:
            if excluded:
                nodes = ",".join(sorted(excluded | hosts(job["ExcNodes"])))
                slurm("scontrol", "update", f"JobId={name}", f"ExcNodeList={nodes}")
        finally:
            slurm("scontrol", "release", name)
        log.info("job %s is requeued%s", name, without)

    def count(self, job: "dict[str, str]") -> None:
        """Many hangs at once have one cause, such as a switch, and requeuing will not mend it."""
        run, now = (job["JobID"], job["StartTime"]), time.monotonic()
        self.done = {key: at for key, at in self.done.items() if now - at < 3600}
        if run in self.done:
            raise LeftAlone("it has been dealt with")
        if int(job["RestartCnt"]) >= self.options.per_job:
            raise LeftAlone("it has been restarted as often as --per-job allows")
        if len(self.done) >= self.options.per_hour:
            raise LeftAlone("as many jobs have been requeued as --per-hour allows")
        self.done[run] = now


def serve(port: int, token: bytes, requeuer: Requeuer) -> None:
    """One request at a time. Alertmanager tries again after a status of 500."""

    class Handler(BaseHTTPRequestHandler):
        timeout = SECONDS

        def do_POST(self) -> None:
            self.send_response_only(self.status())
            self.end_headers()

        def status(self) -> int:
            try:
                length = int(self.headers.get("Content-Length", 0))
                body = self.rfile.read(min(max(length, 0), LARGEST_BODY))
                given = self.headers.get("Authorization", "").encode()
                if not hmac.compare_digest(given, b"Bearer " + token):
                    log.warning("a request did not have the token")
                    return 401
                requeuer.receive(json.loads(body))
            except (OSError, subprocess.TimeoutExpired) as error:
                log.error("failed: %s", error)
                return 500
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                log.error("not a notification of Alertmanager's: %r", error)
                return 400
            return 204

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        log.info("listening on 127.0.0.1:%d", port)
        server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--prometheus", metavar="URL", required=True, help="to confirm each hang")
    parser.add_argument("--token-file", metavar="FILE", required=True, type=Path)
    parser.add_argument("--port", type=int, default=5002, help="on loopback (default 5002)")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument("--per-hour", type=int, default=5, help="most jobs in an hour (default 5)")
    parser.add_argument("--per-job", type=int, default=3, help="most restarts of one (default 3)")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    if not options.prometheus.startswith(("http://", "https://")):
        parser.error("--prometheus: expected a URL that begins with http:// or https://")
    try:
        if not (token := options.token_file.read_bytes().strip()):
            parser.error(f"{options.token_file} is empty")
        serve(options.port, token, Requeuer(options))
    except OSError as error:
        sys.exit(f"{error.filename or f'port {options.port}'}: {error.strerror}")


if __name__ == "__main__":
    main()
