"""Which finding an alert links to, over minutes of simulated time."""

import pytest

from gpuwhy.daemon.config.schema import parse_config
from gpuwhy.errors import UserError
from tests.alerts.fleet import Fleet, alert

HOT = {"cause": "hot_core", "gpu": 0}


def test_a_link_outlasts_failed_scrapes_and_the_next_occurrence_has_its_own(tmp_path):
    fleet = Fleet(tmp_path, 500, nodes=1)
    fleet.put(0, "gpuwhy_web_info", 1, job_id="", url="https://proxy/n0")
    fleet.finding([0], "thermal_throttle", 20, 400, **HOT)
    fleet.finding([0], "thermal_throttle", 440, **HOT)
    fleet.outage(0, 100, 350)
    for time in (20, 340, 390):
        fleet.links(time, (0, "https://proxy/n0/#thermal_throttle-0-20"))
    fleet.links(420)
    fleet.links(440, (0, "https://proxy/n0/#thermal_throttle-0-440"))
    fleet.ever(alert(0, "thermal_throttle", "critical", "", 0, "hot_core"))
    fleet.play()


def test_an_alert_on_a_node_with_no_finding_links_to_one_that_has_until_the_end(tmp_path):
    fleet = Fleet(tmp_path, 200, nodes=3)
    fleet.state(range(4), "spinning", 10)
    fleet.state([4, 5], "idle", 10)
    fleet.finding([1], "hang", 50, 150)
    fleet.finding([0], "hang", 70, 180)
    for time in (60, 100, 170):
        fleet.links(time, (2, "http://n1/#collective_hang-1-50"))
    fleet.links(190)
    fleet.play()


def test_the_pod_to_forward_is_that_of_the_linked_finding(tmp_path):
    fleet = Fleet(tmp_path, 60, nodes=2)
    fleet.state([0, 1], "spinning", 10)
    fleet.state([2, 3], "idle", 10)
    fleet.finding([0], "hang", 30, pod="gpuwhy-0")
    link = "group by (instance, pod) (gpu:gpuwhy_waits_link:info)"
    fleet.expect(link, 60, [{"instance": "n1", "pod": "gpuwhy-0"}])
    fleet.play()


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
