import re
from itertools import count, pairwise

import pytest

from gpuwhy.daemon.cli.commands.demo import DemoFeed
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.demo.console import DemoConsole
from gpuwhy.daemon.demo.stories import STORIES, find_story
from gpuwhy.daemon.demo.tour import Tour
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.errors import UserError
from gpuwhy.model.settings import Settings
from tests.demo.support import WINDOW, alarms, play, states

# Code, severity, cause and culprit ranks, worst first.
ENDINGS = {
    "stall": [("collective_stall", "warning", "rank_working", [0])],
    "nvlink": [("nvlink_unused", "warning", "p2p_disabled", [])],
    "communication": [("communication_bound", "warning", "no_p2p", [])],
    "iommu": [
        ("collective_hang", "critical", "iommu", []),
        ("iommu_translation", "warning", "iommu", []),
    ],
    "thermal": [("thermal_throttle", "critical", "hot_spot", [2])],
    "hang": [("collective_hang", "critical", "rank_stuck", [5])],
    "healthy": [],
    "loader": [("collective_hang", "critical", "blocked_on_lock", [3])],
    "pipeline": [("collective_hang", "critical", "mismatched_calls", [6])],
    "slow": [],
}


def gist(findings):
    return [(f.code, f.severity, f.cause, f.ranks) for f in alarms(findings)]


@pytest.mark.parametrize(("seed", "step"), [(1, 5), (2, 5), (3, 5), (4, 10), (5, 2)])
@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.name)
def test_a_story_ends_in_its_finding_and_raises_no_other(story, seed, step):
    raised = set()
    for state in states(play(story, story.lead + story.told + 0.5, step, seed=seed)):
        raised.update(finding.code for finding in alarms(state.diagnosis.raised))
        assert state.snapshot.simulated
    assert gist(state.diagnosis.findings) == ENDINGS[story.name]
    assert raised == {code for code, *_ in ENDINGS[story.name]}


@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.name)
def test_the_finding_holds_for_eight_minutes(story):
    told = round((story.lead + story.told) * WINDOW / 10) + 1
    for state in list(states(play(story, story.lead + story.told + 17, step=10)))[told:]:
        assert gist(state.diagnosis.findings) == ENDINGS[story.name]


def test_the_stall_comes_from_a_log_and_recurs_without_ever_paging():
    snapshots = play("stall", 42, step=10)
    raised = [finding for state in states(snapshots) for finding in state.diagnosis.raised]
    assert [finding.severity for finding in raised] == ["warning"] * 4
    assert "stall number 3" in raised[2].summary
    event = next(
        event for snapshot in snapshots for event in snapshot.events if event.missing_ranks
    )
    assert (event.code, event.missing_ranks, event.job_id) == ("horovod_stall", (0,), "demo-stall")


@pytest.mark.parametrize(
    ("name", "words", "line"),
    [
        ("stall", r"rank 0 is working in train.py:96 \(`evaluate`\)", "train.py:96"),
        (
            "communication",
            r"GiB a step.*no P2P.*Gen3 x4.* about (4[5-9]|5[0-5])% of the time.*a step takes [34]",
            "train.py:57",
        ),
        ("thermal", r"steps take 4(\.\d)? s, up from 0\.6\d? s", None),
        (
            "loader",
            r"7 ranks wait for rank 3, .* a lock in data.py:88 \(`__getitem__`\)",
            "data.py:88",
        ),
        ("pipeline", r"rank 6 called `barrier` .* `all_reduce` \(pipeline.py:87", "pipeline.py:79"),
    ],
)
def test_a_story_gives_its_line_or_its_step_time(name, words, line):
    story = find_story(name)
    *_, last = states(play(story, story.lead + story.told))
    (finding,) = last.diagnosis.findings
    assert re.search(words, "; ".join((finding.summary, *finding.evidence)))
    assert (finding.location and finding.location.place) == line


