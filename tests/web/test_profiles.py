"""A job's profile in /metrics and in the API, and who sees how much of it."""

import json
from dataclasses import replace
from functools import cache

import pytest

from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.visibility import only_jobs, visible_to
from gpuwhy.diagnosis.job.advice import sharing
from gpuwhy.model.breakdown import Advice, Neighbour
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.text import capitalized
from tests.daemon.test_metrics import rendered, samples
from tests.web.profiles import FAST, SLOW, profiled
from tests.web.site import played


@cache
def healthy():
    return played("healthy", 10)


def series(state):
    return {
        (one.name.removeprefix("gpuwhy_job_profile_"), *one.labels.values()): one.value
        for one in samples(state)
        if one.name.startswith("gpuwhy_job_profile_") and one.labels.pop("job_id") == "demo-healthy"
    }


def job_for(caller, state):
    (job,) = visible_to(caller, state, report(state))["jobs"]
    return job


def test_the_metrics_hold_its_figures_and_none_of_its_words():
    state = profiled(healthy(), SLOW, age=7200)
    assert series(state) == {
        ("info", "host_code", "host"): 1,
        ("timestamp_seconds",): state.snapshot.wall_time - 7200,
        ("best_speedup_ratio",): 2.13,
        ("exchanged_bytes",): 100 << 20,
        **{("step_ratio", part): share for part, share in SLOW.shares.items()},
    }
    assert "secret" not in rendered(state)


def test_what_is_unknown_or_over_has_no_series():
    names = {key[0] for key in series(profiled(healthy(), replace(FAST, best_speedup=None)))}
    assert names == {"info", "timestamp_seconds", "step_ratio"}
    assert series(profiled(healthy(), None)) == {}
    assert series(profiled(healthy(), SLOW, running=False)) == {}


@pytest.mark.parametrize("user", ["stranger", None])
def test_anyone_else_sees_its_figures_and_none_of_its_words(user):
    state = profiled(healthy(), replace(SLOW, neighbours=(Neighbour(0, "secret", "secret"),)))
    whole, shown = job_for(Caller("demo"), state)["profile"], job_for(Caller(user), state)
    assert "secret_norms" in whole["verdict"] and shown["profile"].keys() == whole.keys()
    assert "secret" not in json.dumps(shown) and "98765" not in json.dumps(shown)
    for key in ("shares", "step_seconds", "exchanged_bytes", "best_speedup", "cause", "time"):
        assert shown["profile"][key] == whole[key]
    assert [rank["late_seconds"] for rank in shown["profile"]["ranks"]] == [0, 0.012]
    assert shown["profile"]["exchange"]["path"] == "host"


def test_why_there_is_none_is_the_owners_to_read():
    state = profiled(healthy(), None, unprofiled="/home/secret/python can't be read")
    assert "secret" in job_for(Caller("demo"), state)["unprofiled"]
    assert "secret" not in json.dumps(job_for(Caller("stranger"), state))


def test_an_owner_who_may_not_read_the_metrics_is_not_told_who_shares_the_gpu():
    said = "Job 7 of bob computes on GPU 7 too."
    shared = replace(
        SLOW,
        verdict=f"Up to 2.7 times faster. {said}",
        advice=Advice("shared_gpu", said, "Ask bob."),
        remarks=(Advice("shared_gpu", said, "Ask bob."),),
        neighbours=(Neighbour(7, "7", "bob"), Neighbour(7, "mine", "demo")),
    )
    state = profiled(healthy(), shared)
    assert said in job_for(Caller("demo"), state)["profile"]["verdict"]
    profile = job_for(Caller("demo", refused_metrics=True), state)["profile"]
    assert "bob" not in json.dumps(profile) and "Job 7" not in json.dumps(profile)
    assert "2.7 times" in profile["verdict"] and profile["lines"]
    assert [one["job_id"] for one in profile["neighbours"]] == ["", "mine"]


def test_nor_does_a_finding_tell_them():
    state, said = played("hang"), sharing([Neighbour(0, "7", "bob"), Neighbour(1, "8", "bob")])
    finding = state.diagnosis.findings[0]
    finding = replace(finding, summary=f"Slower. {capitalized(said)}", evidence=(said,))
    state = replace(state, diagnosis=replace(state.diagnosis, findings=(finding,)))
    assert "bob" in json.dumps(visible_to(Caller("demo"), state, report(state)))
    shown = visible_to(Caller("demo", refused_metrics=True), state, report(state))
    assert shown["findings"][0]["summary"] == "Slower. Another process shares GPUs 0, 1"
    assert "bob" not in json.dumps(shown)


def test_an_owners_recording_keeps_the_records_of_their_job_alone():
    records = {name: (TorchRecords(1, "2.13"),) for name in ("demo-healthy", "another")}
    (kept,) = only_jobs([replace(healthy().snapshot, records=records)], {"demo-healthy"})
    assert kept.records.keys() == {"demo-healthy"}
