import json
import shutil
import sqlite3
import stat
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

from gpuwhy.daemon.config.schema import History
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.incident import as_read, interrupted
from gpuwhy.daemon.outputs.incidents.text import job_text
from gpuwhy.daemon.outputs.incidents.verdict import with_verdict
from gpuwhy.model.outcome import Outcome
from tests.diagnosis.scene import horovod, xid
from tests.incidents.support import HOT, Kept, breakdown
from tests.log_formats.failures import failure_case
from tests.log_formats.support import parse
from tests.rig.cards import H100, SPINNING, TRAINING, WAITING

VERSION_1 = Path(__file__).parents[1] / "data/incidents-version-1.sqlite"


def test_heat_lasts_from_its_first_throttled_reading_to_its_last(tmp_path):
    scene = Kept(tmp_path).train()
    began = scene.now
    (incident,) = scene.heat(windows=3).incidents()
    assert (incident["since"], incident["until"]) == approx((began, began + 90), abs=2.1, rel=0)
    assert incident["raised"] == scene.raised[0].since > began + 5
    assert (incident["user"], incident["blame"], incident["gpus"]) == ("ada", "node", [1])
    assert incident["lost_gpu_hours"] == approx(2 * 90 * 0.87 / 3600, rel=0.05)
    assert stat.S_IMODE(scene.path.stat().st_mode) == 0o600


@pytest.mark.parametrize("logged", [False, True])
def test_a_wait_began_when_the_job_last_moved_and_is_charged_once(tmp_path, logged):
    scene = Kept(tmp_path, H100).train()
    began = scene.now
    scene.steps(None).load([0], SPINNING).load([1], WAITING).run(3)
    if logged:
        scene.say(horovod(1, waited_seconds=90))
    scene.run(2).kill().run(5).steps(1.0).load(scene.all, TRAINING).run(4)
    incidents = scene.incidents()
    assert {one["code"] for one in incidents} == {"collective_hang", *["collective_stall"] * logged}
    assert min(one["since"] for one in incidents) == approx(began, abs=4, rel=0)
    assert max(one["until"] for one in incidents) == approx(began + 300, abs=8, rel=0)
    (job,) = scene.job_report()["jobs"]
    assert job["lost_gpu_hours"] == approx(2 * 300 / 3600, rel=0.05)


def test_a_slowdown_began_at_its_first_slow_step(tmp_path):
    scene = Kept(tmp_path).train().run(6)
    began = scene.now
    (incident,) = scene.steps(2.0).run(8).incidents()
    assert (incident["code"], incident["until"]) == ("job_slowdown", None)
    assert incident["since"] == approx(began, abs=15, rel=0)
    (job,) = scene.job_report()["jobs"]
    paces = [period["step_seconds"] for period in job["periods"]]
    assert (paces[1], paces[-1]) == approx((1, 2), rel=0.15)
    assert (job["outcome"], job["advice"]["incident_id"]) == ("running", incident["id"])


def test_what_a_reboot_cut_short_ends_when_it_was_last_seen(tmp_path):
    scene = Kept(tmp_path).train().load([1], HOT).run(5)
    went_down = scene.now
    report = scene.load([1], TRAINING).reboot().run(4).job_report()
    for record in (*report["incidents"], *report["jobs"]):
        assert record["interrupted"] and went_down - 62 <= record["until"] <= went_down
    assert len(report["incidents"]) == 1


def test_an_end_that_fell_while_the_agent_was_down_is_not_given_as_known(tmp_path):
    scene = Kept(tmp_path).train().load([1], HOT).run(3)
    scene.load([1], TRAINING).kill().run(8)
    scene.load([1], HOT).run(3).kill().heat()
    assert [one["interrupted"] for one in scene.incidents() if one["until"]] == [False, True]


def test_a_job_launched_again_does_not_inherit_the_last_runs_incidents(tmp_path):
    scene = Kept(tmp_path).train().heat()
    scene.jobs.clear()
    scene.run(1).job([0], name="other").job([1]).run(1)
    assert scene.job_report()["incidents"] == []
    assert queries.node_report(scene.path, 0)["job_count"] == 3


def test_a_job_takes_what_is_learnt_of_it_after_its_end(tmp_path):
    scene = Kept(tmp_path).train()
    scene.jobs.clear()
    (before,) = scene.run(0.2).job_report()["jobs"]
    (status,) = scene.diagnosis.jobs
    late = replace(
        status, outcome=Outcome("finished", "own_word"), pace=replace(status.pace, step=150)
    )
    scene.diagnosis = replace(scene.diagnosis, jobs=(late,))
    (after,) = scene.publish().job_report()["jobs"]
    assert (before["finish"], after["finish"], after["progress"]["step"]) == (None, "own_word", 150)
    assert after["until"] == before["until"] is not None


