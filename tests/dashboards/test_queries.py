"""Every query, against a real Prometheus that holds the demo's stories."""

import math
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from gpuwhy.daemon.demo.stories import STORIES
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.job.advice import CHANGES
from tests.dashboards.boards import BOARDS, is_card, overrides
from tests.dashboards.fleet import DEATH, END, START, TROUBLE, host, instance

pytestmark = pytest.mark.slow

WRONG = "What is wrong now"
PLAUSIBLE = {
    "percentunit": (0, 1),
    "watt": (10, 50_000),
    "hertz": (1e8, 2e10),
    "celsius": (20, 110),
    "Bps": (0, 1e12),
    "bytes": (0, 2**40),
    "s": (0, END - START),
    "none": (0, 200),
    "steps": (0, 100_000),
    "string": (0, 8),  # the number of a state
}
CHOICES = {"fleet": None, "node": "instance", "job": "job_id"}


def node(view, name, **options):
    return view("node", instance=instance(name), **options)


def cells(rows, *columns):
    return [tuple(row.get(column) for column in columns) for row in rows]


def unit_of(panel, target):
    if "gpuwhy_job_step" in re.findall(r"\w+", target["expr"]):
        return "steps"
    if "transformations" not in panel:
        return panel["fieldConfig"]["defaults"]["unit"]
    (names,) = (
        t["options"]["renameByName"] for t in panel["transformations"] if t["id"] == "organize"
    )
    return overrides(panel)[names.get(f"Value #{target['refId']}") or names["Value"]]["unit"]


@pytest.mark.parametrize("name", BOARDS)
def test_every_query_gives_plausible_data_with_the_labels_that_its_panel_uses(view, name):
    variable, first = CHOICES[name], view(name)
    views = [view(name, **{variable: v}) for v in first.options[variable]] if variable else [first]
    for title, panel in first.panels.items():
        for target in panel["targets"]:
            low, high = PLAUSIBLE[unit_of(panel, target)]
            values = [v for each in views for _, series in each.run(target) for v in series]
            assert values, f"{title}: query {target['refId']} never has data"
            assert all(math.isfinite(v) and low <= v <= high for v in values), title
        if panel["type"] == "table":
            filled = {column for each in views for row in each.rows(title) for column in row}
            # This fleet has no clusters and no hub. test_incidents.py has both.
            assert filled == set(overrides(panel)) - {"Cluster", "Jobs that it has stopped"}, title
        elif is_card(panel):
            assert any(each.card(title) for each in views), title
        else:
            for each in views:
                each.number(title) if panel["type"] == "stat" else each.lines(title)
    events = [each.annotations() for each in views]
    assert all(any(found[kind] for found in events) for kind in events[0])
    assert all(each.number("Data") == "SIMULATED" for each in views)


@pytest.mark.parametrize("name", BOARDS)
def test_without_data_nothing_reads_as_zero_or_healthy(view, name):
    empty = view(name, start=START - 7200, end=START - 3600)
    for title, panel in empty.panels.items():
        assert not any(empty.run(target) for target in panel["targets"]), title


def test_a_job_on_two_nodes_has_one_step_time_and_one_loss(view):
    job = view("job", job_id="two-hung")
    assert (list(job.lines("Step time")), list(job.lines("Loss"))) == (["a step"], ["loss"])
    ((_, seconds),) = job.run(job.panels["Step time"]["targets"][0])
    assert seconds[-1] == pytest.approx(0.6, rel=0.05)


def test_a_step_is_shared_out_by_ranks_over_the_nodes_that_have_a_profile(view):
    job = view("job", job_id="uneven")
    expected = {"GPU computes": 0.425, "Waits for ranks": 0.375, "Waits for data": 0.1}
    expected |= {"Exchanges data": 0.1, "Saves checkpoints": 0, "Other CPU work": 0}
    assert dict(cells(job.rows("Where a step goes"), "Part", "Share")) == pytest.approx(expected)
    latest = {part: values[-1] for part, values in job.lines("Where a step went").items()}
    assert latest == pytest.approx(expected)
    figures = ("Times faster, at best", "Exchanged in a step", "Age of the profile")
    assert list(map(job.number, figures)) == [2, 100 << 20, END - TROUBLE]
    early = view("job", job_id="uneven", end=TROUBLE - 15)
    assert early.number("Times faster, at best") == "Not profiled" and not early.rows(
        "Where a step goes"
    )


