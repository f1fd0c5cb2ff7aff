"""The agent's outputs at a hub: its recordings, its checkpoint and its messages."""

import gzip
import json
import time
from dataclasses import replace

import pytest

from gpuwhy.daemon.cli.commands.replay import replay
from gpuwhy.daemon.outputs.checkpoint import FILE, CheckpointOutput, load_checkpoint
from gpuwhy.daemon.outputs.notifications.messages import digest
from gpuwhy.daemon.outputs.notifications.outbox import Outbox, load_outbox
from gpuwhy.daemon.outputs.notifications.output import NotificationOutput
from gpuwhy.daemon.outputs.notifications.plain_text import rendered
from gpuwhy.daemon.outputs.notifications.planner import NotificationPlanner
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.daemon.recording import encode_recording, read_recording
from gpuwhy.daemon.recording.fleet import only_own
from gpuwhy.model.findings import WHOLE_JOB
from gpuwhy.model.fleet import Fleet, Node
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from tests.diagnosis.stacks import LOCK
from tests.diagnosis.test_job_failed import raised
from tests.fleet.scene import Cluster
from tests.fleet.test_verdict import blocked
from tests.notifications.receivers import HANG, hot, publish_until, settle, state_of, webhook

VERDICT = replace(HANG, variant=WHOLE_JOB, node="gpu7", began_at=time.monotonic() - 60)
WORKING = Fleet(current=True, working_since=1.7e9)


def hangs(cluster):
    blocked(cluster, 3, stack=replace(LOCK, file="/home/ada/cache.lock"))


def dies(cluster):
    cluster.scenes["node3"].say(*raised(5))
    cluster.end()


def goes_silent(cluster):
    cluster.silence("node2").wait([0, 1, 4, 5])


def gist(finding):
    return finding.code, finding.severity, finding.cause, finding.ranks, finding.retry


@pytest.mark.parametrize("trouble", [hangs, dies, goes_silent])
def test_a_recording_replays_to_the_same_verdict_and_names_nobody(trouble):
    cluster, pipeline = Cluster(), Pipeline(Settings())
    trouble(cluster)
    while not pipeline.diagnosis.findings or not cluster.alarms():
        state = pipeline.step(cluster.run(0).snapshot)
    (verdict,), data = cluster.alarms(), encode_recording(state.history, state.settings)
    (found,) = replay(read_recording(data).snapshots, state.settings).findings
    assert gist(found) == gist(verdict) and found.node.startswith("node-")
    assert found.location == (verdict.location and verdict.location.without_folders())
    for secret in (b"/home", b'"ada', b"node2", b"19473", b"/data/", b"4471"):
        assert secret not in gzip.decompress(data)


def test_an_owner_s_recording_holds_no_other_user_s_job_of_the_same_id():
    cluster = Cluster()
    scene = cluster.scenes["node3"]
    scene.jobs["train"] = replace(scene.jobs["train"], user="eve")
    nodes = only_own(cluster.run(1).snapshot, {"train"}, "eve").fleet.nodes
    assert [(n.name, one.job.user) for n in nodes for one in n.report.jobs] == [("node3", "eve")]


def at_hub(folder, notify, *findings, fleet=WORKING, **diagnosis):
    state = state_of(folder, notify, *findings, **diagnosis)
    return replace(state, snapshot=Snapshot(time.monotonic(), time.time(), fleet=fleet))


@pytest.mark.parametrize(("absence", "kept"), [(60, True), (86400, False)])
def test_a_verdict_outlasts_a_reboot_of_the_hub_but_not_a_long_absence(tmp_path, absence, kept):
    output = CheckpointOutput(load_checkpoint(tmp_path, 30, hub=True))
    output.publish(at_hub(tmp_path, [], VERDICT, raised=(VERDICT,)))
    output.close()
    saved = json.loads((tmp_path / FILE).read_text())
    saved |= {"boot_id": "another", "wall_time": saved["wall_time"] - absence}
    (tmp_path / FILE).write_text(json.dumps(saved))
    findings = load_checkpoint(tmp_path, 30, hub=True).findings
    assert [finding.id for finding in findings] == [VERDICT.id] * kept
    assert all(one.began_at == pytest.approx(VERDICT.began_at - 60, abs=5) for one in findings)


def test_a_restarted_hub_keeps_the_findings_of_agents_that_have_not_answered_yet():
    fleet = Fleet((Node("gpu7", "gpu7:1", job_ids=(VERDICT.job_id,)),), current=True)
    restored = VERDICT, hot(0, node="gpu7")
    state = Pipeline(Settings(), restored).step(Snapshot(1e6, 1.7e9, fleet=fleet))
    assert {one.id for one in state.diagnosis.findings} == {one.id for one in restored}
    assert not (state.diagnosis.raised or state.diagnosis.cleared)


def test_a_hub_that_takes_over_sends_only_what_the_other_had_not(tmp_path):
    with webhook() as server:
        notify, first, second = [{"url": server.url}], NotificationOutput(), NotificationOutput()
        unsent = hot(0, node="gpu1")
        settle(first, at_hub(tmp_path / "first", notify, VERDICT))
        own = replace(VERDICT, id="00000000cc"), unsent
        waits = replace(WORKING, standby=True, told=first.sent)
        second.publish(at_hub(tmp_path / "second", notify, *own, fleet=waits))
        (waiting,) = load_outbox(tmp_path / "second")[0].pending
        assert waiting.incident == unsent.id and len(server.took) == 1
        settle(second, at_hub(tmp_path / "second", notify, *own))
    hang, heat = (message["title"] for message in server.took)
    assert hang.endswith("(job llama on gpu7)") and heat.endswith("(gpu1)")


def test_a_digest_names_the_nodes_to_blame_or_else_those_of_the_job(tmp_path):
    (job,) = Cluster(nodes=2).diagnosis.jobs
    nowhere = replace(VERDICT, node="", job_id=job.job.job_id)
    state = at_hub(
        tmp_path, [{"url": "json://127.0.0.1/"}], hot(0, node="gpu9"), nowhere, jobs=(job,)
    )
    NotificationPlanner(outbox := Outbox()).update(state)
    title = rendered(digest(state, outbox.pending).title, markup=False)
    assert title == "Digest: 2 critical (gpu9, node1, node2)"


def test_the_same_fault_on_two_nodes_is_two_incidents(tmp_path):
    with webhook() as server:
        findings = hot(0, node="gpu1"), replace(hot(0, node="gpu2"), id="00000000dd")
        state = at_hub(tmp_path, [{"url": server.url}], *findings)
        publish_until(NotificationOutput(), state, lambda _: len(server.took) == 2)
    assert sorted(message["title"][-6:] for message in server.took) == ["(gpu1)", "(gpu2)"]
