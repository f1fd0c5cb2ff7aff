"""What a fleet's agents export over time, played to the shipped rules by promtool."""

import json
import math

from gpuwhy.deploy.generator.generate import FOLDER
from tests.rig.servers import run_tool

STEP_S = 10
STATES = ("computing", "spinning", "host_busy", "idle")
IDENTITY = ("instance", "code", "severity", "rank", "gpu", "cause")


def _code(name):
    return f"collective_{name}" if name in ("hang", "stall") else name


def alert(node, code, severity, rank, gpu, cause):
    values = (f"n{node}", _code(code), severity, rank, gpu, cause)
    return {name: str(value) for name, value in zip(IDENTITY, values, strict=True) if value != ""}


class Fleet:
    """One job that computes on two GPUs of each node: rank r is on node r // 2, GPU r % 2."""

    def __init__(self, folder, seconds, nodes=4, **labels):
        self.folder, self.steps = folder, seconds // STEP_S + 1
        self.labels, self.series, self.checks = labels, {}, []
        for node in range(nodes):
            self.node(node)
            for gpu in (0, 1):
                self.place(2 * node + gpu, node, gpu)
                self.state([2 * node + gpu], "computing")

    def node(self, node):
        self.put(node, "up", 1, job_id="")
        self.put(node, "gpuwhy_diagnosis_window_seconds", 30, job_id="")
        self.put(node, "gpuwhy_diagnosis_patience_seconds", 600, job_id="")
        self.put(node, "gpuwhy_job_running", 1)

    def put(self, node, name, value, start=0, end=math.inf, **labels):
        """`value` is a number, None for no series, or a function of the time."""
        target = {"job": "any", "instance": f"n{node}", "rack": node // 2, "job_id": "j"}
        key = (name, *sorted({**target, **self.labels, **labels}.items()))
        values = self.series.setdefault(key, [None] * self.steps)
        for step in range(self.steps):
            if start <= step * STEP_S < end:
                values[step] = value(step * STEP_S) if callable(value) else value

    def place(self, rank, node, gpu, **span):
        self.put(node, "gpuwhy_rank_info", 1, rank=rank, gpu=gpu, **span)

    def state(self, ranks, state, start=0, end=math.inf, node=None):
        for rank in ranks:
            for each in STATES:
                home = rank // 2 if node is None else node
                value = int(each == state)
                self.put(home, "gpuwhy_rank_state", value, start, end, rank=rank, state=each)

    def waiting(self, ranks, state, start):
        """They wait without spinning, as only their stacks show."""
        self.state(ranks, state, start)
        for rank in ranks:
            self.put(rank // 2, "gpuwhy_rank_waiting", 1, start + STEP_S, rank=rank)

    def reads_stacks(self, nodes):
        for node in nodes:
            self.put(node, "gpuwhy_collector_up", 1, job_id="", collector="stacks")

    def finding(self, nodes, code, start, end=math.inf, **labels):
        code = _code(code)
        usual = {"severity": "critical", "cause": "remote_rank", "rank": "", "gpu": ""}
        for node in nodes:
            self.put(node, "gpuwhy_finding_active", 1, start, end, code=code, **usual | labels)
            own = {"id": f"{code}-{node}-{start}", **usual, **labels}
            self.put(node, "gpuwhy_finding_id_info", 1, start, end, code=code, **own)
            self.put(node, "gpuwhy_finding_age_seconds", lambda t: t - start, start, end, code=code)

    def clear_hangs(self, start):
        for key, values in self.series.items():
            if ("code", "collective_hang") in key:
                values[start // STEP_S :] = [None] * (self.steps - start // STEP_S)

    def missing(self, node, rank, start, end=math.inf, **labels):
        self.finding([node], "stall", start, end, rank=rank, **labels)
        self.put(node, "gpuwhy_stall_missing_rank", 1, start, end, rank=rank)

    def end(self, nodes, start):
        for node in nodes:
            self.put(node, "gpuwhy_job_running", 0, start)
            self.state([2 * node, 2 * node + 1], "idle", start)

    def outage(self, node, start, end):
        for name, *labels in list(self.series):
            if ("instance", f"n{node}") in labels:
                self.put(node, name, 0 if name == "up" else None, start, end, **dict(labels))

    def expect(self, expression, time, samples):
        expected = [{"labels": _selector(labels.items()), "value": 1} for labels in samples]
        self.checks.append({"expr": expression, "eval_time": f"{time}s", "exp_samples": expected})

    def firing(self, time, *alerts):
        self.expect(_by(IDENTITY, 'ALERTS{alertstate="firing"}'), time, alerts)

    def links(self, time, *links):
        """Each is an alert's node, and the URL that it has for its finding."""
        series = '{__name__=~"gpu:gpuwhy_(waits|findings)_link:info"}'
        wanted = [{"instance": f"n{node}", "url": url} for node, url in links]
        self.expect(f"group by (instance, url) ({series})", time, wanted)

    def ever(self, *alerts, by=IDENTITY):
        """These alerts fired, and no other. Each different one would be a notification."""
        fired = 'max_over_time(ALERTS{alertstate="firing"}[1d])'
        self.expect(_by(by, fired), (self.steps - 1) * STEP_S, alerts)

    def play(self):
        series = [
            {"series": name + _selector(labels), "values": _values(values)}
            for (name, *labels), values in self.series.items()
        ]
        test = {"interval": f"{STEP_S}s", "input_series": series, "promql_expr_test": self.checks}
        files = [str(FOLDER / f"{name}.rules.yml") for name in ("waits", "findings")]
        content = {"rule_files": files, "evaluation_interval": f"{STEP_S}s", "tests": [test]}
        (self.folder / "fleet.yml").write_text(json.dumps(content))
        run_tool("promtool", "test", "rules", self.folder / "fleet.yml")


def _by(labels, expression):
    return f"count by ({', '.join(labels)}) ({expression})"


def _selector(labels):
    return "{" + ", ".join(f'{name}="{value}"' for name, value in labels if value != "") + "}"


def _values(values):
    return " ".join("stale" if value is None else str(value) for value in values)