def test_the_node_that_holds_the_others_back_has_its_cause_told_first(view):
    job = view("job", job_id="uneven")
    rows, first = job.rows("Each node's profile"), job.card("Most worth changing")
    assert cells(rows, "Node", "GPU computes", "Exchange path") == [
        (instance("uneven-b"), 0.5, "through the host"),
        (instance("uneven-a"), 0.4, "through the host"),
    ]
    assert first["Cause"] == rows[0]["Cause"] == "The GPU waits for the data loader's workers."
    assert first["What to try"].startswith(CHANGES["loader_workers"] + " `gpuwhy profile`")
    assert rows[1]["Cause"] == CAUSES["no_p2p"].explanation


def test_variables_offer_what_exists(view):
    assert {instance(story.name) for story in STORIES} < set(view("node").options["instance"])
    assert node(view, "thermal").options["gpu"] == ["0", "1", "2", "3"]
    nodes = view("job", job_id="two-hung").options["nodes"]
    assert nodes == [instance("hung-a"), instance("hung-b")]
    assert set(node(view, "thermal", gpu="2").lines("Utilization")) == {"GPU 2"}


@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.name)
def test_each_story_is_told_on_all_three_dashboards(view, story):
    own, job = node(view, story.name), view("job", job_id=f"demo-{story.name}")
    listed = [
        row for row in view("fleet").rows(WRONG) if row.get("Instance") == instance(story.name)
    ]
    if not story.finding:
        assert listed == own.rows(WRONG) == job.rows(WRONG) == job.rows("Who is waited for") == []
        assert not any((*own.annotations().values(), *job.annotations().values()))
        return
    pytest.importorskip("grafana_foundation_sdk", reason="the SDK needs Python 3.11 or later")
    from gpuwhy.dashboards.verdict import next_step

    kind = FINDINGS[story.finding]
    advice = [
        {"Likely cause": CAUSES[c].explanation, "Next step": next_step(c)} for c in kind.causes
    ]
    for rows in (listed, own.rows(WRONG), job.rows(WRONG)):
        assert rows[0]["Finding"] == kind.title
    for shown in (own, job):
        assert shown.card("Verdict")["Verdict"].endswith(kind.title)
        assert shown.card("What to do") in advice
        assert story.finding in shown.lines("Findings over time")
        assert kind.title in {title for found in shown.annotations().values() for title, _ in found}


def test_the_fleet_lists_the_worst_first_and_annotates_each_kind_once(view):
    fleet = view("fleet")
    rows = fleet.rows(WRONG)
    severities = [row["Severity"] for row in rows]
    assert severities == sorted(severities) and set(severities) == {"critical", "warning"}
    critical = {row["Instance"] for row in rows if row["Severity"] == "critical"}
    assert fleet.number("Nodes: critical") == len(critical)
    worst = [row["Node"] for row in fleet.rows("Worst nodes")]
    assert set(worst) >= {row["Instance"] for row in rows}
    assert worst.index(instance("hang")) < worst.index(instance("communication"))
    titles = [title for title, _ in fleet.annotations()["Critical"]]
    assert titles.count(FINDINGS["collective_hang"].title) == 1


def test_a_cause_leads_the_fleet_before_newer_findings_that_may_only_follow_from_one(view):
    fleet = view("fleet")
    critical = [row for row in fleet.rows(WRONG) if row["Severity"] == "critical"]
    witnesses = [row["Node"].startswith("seen from") for row in critical]
    assert witnesses == sorted(witnesses) and set(witnesses) == {False, True}
    assert critical[-1]["For"] < critical[1]["For"]
    assert fleet.card("Where")["Node"] == host("dead")


