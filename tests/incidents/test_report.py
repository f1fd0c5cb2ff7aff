import json
import os
import shutil
import signal
import subprocess
import urllib.error
from pathlib import Path

import pytest

from gpuwhy.daemon.cli import main
from gpuwhy.daemon.outputs.incidents import queries, store
from tests.incidents.support import HOT, Kept
from tests.incidents.test_store import VERSION_1
from tests.rig.node import RTX4090, TRAINING, Node, executable, free_port, until


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    shutil.copy(VERSION_1, tmp_path / store.FILE)
    config = tmp_path / "config.yaml"
    config.write_text(f"state_dir: {tmp_path}\nlisten: 127.0.0.1:{free_port()}\n")

    def run(*words):
        status = main(["report", "--config", str(config), *words])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize("name", ["4211", "slurm-4211-0a1b"])
def test_a_jobs_story(report, name):
    status, text = report(name)
    assert status == 0
    for words in ("run by ada", "FAILED. Hung for", "1.0 s", "no step", "GPU-hours lost. Blame:"):
        assert words in text
    assert "py-spy dump" in text.partition("Most worth changing")[2]


def test_what_was_open_when_the_agent_went_is_not_said_to_go_on(report, tmp_path):
    (tmp_path / store.FILE).unlink()
    Kept(tmp_path).train().load([1], HOT).run(3).output.close()
    assert "unknown" in report("--jobs", "unknown")[1]
    assert "No job on record matches" in report("--jobs", "running")[1]
    assert "UNKNOWN. It was running when last seen, and no agent" in report("train")[1]
    for words in (["--jobs"], ["train"], ["--since", "36500d"]):
        text = report(*words)[1]
        assert "at least" in text and "so far" not in text


def test_the_last_job_is_ones_own(report, tmp_path):
    path = tmp_path / store.FILE
    (adas,) = queries.job_report(path, "4211")["jobs"]

    def last(user):
        return [job["user"] for job in queries.job_report(path, "last", user)["jobs"]]

    def earlier_job(user):
        with store.opened(path) as database:
            store.save(database, [], [adas | {"job_id": user, "user": user, "since": 1000}])

    assert (last("ada"), last("bob"), last("root")) == (["ada"], [], ["ada"])
    earlier_job("bob")
    earlier_job("root")
    assert (last("bob"), last("root")) == (["bob"], ["root"])


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_under_sudo_the_last_job_is_that_of_who_typed_it(report, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    assert "run by ada" in report("last")[1]
    monkeypatch.setenv("SUDO_USER", "bob")
    status, text = report("last")
    assert status == 2 and "no job of bob's is on record" in text


def test_the_nodes_story(report):
    assert "Incidents: 0" in report()[1]
    text = report("--since", "36000d")[1]
    assert "Lost, by user" in text and "collective_hang" in text and "slurm-4211-0a1b ada" in text


def test_what_cannot_be_told_gets_its_cause(report, tmp_path):
    assert report("421") == (
        2,
        "gpuwhy: no job 421 is on record; `gpuwhy report --jobs` lists them",
    )
    assert "--since" in report("--since", "soon")[1]
    (tmp_path / store.FILE).write_text("no database" * 99)
    assert report() == (2, f"gpuwhy: {tmp_path / store.FILE} is corrupt")


def test_the_agent_tells_what_its_store_does_after_a_kill():
    with Node(RTX4090, 2) as node:
        node.job([0, 1], launcher="srun", SLURM_JOB_ID="77")
        node.load([0, 1], TRAINING)
        agent = node.agent(interval="100ms", window="1s")
        node.load([1], HOT)
        name = agent.expect("thermal_throttle")["id"]

        def told(job="77"):
            command = [executable(), "report", job, "--json", "--config", node.dir / "config.yaml"]
            return json.loads(subprocess.check_output(command))

        def served():
            return json.loads(agent.get("/api/v1/incidents"))["incidents"][0]

        assert Path(until("its recording", lambda: served()["recording"])).exists()
        with pytest.raises(urllib.error.HTTPError, match="422"):
            agent.get("/api/v1/incidents?since=nan")
        live = told()
        agent.process.send_signal(signal.SIGKILL)
        agent.process.wait()
        stored = told("77.0")
        assert (live["source"], stored["source"]) == ("agent", str(node.dir / "state" / store.FILE))
        assert [r["incidents"][0]["id"] for r in (live, stored)] == [name, name]
