"""Past incidents, their recordings, and the links to findings."""

import re
import signal
from dataclasses import replace

import pytest

from gpuwhy.daemon.outputs.incidents import store
from gpuwhy.daemon.recording import read_recording
from tests.incidents.support import HOT, Kept, breakdown
from tests.rig.agent import until
from tests.rig.cards import RTX4090, TRAINING
from tests.rig.node import Node
from tests.slow.browser.conftest import HOST, PollingSite
from tests.slow.browser.screens import PHONE
from tests.web.site import START, kept, played, playing, store_copies

pytestmark = pytest.mark.slow

LINKED = ".finding[aria-current]"


@pytest.fixture
def cooled(tmp_path):
    """A GPU was hot from 08:01:00 to 08:03:25, and the agent has since been restarted."""
    list(kept(tmp_path, playing("thermal", 400, lasts=150)))
    *_, state = kept(tmp_path, playing("healthy", 400))
    return state


def test_a_past_incident_has_its_true_times_and_its_recording(visit, cooled):
    _, page = visit(cooled, **PHONE)
    page.tap("#past summary")
    assert page.inner_text("#past .times") == "15 Jan 08:01:00 to 15 Jan 08:03:25 (2 min 25 s)"
    with page.expect_download() as saved:
        page.tap("text=Save its recording")
    name = saved.value.suggested_filename
    page.wait_for_selector("#notice", state="detached", timeout=2000)
    assert re.fullmatch(r"gpuwhy-thermal_throttle-train.py-.+-2027-01-15T0801Z.jsonl.gz", name)
    assert f"gpuwhy replay {name}" in page.inner_text("#past .actions")
    snapshots = read_recording(saved.value.path().read_bytes()).snapshots
    assert snapshots[-1].gpus[0].card.model.endswith("4090")  # not the node of the last minutes


def test_a_strangers_link_opens_and_the_page_says_what_it_hides(visit, tmp_path, monkeypatch):
    *_, hang = kept(tmp_path, playing("loader"))
    (finding,) = hang.diagnosis.findings
    _, page = visit(hang, link=f"#{finding.id}")
    assert finding.location.function in page.inner_text(LINKED) and not page.is_visible("#hidden")
    monkeypatch.setattr(PollingSite, "url", None)
    _, page = visit(hang, link=f"#{finding.id}")
    assert finding.location.place in page.inner_text(LINKED)
    assert finding.location.function not in page.content()
    assert "external_url" in page.inner_text("#hidden")


def test_an_end_that_was_not_seen_is_not_claimed(visit, cooled, tmp_path):
    (name,) = store_copies(tmp_path, 1, interrupted=True)
    _, page = visit(cooled, link=f"#{name}")
    times = page.inner_text(f"{LINKED} .times")
    assert "at least 2 min 25 s" in times and "did not see it end" in times
    assert page.inner_text(f"{LINKED} .ended").startswith("This was last seen")


def test_a_row_says_that_its_recording_was_removed(visit, cooled, tmp_path):
    for file in (tmp_path / "recordings").iterdir():
        file.unlink()
    later = replace(cooled, history=cooled.history[-1:])
    _, page = visit(later)
    page.click("#past summary")
    actions = page.inner_text("#past .actions")
    assert "Its recording was removed" in actions and "Save its" not in actions


def test_a_wait_that_is_no_finding_yet_is_no_all_clear(visit):
    *_, state = (s for s in playing("loader", lead=150, step=1) if not s.diagnosis.findings)
    _, page = visit(state)
    text = page.inner_text(".verdict.unknown")
    assert "No finding so far" in text and "probably wait for rank 3 in data.py:88" in text


def test_the_troubled_job_is_first_and_its_sleeping_ranks_wait(visit):
    state = played("loader")
    (job,) = state.diagnosis.jobs
    other = replace(job, job=replace(job.job, job_id="another"), running=True)
    asleep = replace(job, states=dict.fromkeys(job.states, "idle"))
    _, page = visit(replace(state, diagnosis=replace(state.diagnosis, jobs=(other, asleep))))
    first = page.locator(".job").first.inner_text()
    assert "demo-loader" in first and (first.count("waiting"), first.count("idle")) == (7, 1)


def test_a_link_opens_an_incident_older_than_the_rows_shown(visit, cooled, tmp_path):
    oldest = store_copies(tmp_path, 40)[-1]
    _, page = visit(cooled, link=f"#{oldest}", **PHONE)
    assert page.get_attribute(LINKED, "data-id") == oldest
    assert "This ended 40 h" in page.inner_text(LINKED)
    assert 0 <= page.locator(f"{LINKED} h3").bounding_box()["y"] < 400
    assert page.locator("#past details").count() == 5 + 1
    for rows in (30 + 1, 41):
        page.tap("#more")
        page.wait_for_selector(f"#past details >> nth={rows - 1}")
    page.wait_for_selector("#more", state="detached")