def test_a_quiet_fleet_reads_zero(view):
    fleet = view("fleet", end=TROUBLE - 15)
    assert [fleet.number(t) for t in ("Nodes: critical", "Nodes: silent")] == [0, 0]
    assert fleet.rows("GPU-hours lost by cause") == fleet.rows("What cannot be seen") == []


def test_gpu_hours_add_up_to_the_counters_and_leave_out_standing_risks(view):
    fleet = view("fleet")
    lost = dict(cells(fleet.raw_rows("GPU-hours lost by cause"), "Finding", "GPU-hours"))
    # The rate over three minutes lags by half of that.
    counted = "sum by (code) (gpuwhy_finding_lost_gpu_seconds_total > 0) / 3600"
    expected = {
        series["metric"]["code"]: float(series["value"][1])
        for series in fleet.server.query(counted, time=END - 90)
        if not FINDINGS[series["metric"]["code"]].standing
    }
    assert sum(lost.values()) == pytest.approx(sum(expected.values()), rel=0.15)
    assert lost["thermal_throttle"] == pytest.approx(expected["thermal_throttle"], rel=0.15)
    assert {"collective_hang", "thermal_throttle", "communication_bound"} <= set(lost)
    risks = {row["Finding"] for row in fleet.raw_rows("Lasting faults")}
    assert "iommu_translation" in risks and not risks & set(lost)


def test_a_node_and_its_job_have_lost_the_same_gpu_hours(view):
    own, job = node(view, "hang"), view("job", job_id="demo-hang")
    ((_, counted),) = [
        series["value"]
        for series in own.server.query(
            f'sum(gpuwhy_finding_lost_gpu_seconds_total{{instance="{instance("hang")}"}})', time=END
        )
    ]
    for shown in (own, job):
        assert shown.number("GPU-hours lost") == pytest.approx(float(counted) / 3600, rel=0.1)
    assert float(counted) > 0
    assert view("job", job_id="demo-healthy").number("GPU-hours lost") == 0


def test_what_cannot_be_seen_is_said(view):
    fleet, dead = view("fleet"), node(view, "dead")
    assert cells(fleet.rows("What cannot be seen"), "Node", "Part") == [(host("faulty"), "logs")]
    assert cells(fleet.rows("Silent nodes"), "Node") == [(host("dead"),)]
    assert (fleet.number("Nodes: silent"), fleet.number("GPUs not answering")) == (1, 1)
    assert (dead.number("Agent"), dead.number("GPUs not answering")) == ("DOWN", "Unknown")
    assert node(view, "dead", end=DEATH).number("Agent") == "Up"
    assert node(view, "healthy").number("Agent") == "Up"  # though its other exporter is down


def test_rows_lead_to_their_node_job_status_page_and_runbook(view):
    fleet = view("fleet")
    row = next(row for row in fleet.raw_rows(WRONG) if row["Node"] == host("thermal"))
    page, runbook = fleet.links(WRONG, row, "Finding")
    assert re.fullmatch(f"http://{instance('thermal')}/#[0-9a-f]{{10}}", page)
    assert runbook == f"http://{instance('thermal')}/runbooks/thermal_throttle"
    for column, name in (("Node", "node"), ("Job", "job")):
        url = urlsplit(*fleet.links(WRONG, row, column))
        passed = {key.removeprefix("var-"): v for key, (v,) in parse_qs(url.query).items()}
        assert url.path == f"/d/{BOARDS[name]['uid']}"
        assert set(passed) == {CHOICES[name], "datasource", "from", "to"}
        assert cells(view(name, **passed).rows(WRONG), "GPU", "Rank") == [("2", "2")]


