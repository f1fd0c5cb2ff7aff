"""The drawing of who waits for whom, on the agent's page and the hub's."""

from dataclasses import replace

import pytest

from gpuwhy.diagnosis.rules.waits.drawing import wait_graph
from gpuwhy.model.ranks import Resource
from tests.diagnosis.waits import CASES, blocked, calling, job, receiving
from tests.fleet.large import LargeHub
from tests.slow.browser.screens import DESK, PHONE
from tests.web.site import START, played

pytestmark = pytest.mark.slow

NARROW_DESK = {"viewport": {"width": 1240, "height": 800}}
MARKUP = '<img src="/x" onerror="window.ran=1">'
# The texts and boxes that reach out of their drawing, or lie on one another.
MISPLACED = """() => [...document.querySelectorAll(".waits")].flatMap((drawing) => {
  const room = drawing.getBoundingClientRect();
  const parts = [...drawing.querySelectorAll(".box, .edge > span")].map((e) => [e, e.getBoundingClientRect()]);
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
  return parts
    .filter(([e, at]) => at.right > room.right + 1 || e.scrollWidth > e.clientWidth + 1 || parts.some(([o, to]) => o !== e && overlap(at, to)))
    .map(([e]) => e.textContent);
})"""  # noqa: E501


def drawing(*analyses):
    state = played("pipeline")
    findings = tuple(
        replace(state.diagnosis.findings[0], id=f"{n:010x}", wait_graph=wait_graph(found))
        for n, found in enumerate(analyses)
    )
    return replace(state, diagnosis=replace(state.diagnosis, findings=findings))


def test_a_mismatch_in_a_pipeline_has_its_root_both_calls_and_the_stage_that_waits(visit):
    _, page = visit(played("pipeline"), **DESK)
    assert page.inner_text(".waits .root").split() == (
        ["ROOT", "Rank", "6", "called", "barrier", "pipeline.py:79"]
    )
    assert "Ranks 4, 5, 7" in page.inner_text(".waits .heads .box:not(.root)")
    assert page.locator(".waits li .box b").all_inner_texts() == ["Rank 2", "Ranks 0, 1, 3"]
    assert page.locator(".waits .edge code").all_inner_texts() == ["recv", "recv"]


@pytest.mark.parametrize("screen", [DESK, NARROW_DESK, PHONE])
def test_each_kind_of_wait_fits(visit, screen):
    deep = job(blocked(5), *(receiving(n, n + 1) for n in range(5)))
    wordy = job(
        blocked(0, Resource("blocked_on_file", f"waits for /data/{'x' * 150}")),
        *(calling([n], "reduce_scatter", (n - 1, n), str(n))[0] for n in (1, 2, 3)),
    )
    _, page = visit(drawing(deep, wordy, *(make() for make in CASES.values())), **screen)
    assert page.locator(".waits").count() == len(CASES) + 2
    assert page.evaluate(MISPLACED) == []
    assert page.locator(".waits li.inferred").count() == 1
    assert "undefined" not in page.content()


def test_a_jobs_own_words_stay_text(visit):
    found = job(blocked(0, Resource("blocked_on_file", f"reads {MARKUP}")), receiving(1, 0))
    _, page = visit(drawing(found))
    assert MARKUP in page.inner_text(".waits .root") and not page.evaluate("window.ran")


@pytest.mark.parametrize("screen", [DESK, PHONE])
def test_the_hub_draws_a_thousand_ranks_on_one_screen(visit, tmp_path, screen):
    hub = LargeHub(tmp_path, 125, 0, START)
    _, page = visit(hub.judged(hub.nodes(hung=True)), **screen)
    assert "Rank 499 on dgx0062" in " ".join(page.inner_text(".waits .root").split())
    assert page.locator(".waits .box").count() == 4 and page.evaluate(MISPLACED) == []
    assert "40 groups of 25 ranks" in page.inner_text(".waits")
    assert page.locator(".waits").bounding_box()["height"] < screen["viewport"]["height"]
