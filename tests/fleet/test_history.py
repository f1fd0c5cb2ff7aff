"""What the hub keeps: one record for a job and one for its verdict, and each GPU-hour once."""

import pytest

from gpuwhy.daemon.outputs.incidents.sums_text import node_text
from gpuwhy.daemon.outputs.incidents.text import job_text
from gpuwhy.model.jobs import Holder, JobLabels
from tests.diagnosis.scene import WINDOW, fault, timeout, xid
from tests.diagnosis.stacks import ITEM
from tests.diagnosis.test_job_failed import raised
from tests.fleet.kept import KeptCluster
from tests.fleet.test_verdict import blocked, either_view
from tests.rig.cards import WAITING, uuid

NODES = ["node1", "node2", "node3"]
NOTEBOOK = Holder("kubernetes-ab", "bob", "jupyter", JobLabels(namespace="vision", pod="lab"))


def gpu_hours(gpus, windows):
    return pytest.approx(gpus * windows * WINDOW / 3600, rel=0.08)


def text(report):
    told = {"hostname": "hub", "source": "hub", "fleet": {"current": True}}
    return " ".join(node_text(report | told).split())


def die(cluster, node="node3", rank=5):
    """Of the user's own exception."""
    for scene, ranks in cluster.on(cluster.others(rank)):
        scene.say(fault("peer_closed", ranks[0]))
    cluster.scenes[node].say(*raised(rank))
    return cluster.end()


@either_view
def test_a_hang_is_one_incident_with_its_node_and_costs_every_nodes_gpus(tmp_path, public):
    cluster = blocked(KeptCluster(tmp_path, public=public), 3).run(6).train().run(4)
    report = cluster.job_report()
    (job,), (hang,) = report["jobs"], report["incidents"]
    assert (job["nodes"], job["gpu_count"], job["account"]) == (NODES, 6, "physics")
    assert job["gpu_hours"] == gpu_hours(6, 13)
    assert (hang["code"], hang["node"], hang["ranks"]) == ("collective_hang", "node2", [3])
    assert hang["until"] and hang["lost_gpu_hours"] == job["lost_gpu_hours"] == gpu_hours(6, 6)
    assert "on 6 GPUs of node1, node2, node3" in " ".join(job_text(report).split())
    sums = cluster.report()
    for name in ("by_cause", "by_blame", "by_user", "by_account", "by_namespace"):
        assert [row["lost_gpu_hours"] for row in sums[name]] == [hang["lost_gpu_hours"]]
    assert (sums["job_count"], sums["incident_count"]) == (1, 1)
    assert "by account" in text(sums) and "by namespace" not in text(sums)


def test_a_hang_that_times_out_is_how_the_job_ended(tmp_path):
    cluster = blocked(KeptCluster(tmp_path), 3).run(4)
    for scene, ranks in cluster.on(cluster.others(3)):
        scene.say(*map(timeout, ranks))
    report = cluster.end().run(16).job_report()
    (job,), (hang,) = report["jobs"], report["incidents"]
    assert (job["outcome"], job["nodes"], job["interrupted"]) == ("failed", NODES, False)
    assert job["advice"]["incident_id"] == hang["id"]
    assert hang["lost_gpu_hours"] == gpu_hours(6, 4) and job["gpu_hours"] == gpu_hours(6, 7)


def test_a_restart_of_the_hub_neither_splits_a_record_nor_counts_an_hour_twice(tmp_path):
    cluster = blocked(KeptCluster(tmp_path), 3).run(3)
    report = cluster.restart().run(3).train().run(4).report()
    assert (report["job_count"], report["incident_count"]) == (1, 1)
    assert report["lost_gpu_hours"] == gpu_hours(6, 6) and report["gpu_hours"] == gpu_hours(6, 13)