def test_a_job_that_never_was_fast_is_told_with_its_line_and_its_gain(capsys):
    tour, pipeline = Tour(find_story("slow")), Pipeline(Settings())
    console = DemoConsole(tour)
    for time in range(0, 5 * WINDOW, 5):
        console.publish(state := pipeline.step(tour.snapshot(time, time, WINDOW)))
    assert 1.6 < state.diagnosis.jobs[0].breakdown.best_speedup < 2
    said = " ".join(capsys.readouterr().out.split())
    assert said.count("its profile says") == 1 and "metrics.py:31" in said and "Try: " in said
    assert "healthy node" not in said and "problem continues" not in said


def test_the_iommu_is_reported_before_any_job_runs():
    first = next(states(play("iommu", 1)))
    assert not first.snapshot.jobs
    assert [finding.code for finding in first.diagnosis.findings] == ["iommu_translation"]


@pytest.mark.parametrize(("seed", "window"), [(0, 30), (7, 2)])
def test_the_tour_leaves_no_finding_behind_on_the_next_machine(seed, window):
    tour, pipeline, raised = Tour(None, seed), Pipeline(Settings(window)), {}
    findings = ()
    for time in count(0, window / 6):
        state = pipeline.step(tour.snapshot(time, time, window))
        if tour.playing not in raised:
            assert not findings
            if len(raised) == len(STORIES) + 1:
                break
        findings = state.diagnosis.findings
        raised.setdefault(tour.playing, set()).update(finding.code for finding in findings)
    for playing, codes in raised.items():
        assert codes == {code for code, *_ in ENDINGS[playing.story.name]}


def test_the_tour_shows_a_finding_within_ten_seconds_of_polls():
    feed, config = DemoFeed(Tour(None), speed=10), Config(interval=0.5)
    assert any(s.diagnosis.findings for s in states(feed.snapshot(config) for _ in range(20)))


def test_a_named_story_slows_to_real_time_once_it_is_told():
    feed, config = DemoFeed(Tour(find_story("hang")), speed=10), Config(interval=0.5)
    times = [feed.snapshot(config).time for _ in range(30)]
    assert (times[1] - times[0], times[-1] - times[-2]) == pytest.approx((5, 0.5))


def test_counters_add_up_to_the_readings():
    for before, after in pairwise(play("thermal", 4)):
        for gpu in after.gpus:
            old, new = before.counters[gpu.card.uuid], after.counters[gpu.card.uuid]
            assert new.energy_joules - old.energy_joules == pytest.approx(
                5 * gpu.reading.power_watts
            )
            hot = new.throttle_seconds["sw_thermal"] - old.throttle_seconds["sw_thermal"]
            assert hot == 5 * ("sw_thermal" in gpu.reading.throttle_reasons)
    *snapshots, last = play("healthy", 1)
    moved = sum(
        5 * snapshot.gpus[0].reading.nvlink_receive_rate for snapshot in [*snapshots[1:], last]
    )
    by_link = last.counters[last.gpus[0].card.uuid].nvlink_receive_bytes
    assert len(by_link) == 18 and sum(by_link.values()) == pytest.approx(moved)


def test_a_seed_repeats_and_nodes_differ():
    assert play("hang", 1, seed=3) == play("hang", 1, seed=3) != play("hang", 1, seed=4)
    a, b = (play("hang", 0, node=node, job_id="slurm-7")[0] for node in "ab")
    assert a.counters.keys().isdisjoint(b.counters) and a.jobs[0].job_id == "slurm-7"


def test_stories_are_found_by_number_name_or_finding():
    assert find_story("5") is find_story("Thermal") is find_story("thermal_throttle")
    for unknown in ("0", "11", "", "\x1b[2J"):
        with pytest.raises(UserError, match=r"^no story '[^\x1b]*'; give 1 to 10, or stall, "):
            find_story(unknown)


@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.name)
def test_a_story_whose_finding_names_a_setting_as_off_has_said_so(story):
    *_, last = states(play(story, story.lead + story.told))
    evidence = " ".join(line for f in last.diagnosis.findings for line in f.evidence)
    assert ("`stacks.enabled`" in evidence) == ("`stacks.enabled`" in story.seen)
