"""A job's parts on their way through srun. tests/slow/test_slurm_nodes.py has the real Slurm."""

import json
import random
from dataclasses import replace

import pytest

from gpuwhy.daemon.cli.cluster import slurm
from gpuwhy.daemon.cli.cluster.transport import Part, lines, parts
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.node_report import node_report
from gpuwhy.model.snapshot import Snapshot
from tests.commands.support import gpuwhy
from tests.fleet.scene import Cluster
from tests.fleet.test_verdict import blocked
from tests.rig.node import until
from tests.stacks.support import marked, ranks


def parts_of(cluster):
    def part(scene):
        state = State(Snapshot(scene.time, 0), scene.diagnosis, scene.settings, ())
        return Part(node_report(state, Caller(operator=True)), scene.settings)

    return {name: part(scene) for name, scene in cluster.scenes.items()}


@pytest.fixture
def ask(command, monkeypatch):
    """With these nodes' parts as srun's output."""

    def run(sent, *words):
        job = next(iter(sent.values())).report.jobs[0].job.job_id
        output = "\n".join(line for name, part in sent.items() for line in lines(name, part))
        found = slurm.SlurmJob("4711", ("node1", "node2", "node3"), job)
        monkeypatch.setattr(slurm, "own_job", lambda _: found)
        monkeypatch.setattr(slurm, "_run", lambda *_: (0, output, ""))
        return command(*words, job)

    return run


def test_the_verdict_is_the_hubs(ask):
    cluster = blocked(Cluster(), 3)
    verdict = cluster.verdict_within(36)
    done = ask(parts_of(cluster), "doctor", "--json")
    (found,) = (f for f in json.loads(done.out)["findings"] if f["severity"] != "info")
    assert (done.status, found["summary"], found["node"]) == (1, verdict.summary, "node2")
    assert "Rank 3 on node2" in ask(parts_of(cluster), "stacks").text


def test_a_healthy_job_is_clear_only_if_every_node_answers(ask):
    sent = parts_of(Cluster().run(4))
    assert ask(sent, "doctor").status == 0
    del sent["node2"]
    done = ask(sent, "doctor")
    assert done.status == 2 and "Can't tell: node node2 could not be read" in done.text


def test_lines_of_several_nodes_may_come_mixed_and_among_others():
    cluster = blocked(Cluster(), 3).run(2)
    sent, rng = parts_of(cluster), random.Random(1)
    queues = [lines(name, part) for name, part in sent.items()]
    assert all(len(queue) > 2 and max(map(len, queue)) < 1024 for queue in queues)
    queues.append(["a task prolog's line"] * 5)
    mixed = []
    while queues := list(filter(None, queues)):
        mixed.append(rng.choice(queues).pop(0))
    found = parts("\n".join(mixed))
    for name, part in sent.items():
        alone = parts("\n".join(lines(name, part)))[name]
        assert alone.report and lines(name, found[name]) == lines(name, alone)


def test_a_part_that_is_cut_off_damaged_or_of_another_version_is_no_report():
    part = parts_of(Cluster())["node1"]
    told = lines("node1", part)
    assert parts("\n".join(told[:-1])) == {}
    newer = lines("node1", replace(part, report=replace(part.report, format=99)))
    for text in (told[1:], newer):
        assert "can't be read" in parts("\n".join(text))["node1"].problem


def test_slurms_number_finds_a_torchrun_job_on_its_own_node():
    step = ("SLURM_JOB_ID=4711", "SLURM_STEP_ID=0", "SLURM_PROCID=0", "SLURM_NTASKS=1")
    with ranks("waits", "lock", wrapper=("env", *step, "TORCHELASTIC_RUN_ID=none")) as (node, _):
        env = node.env | {"PATH": "/nonexistent"}
        line = f"rank.py:{marked('lock')}"
        until("it is found", lambda: line in gpuwhy("stacks", "4711", **env).text, 60)


def test_stacks_are_sampled_through_slurm_where_the_configured_hub_has_none(ask, hub, tmp_path):
    sent, config = parts_of(blocked(Cluster(), 3).run(2)), tmp_path / "config.yaml"
    config.write_text(f"hub: {hub.url}")
    assert "Rank 3 on node2" in ask(sent, "stacks", "--config", config).text
    assert "The hub has no stacks" in ask(sent, "stacks", "--hub", hub.url).text