def test_the_node_sums_its_losses_and_names_the_gpu_that_keeps_failing(tmp_path):
    scene = Kept(tmp_path).train().heat().heat(gpu=0).heat()
    report = queries.node_report(scene.path, 0)
    lost = sum(one["lost_gpu_hours"] for one in report["incidents"])
    for key, name, value in (
        ("cause", "code", "thermal_throttle"),
        ("blame", "blame", "node"),
        ("user", "user", "ada"),
    ):
        (row,) = report[f"by_{key}"]
        assert (row[name], row["incidents"], row["lost_gpu_hours"]) == (value, 3, approx(lost))
    assert [(gpu["gpu"], gpu["incidents"]) for gpu in report["failing_gpus"]] == [(1, 2)]
    last = report["incidents"][0]
    half = queries.node_report(scene.path, (last["since"] + last["until"]) / 2)
    assert half["lost_gpu_hours"] == approx(last["lost_gpu_hours"] / 2)


def test_a_gpu_that_awaits_repair_loses_its_time(tmp_path):
    scene = Kept(tmp_path, H100).run(1)
    scene.say(xid(79, 1), name="")
    (incident,) = scene.run(6.2).incidents()
    assert incident["lost_gpu_hours"] == approx(180 / 3600, rel=0.05)


def test_the_oldest_go_by_age_and_by_size_but_never_what_is_open(tmp_path):
    scene = Kept(tmp_path, history=History(keep=300, max_bytes=200_000)).train().heat()
    (old,) = scene.incidents()
    with store.opened(scene.path) as database:
        store.save(
            database,
            (old | {"id": str(n), "last_seen": scene.now - 1 / n} for n in range(1, 500)),
            [],
        )
    kept = {one["id"] for one in scene.run(2.1).incidents()}
    assert scene.path.stat().st_size <= 200_000 and "499" in kept and "1" not in kept
    (hot,) = scene.load([1], HOT).run(13).incidents()
    assert hot["until"] is None


@pytest.mark.parametrize("damage", ["text", "pages", "newer"])
def test_a_damaged_file_is_set_aside_whole_each_time(tmp_path, damage):
    scene = Kept(tmp_path).train().load([1], HOT).run(2)
    contents = []
    for _ in range(2):
        good = scene.path.read_bytes()
        if damage == "newer":
            with closing(sqlite3.connect(scene.path)) as database:
                database.execute(f"PRAGMA user_version = {store.VERSION + 1}")
        else:
            scene.path.write_bytes(
                b"no database" * 99 if damage == "text" else good[:8192].ljust(len(good), b"\xff")
            )
        contents.append(scene.path.read_bytes())
        assert "set aside" in scene.kill().run(0.5).problem
        assert [one["code"] for one in scene.incidents()] == ["thermal_throttle"]
    assert [path.read_bytes() for path in sorted(tmp_path.glob("*.set-aside-*"))] == contents


def test_what_could_not_be_written_is_written_later(tmp_path):
    scene = Kept(tmp_path).train()
    blocker = Path(f"{scene.path}-journal")
    blocker.symlink_to(tmp_path / "nowhere/journal")
    assert "wait in memory" in scene.heat().problem
    blocker.unlink()
    assert not scene.run(1).problem
    assert [bool(one["until"]) for one in scene.incidents()] == [True]


def test_ending_a_hung_job_does_not_rewrite_why_it_hung(tmp_path):
    scene = Kept(tmp_path, H100, 3).train()
    scene.steps(None).load([0, 2], SPINNING).load([1], WAITING).run(4)
    (before,) = scene.incidents()
    scene.exit(0, 1)
    scene.run(1.5)
    assert scene.finding("collective_hang").summary.endswith("which have exited")
    scene.exit(2)
    after = next(one for one in scene.run(4).incidents() if one["id"] == before["id"])
    assert after["until"] is not None
    assert (after["cause_code"], after["ranks"]) == ("rank_stuck", [1])


@pytest.mark.parametrize("how", ["sig_terminated_from_outside", "slurm_time_limit_handler"])
def test_a_hang_that_is_ended_from_outside_stays_the_thing_to_mend(tmp_path, how):
    scene = Kept(tmp_path, H100, 3).train()
    scene.steps(None).load([0, 2], SPINNING).load([1], WAITING).run(4)
    (hang,) = scene.incidents()
    scene.say(*parse(failure_case(how)))
    scene.jobs.clear()
    death = scene.run(6).finding("job_failed")
    assert ". It had been hung for 2 min: " in death.summary and "rank 1" in death.summary
    (job,) = scene.job_report()["jobs"]
    assert (job["outcome"], job["advice"]["incident_id"]) == ("failed", hang["id"])


