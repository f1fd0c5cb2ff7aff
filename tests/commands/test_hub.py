"""What the commands make of a hub's answers. None is an all-clear unless the whole job was seen."""

import base64
import json
from dataclasses import replace

import pytest

from gpuwhy.daemon.cli import secret_urls
from gpuwhy.daemon.config.schema import load_config
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.model.jobs import Holder, JobLabels, UnusedGpu
from tests.fleet.scene import Cluster
from tests.fleet.test_verdict import blocked
from tests.rig.node import free_port

LIVE = ["doctor", "stacks", "profile", "top --once"]
each_live = pytest.mark.parametrize("words", LIVE)
each_command = pytest.mark.parametrize("words", [*LIVE, "report"])


def hang(hub):
    blocked(hub.cluster, 3).verdict_within(36)


def test_a_healthy_job(hub):
    done = hub.ask("doctor", hub.job)
    assert done.status == 0 and done.text.endswith("No findings"), done.raw
    assert "6 ranks on nodes node1, node2, node3" in done.text and "driver" not in done.text
    done = hub.ask("top", "--once")
    assert done.status == 0 and "3 nodes 1 job" in done.text and "Nothing wrong" in done.text
    assert "sample only a job that has stalled" in hub.ask("stacks", hub.job).text


@pytest.mark.parametrize("public", [False, True], ids=["full", "public"])
def test_a_hang_is_one_finding_with_its_node_rank_and_line(hub, public):
    hub.cluster = Cluster(public=public)
    hang(hub)
    done = hub.ask("doctor", hub.job, "--json")
    (found,) = (f for f in json.loads(done.out)["findings"] if f["severity"] != "info")
    assert (done.status, found["node"], found["ranks"]) == (1, "node2", [3])
    for words in ("doctor", "stacks", "top --once"):
        text = hub.ask(*words.split(), hub.job).text
        assert "3 on node2" in text and "train.py:9" in text, text
        assert ("the hub has no password for the agents" in text) == public


@pytest.mark.parametrize("running", [True, False])
def test_a_silent_node_concerns_its_other_jobs_only_while_they_run(hub, running):
    scene = hub.cluster.scenes["node3"]
    own = scene.jobs["train"]
    worker = replace(own.workers[0], pid=7000, rank=None)
    scene.jobs["eval"] = replace(own, job_id="eval", workers=(worker,), world_size=None)
    hub.cluster.run(1)
    if not running:
        del scene.jobs["eval"]
    hub.cluster.run(1).wait([0, 1, 2, 3]).silence("node3").verdict_within(120)
    text = hub.ask("doctor", "eval").text
    assert ("node3 has been silent" in text) == running and "other ranks" not in text


@pytest.mark.parametrize("kind", ["held", "allocated"])
def test_a_jobs_unused_gpus_are_told(hub, kind):
    node, job = hub.cluster.nodes["node1"], hub.job if kind == "held" else "slurm-4714"
    idle = UnusedGpu(1, kind, Holder(job, "ada", "shell", JobLabels()), 600)
    hub.cluster.nodes["node1"] = replace(node, report=replace(node.report, unused=(idle,)))
    for command in ("doctor", "report") if kind == "allocated" else ("doctor",):
        assert "1 of its GPUs has done no work for 10 min" in hub.ask(command, job).text


def test_stacks_begin_with_the_rank_that_is_waited_for(hub):
    hang(hub)
    (job,) = json.loads(hub.ask("stacks", hub.job, "--json").out)["jobs"]
    assert [(group["ranks"], group["nodes"]) for group in job["stacks"]] == [
        ([3], ["node2"]),
        ([0, 1, 2, 4, 5], ["node1", "node2", "node3"]),
    ]


@pytest.mark.parametrize("words", ["doctor", "doctor --json", "stacks", "stacks --json", "top"])
def test_another_user_is_shown_less_and_told_so(hub, words):
    hang(hub)
    assert "/home" in hub.ask(*words.split(), hub.job).raw
    hub.caller = Caller("eve")
    text = hub.ask(*words.split(), hub.job).text
    assert "/home" not in text and "train.py" in text
    assert "the hub does not know them to be yours" in text


def test_profile_has_the_whole_job(hub):
    done = hub.ask("profile", hub.job)
    assert done.status == 0 and "6 ranks on nodes node1, node2, node3" in done.text, done.raw
    (job,) = json.loads(hub.ask("profile", hub.job, "--json").out)["jobs"]
    assert sum(job["shares"].values()) == pytest.approx(1, abs=0.01)
    hang(hub)
    assert "Since then it has stopped" in hub.ask("profile", hub.job).text


