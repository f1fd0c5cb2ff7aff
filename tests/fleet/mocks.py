"""A Prometheus and its agents on loopback, which can misbehave, and the hub's feed from them."""

import json
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from gpuwhy.daemon.config.schema import parse_config
from gpuwhy.daemon.hub import HubFeed
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.model.fleet import ROUTE
from tests.rig.agent import until
from tests.rig.fleet import JOB_ID, Layout

LAYOUT = Layout(5)
PATIENCE = 60


class Server(ThreadingHTTPServer):
    """`answer` gives a path's body. One in `faults` is left to that function of the handler."""

    request_queue_size = 128

    def __init__(self, answer):
        self.answer, self.faults, self.asked = answer, {}, defaultdict(list)
        self.closing = threading.Event()
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.asked[url.path].append(self.headers)
        with suppress(OSError):
            if fault := self.server.faults.get(url.path):
                fault(self)
            else:
                self.send(self.server.answer(url.path, parse_qs(url.query)))

    def send(self, body, status=200, **headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)


def says(body, status=200, **headers):
    return lambda handler: handler.send(body, status, **headers)


def drips(handler):
    handler.send(b"{")
    while not handler.server.closing.wait(0.05):
        handler.wfile.write(b" ")


def floods(handler):
    handler.send(b"{")
    while not handler.server.closing.is_set():
        handler.wfile.write(b" " * 2**20)


class Agents(Server):
    """Those of `LAYOUT`, each under `/N/`. Only a caller with credentials is told everything."""

    def __init__(self):
        self.hung = False
        self._reports = {}
        super().__init__(self._answer)

    def _answer(self, path, _):
        node, hung = int(path.split("/")[1]), self.hung
        if path.endswith("/metrics"):
            return LAYOUT.metrics(node, hung).encode()
        key = node, hung, "Authorization" in self.asked[path][-1]
        if key not in self._reports:
            self._reports[key] = LAYOUT.answer(*key)
        return self._reports[key]

    def breaks(self, node, fault):
        self.faults[f"/{node}{ROUTE}"] = fault


class Prometheus(Server):
    """It tells the hub's queries apart by the metric that each one reads."""

    def __init__(self, agents):
        self.agents, self.down, self.more_labels = agents, set(), {}
        self.targets = {n: ("gpuwhy", f"{agents.url}/{n}/metrics") for n in range(LAYOUT.nodes)}
        super().__init__(self._answer)

    def _answer(self, path, query):
        labels = {n: {"job": job, "instance": f"gpu{n}:1"} for n, (job, _) in self.targets.items()}
        labels = {n: own | self.more_labels.get(n, {}) for n, own in labels.items()}
        if path.endswith("/targets"):
            active = [{"labels": labels[n], "scrapeUrl": self.targets[n][1]} for n in labels]
            return json.dumps({"data": {"activeTargets": active}}).encode()
        samples = []
        if "gpuwhy_build_info" in query["query"][0]:
            samples = [(labels[n], int(n not in self.down)) for n in labels]
        elif "gpuwhy_job_running" in query["query"][0]:
            samples = [(one | {"job_id": JOB_ID}, 1 + self.agents.hung) for one in labels.values()]
        result = [{"metric": one, "value": [1.7e9, str(value)]} for one, value in samples]
        return json.dumps({"data": {"result": result}}).encode()

    def breaks(self, fault):
        self.faults = dict.fromkeys(("/api/v1/query", "/api/v1/targets"), fault)


class Hub:
    """Its feed and its diagnosis, with no outputs."""

    def __init__(self, url, prometheus=None, **sections):
        sections |= {"prometheus": {"url": url, **(prometheus or {})}, "diagnosis": {"window": 1}}
        self.config = parse_config(json.dumps(sections).encode(), "hub.yaml")
        self.feed, self.pipeline = HubFeed(self.config), Pipeline(self.config.settings)
        self.raised, self.cleared = [], []

    def until(self, what, condition):
        def step():
            self.state = self.pipeline.step(self.feed.snapshot(self.config))
            self.raised += self.state.diagnosis.raised
            self.cleared += self.state.diagnosis.cleared
            return condition()

        return until(what, step, PATIENCE)

    def run(self, seconds):
        end = self.state.snapshot.time + seconds
        self.until("time passes", lambda: self.state.snapshot.time >= end)

    def reads(self, count=LAYOUT.nodes):
        def read():
            nodes = self.state.snapshot.fleet.nodes
            return [node.report for node in nodes if node.report and not node.problem]

        self.until(f"{count} agents are read", lambda: len(read()) == count)
        return read()

    def admits(self, words):
        """That it could not check something. Returns what."""
        unchecked = lambda: self.state.snapshot.unchecked  # noqa: E731
        found = self.until(words, lambda: [one for one in unchecked() if words in one.reason])
        return found[0].subject

    def pages(self):
        return self.until("a page", lambda: [f for f in self.raised if f.severity == "critical"])
