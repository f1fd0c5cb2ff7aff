"""What a frame says, and that it fits, for the demo's stories and for crowded nodes."""

import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from gpuwhy.daemon.cli.top.frame import frame, in_ascii
from gpuwhy.daemon.cli.top.view import View
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.demo.stories import find_story
from gpuwhy.daemon.demo.tour import Tour
from gpuwhy.daemon.outputs.clock import moment
from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.pipeline import Pipeline
from tests.web.site import playing

AWKWARD = "[bold]訓練[/]\x1b[2J:smile:\n"


@cache
def _played(story):
    tour, config = Tour(find_story(story)), Config()
    pipeline, now = Pipeline(config.settings), 0
    while not tour.holding or pipeline.diagnosis.warming_up:
        state = pipeline.step(tour.snapshot(now := now + 5, 1e9 + now, config.window))
    return json.dumps(report(state) | {"hostname": "node", "interval_seconds": 1})


def status(story):
    return json.loads(_played(story))


def drawn(status, width=80, height=24, spell=list, **view):
    lines = frame(Console(width=width), View(status, **{"from_agent": True} | view), height)
    return "\n".join("".join(segment.text for segment in spell(line)) for line in lines)


def words(text):
    return " ".join(text.split())


def crowded():
    node = status("loader")
    (job,), (finding,) = node["jobs"], node["findings"]
    other = job | {"name": AWKWARD * 9, "waits_for": None}
    node["jobs"] = [other | {"job_id": f"{n}{AWKWARD * 3}"} for n in range(40)]
    node["jobs"].append(job)
    node["findings"] += [finding | {"summary": AWKWARD * 30, "severity": "warning"}] * 29
    return node


def test_a_hang_is_drawn_where_there_is_room_also_in_ascii():
    text = drawn(node := status("pipeline"), 100, 40)
    assert "┌ ROOT Rank 6 (pipeline.py:79) called `barrier`" in text
    assert "└─ Ranks 0, 1, 3 (pipeline.py:112) wait in `recv` for ranks 4, 5, 7" in text
    assert "+- Ranks 0, 1, 3" in drawn(node, 100, 40, in_ascii)
    del node["findings"][0]["wait_graph"]  # as from an older agent
    assert "ROOT" not in drawn(node, 100, 40)


def test_a_rank_that_the_records_name_is_no_guess():
    assert "job demo-pipeline, rank 6, GPU 6" in drawn(status("pipeline"))


def test_a_hang_eight_gpus_and_the_job_fit_80_by_24():
    text = drawn(node := status("loader"))
    told = ("SIMULATED", "CRITICAL", "probably rank 3", "project/data.py:88", "the job's problem")
    places = [words(text).index(part) for part in (*told, node["findings"][0]["remedy"], "Busy")]
    assert places == sorted(places)
    assert text.count("/700") == 8 and "\n3 ! " in text
    assert "was 0.60 s" in text and "Left" not in text  # a hung job has no pace


def test_a_job_that_is_over_says_how_it_ended():
    node = status("healthy")
    node["jobs"][0] |= {"running": False, "outcome": "finished"}
    assert "finished" in drawn(node, 100, 40).partition("Step time")[2]


def test_a_step_time_is_past_once_the_step_stands_still():
    node = status("healthy")
    assert "was" not in drawn(node).partition("Step time")[2] and "0.60 s" in drawn(node)
    assert "was 0.60 s" in drawn(node, standing={"demo-healthy": 90})


@pytest.mark.parametrize(
    ("change", "view", "says"),
    [
        ({"warming_up": True}, {}, "Too soon to tell: the agent has just started"),
        ({"gpus": []}, {}, "No GPU can be read"),
        ({"unchecked": [{"subject": "a log", "reason": "why"}]}, {}, "Not checked: a log: why"),
        ({}, {"age": 600}, "NOT LIVE All below is 10 min old"),
        ({}, {"trouble": "it is not running"}, "NOT LIVE"),
        ({}, {"standing": {"demo-healthy": 180}}, "demo-healthy has printed no step for 3 min"),
        ({}, {"from_agent": False, "unchecked": {"ranks": "needs CAP_X"}}, "CAP_X; try sudo"),
        ({}, {"from_agent": False}, "died or slowed before"),
    ],
)
def test_no_false_all_clear(change, view, says):
    assert "Nothing wrong was found" in drawn(status("healthy"))
    text = words(drawn(status("healthy") | change, **view))
    assert says in text and "Nothing wrong was found" not in text


