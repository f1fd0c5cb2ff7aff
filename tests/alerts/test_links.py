"""Which finding an alert links to, over minutes of simulated time."""

import pytest

from gpuwhy.daemon.config.schema import parse_config
from gpuwhy.errors import UserError
from tests.alerts.fleet import Fleet, said

HOT = said(0, "thermal_throttle", "critical", 0, "hot_core")


def test_a_link_outlasts_failed_scrapes_and_the_next_occurrence_has_its_own(tmp_path):
    fleet = Fleet(tmp_path, 500, nodes=1)
    fleet.finding(HOT, 20, 400)
    fleet.finding(HOT, 440)
    fleet.outage(0, 100, 350)
    for time, id in ((20, "a20"), (340, "a20"), (390, "a20"), (440, "a440")):
        fleet.detail(time, "http://n0:1", id)
    fleet.firing(340, HOT)
    fleet.firing(420)
    fleet.play()


def test_a_verdict_links_to_the_hub_s_own_url_and_pod_but_has_its_agent_s_labels(tmp_path):
    fleet, pod = Fleet(tmp_path, 60), {"pod": "gpuwhy-hub-0", "node": "head"}
    fleet.hub("hub")
    fleet.put("hub", "gpuwhy_web_info", 1, job_id="", url="https://proxy/hub")
    verdict = said(None, "collective_hang", "critical", None, "all_waiting")
    fleet.verdict("hub", verdict, 30, **pod)
    link = "group by (url, pod) (gpu:gpuwhy_finding_detail:info)"
    fleet.expect(link, 60, [{"url": "https://proxy/hub", "pod": pod["pod"]}])
    fleet.only((verdict, 30, 60), by=(*verdict, *pod))


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("https://proxy.example/gpu7/", "https://proxy.example/gpu7"),
        ("http://10.0.0.7:19473", "http://10.0.0.7:19473"),
        ("http://[fd00::7]:19473", "http://[fd00::7]:19473"),
        ("http://fd00::7:19473", "http://[fd00::7]:19473"),
    ],
)
def test_the_external_url_is_read_as_a_links_beginning(given, url):
    assert parse_config(f"external_url: {given}".encode(), "file").external_url == url


@pytest.mark.parametrize("given", ["gpu7:19473", "http://ada:secret@gpu7", "http://gpu7/#top"])
def test_an_external_url_that_can_begin_no_link_is_refused(given):
    with pytest.raises(UserError, match="external_url: expected a URL") as refusal:
        parse_config(f"external_url: {given}".encode(), "file")
    assert "secret" not in str(refusal.value)
