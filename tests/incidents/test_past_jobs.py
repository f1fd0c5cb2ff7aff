"""Jobs that have ended: listing and searching them, their names, and their curves."""

import json
import re
import shutil
from dataclasses import replace

import pytest

from gpuwhy.daemon.cli import main
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.incidents.past_jobs import JobSearch, list_jobs
from gpuwhy.daemon.outputs.incidents.text import job_text
from gpuwhy.daemon.outputs.state import Unsaved
from gpuwhy.daemon.outputs.web import incidents as routes
from gpuwhy.daemon.outputs.web.caller import CALLER, Caller
from gpuwhy.daemon.outputs.web.visibility import visible_to
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.diagnosis.history.curve import MAX_POINTS
from tests.fleet.kept import KeptCluster
from tests.incidents.support import Kept, night
from tests.incidents.test_store import VERSION_1
from tests.rig.node import free_port


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    return night(tmp_path_factory.mktemp("night"))


def found(path, text="", unsaved=None, **fields):
    jobs = list_jobs(path, JobSearch(text, **fields), unsaved)["jobs"]
    return [f"{job['name']} {job['outcome']}" for job in jobs]


def only_job(scene):
    scene.output.close()
    return scene.job_report()["jobs"][0]


@pytest.mark.parametrize(
    ("text", "jobs"),
    [
        ("", ["llama finished", "vit failed", "llama finished"]),
        ("LLA", ["llama finished"] * 2),
        ("bob", ["vit failed"]),
        ("failed", ["vit failed"]),
        ("ada failed", []),
        ("finished failed", []),
        ("%", []),
        ("4471", []),  # which is in an exception's message, and so not for everyone to probe
    ],
)
def test_each_word_must_match(morning, text, jobs):
    assert found(morning.path, text) == jobs


def test_an_old_job_is_found_by_the_outcome_that_was_noted_for_it(morning, tmp_path):
    scene = Kept(tmp_path)
    shutil.copy(morning.path, scene.path)
    scene.time = 9000
    with store.opened(scene.run(0).path) as database:
        noted = database.execute("SELECT outcome FROM jobs ORDER BY since").fetchall()
    assert noted == [("finished",), ("failed",), ("finished",)]
    assert (found(scene.path, "failed"), found(scene.path, "cancelled")) == (["vit failed"], [])


def test_a_list_says_when_there_are_more(morning):
    pages = [list_jobs(morning.path, JobSearch(most=most)) for most in (2, 3)]
    assert [(len(page["jobs"]), page["more"]) for page in pages] == [(2, True), (3, False)]


def test_a_runs_name_opens_that_run_though_its_id_came_again(morning):
    jobs = list_jobs(morning.path, JobSearch("llama"))["jobs"]
    opened = [morning.job_report(job["run_name"])["jobs"][0] for job in jobs]
    assert [job["progress"]["step"] for job in opened] == [150, 300]
    assert morning.job_report("llama@1600000000")["jobs"] == []


def test_a_programs_name_opens_ones_own_runs_of_it_or_else_anyones(tmp_path):
    scene = Kept(tmp_path)
    for job_id, user in (("a", "ada"), ("b", "ada"), ("c", "bob")):
        scene.launch(name=job_id)
        scene.jobs[job_id] = replace(scene.jobs[job_id], name="Train.py", user=user)
        scene.run(1).jobs.clear()
        scene.run(1)
    scene.output.close()

    def opened(name, user):
        return [job["job_id"] for job in queries.job_report(scene.path, name, user, runs=2)["jobs"]]

    assert (opened("Train.py", "ada"), opened("Train.py", "root")) == (["b", "a"], ["c", "b"])
    with store.opened(scene.path) as database:  # so that it is read through views
        database.execute("PRAGMA user_version = 4")
    assert opened("Train.py", "bob") == ["c"]
    assert opened("Train", "ada") == opened("bob", "ada") == []


def test_the_curve_is_whole_and_bounded_over_a_lost_checkpoint_and_a_set_clock(tmp_path):
    scene = Kept(tmp_path).launch().learn(windows=10)
    scene.steps(1, loss="nan").run(0.2).learn(windows=1).output.close()
    scene.kill().engine = Engine(scene.settings)
    scene.learn(windows=5).set_clock(9000).learn(windows=20).end().run(1)
    job = only_job(scene)
    curve, ran = job["curve"], job["until"] - job["since"]
    assert MAX_POINTS / 2 <= len(curve["seconds"]) <= MAX_POINTS and ran == pytest.approx(
        1086, abs=3
    )
    assert curve["seconds"][0] < 20 and curve["seconds"][-1] == pytest.approx(ran)
    assert curve["loss"][0] > 3 and curve["loss"][-1] == job["progress"]["loss"] < 1.2
    assert 1 <= curve["diverged"].count(True) <= 2 and curve["step_seconds"][-1] == 1


def test_a_periods_loss_is_that_of_its_last_step_though_the_agent_was_down(tmp_path):
    scene = Kept(tmp_path).launch().steps(1, loss=3).run(1.5)
    scene.output.close()
    scene.time += 200
    scene.kill().steps(1, loss=2).run(1).output.close()
    rows = re.findall(r" 1\.0 s +(\d) ", job_text(scene.job_report()))
    assert rows[:2] == ["3", "2"]


def test_a_job_that_dies_at_its_start_has_not_the_figures_of_the_run_before(tmp_path):
    scene = Kept(tmp_path).launch().learn().end().run(1).launch().run(1).end().run(1)
    job = only_job(scene)
    assert (job["progress"], job["curve"]["loss"]) == (None, [])


