"""The doctor's own watch, at the default settings, on a clock that the test moves."""

import os
from dataclasses import replace

import pytest

from gpuwhy.daemon.cli.doctor.page import page
from gpuwhy.daemon.cli.doctor.watch import LONGEST_SECONDS, watch
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.demo import loads
from gpuwhy.daemon.demo.simulation import Simulation
from gpuwhy.daemon.demo.stories import Scene, find_story
from gpuwhy.model.gpus import Driver
from gpuwhy.model.snapshot import Snapshot
from tests.demo.support import START


class Clocked:
    """A story whose windows are seconds, behind a driver that takes `waking` seconds to start."""

    def __init__(self, story, waking=0, on_demand=False, **changes):
        self.simulation = Simulation(replace(find_story(story), lead=0, **changes), float("inf"))
        self.now, self.waking, self.closed = 0.0, waking, False
        self.on_demand = on_demand

    def snapshot(self, config, _diagnosis):
        if self.now < self.waking:
            return Snapshot(self.now, START, Driver("starting"))
        snapshot = self.simulation.snapshot(self.now, START + self.now, window=1)
        jobs = tuple(replace(job, on_demand=self.on_demand) for job in snapshot.jobs)
        return replace(snapshot, jobs=jobs)

    def sleep(self, seconds):
        self.now += seconds

    def close(self):
        self.closed = True

    def examine(self):
        examination = watch(self, Config(), LONGEST_SECONDS, self.sleep)
        assert self.closed and self.now < 55
        self.page = " ".join((text := page(examination)).split())
        assert len(text.splitlines()) <= 60 and max(map(len, text.splitlines())) <= 100
        return [finding["code"] for finding in examination.report["findings"]]


@pytest.mark.parametrize(
    ("story", "codes", "says"),
    [
        ("nvlink", ["nvlink_unused"], "NVLink: 0 with 1-4; 1 with 2, 3, 5;"),
        ("communication", ["communication_bound"], "No P2P, so through the host: every pair"),
        ("thermal", ["thermal_throttle"], "sw_thermal"),
        ("hang", ["collective_hang"], "ranks 0-4, 6, 7 waiting (GPU looks busy); rank 5 idle"),
        ("healthy", [], "NVSwitch: every pair"),
    ],
)
def test_it_finds_each_story_in_under_a_minute_on_one_screen(story, codes, says):
    feed = Clocked(story)
    assert feed.examine() == codes and says in feed.page
    assert "has idle ranks" not in feed.page


def test_a_cause_shared_by_two_findings_is_told_once():
    feed = Clocked("iommu", trouble=lambda *_: Scene(loads.SPINNING))
    assert feed.examine() == ["collective_hang", "iommu_translation"]
    assert feed.page.count("iommu=soft") == 1 and "PCIe P2P: every other pair" in feed.page


@pytest.mark.parametrize("begins", [0, 5, 10])
def test_a_pause_of_35_seconds_is_no_hang(begins):
    def pausing(second, _):
        return Scene(loads.SPINNING if begins <= second < begins + 35 else loads.TRAINING)

    feed = Clocked("communication", trouble=pausing)
    assert feed.examine() == []
    assert ("is hung or pausing" in feed.page) == (begins == 10)


def test_it_ends_early_on_an_idle_node_and_says_what_that_leaves_out():
    feed = Clocked("iommu", trouble=lambda *_: None)
    assert feed.examine() == ["iommu_translation"]
    assert feed.now < 6 and "no job was running" in feed.page


@pytest.mark.parametrize(("load", "brief"), [(loads.ASLEEP, True), (loads.TRAINING, False)])
def test_a_notebook_or_server_is_watched_only_while_it_works(load, brief):
    feed = Clocked("healthy", on_demand=True, trouble=lambda *_: Scene(load))
    assert feed.examine() == [] and "has idle ranks" not in feed.page
    assert (feed.now < 6) == ("no job was running" in feed.page) == brief


def test_a_job_that_stalled_before_the_watch_is_not_passed_over_in_silence():
    feed = Clocked("stall", trouble=lambda *_: Scene(loads.POLLING_ON_CPU))
    assert feed.examine() == [] and "run `gpuwhy scan /home/demo/train.log`" in feed.page


@pytest.mark.parametrize(("user", "denied"), [(1000, True), (1000, False), (0, True)])
def test_sudo_is_suggested_only_where_it_would_help(monkeypatch, user, denied):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    feed = Clocked("iommu", trouble=lambda *_: None)
    examination = watch(feed, Config(), LONGEST_SECONDS, feed.sleep)
    examination.note_unchecked("a job", "it needs CAP_SYS_PTRACE" if denied else "it has ended")
    assert ("Run this with sudo" in page(examination)) == (denied and user != 0)


def test_a_slow_driver_shortens_the_watch_and_not_the_verdict():
    assert Clocked("communication", waking=20).examine() == ["communication_bound"]


def test_a_driver_that_never_starts_is_not_called_healthy():
    feed = Clocked("healthy", waking=1000)
    assert feed.examine() == [] and "No GPU could be read" in feed.page


def test_the_profile_that_it_takes_while_it_watches_reaches_the_page():
    feed = Clocked("healthy")
    feed.examine()
    assert "the GPU computes for" in feed.page and "`gpuwhy profile demo-healthy`" in feed.page


def test_advice_that_a_finding_gives_is_not_given_twice():
    feed = Clocked("communication")
    feed.examine()
    assert "times faster" in feed.page and feed.page.count("no_sync") == 1
