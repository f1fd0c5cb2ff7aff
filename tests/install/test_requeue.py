"""The example that requeues a hung job, with Slurm's answers given."""

import json
import logging
import runpy
import textwrap
import threading
import urllib.error
import urllib.request
from argparse import Namespace
from pathlib import Path

import pytest
import yaml

from tests.rig.node import free_port, until
from tests.rig.servers import run_tool

EXAMPLE = Path(__file__).parents[2] / "deploy/examples/slurm-requeue.py"
JOB = {"JobID": "41", "JobArrayID": "41", "UserName": "ada", "UserID": "1000", "State": "RUNNING"}
JOB |= {"StartTime": "1700000000", "BatchFlag": "1", "Requeue": "1", "RestartCnt": "0"}
JOB |= {"NodeList": "a,b", "ReqNodes": "", "ExcNodes": "(null)"}


def documented_routing():
    """What the example tells its reader to put in alertmanager.yml."""
    (block,) = (one for one in EXAMPLE.read_text().split("\n\n") if one.startswith("    routes:"))
    return yaml.safe_load(textwrap.dedent(block))


def alert(retry="same", status="firing", starts="2023-11-14T23:00:00.123456789Z", **labels):
    own = {"code": "collective_hang", "severity": "critical", "job_id": "slurm-41.0", "user": "ada"}
    labels = own | {"node": "b.example.org"} | labels
    return {"status": status, "labels": labels, "annotations": {"retry": retry}, "startsAt": starts}


class Site:
    def __init__(self, *jobs, stalled=True, refuses=None, **options):
        self.jobs, self.changes, self.refuses = [JOB | job for job in jobs or [{}]], [], refuses
        self.example = runpy.run_path(EXAMPLE)["main"].__globals__.copy()
        self.example["main"].__globals__.update(slurm=self.slurm, is_stalled=lambda *_: stalled)
        usual = {"prometheus": "", "dry_run": False, "per_hour": 5, "per_job": 3}
        self.requeuer = self.example["Requeuer"](Namespace(**usual | options))

    def slurm(self, program, *words):
        if program == "squeue":
            return "\n".join("|".join(job.values()) + "|" for job in self.jobs)
        if words[0] == "show":
            return words[-1].replace(",", "\n")
        if words[0] == self.refuses:
            raise OSError("refused")
        self.changes.append(" ".join(words))
        return ""

    def after(self, *alerts):
        self.requeuer.receive({"alerts": alerts})
        return self.changes


def test_a_job_is_requeued_once_and_loses_a_node_only_if_that_is_to_blame():
    site = Site()
    site.after(alert(), alert(rank="3"))
    assert site.after(alert()) == ["requeuehold 41", "release 41"]
    changes = Site({"ExcNodes": "z"}).after(alert("elsewhere"), alert(node="a"))
    assert changes == ["requeuehold 41", "update JobId=41 ExcNodeList=b,z", "release 41"]


def test_of_an_array_only_the_hung_task_is_requeued():
    site = Site({"JobID": "42", "JobArrayID": "41_0"}, {"JobArrayID": "41_1"})
    assert site.after(alert(job_id="slurm-41-0a1b")) == ["requeuehold 41_1", "release 41_1"]


@pytest.mark.parametrize(
    "other",
    [
        {"status": "resolved"},
        {"severity": "warning"},
        {"code": "thermal_throttle"},
        {"job_id": "torch-41"},
        {"job_id": "slurm-4.1"},
        {"user": "bob"},
        {"starts": "2023-11-14T23:00:00+02:00"},
        {"retry": "no"},
        {"retry": "unknown"},
        {"retry": "elsewhere", "node": "c"},
    ],
    ids=str,
)
def test_an_alert_that_does_not_call_for_it_changes_nothing(other):
    assert Site().after(alert(**other)) == []


@pytest.mark.parametrize(
    "job",
    [
        {"State": "PENDING"},
        {"BatchFlag": "0"},
        {"Requeue": "0"},
        {"RestartCnt": "3"},
        {"ReqNodes": "b"},
    ],
    ids=str,
)
def test_a_job_that_it_would_not_help_is_left_alone(job):
    assert Site(job).after(alert("elsewhere")) == []


def test_a_job_that_has_gone_on_is_left_alone():
    assert Site(stalled=False).after(alert()) == []


def test_a_job_is_stalled_only_if_it_is_on_every_node_where_it_runs(tmp_path):
    def case(stalled, running, hung):
        nodes = {"a": {"stalled": 1, "running": 1}, "b": {"stalled": stalled, "running": running}}
        series = [
            {"series": f'gpuwhy_job_{name}{{job_id="j",instance="{node}"}}', "values": str(value)}
            for node, own in nodes.items()
            for name, value in own.items()
        ]
        asked = {"expr": query, "exp_samples": [{"labels": "{}", "value": 1}] * hung}
        return {"input_series": series, "promql_expr_test": [asked]}

    query = Site().example["stall_query"]({"job_id": "j"})
    cases = [case(1, 1, hung=True), case(0, 1, hung=False), case(0, 0, hung=True)]
    (tmp_path / "cases.yml").write_text(json.dumps({"tests": cases}))
    assert "SUCCESS" in run_tool("promtool", "test", "rules", tmp_path / "cases.yml")


@pytest.mark.parametrize("dry_run", [False, True])
def test_only_so_many_are_requeued_in_an_hour_and_none_in_a_dry_run(dry_run, caplog):
    caplog.set_level(logging.INFO)
    site = Site(*({"JobID": n, "JobArrayID": n} for n in "123"), per_hour=2, dry_run=dry_run)
    assert len(site.after(*(alert(job_id=f"slurm-{n}") for n in "123"))) == (0 if dry_run else 4)
    assert ["requeued" in line for line in caplog.messages[:2]] == [True, True]
    assert "--per-hour" in caplog.messages[2]
    site.requeuer.done = {run: at - 3600 for run, at in site.requeuer.done.items()}
    site.after(alert(job_id="slurm-3"))
    assert caplog.messages[3] == f"job 3 {'would be' if dry_run else 'is'} requeued"


def test_no_job_stays_held_if_its_node_cannot_be_excluded():
    site = Site(refuses="update")
    with pytest.raises(OSError, match="refused"):
        site.after(alert("elsewhere"))
    assert site.changes == ["requeuehold 41", "release 41"]


def test_a_request_needs_the_token_and_a_notification(caplog):
    caplog.set_level(logging.INFO)
    site, port = Site(), free_port()
    arguments = (port, b"secret", site.requeuer)
    threading.Thread(target=site.example["serve"], args=arguments, daemon=True).start()
    until("it listens", lambda: caplog.messages)

    def status(token, body):
        headers = {"Authorization": f"Bearer {token}"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}/", body.encode(), headers)
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).status
        except urllib.error.HTTPError as error:
            return error.code

    good = json.dumps({"alerts": [alert()]})
    assert [status("wrong", good), status("secret", "{"), status("secret", "[]")] == [401, 400, 400]
    assert site.changes == []
    assert status("secret", good) == 204 and site.changes
