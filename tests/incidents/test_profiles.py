import json
from dataclasses import replace

import pytest
from pytest import approx

from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.text import job_text
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.visibility import visible_to
from gpuwhy.model.breakdown import Advice, Neighbour, RankTime
from gpuwhy.model.outcome import Outcome
from tests.incidents.support import Kept, breakdown
from tests.log_formats.failures import failure_case
from tests.log_formats.support import parse
from tests.rig.cards import H100, IDLE, SPINNING, TRAINING, WAITING


def job_of(scene):
    scene.output.close()
    (job,) = scene.job_report()["jobs"]
    return job


def worth_changing(scene):
    scene.output.close()
    return " ".join(job_text(scene.job_report()).partition("Most worth changing")[2].split())


def test_standing_waste_is_the_advice_and_is_no_lost_time(tmp_path):
    scene = Kept(tmp_path).profiled(breakdown(host=0.5)).train()
    job, text = job_of(scene), job_text(scene.job_report())
    assert job["profile"]["wasted_gpu_hours"] == approx(job["gpu_hours"] / 2)
    assert job["lost_gpu_hours"] == queries.node_report(scene.path, 0)["lost_gpu_hours"] == 0
    assert (job["advice"]["incident_id"], job["latest_profile"]) == (None, None)
    for words in ("The GPU computes for 50%", "Other CPU work", "/home/ada/train.py:117 log_norms"):
        assert words in text
    assert text.count("Call `log_norms` less often.") == 1 and "less often" in worth_changing(scene)


def test_the_profile_that_held_longest_stands_for_the_run_even_if_it_held_in_spells(tmp_path):
    scene = Kept(tmp_path).train()
    for function, step, windows in [("a", 1, 2), ("b", 2, 3), ("a", 1.05, 2), ("c", 3, 1)]:
        scene.profiled(breakdown(step, function=function, host=0.5)).run(windows)
    job = job_of(scene)
    kept = [job[name] for name in ("profile", "latest_profile")]
    assert [(one["lines"][0]["function"], one["held_seconds"]) for one in kept] == [
        ("a", 120),
        ("c", 30),
    ]
    assert "train.py:117 c" in job_text(scene.job_report()).partition("of late")[2]


def test_a_profile_that_saw_the_line_stands_in_for_those_that_did_not(tmp_path):
    seen = breakdown(host=0.5)
    blind = replace(seen, lines=(), advice=Advice("unseen", "No line was seen.", "Look again."))
    scene = Kept(tmp_path).profiled(blind).train().profiled(seen).run(1).profiled(blind).run(1)
    job = job_of(scene)
    assert (job["profile"]["lines"][0]["line"], job["latest_profile"]) == (117, None)
    assert job["profile"]["held_seconds"] == approx(180, abs=2)


def test_a_record_stays_small_whatever_the_job_does(tmp_path):
    scene = Kept(tmp_path).profiled(breakdown(function="first", host=0.5)).train()
    for number in range(40):
        found = breakdown(2 * 1.3**number, host=0.5)
        ranks = tuple(RankTime(1000 + n, n, (0,), found.shares, n / 100) for n in range(500))
        scene.profiled(replace(found, lines=found.lines * 500, ranks=ranks)).run(0.1)
    job = job_of(scene)
    with store.opened(scene.path) as database:
        assert database.execute("SELECT length(document) FROM jobs").fetchone()[0] < 10_000
    assert job["profile"]["lines"][0]["function"] == "first"
    assert job["latest_profile"]["ranks"][-1]["rank"] == 499


@pytest.mark.parametrize(("waste", "of_incident"), [(0.05, True), (0.6, False)])
def test_the_advice_is_on_whichever_cost_more(tmp_path, waste, of_incident):
    scene = Kept(tmp_path).profiled(breakdown(host=waste)).train().heat()
    job = job_of(scene)
    assert job["advice"]["incident_id"] == (job["incident_ids"][0] if of_incident else None)


def test_time_that_an_incident_lost_is_not_waste_as_well(tmp_path):
    scene = Kept(tmp_path, H100).profiled(breakdown(host=0.5)).train()
    scene.steps(None).load([0], SPINNING).load([1], WAITING).run(4)
    before = job_of(scene)["profile"]
    assert job_of(scene.run(8))["profile"] == before


