"""What a fleet's agents export over time, played to the shipped rules by promtool."""

import json
import math

from gpuwhy.deploy.generator.generate import FOLDER
from tests.rig.servers import run_tool

STEP_S = 10
IDENTITY = ("node", "code", "severity", "rank", "gpu", "cause")


def said(node, code, severity, rank, cause):
    """A finding's labels. Rank r is on node r // 2, GPU r % 2; None is for no node or no rank."""
    labels = {"code": code, "severity": severity, "cause": cause}
    labels |= {} if rank is None else {"rank": str(rank), "gpu": str(rank % 2)}
    return labels | ({} if node is None else {"node": f"n{node}"})


class Fleet:
    """One job on two GPUs of each node. A hub is known by its name, and a node by its number."""

    def __init__(self, folder, seconds, nodes=3, rules=("findings",), **labels):
        self.rules = [str(FOLDER / f"{name}.rules.yml") for name in rules]
        self.folder, self.steps, self.nodes = folder, seconds // STEP_S + 1, range(nodes)
        self.labels, self.series, self.checks = labels, {}, []
        for node in self.nodes:
            self.put(node, "up", 1, job_id="")
            self.put(node, "gpuwhy_build_info", 1, job_id="", version="1")
            self.put(node, "gpuwhy_diagnosis_window_seconds", 30, job_id="")
            self.put(node, "gpuwhy_job_running", 1)
            self.put(node, "gpuwhy_job_stalled", 0)
            self.put(node, "gpuwhy_job_owner_info", 1, user="ada")
            for gpu in (0, 1):
                self.put(node, "gpuwhy_rank_info", 1, rank=2 * node + gpu, gpu=gpu)

    def put(self, node, name, value, /, start=0, end=math.inf, **labels):
        """`value` is a number, None for no series, or a function of the time."""
        key = (name, *sorted({**self.target(node), "job_id": "j", **labels}.items()))
        values = self.series.setdefault(key, [None] * self.steps)
        for step in range(self.steps):
            if start <= step * STEP_S < end:
                values[step] = value(step * STEP_S) if callable(value) else value

    def target(self, node):
        if isinstance(node, str):
            return {"job": "hubs", "instance": f"{node}:2"}
        return {"job": "any", "instance": f"n{node}:1", "rack": f"r{node}", **self.labels}

    def stall(self, start, end=math.inf):
        for node in self.nodes:
            self.put(node, "gpuwhy_job_stalled", 1, start, end)

    def finding(self, labels, start, end=math.inf, line="", **more):
        """By the agent of the node that it names."""
        own, node = {**labels, "node": "", **more}, int(labels["node"][1:])
        of_job = {"code": own["code"], "job_id": own.get("job_id", "j")}
        self.put(node, "gpuwhy_finding_active", 1, start, end, **own)
        self.put(node, "gpuwhy_finding_id_info", 1, start, end, id=f"a{start}", **own)
        self.put(node, "gpuwhy_finding_age_seconds", lambda t: t - start, start, end, **of_job)
        if line:
            self.put(node, "gpuwhy_finding_location_info", 1, start, end, location=line, **of_job)

    def hub(self, name, start=0, end=math.inf):
        self.put(name, "up", lambda t: int(start <= t < end), job_id="")
        self.put(name, "gpuwhy_hub_info", 1, start, end, job_id="")
        for node in self.nodes:
            self.put(name, "gpuwhy_hub_judged", 1, start, end, agent=f"n{node}:1")

    def verdict(self, hub, labels, start, end=math.inf, line="", **more):
        own = {"id": f"{labels['code']}{start}", "code": labels["code"], **more}
        agent, scope = f"{labels.get('node', 'n0')}:1", "node" if "node" in labels else "job"
        placed = {**labels, **own, "agent": agent, "scope": scope}
        self.put(hub, "gpuwhy_hub_finding_active", 1, start, end, **placed)
        self.put(hub, "gpuwhy_hub_finding_info", 1, start, end, location=line, **own)

    def outage(self, node, start, end=math.inf):
        for name, *labels in list(self.series):
            if ("instance", self.target(node)["instance"]) in labels:
                self.put(node, name, 0 if name == "up" else None, start, end, **dict(labels))

    def expect(self, expression, time, samples):
        expected = [{"labels": _selector(labels.items()), "value": 1} for labels in samples]
        self.checks.append({"expr": expression, "eval_time": f"{time}s", "exp_samples": expected})

    def firing(self, time, *alerts):
        self.expect(_by(IDENTITY, 'ALERTS{alertstate="firing"}'), time, alerts)

    def detail(self, time, page, id, line=""):
        """The only alert's link and line of code."""
        labels = {"page": page, "id": id, "location": line}
        self.expect(_by(labels, "gpu:gpuwhy_finding_detail:info"), time, [labels])

    def only(self, *spans, by=IDENTITY):
        """Each is an alert with its first and last time. It fired throughout, and no other did."""
        fired = 'count_over_time(ALERTS{alertstate="firing"}[1d])'
        samples = [
            {"labels": _selector(labels.items()), "value": (last - first) // STEP_S + 1}
            for labels, first, last in spans
        ]
        end = f"{(self.steps - 1) * STEP_S}s"
        self.checks.append(
            {
                "expr": f"sum by ({', '.join(by)}) ({fired})",
                "eval_time": end,
                "exp_samples": samples,
            }
        )
        self.expect(_by(by, fired), (self.steps - 1) * STEP_S, [labels for labels, *_ in spans])
        for labels, first, _ in spans:
            self.expect(f"count(ALERTS{_selector(labels.items())})", first, [{}])
        self.play()

    def play(self):
        series = [
            {"series": name + _selector(labels), "values": _values(values)}
            for (name, *labels), values in self.series.items()
        ]
        test = {"interval": f"{STEP_S}s", "input_series": series, "promql_expr_test": self.checks}
        content = {"rule_files": self.rules, "evaluation_interval": f"{STEP_S}s", "tests": [test]}
        (self.folder / "fleet.yml").write_text(json.dumps(content))
        run_tool("promtool", "test", "rules", self.folder / "fleet.yml")


def _by(labels, expression):
    return f"count by ({', '.join(labels)}) ({expression})"


def _selector(labels):
    return "{" + ", ".join(f'{name}="{value}"' for name, value in labels if value != "") + "}"


def _values(values):
    return " ".join("stale" if value is None else str(value) for value in values)