def test_a_victims_later_error_is_not_how_the_job_ended(tmp_path):
    scene = Kept(tmp_path)
    shutil.copy(VERSION_1, scene.path)
    report = scene.job_report("4211")
    (job,), (cause,) = report["jobs"], report["incidents"]
    echo = cause | {"id": "b", "code": "job_error", "cause_code": "peer_closed", "summary": "Echo"}
    told = with_verdict(job, [echo, cause])
    assert (told["ending"], told["advice"]["incident_id"]) == (cause["summary"], cause["id"])


def test_a_store_of_version_2_opens_whole_and_its_running_job_goes_on(tmp_path):
    scene = Kept(tmp_path)
    shutil.copy(VERSION_1.with_name("incidents-version-2.sqlite"), scene.path)
    with store.opened(scene.path) as database:
        rows = database.execute("SELECT document FROM jobs ORDER BY since DESC").fetchall()
        database.execute("UPDATE jobs SET document = json_remove(document, '$.boot_id')")
    running, ended = (json.loads(document) for (document,) in rows)
    before = queries.job_report(scene.path, "train", runs=2)
    for stored, job in zip((running, ended), before["jobs"], strict=True):
        assert all(job[name] == value for name, value in stored.items() if name != "boot_id")
    assert "an older version of gpuwhy recorded it" in job_text(before)
    scene.time = 690
    scene.profiled(breakdown(host=0.5)).train()
    after = queries.job_report(scene.path, "train", runs=3)
    assert [job["since"] for job in after["jobs"]] == [running["since"], ended["since"]]
    assert after["jobs"][0]["profile"]["shares"]["host"] == 0.5
    assert (after["jobs"][1], after["incidents"]) == (before["jobs"][1], before["incidents"])
    with store.opened(scene.path) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (store.VERSION,)


def test_a_store_of_version_3_is_read_as_it_is_and_upgraded_whole_by_the_first_write(tmp_path):
    scene, stored = Kept(tmp_path), VERSION_1.with_name("incidents-version-3.sqlite")
    shutil.copy(stored, scene.path)

    def documents():
        with store.opened(scene.path) as database:
            query = "SELECT document FROM jobs UNION ALL SELECT document FROM incidents"
            return [json.loads(document) for (document,) in database.execute(query)]

    kept, before = documents(), queries.node_report(scene.path, 0)
    assert (before["job_count"], before["incident_count"]) == (2, 3)
    assert before["failing_gpus"][0]["incidents"] == 3 and before["lost_gpu_hours"] > 0
    assert scene.path.read_bytes() == stored.read_bytes()
    scene.time = 9000
    after = queries.node_report(scene.run(1).path, 0)
    lists = dict.fromkeys(("jobs", "incidents"))
    assert after | lists == before | lists
    ended = [one if one["until"] else interrupted(one) for one in kept]
    assert all(one in documents() for one in ended)
    with store.opened(scene.path) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (store.VERSION,)


def test_a_store_of_version_1_opens_whole_and_is_added_to(tmp_path):
    scene = Kept(tmp_path)
    shutil.copy(VERSION_1, scene.path)
    before = scene.job_report("4211")
    (job,), (incident,) = before["jobs"], before["incidents"]
    assert (job["job_id"], job["user"], job["outcome"]) == ("slurm-4211-0a1b", "ada", "failed")
    assert (incident["code"], incident["ranks"]) == ("collective_hang", [1])
    scene.time = 9000
    assert len(scene.train().heat().incidents()) == 2
    assert scene.job_report("4211") == before
    with store.opened(scene.path) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (store.VERSION,)


def test_a_death_that_took_a_pages_place_stays_a_page(tmp_path):
    scene = Kept(tmp_path, H100, 3).train()
    scene.steps(None).load([0, 2], SPINNING).load([1], WAITING).run(4)
    scene.say(*parse(failure_case("sig_terminated_from_outside")))
    scene.jobs.clear()
    assert scene.run(6).finding("job_failed").severity == "critical"
    assert {incident["severity"] for incident in scene.incidents()} == {"critical"}


def test_a_childs_stack_is_marked_in_an_incident_from_before_that_field():
    stacks = [{"ranks": [3]}, {"ranks": [3]}, {"ranks": [0, 1]}]
    read = as_read({"stacks": stacks, "recording": None})
    assert [group["child"] for group in read["stacks"]] == [True, False, False]