@either_view
def test_a_users_bug_is_never_a_nodes_failure_and_each_launch_is_a_run(tmp_path, public):
    cluster = KeptCluster(tmp_path, public=public)
    die(cluster).run(13).launch().run(2)
    report = die(cluster).run(2).report()
    assert [(i["code"], i["node"]) for i in report["incidents"]] == [("job_failed", "node3")] * 2
    assert report["failing_nodes"] == report["failing_gpus"] == []
    runs = cluster.job_report()["jobs"]
    assert [(run["outcome"], len(run["incident_ids"])) for run in runs] == [("failed", 1)] * 2


def test_a_node_that_goes_silent_twice_keeps_failing(tmp_path):
    cluster = KeptCluster(tmp_path)
    for failures in ([], [("node2", 2, {"node_silent": 2})]):
        cluster.silence("node2").wait([0, 1, 4, 5]).run(3).silent.clear()
        found = cluster.train().run(7).report()["failing_nodes"]
        assert [(one["node"], one["failures"], one["codes"]) for one in found] == failures
    assert "Nodes that keep failing" in text(cluster.report())


def test_a_fabric_that_stops_twice_is_its_nodes_failure_and_no_gpus(tmp_path):
    cluster = KeptCluster(tmp_path)
    for state in ("in_progress", "ready") * 2:
        cluster.scenes["node2"].health(0, fabric=state)
        report = cluster.run(7).report()
    assert [one["codes"] for one in report["failing_nodes"]] == [{"fabric_not_ready": 2}]
    assert report["failing_gpus"] == []


def test_a_gpu_that_breaks_costs_the_whole_job_and_is_one_failure_of_its_node(tmp_path):
    cluster = KeptCluster(tmp_path).wait([0, 1, 4, 5])
    cluster.scenes["node2"].events.append(xid(79, 1))
    report = cluster.stand([2, 3], WAITING, ITEM).run(6).report()
    (broken,) = report["incidents"]
    assert (broken["node"], broken["gpu_uuids"]) == ("node2", {uuid(1): 1})
    assert report["lost_gpu_hours"] == gpu_hours(6, 6) and report["failing_nodes"] == []
    assert cluster.job_report()["incidents"][0]["id"] == broken["id"]


def test_jobs_of_one_id_on_two_nodes_or_of_two_users_are_not_one(tmp_path):
    cluster = KeptCluster(tmp_path).end().run(13)
    for scene in cluster.scenes.values():
        scene.job(name="solo", started=cluster.now)
    jobs = cluster.jobs_are("node3", user="eve").run(2).job_report("solo")["jobs"]
    seats = sorted((job["nodes"], job["user"]) for job in jobs)
    assert seats == [(["node1"], "ada"), (["node2"], "ada"), (["node3"], "eve")]


def test_gpus_that_are_somebodys_and_do_nothing_are_booked_to_them_once(tmp_path):
    cluster = KeptCluster(tmp_path).end().run(1)
    cluster.leave_unused("node1", 0, "held", NOTEBOOK)
    cluster.leave_unused("node2", 1, "allocated", NOTEBOOK).run(4).restart().run(4)
    cluster.unused_since.clear()
    report = cluster.run(2).report()
    (unused,), (namespace,) = report["unused"], report["by_namespace"]
    assert (unused["job_id"], unused["user"], unused["node_count"]) == ("kubernetes-ab", "bob", 2)
    assert namespace["namespace"] == "vision" and report["lost_gpu_hours"] == 0
    for row in (report, unused, namespace):
        assert row["held_gpu_hours"] == row["allocated_gpu_hours"] == gpu_hours(1, 8)
    assert "GPU-hours unused, by job" in text(report)
    late = cluster.report(cluster.now - 6 * WINDOW)
    assert late["held_gpu_hours"] == gpu_hours(1, 4)


def test_the_idle_gpu_of_a_hung_rank_is_lost_and_not_also_unused(tmp_path):
    cluster = KeptCluster(tmp_path)
    holder = cluster.scenes["node2"].jobs["train"].holder
    blocked(cluster.leave_unused("node2", 1, "held", holder), 3).run(8).unused_since.clear()
    report = cluster.train().run(4).report()
    assert report["lost_gpu_hours"] == gpu_hours(6, 8)
    assert report["held_gpu_hours"] < 0.05 * 8 * WINDOW / 3600