def test_the_hot_gpu_stands_out(view):
    hot = node(view, "thermal")
    reasons, power = hot.lines("Throttle reasons"), hot.lines("Power against limit")
    assert (reasons["GPU 2"][0], reasons["GPU 2"][-1]) == ("none", "heat (software)")
    assert set(reasons["GPU 1"]) == {"none"}
    assert power["GPU 2"][-1] < 100 < 400 < power["GPU 2"][0] < power["GPU 2 limit"][0] == 450
    assert hot.lines("Share of time throttled")["GPU 2 sw_thermal"][-1] == pytest.approx(1)
    slowest, second, *_ = view("job", job_id="demo-thermal").rows("Slowest GPUs")
    assert slowest["GPU"] == "2"
    assert slowest["Clock, of maximum"] < 0.2 < 0.8 < second["Clock, of maximum"]


def test_a_job_shows_only_its_own_gpus(view):
    rows = view("job", job_id="demo-iommu").rows("Slowest GPUs")
    assert sorted(row["GPU"] for row in rows) == ["0", "1", "2"]
    assert view("job", job_id="demo-iommu").lines("Power, of limit")["lowest"][-1] > 0.15


def test_nvlink_is_busy_or_zero_or_absent(view):
    busy, unused, none = (node(view, name, gpu="0") for name in ("healthy", "nvlink", "thermal"))
    for title in ("NVLink Rx", "NVLink Tx"):
        assert busy.lines(title)["GPU 0"][-1] == pytest.approx(18e9, rel=0.15)
        assert set(unused.lines(title)["GPU 0"]) == {0}
        assert none.lines(title) == {}
    assert len(busy.lines("NVLink by link: GPU $gpu")) == 2 * 18
    assert unused.lines("PCIe Rx")["GPU 0"][-1] > 1e9
    assert unused.lines("SM and tensor activity") == {}


def test_faults_show(view):
    faulty = node(view, "faulty")
    assert set(faulty.lines("Xid errors")["GPU 2 Xid 79"]) == {1}
    assert cells(faulty.rows("Memory repairs"), "GPU", "Rows", "Pages", "Pending") == [
        ("0", 3, None, "yes"),
        ("1", None, 4, "no"),
    ]
    assert faulty.lines("Collectors")["logs"][-1] == "failing"


def test_zooming_out_hides_no_short_finding(view):
    # Only the first step's span holds Xid 31's finding, which has cleared by its end.
    late = node(view, "faulty", start=END - 30, end=END)
    assert "xid_error" not in late.lines("Findings over time")
    wide = node(view, "faulty", start=END, end=END + 600, step=600)
    assert wide.lines("Findings over time")["xid_error"] == ["warning"]


@pytest.mark.parametrize(
    ("job_id", "awaited"),
    [
        ("demo-stall", [("0", host("stall"), "0", "computing")]),
        ("demo-hang", [("5", host("hang"), "5", "idle or ended")]),
        ("two-late", [("6", host("late-b"), "2", "idle or ended")]),
        ("two-hung", []),  # it takes a hub to tell
    ],
)
def test_the_awaited_rank_is_placed_on_its_node_and_gpu(view, job_id, awaited):
    job = view("job", job_id=job_id)
    rows = job.rows("Who is waited for")
    assert cells(rows, "Rank", "Node", "GPU", "Doing") == awaited
    assert set(job.lines("Missing ranks")) == {f"Rank {rank}" for rank, *_ in awaited}


def test_a_rank_that_waits_asleep_is_not_idle(view):
    job = view("job", job_id="two-asleep")
    counts = {state: values[-1] for state, values in job.lines("Ranks by state").items()}
    assert [counts[s] for s in ("spinning", "waiting, asleep", "idle or ended")] == [4, 3, 1]
    states = job.lines("What each rank does")
    assert states[f"Rank 7 on {instance('asleep-b')}"][-1] == "waiting, asleep"


def test_rank_states_span_nodes(view):
    job = view("job", job_id="two-hung")
    states = job.lines("What each rank does")
    assert len(states) == 8 and {row[0] for row in states.values()} == {"computing"}
    assert states[f"Rank 0 on {instance('hung-a')}"][-1] == "spinning"
    assert states[f"Rank 7 on {instance('hung-b')}"][-1] == "idle or ended"
    assert [job.number(title) for title in ("Nodes seen", "Ranks", "Ranks not seen")] == [2, 8, 0]
