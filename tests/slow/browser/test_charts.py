"""Charts: their time axis, and reading the past by mouse, finger and keys."""

import re
from dataclasses import replace

import pytest

from gpuwhy.model.progress import Divergence, Point
from tests.slow.browser.screens import DESK, PHONE
from tests.web.site import START, played, playing

pytestmark = pytest.mark.slow

POWER = ".gpu.flagged .power_watts"


def watts(page):
    return int(page.inner_text(f"{POWER} p").split()[0])


def test_pointing_at_a_chart_shows_that_moment_as_past(visit):
    _, page = visit(played("hang"), **DESK)
    assert page.locator("#gpus .axis:visible").first.inner_text().split() == ["08:00:00", "now"]
    now = watts(page)
    page.hover(f"{POWER} .chart", position={"x": 1, "y": 10})
    assert page.inner_text(".gpu.flagged .past-label") == "at 15 Jan 08:00:00, 3 min ago"
    assert watts(page) > 2 * now
    page.hover("#gpus h2")
    assert watts(page) == now and page.locator(".past-label, #past-reading").count() == 0


def test_a_finger_holds_a_past_reading_and_drags_it(visit):
    _, page = visit(played("hang"), **PHONE)
    assert page.locator(".gpu.flagged .axis:visible").count() == 3
    now = watts(page)
    page.tap(f"{POWER} .chart", position={"x": 10, "y": 10})
    assert watts(page) > 2 * now and "Past reading" in page.inner_text("#past-reading")
    box, finger = page.locator(f"{POWER} .chart").bounding_box(), page.context.new_cdp_session(page)
    for kind, shares in (("Start", [0.1]), ("Move", [0.5]), ("Move", [0.9]), ("End", [])):
        points = [{"x": box["x"] + share * box["width"], "y": box["y"] + 9} for share in shares]
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_selector(".gpu.flagged .past-label:has-text('20 s ago')")
    page.tap("#to-now")
    page.wait_for_selector("#past-reading", state="detached")
    assert watts(page) == now


def test_keys_go_through_a_jobs_step_time_and_loss(visit):
    *states, last = playing("thermal", 300, lead=150)
    site, page = visit(*states)
    now = page.inner_text(".step-time .value")
    assert float(now.split()[0]) > 3 and page.locator(".curves .axis").count() == 2
    page.focus(".job h3 a")
    for key in ("Tab", "Home", "PageDown", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert page.inner_text(".step-time .value") in ("0.59 s", "0.60 s", "0.61 s")
    loss, step = re.fullmatch(r"(\S+) at step (\d+)", page.inner_text(".loss .value")).groups()
    assert float(loss) == pytest.approx(7 / int(step) ** 0.2, abs=0.001)
    moment = page.inner_text("#past-reading")
    site.publish(last)
    page.wait_for_selector(".pulse:has-text('08:05:00')")
    assert page.inner_text("#past-reading") == moment
    page.keyboard.press("Escape")
    assert page.inner_text(".step-time .value") != "0.60 s" and not page.is_visible(".past-label")


def test_a_nan_loss_is_shaded_and_never_drawn_as_a_number(visit):
    def diverge(snapshot):
        if snapshot.time < START + 100:
            return snapshot
        nan = {"loss": None, "divergence": Divergence(Point(170))}
        logs = snapshot.logs.items()
        logs = {job: replace(log, progress=replace(log.progress, **nan)) for job, log in logs}
        return replace(snapshot, logs=logs)

    _, page = visit(*playing("healthy", 200, edit=diverge))
    assert page.inner_text(".loss .value") == "NaN or infinite"
    line, band = (page.locator(f".loss {mark}").first.bounding_box() for mark in (".line", ".band"))
    assert line["x"] + line["width"] == pytest.approx(band["x"], abs=5)
    assert band["width"] == pytest.approx(line["width"], rel=0.25)


def test_a_hung_jobs_last_step_is_not_shown_as_current(visit):
    _, page = visit(*playing("loader", 150))
    job = page.inner_text(".job")
    assert "no new step for 95 s" in job and "left" not in job
    assert job.count("last printed 95 s ago") == 2
    line, chart = (page.locator(f".loss {part}").first.bounding_box() for part in (".line", "svg"))
    assert line["width"] < chart["width"] / 2


def test_a_silent_jobs_pace_is_drawn_in_backward_passes(visit):
    _, page = visit(*playing("healthy", 150, edit=lambda snapshot: replace(snapshot, logs={})))
    assert page.inner_text(".step-time h4") == "Time a backward pass"
    assert page.inner_text(".step-time .value") in ("0.59 s", "0.60 s", "0.61 s")
    assert "backward pass 250" in page.inner_text(".job")
    assert "step" not in page.inner_text(".curves").lower()