def test_a_job_that_has_stopped_is_no_all_clear_before_it_is_a_finding(hub):
    blocked(hub.cluster, 3).run(0.5)
    assert not hub.cluster.alarms()
    assert "No findings so far, but job" in hub.ask("doctor", hub.job).text


def test_a_dead_node_is_the_finding(hub):
    hub.cluster.wait(hub.cluster.others(2, 3)).silence("node2").verdict_within(90)
    done = hub.ask("doctor", hub.job, "--json")
    found = [(f["code"], f["node"]) for f in json.loads(done.out)["findings"]]
    assert (done.status, found) == (1, [("node_silent", "node2")])


@each_live
@pytest.mark.parametrize("trouble", ["judged nothing", "is cut off", "node2 could not"])
def test_a_hub_that_is_out_of_date_says_so(hub, words, trouble):
    hub.age, hub.current = 600 * ("judged" in trouble), "cut off" not in trouble
    hub.cluster.unread = {"node2"} if "node2" in trouble else set()
    hub.cluster.run(0)
    done = hub.ask(*words.split(), hub.job)
    assert done.status == 2 and (trouble in done.text or "NOT LIVE" in done.text), done.raw
    assert "No findings" not in done.text and "Nothing wrong" not in done.text


def test_agents_that_have_only_just_started_give_no_all_clear(hub):
    hub.cluster = Cluster()
    done = hub.ask("doctor", hub.job)
    assert done.status == 2 and "watched for too short a time" in done.text


@each_live
def test_a_job_that_the_hub_does_not_know(hub, words):
    done = hub.ask(*words.split(), "4712")
    assert done.status == 2 and "knows no job '4712'" in done.text


def test_a_job_that_only_prometheus_remembers_is_no_all_clear(hub):
    hub.edit = lambda text: json.dumps(json.loads(text) | {"jobs": [], "job_count": 0})
    done = hub.ask("doctor", hub.job)
    assert done.status == 2 and "knows no job" in done.text


@each_command
def test_a_hub_that_is_down_is_named_without_its_password(command, words):
    address = f"127.0.0.1:{free_port()}"
    done = command(*words.split(), "--hub", f"http://ada:s3cret@{address}")
    assert done.status == 2 and f"{address}: nothing listens" in done.text
    assert "s3cret" not in done.text


@each_command
@pytest.mark.parametrize(
    ("status", "body", "says"),
    [
        (404, b"", "no gpuwhy hub"),
        (401, b"", "needs a user and password"),
        (302, b"", "answers 302"),
        (200, b"<html>", "not that of a hub"),
        (200, b'{"coverage": {}, "jobs": [1]}', "not that of a hub"),
    ],
)
def test_something_else_at_the_address(hub, words, status, body, says):
    hub.raw = status, body
    done = hub.ask(*words.split())
    assert done.status == 2 and says in done.text, done.raw


@each_live
def test_text_from_the_hub_stays_text(hub, words):
    hang(hub)

    def edit(text):
        for word in ("node2", "train.py", "ada", "lock"):
            text = text.replace(f'"{word}', f'"\\u001b[2J\\u009b\\r[/bold]{word}')
        return text

    hub.edit = edit
    done = hub.ask(*words.split(), hub.job)
    assert done.status < 2 and "[/bold]" in done.raw, done.raw
    assert not {"\x1b", "\x9b", "\r"} & set(done.raw)


def test_the_configurations_hub_and_its_password(hub, command, tmp_path, monkeypatch):
    config = tmp_path / "config.yaml"
    config.write_text(f"hub: {hub.url.replace('//', '//ada:s3%40cret@')}")
    done = command("doctor", "--config", config)
    assert done.status == 0 and hub.url in done.text and "cret" not in done.text
    assert hub.logins == [f"Basic {base64.b64encode(b'ada:s3@cret').decode()}"]
    assert "no job 'x'" in command("doctor", "x", "--no-hub", "--config", config).text
    assert len(hub.logins) == 1

    monkeypatch.setattr(secret_urls, "PUBLIC_CONFIG", str(public := tmp_path / "public"))
    secret_urls.write_public_config(str(config))
    assert json.loads(public.read_text()) == {"hub": hub.url}
    config.chmod(0o644)
    assert secret_urls.exposed_files(config, load_config(str(config))) == [str(config)]


@pytest.mark.parametrize("words", ["doctor --node", "profile --for 5s", "top --no-agent"])
def test_a_flag_for_this_machine_does_not_go_with_a_hub(hub, words):
    done = hub.ask(*words.split())
    assert done.status == 2 and "for this machine alone" in done.text and not hub.logins