def test_a_look_up_link_finds_its_incident_and_shows_its_address(visit, cooled, tmp_path):
    third = store_copies(tmp_path, 9, job_id="a b&c")[2]
    link = f"#code=thermal_throttle&job=a%20b%26c&gpu=2&at={START - 3 * 3600 + 200}"
    site, page = visit(cooled, link=link)
    assert page.get_attribute(LINKED, "data-id") == third and page.url.endswith(f"/#{third}")
    site.publish(hang := played("hang"))
    page.evaluate("location.hash = 'code=collective_hang&job=&gpu='")
    page.wait_for_selector(f"{LINKED}.critical")
    assert page.url.endswith(f"/#{hang.diagnosis.findings[0].id}")


def test_a_link_that_leads_nowhere_says_so(visit, cooled, tmp_path):
    _, page = visit(cooled)
    for link, words in (
        ("ffffffffff", "has no finding ffffffffff"),
        ("12ab", "has no finding 12ab"),
        ("code=thermal_throttle&gpu=0", "has no thermal_throttle finding on GPU 0"),
        (f"code=thermal_throttle&at={START - 86400}", "finding around 14 Jan 08:00"),
        ("code=xid_error&at=1e99", "has no xid_error finding"),
        ("code=%3Cb%3E&at=soon", "has no <b> finding"),
    ):
        page.evaluate("(link) => location.hash = link", link)
        page.wait_for_selector(f"#lost-link:has-text('{words}')")
        assert page.locator(LINKED).count() == 0
    page.click("text=The last incident ended")
    page.wait_for_selector("#lost-link", state="detached")
    (tmp_path / store.FILE).write_text("damaged" * 99)
    page.evaluate("location.hash = 'ffffffffff'")
    page.wait_for_selector("#pending-link:has-text('is corrupt')")
    assert "can't be read" in page.inner_text("#past")


def test_an_open_row_stays_open_while_newer_incidents_come(visit, cooled, tmp_path):
    site, page = visit(cooled, viewport={"width": 1280, "height": 400})
    page.click("#past summary")
    row = f"[data-id='{page.get_attribute('#past details', 'data-id')}'] .account"
    store_copies(tmp_path, 8, until=START + 300, last_seen=START + 300)
    *_, hang = kept(tmp_path, playing("hang"))
    site.publish(hang)
    page.wait_for_selector("#past details >> nth=5")
    assert page.is_visible(row) and page.locator("#past .account:visible").count() == 1
    assert page.evaluate("scrollY") > 0


def test_trouble_that_is_back_is_not_also_listed_as_over(visit):
    state = played("stall", 400)
    (finding,) = state.diagnosis.findings
    assert {one.code for one in state.diagnosis.recent} == {finding.code}
    _, page = visit(state)
    page.click("text=It has happened before")
    assert page.locator(".finding .incident:visible").count() == len(state.diagnosis.recent)
    assert page.locator("#past").count() == 0


def test_a_real_agents_link_outlives_the_finding_and_the_agent(open_page):
    with Node(RTX4090, 2) as node:
        node.job([0, 1])
        node.load([0, 1], TRAINING)
        agent = node.agent(window="1s", external_url=f"http://{HOST}")
        node.load([1], HOT)
        name = agent.expect("thermal_throttle")["id"]
        page = open_page(agent.port, f"#{name}")
        page.wait_for_selector(f"{LINKED}.critical[data-id='{name}']")
        node.load([1], TRAINING)
        until("it clears", lambda: not agent.findings("thermal_throttle"))
        page.wait_for_selector(f"{LINKED} .ended")
        page.close()
        agent.process.send_signal(signal.SIGTERM)
        agent.process.wait()
        page = open_page(node.agent(window="1s", external_url=f"http://{HOST}").port, f"#{name}")
        assert "throttled" in page.inner_text(f"{LINKED}[data-id='{name}']:has(.ended) h3")
        with page.expect_download() as saved:
            page.click(f"{LINKED} >> text=Save its recording")
        assert read_recording(saved.value.path().read_bytes()).snapshots


def test_a_past_incident_shows_where_its_jobs_time_went(visit, tmp_path):
    scene = Kept(tmp_path).profiled(breakdown(function="<i>log</i>", host=0.5)).train().heat()
    (heat,) = scene.incidents()
    scene.jobs.clear()
    _, page = visit(scene.run(30).state, link=f"#{heat['id']}", **PHONE)
    page.tap(f"{LINKED} .of-job summary")
    shown = page.inner_text(f"{LINKED} .of-job")
    for words in ("The GPU computes for 50%", "Other CPU work 50%", "train.py:117 <i>log</i>"):
        assert words in shown