def test_a_job_whose_launcher_replaces_all_its_workers_keeps_its_curve(tmp_path):
    scene = Kept(tmp_path).launch().learn()
    job = scene.jobs["train"]
    workers = tuple(replace(worker, pid=worker.pid + 50) for worker in job.workers)
    scene.jobs["train"] = replace(job, workers=workers)
    scene.learn().end().run(1)
    assert found(scene.path) == ["train ended"] and only_job(scene)["curve"]["loss"][0] > 3


def test_a_clock_that_is_set_again_and_again_pushes_no_job_out_of_memory(tmp_path):
    scene = Kept(tmp_path)
    scene.output = IncidentOutput(in_memory=True, most=2)
    for name in ("first", "second"):
        scene.launch(name).run(1).end(name)
    for step in range(1, 6):
        scene.set_clock(-60 * step).run(0)
    assert [job["name"] for job in scene.output.unsaved.jobs] == ["first", "second"]


def test_what_waits_for_the_disk_is_listed_too(morning):
    with store.opened(morning.path) as database:
        job = store.latest(database, "jobs", job_id=["vit"])
    waiting = Unsaved("full", [], [job | {"job_id": "bert", "name": "bert"}])
    assert len(found(morning.path, "bob", waiting)) == 2


def test_a_store_of_version_4_is_searched_as_it_is_and_upgraded_whole(tmp_path):
    scene, stored = Kept(tmp_path), VERSION_1.with_name("incidents-version-4.sqlite")
    shutil.copy(stored, scene.path)
    before = queries.job_report(scene.path, "train", runs=2)
    assert found(scene.path, "ADA") == ["train running", "train ended"]
    assert set(before["jobs"][1]["curve"]["step_seconds"]) == {1}
    assert scene.path.read_bytes() == stored.read_bytes()
    scene.time = 9000
    after = queries.job_report(scene.run(3).path, "train", runs=2)
    assert (after["jobs"][1], after["incidents"][1]) == (before["jobs"][1], before["incidents"][1])
    assert len(found(scene.path, "ADA", ended=True)) == 2
    with store.opened(scene.path) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (store.VERSION,)


def test_the_hub_keeps_curves_and_finds_a_job_by_any_of_its_nodes(tmp_path):
    cluster = KeptCluster(tmp_path)
    cluster.scenes["node1"].steps(1)
    cluster.run(2).end().run(1).output.close()
    (job,) = list_jobs(cluster.path, JobSearch("node3 physics"))["jobs"]
    assert job["run_name"].endswith("@node1")
    (opened,) = cluster.job_report(job["run_name"].replace("node1", "node3"))["jobs"]
    assert opened["curve"]["loss"][-5:] == [2.5] * 5
    assert cluster.job_report(job["run_name"].replace("node1", "node9"))["jobs"] == []


def asked(scene, caller, **query):
    token = CALLER.set(caller)
    answer = visible_to(caller, scene.state, routes._report(scene.state, query))
    CALLER.reset(token)
    return answer


def test_another_user_sees_a_past_job_as_the_metrics_had_it(morning):
    ada = Caller("ada")
    listed, opened = asked(morning, ada, search="vit"), asked(morning, ada, job="vit")
    assert listed["jobs"][0]["outcome"] == "failed" and opened["jobs"][0]["curve"]["loss"]
    both = asked(morning, ada, job="llama", against="vit")
    assert both["comparison"] is None and len(both["jobs"]) == 2
    text = json.dumps([listed, opened, both["jobs"][1]])
    assert not any(word in text for word in ("4471", "/home/", "log_norms"))
    assert "4471" in asked(morning, Caller("bob"), search="vit")["jobs"][0]["ending"]


def test_a_guarded_agent_does_not_even_count_other_users_jobs(morning):
    answer = asked(morning, Caller("bob", refused_metrics=True), search="", last="1")
    assert ([job["name"] for job in answer["jobs"]], answer["more"]) == (["vit"], False)


def test_runs_that_stopped_early_at_other_steps_are_not_called_equally_fast(morning):
    a, b = (job["run_name"] for job in list_jobs(morning.path, JobSearch("llama"))["jobs"])
    comparison = asked(morning, Caller("ada"), job=a, against=b)["comparison"]
    assert "150 steps against 300" in comparison["verdict"]
    assert "as fast" not in comparison["verdict"]
    assert ("A step", "2.0 s", "1.0 s") in comparison["figures"]


def test_the_command_lists_them_under_names_that_it_takes(morning, tmp_path, capsys):
    config = tmp_path / "config.yaml"
    config.write_text(f"state_dir: {morning.path.parent}\nlisten: 127.0.0.1:{free_port()}\n")

    def run(*words):
        status = main(["report", "--config", str(config), *words])
        return status, "".join(capsys.readouterr())

    heading, *rows = (row.split() for row in run("--jobs", "ada")[1].splitlines())
    assert heading == ["Ended", "Lasted", "Job", "User", "Name", "GPUs", "Outcome"]
    assert [row[-4:] for row in rows] == [["ada", "llama", "2", "finished"]] * 2
    a, b = (row[-5] for row in rows)
    assert "Last step 300 of 1000000, last loss 1.355" in run(b)[1] and " Loss " in run(b)[1]
    assert "2.0 s against 1.0 s" in " ".join(run(a, "--against", b)[1].split())
    assert run("--jobs", "nobody") == (0, "No job on record matches.\n")
    assert run("llama", "--jobs")[0] == 2
