"""The morning after: past jobs, a run's own page, and two side by side."""

import re
from dataclasses import replace

import pytest

from gpuwhy.daemon.outputs.incidents import store
from tests.diagnosis.test_job_failed import raised
from tests.incidents.support import HOT, Kept, night
from tests.slow.browser.conftest import PollingSite
from tests.slow.browser.screens import DESK, PHONE
from tests.web.test_hub import troubled

pytestmark = pytest.mark.slow

# The height within which a finger hits each button, of those in sight.
TARGETS = """() => [...document.querySelectorAll("button, .button, summary, .actions > a, input")]
  .filter((one) => one.checkVisibility())
  .map((one) => [one, parseInt(getComputedStyle(one, "::after").top) || 0])
  .map(([one, beyond]) => [one.outerHTML.slice(0, 80), one.offsetHeight - 2 * beyond])"""


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    return night(tmp_path_factory.mktemp("night")).state


def expect(locator):
    from playwright import sync_api  # which the quick tests are collected without

    return sync_api.expect(locator)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_a_job_that_has_just_finished_is_not_merely_ended(visit, tmp_path):
    scene = Kept(tmp_path).run(2).launch("llama", "ada")
    scene.learn("llama", 1, windows=2)
    scene.logs["llama"] = replace(scene.logs["llama"], stage="own_word")
    _, page = visit(scene.steps(None, "llama").run(0).end("llama").run(2).state)
    expect(page.locator(".job h3 .chip")).to_have_text("finished")


@pytest.mark.parametrize("screen", [DESK, PHONE])
def test_a_job_is_found_opened_and_left_again(visit, morning, screen):
    _, page = visit(morning, **screen)
    rows = page.locator(".past-job")
    expect(rows).to_have_count(3)
    page.type("#find-past", "bob failed")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text(re.compile("vit failed.*bob.*GPUs 0, 1.*Ended 14 Nov 22:30"))
    assert fits(page)
    page.click(".past-job .about")
    expect(page.locator("#run .loss .value")).to_have_text("1.355")
    expect(page.locator("#incidents")).to_contain_text("data.py:47")
    expect(page.locator("#profile")).to_contain_text("log_norms")
    page.focus("#run .curves")
    page.keyboard.press("Home")
    assert float(page.inner_text("#run .loss .value").split()[0]) > 3 and fits(page)
    page.go_back()
    expect(rows).to_have_count(1)
    assert page.input_value("#find-past") == "bob failed"
    page.fill("#find-past", "nobody")
    expect(page.locator("#past-jobs")).to_contain_text("No past job matches.")
    page.fill("#find-past", "")
    expect(rows).to_have_count(3)


@pytest.mark.parametrize("screen", [DESK, PHONE])
def test_two_are_compared_under_a_link_of_their_own(visit, open_page, morning, screen):
    site, page = visit(morning, **screen)
    page.locator(".past-job .about").first.click()
    page.click("text=Compare with another run")
    expect(page.locator("#choosing")).to_contain_text("llama")
    page.locator(".past-job a.button").last.click()
    page.wait_for_selector("#comparison")
    assert not page.is_visible("#choosing")
    page = open_page(site.port, f"#{page.url.partition('#')[2]}", **screen)
    expect(page.locator("#comparison h2")).to_contain_text("2.0 s against 1.0 s")
    expect(page.locator("#changes")).to_contain_text("log_norms")
    assert page.locator(".overlay path[d^=M]").count() == 4 and fits(page)
    page.click("text=Swap A and B")
    expect(page.locator("#comparison h2")).to_contain_text("1.0 s against 2.0 s")


def test_a_job_joins_the_list_as_it_ends_and_its_death_is_not_told_as_going_on(visit, tmp_path):
    scene = Kept(tmp_path).run(2).launch().learn()
    site, page = visit(scene.state)
    scene.steps(None).say(*raised(1))
    site.publish(scene.run(0).end().run(2).state)
    expect(page.locator(".past-job")).to_contain_text("failed", timeout=10000)
    assert page.inner_text(".finding .times").startswith("at 14 Nov")
    page.click(".finding .facts a")
    expect(page.locator("#run h2").first).to_have_text("train failed")
    expect(page.locator(".back")).to_contain_text("1 finding now")


def test_a_link_to_no_job_says_so(visit, morning):
    _, page = visit(morning, link="#job=llama%401600000000.")
    expect(page.locator("#lost-link")).to_contain_text("no record of job llama@1600000000")


def test_a_stranger_sees_the_curves_but_no_message_and_no_comparison(visit, morning, monkeypatch):
    monkeypatch.setattr(PollingSite, "url", None)
    _, page = visit(morning)
    expect(page.locator(".past-job")).to_have_count(3)
    assert not page.is_visible(".past-job .button") and "4471" not in page.content()
    page.click(".past-job:has-text('vit') .about")
    expect(page.locator("#run .loss .value")).to_have_text("1.355")
    assert not re.search("4471|/home/|log_norms", page.content())
    page.evaluate("location.hash = 'job=vit&against=llama'")
    expect(page.locator("#lost-link")).to_contain_text("can't be compared")


def test_a_name_stays_text_and_earlier_jobs_come_on_request(visit, tmp_path):
    scene, name = Kept(tmp_path).launch().learn(windows=1).end().run(1), "<b>&#" + "x" * 90
    with store.opened(scene.path) as database:
        job = store.latest(database, "jobs", job_id=["train"])
        copies = [job | {"job_id": f"a&b#{n}", "name": name} for n in range(20)]
        store.save(database, [], copies)
    _, page = visit(scene.state, **PHONE)
    page.tap("#more-jobs")
    expect(page.locator(".past-job")).to_have_count(21)
    assert fits(page)
    page.locator(".past-job .about", has_text=name).first.tap()
    expect(page.locator("#run h2 bdi")).to_have_text(name)


def test_the_hub_lists_and_opens_its_jobs(visit, tmp_path):
    _, page = visit(troubled(tmp_path).state, **PHONE)
    page.fill("#find-past", "node3 failed")
    expect(page.locator(".past-job")).to_have_count(1)
    page.tap(".past-job .about")
    expect(page.locator("#run .run").first).to_contain_text("6 GPUs on node1 and 2 more")
    expect(page.locator("#incidents")).to_contain_text("data.py:47")


def test_a_start_that_was_not_seen_is_not_given_as_exact(visit, tmp_path):
    scene = Kept(tmp_path).train().kill().load([1], HOT).run(3)
    _, page = visit(scene.state)
    expect(page.locator(".finding .times")).to_have_text(
        "since before 14 Nov 22:15:22 (at least 88 s)"
    )


def test_a_slowdowns_time_is_in_the_readers_zone(visit, tmp_path):
    scene = Kept(tmp_path).train().run(2).steps(3).run(4)
    assert "since 22:16 UTC" in scene.finding("job_slowdown").summary
    _, page = visit(scene.state, timezone_id="Asia/Kolkata")
    expect(page.locator(".finding h3")).to_contain_text("since 15 Nov 03:46")
    page.click(".job h3 a")
    expect(page.locator("#incidents")).to_contain_text("since 15 Nov 03:46")
    assert "UTC" not in page.inner_text("#page")


@pytest.mark.parametrize("link", ["", "#job=train"])
def test_a_finger_can_hit_every_button(visit, tmp_path, link):
    _, page = visit(troubled(tmp_path).state, link=link, **PHONE)
    page.wait_for_selector(".past-job, #incidents")
    targets = page.evaluate(TARGETS)
    assert len(targets) > 4 and [one for one in targets if one[1] < 44] == []
