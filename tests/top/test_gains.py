"""What `top` and `doctor` say of each job's profile."""

import re
from dataclasses import replace
from functools import cache

import pytest
from rich.cells import cell_len

from gpuwhy.daemon.cli.doctor.examination import Examination
from gpuwhy.daemon.cli.doctor.page import page
from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.visibility import visible_to
from gpuwhy.model.breakdown import Advice, LostLine
from gpuwhy.model.stacks import Frame
from tests.top.test_frame import AWKWARD, drawn, words
from tests.web.profiles import FAST, SLOW, profiled, side_by_side
from tests.web.site import played

story = cache(played)


def status(state, user="demo"):
    about = {"hostname": "node", "interval_seconds": 1}
    return visible_to(Caller(user), state, report(state) | about)


def top(state, *size, user="demo"):
    return drawn(status(state, user), *size)


def examined(state, user="demo"):
    return Examination("agent", status(state, user), state.history, state.settings)


def doctor(state, user="demo"):
    return page(examined(state, user))


def test_a_repeated_remedy_points_to_the_job_that_has_it():
    state = story("loader")
    (finding,) = state.diagnosis.findings
    findings = tuple(replace(finding, job_id=f"job {n}") for n in (1, 2))
    shown = doctor(replace(state, diagnosis=replace(state.diagnosis, findings=findings)))
    assert f"As for {finding.code} of job job 1, above" in words(shown)


def several(count):
    """The last has most to gain."""
    each = (replace(SLOW, best_speedup=2 + n) for n in range(count))
    return side_by_side(*(profiled(story("healthy"), one) for one in (FAST, *each)))


@pytest.mark.parametrize("screen", [top, doctor])
def test_an_all_clear_says_what_could_be_gained(screen):
    slow, fast = (words(screen(profiled(story("healthy"), one))) for one in (SLOW, FAST))
    assert "ob demo-healthy could be up to 2.1 times faster" in slow and " ago" not in slow
    assert "Nothing wrong was found." in slow or "No findings" in slow
    assert "faster" not in fast and "Nothing to change" not in fast
    assert "3.0 h ago" in words(screen(profiled(story("healthy"), SLOW, age=3 * 3600)))


@pytest.mark.parametrize("screen", [top, doctor])
def test_a_job_with_no_profile_says_why(screen):
    state = profiled(story("healthy"), None, unprofiled="it has only just begun")
    assert ": it has only just begun" in words(screen(state))


@pytest.mark.parametrize("screen", [top, doctor])
@pytest.mark.parametrize("trouble", ["hang", "stall", "thermal"])
def test_a_profile_gives_way_to_a_graver_trouble(screen, trouble):
    state = story(trouble, 130 if trouble == "stall" else 180)
    plain = screen(profiled(state, None))
    assert state.diagnosis.findings and screen(profiled(state, SLOW)) == plain
    assert screen(profiled(state, None, unprofiled="it stands")) == plain


@pytest.mark.parametrize("screen", [top, doctor])
def test_another_users_job_shows_its_gain_alone(screen):
    text = words(screen(profiled(story("healthy"), SLOW), user="stranger"))
    assert "2.1 times faster" in text and "secret" not in text and "None" not in text


@pytest.mark.parametrize("screen", [top, doctor])
def test_a_profiles_words_stay_text(screen):
    lines = (LostLine(Frame(AWKWARD, 1, AWKWARD), 0.5),)
    advice = Advice("host_code", f"{AWKWARD}:1", AWKWARD)
    awkward = replace(SLOW, verdict=AWKWARD, lines=lines, advice=advice)
    text = screen(profiled(story("healthy"), awkward))
    assert "]?[2J:smile:?" in text and "\x1b" not in text


@pytest.mark.parametrize("screen", [top, doctor])
def test_no_figure_or_line_is_given_for_a_loss_that_has_none(screen):
    def told(cause, best_speedup):
        problem = "It lies elsewhere."
        one = replace(SLOW, verdict=problem, advice=Advice(cause, problem, "Look."))
        return words(screen(profiled(story("healthy"), replace(one, best_speedup=best_speedup))))

    for text in (told("shared_gpu", None), told("small_kernels", 1.08)):
        assert "could be faster" in text and "It lies elsewhere." in text and "secret" not in text
    assert "faster" not in told("not_stepping", None)


@pytest.mark.parametrize("size", [(40, 12), (60, 16), (80, 24), (200, 50)])
def test_top_has_the_gain_and_the_line_at_any_size(size):
    text = top(profiled(story("healthy"), SLOW), *size)
    assert "2.1x" in text and "secret_train.py:117 loses 35%" in text
    assert max(map(cell_len, text.splitlines())) <= size[0]


def test_top_gives_every_job_its_row_before_the_later_ones_their_lines():
    text = top(several(6), 80, 26)
    assert re.findall(r"(\d)\.0x", text) == list("7654321")
    assert 3 <= text.count("loses") < 6 == top(several(6), 80, 40).count("loses")


def test_doctor_puts_the_verdict_and_the_change_under_the_job_and_calls_it_no_finding():
    state = profiled(story("healthy"), SLOW)
    told = f"left {SLOW.verdict} Try: {SLOW.advice.change} More: `gpuwhy profile demo-healthy`"
    assert told in words(doctor(state)) and not examined(state).found_something


def test_doctor_tells_in_full_of_those_with_most_to_gain(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = doctor(several(7))
    assert len(text.splitlines()) <= 60
    assert [f"profile job-{n}`" in text for n in range(8)] == [False] * 6 + [True] * 2
    assert "; already fast job-1" in words(text) and "to 6.0 times faster job-6" in words(text)
    assert "but job job-7 could be up to 8.0 times faster, and 6 more could gain" in words(text)