def test_an_incidents_remedy_comes_with_its_line(tmp_path):
    scene = Kept(tmp_path).train().heat()
    scene.output.close()
    location = {"file": "/home/ada/train.py", "line": 3, "function": "log"}
    with store.opened(scene.path) as database:
        (incident,) = scene.incidents()
        store.save(database, [incident | {"location": location}], [])
    report = scene.job_report()
    listed, _, last = job_text(report).partition("Most worth changing")
    assert "Line: train.py:3" in listed and "train.py:3 (`log`)" in " ".join(last.split())
    others = visible_to(Caller("bob"), scene.state, report)
    assert "`log`" not in job_text(others) and "``" not in job_text(others)


def test_a_failure_comes_before_any_waste(tmp_path):
    scene = Kept(tmp_path).profiled(breakdown(host=0.9)).train()
    scene.say(*parse(failure_case("sig_terminated_from_outside")))
    scene.jobs.clear()
    job = job_of(scene.run(6))
    assert (job["outcome"], job["advice"]["incident_id"]) == ("failed", job["incident_ids"][0])
    assert "Try: Call `log_norms`" in job_text(scene.job_report())


@pytest.mark.parametrize(
    ("found", "why_not", "words"),
    [
        (breakdown(), "", "It is already fast. Only less work"),
        (None, "stacks.enabled is false", "stacks.enabled is false"),
        (None, "", "too short to be profiled"),
    ],
)
def test_with_no_advice_it_says_why(tmp_path, found, why_not, words):
    scene = Kept(tmp_path).profiled(found, why_not).train()
    scene.told["outcome"] = Outcome("finished", "own_word")
    scene.jobs.clear()
    assert words in worth_changing(scene.run(1)) and job_of(scene)["advice"] is None


def test_a_short_job_is_told_that_it_was(tmp_path):
    scene = Kept(tmp_path).job().steps(1.0).load([0, 1], TRAINING).run(1)
    assert "Not known yet, as it has not been seen to work" in worth_changing(scene)
    scene.jobs.clear()
    assert "it ran for 28 s, which is too short to be profiled" in worth_changing(scene.run(1))


def test_a_job_launched_again_does_not_inherit_the_last_runs_profile(tmp_path):
    scene = Kept(tmp_path).train()
    assert job_of(scene)["profile"]["shares"]["gpu"] == approx(0.99)
    scene.job([0], name="other").job().run(0.5)
    assert job_of(scene)["profile"] is None


def test_work_on_the_cpu_is_not_taken_for_the_loader(tmp_path):
    scene = Kept(tmp_path, count=1).profiled(None, "it was not read").job()
    scene.rank(0, cpu_cores=1.0)
    job = job_of(scene.load([0], IDLE).run(5))
    assert job["rank_time"] == {"host_busy": 1} and "loader" not in worth_changing(scene)


def test_only_its_owner_is_served_its_lines_and_settings(tmp_path):
    scene = Kept(tmp_path).profiled(breakdown(host=0.5)).job(nccl={"NCCL_IB_HCA": "mlx5_7"}).run(1)
    job_of(scene.profiled(breakdown(3, host=0.5)).run(0.5))
    for report in (scene.job_report(), queries.node_report(scene.path, 0)):
        own, others = (visible_to(Caller(user), scene.state, report) for user in ("ada", "bob"))
        for secret in ("log_norms", "/home/ada", "mlx5_7", "less often"):
            assert secret in json.dumps(own) and secret not in json.dumps(others) + job_text(others)


def test_one_who_may_not_know_of_other_users_is_not_told_who_shared_the_gpu(tmp_path):
    advice = Advice("shared_gpu", "It shares GPU 0 with bob.", "Ask bob to move.")
    shared = replace(breakdown(2, host=0.9), advice=advice, neighbours=(Neighbour(0, "j", "bob"),))
    scene = Kept(tmp_path).profiled(breakdown()).train().profiled(shared).run(1)
    assert job_of(scene)["advice"]["change"] == "Ask bob to move."
    shown = visible_to(Caller("ada", refused_metrics=True), scene.state, scene.job_report())
    assert "bob" not in json.dumps(shown) and "Another user's job" in job_text(shown)


def test_a_profiles_date_moves_with_the_rest_when_the_clock_is_set(tmp_path):
    scene = Kept(tmp_path).profiled(breakdown()).train()
    assert job_of(scene.set_clock(3600).run(1))["profile"]["time"] == approx(3600)
