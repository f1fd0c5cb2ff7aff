"""Where a job's step goes, on the status page."""

import re
from dataclasses import replace

import pytest

from gpuwhy.model.breakdown import LABELS, PARTS, Advice, LostLine
from gpuwhy.model.stacks import Frame
from tests.slow.browser.screens import DESK, PHONE
from tests.slow.browser.test_content import JOB, USER
from tests.web.profiles import FAST, SLOW, profiled
from tests.web.site import played

pytestmark = pytest.mark.slow


def test_waste_is_told_in_full_and_the_headline_stays_green(visit):
    site, page = visit(profiled(state := played("healthy"), SLOW, age=3 * 3600))
    assert "could be up to 2.1 times faster" in page.inner_text(".verdict.fine a[href='#jobs']")
    text = " ".join(page.inner_text(".profile").split())
    for told in (
        "profiled 3 h ago A step takes 106 ms",
        "GPU computes 47%, 50 ms",
        "35% secret_train.py:117 secret_norms 4% secret_data.py:88 secret_load, on rank 1",
        "rank 0 0 ms rank 1 12 ms",
        SLOW.exchange.advice.problem,
        "less often, or keep its values",
        "Also: A secret model",
        "Not seen: the secret loader's workers",
        "gpuwhy profile demo-healthy",
    ):
        assert told in text
    whole = page.locator(".step").bounding_box()["width"]
    widths = page.locator(".step rect").evaluate_all("(all) => all.map((r) => r.getBBox().width)")
    assert [w / whole for w in widths] == pytest.approx([0.47, 0.04, 0.12, 0.37], abs=0.005)

    site.publish(profiled(state, FAST))
    page.wait_for_selector(".gist:text('already fast')")
    assert "faster" not in page.inner_text(".verdict")
    site.publish(profiled(state, None, unprofiled="it has only just begun"))
    page.wait_for_selector(".profile:text('Not profiled: it has only just begun.')")


@pytest.mark.parametrize("story", ["hang", "stall"])
def test_it_is_folded_away_while_the_job_stands(visit, story):
    _, page = visit(profiled(played(story, 130), SLOW, age=600))
    assert page.inner_text(".profile") == "Where its step went 10 min ago"
    page.click(".profile summary")
    assert "secret_train.py:117" in page.inner_text(".profile")


def test_another_user_gets_its_figures(visit):
    state = profiled(played("healthy"), SLOW)
    real = replace(state, snapshot=replace(state.snapshot, simulated=False))
    _, page = visit(real, extra_http_headers={"X-Forwarded-For": "192.0.2.1"})
    text = page.inner_text(".profile")
    for told in ("up to 2.1 times faster", "47%", "100 MiB a step through the host", "12 ms"):
        assert told in text
    assert not re.search("secret|null|undefined", page.content())


@pytest.mark.parametrize(("screen", "theme"), [(DESK, "light"), (PHONE, "dark")])
def test_every_part_has_the_terminals_name_and_long_names_in_html_fit(visit, screen, theme):
    long = JOB + USER + "x" * 150
    awkward = replace(
        SLOW,
        shares=dict.fromkeys(PARTS, 1 / 6),
        verdict=long,
        advice=Advice("host_code", long, f"`{long}`"),
        lines=(LostLine(Frame(long, 1, long), 0.5),),
        limits=(long,),
    )
    _, page = visit(profiled(played("healthy"), awkward), color_scheme=theme, **screen)
    assert page.locator(".parts li").all_inner_texts() == [
        f"{LABELS[part]} 17%, 18 ms" for part in PARTS
    ]
    assert page.locator(".step text").all_text_contents() == ["17%"] * 6
    assert page.inner_text(".gist") == long and page.locator("main img, main script").count() == 0
    for part in ("html", "#jobs .panel", ".profile"):
        assert page.locator(part).evaluate("(one) => one.scrollWidth <= one.clientWidth")
