"""Old data is never shown as live."""

import time

import pytest

from tests.web.site import played

pytestmark = pytest.mark.slow

# Headless Chromium has no tabs to hide, so this tells the page what a browser would.
HIDE = """(hidden) => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
  return document.querySelector("#stale")?.textContent;
}"""


def test_selected_text_stays_selected_and_stays_current(visit):
    site, page = visit(played("hang", 140), viewport={"width": 1280, "height": 400})
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.finding h3'))")
    page.evaluate("scrollTo(0, 300)")
    before = page.evaluate("String(getSelection())")
    site.publish(later := played("hang", 170))
    page.wait_for_selector(".pulse:has-text('08:02:50')")
    assert page.evaluate("String(getSelection())") == later.diagnosis.findings[0].summary != before
    assert page.evaluate("scrollY") == 300
    page.keyboard.press("Control+A")
    site.publish(played("healthy"))
    page.wait_for_selector(".verdict.fine")
    assert int(page.inner_text(".power_watts p").split()[0]) > 500


def test_it_says_when_the_agent_stops_polling_or_answering(visit, open_page):
    site, page = visit(played("healthy"))
    assert page.locator("#stale").count() == 0
    site.polling = False
    page.wait_for_selector("#stale:has-text('has stopped polling')")
    assert open_page(site.port).is_visible("#stale")  # from its first drawing
    site.polling = True
    page.wait_for_selector("#stale", state="detached")
    site.close()
    page.wait_for_selector("#stale:has-text('does not answer')")
    assert page.title().startswith("Not live") and page.locator("main.stale .gpu").count() == 8
    assert page.inner_text(".verdict.unknown h3").startswith("Not known now")
    assert "now" not in page.inner_text("#gpus").lower().split()


def test_it_says_when_the_agent_takes_requests_and_answers_none(visit):
    site, page = visit(played("healthy"))
    site.server._loop.call_soon_threadsafe(time.sleep, 10)
    page.wait_for_selector("#stale")
    page.wait_for_selector("#stale", state="detached")


def test_a_tab_that_comes_back_is_marked_before_any_answer(visit):
    site, page = visit(played("healthy"))
    site.publish(played("hang"))
    page.evaluate(HIDE, True)
    page.wait_for_selector("#stale")
    assert page.title() == "1 finding · simulated-node · at 15 Jan 08:03 · gpuwhy"
    assert page.evaluate(HIDE, False).startswith("Not live.")
    page.wait_for_selector("#stale", state="detached")


def test_a_laptop_that_wakes_does_not_show_what_it_saw_before_as_live(visit):
    _, page = visit(played("healthy"))
    page.evaluate("{ const now = Date.now; Date.now = () => now() + 3600e3; }")
    assert "1 h ago" in page.evaluate(HIDE, False)


def test_a_download_or_a_runbook_while_the_agent_is_down_keeps_the_page(visit):
    site, page = visit(played("hang"))
    address = page.url
    site.close()
    page.click("text=Save the last minutes")
    page.wait_for_selector("#notice:has-text('Nothing was saved. The agent does not answer.')")
    page.wait_for_selector("#stale")
    page.click("a.runbook")
    assert "can't be opened now" in page.inner_text("#notice")
    assert page.url == address and page.is_visible(".finding")