def test_a_suspended_job_is_no_all_clear():
    note = status("loader")["findings"][0] | {"severity": "info", "cause_code": "job_suspended"}
    assert "A job is suspended." in drawn(status("healthy") | {"findings": [note]})


def test_a_wait_that_is_not_yet_a_hang_is_no_all_clear():
    node = status("loader") | {"findings": []}
    node["jobs"][0]["waits_for"] = None  # as without stacks
    text = drawn(node)
    assert "No finding so far, but ranks of job demo-loader are waiting." in text


def test_the_awaited_rank_and_its_line_are_told_before_it_is_a_hang():
    node = status("loader")
    assert "WAITING" not in drawn(node)  # the finding says it
    text = drawn(node | {"findings": [], "warming_up": True})
    assert "its other ranks probably wait for rank 3. It may only be a pause." in words(text)
    assert "project/data.py:88 in __getitem__" in text and text.count("/700") == 8
    assert "Too soon to tell the rest" in text and "a hang takes" not in text


def test_a_job_that_already_spins_has_its_right_line_within_half_a_minute():
    jobs = [state.diagnosis.jobs[0] for state in playing("loader", 30, step=1, lead=0)]
    told = {(wait.ranks, wait.location.place) for job in jobs if (wait := job.waits_for)}
    assert told == {((3,), "data.py:88")}


def test_an_ended_finding_has_its_troubles_end_and_evidence_is_a_list():
    node = status("loader")
    (finding,) = node["findings"]
    assert drawn(node, height=None).count("  - ") == len(finding["evidence"])
    over = finding | {"until": finding["last_seen"] + 300}
    text = drawn(node | {"findings": [], "recent_findings": [over]}, height=None)
    assert f"Ended: {moment(finding['last_seen'])}" in text


def test_ranks_that_wait_asleep_are_not_called_idle():
    node = status("loader")
    for worker in node["jobs"][0]["ranks"]:
        worker["state"] = "idle"
    text = drawn(node).partition("Busy")[2]
    assert (text.count("waiting"), text.count("idle")) == (7, 1)


def test_what_is_left_out_is_counted_and_the_troubled_job_stays():
    text = drawn(crowded())
    jobs = 41 - len(text.partition("Step time")[2].split("0.60 s")[1:])
    findings = 29 - text.count("WARNING")
    assert f"Not shown: {findings} findings, {jobs} jobs, details" in text
    assert "hung" in text and text.count("/700") == 8
    whole = drawn(crowded(), height=None)
    assert (whole.count("WARNING"), whole.count("0.60 s")) == (29, 41)
    assert "[bold]訓練[/]?[2J:smile:?" in whole


def test_mig_instances_have_a_row_each_and_those_in_use_get_room_first():
    node = status("healthy")
    idle = {"profile": "1g.10gb", "pids": [], "sm_active": None}
    idle |= {"memory_used_bytes": 0, "memory_total_bytes": 10 << 30}
    for gpu, worker in zip(node["gpus"], node["jobs"][0]["ranks"], strict=True):
        used = idle | {"id": 6, "pids": [worker["pid"]], "sm_active": 0.42}
        gpu["instances"] = [idle | {"id": n} for n in range(6)] + [used]
        worker["mig_instances"] = [{"gpu": gpu["index"], "id": 6, "profile": "1g.10gb"}]
    text = drawn(node)
    assert (text.count("42%"), text.count("1 of 7")) == (8, 8)
    assert f"{56 - text.count('1g.10gb')} MIG instances" in text


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(1, 220), st.integers(1, 60), st.sampled_from([list, in_ascii]), st.booleans())
def test_a_frame_fits_any_terminal(width, height, spell, late):
    lines = drawn(crowded(), width, height, spell, age=99 * late).split("\n")
    assert len(lines) == height and max(map(cell_len, lines)) <= width
    assert all(line.isprintable() and (spell is list or line.isascii()) for line in lines)


def test_a_job_that_will_run_out_of_memory_shows_that_and_not_its_time_left():
    node = status("loader") | {"findings": []}
    (job,) = node["jobs"]
    job["progress"] |= {"step": 1, "total": 9, "run_seconds_left": 14 * 3600}
    assert "14.0 h 88.0 GiB" in words(drawn(node, 160))
    job["memory_seconds_left"] = 3000
    assert all("OOM in 50 min" in words(drawn(node, width)) for width in (160, 80, 50))
    assert "14.0 h" not in drawn(node, 160)
