"""What a user would see, by Grafana's npm packages: `make test-dashboards`."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from gpuwhy.daemon.demo.stories import STORIES
from gpuwhy.diagnosis.catalogue import FINDINGS
from tests.dashboards.boards import BOARDS, is_card, overrides, panels
from tests.dashboards.clusters import CLUSTERS
from tests.dashboards.fleet import PROXY, START, host, instance
from tests.dashboards.packages import cells, schema_problems

pytestmark = pytest.mark.slow

WRONG = "What is wrong now"
NODES = ("loader", "faulty", "cabled", "split")
JOBS = ("demo-stall", "two-late", "demo-thermal", "cabled", "on-mig", "uneven")


def problems(board, seen):
    """Grafana says nothing of a column that an override or a transformation misses."""
    found = [error for each in seen for error in each["errors"]]
    for panel in panels(board):
        if panel["type"] == "table" and not found:
            meant = [name for name, own in overrides(panel).items() if "custom.hidden" not in own]
            tables = [each["panels"][panel["title"]] for each in seen]
            shown = [table["columns"] for table in tables if table["rows"]]
            # A label that no row has is no column.
            in_order = all(columns == [c for c in meant if c in columns] for columns in shown)
            if not in_order or {column for columns in shown for column in columns} != set(meant):
                found.append(f"{panel['title']}: shows {shown}, not {meant}")
    return found


@pytest.fixture(scope="module")
def views(view, opened):
    """Between them, they fill every table."""
    return {
        "fleet": [view("fleet"), opened("fleet")],
        "node": [view("node", instance=instance(name)) for name in NODES],
        "job": [view("job", job_id=name) for name in JOBS] + [opened("job", cluster="hang-2")],
    }


@pytest.fixture(scope="module")
def shown(view, see):
    def panels_of(name, **options):
        seen = see(view(name, **options))
        assert not seen["errors"]
        return seen["panels"]

    return panels_of


@pytest.fixture(scope="module")
def fleet(shown):
    return shown("fleet")


@pytest.mark.parametrize("name", BOARDS)
def test_everything_fits_grafanas_types(name):
    assert schema_problems(BOARDS[name]) == []


@pytest.mark.parametrize("name", BOARDS)
def test_every_table_has_its_columns_and_every_line_its_name(views, see, name):
    seen = [see(each) for each in views[name]]
    assert problems(BOARDS[name], seen) == []
    for view, each in zip(views[name], seen, strict=True):
        for title, panel in view.panels.items():
            held = each["panels"][title]
            if panel["type"] == "table":  # as many as the quick tests' imitation finds
                assert len(held["rows"]) == len(view.rows(title)), title
            elif is_card(panel) and (card := view.card(title)):
                assert held["row"].keys() >= card.keys(), title
                texts = {k: text for k, text in card.items() if k != "For"}
                assert {k: held["row"][k] for k in texts} == texts, title
            elif panel["type"] == "stat":
                assert len(held) == 1, title
            else:
                assert len(held) == len(view.lines(title)), title
                assert not any("{" in legend or legend in FINDINGS for legend, _ in held), title


def misspelt(board, right, wrong):
    text = json.dumps(board)
    assert right in text
    return json.loads(text.replace(right, wrong))


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ('"location": "Line"', '"locaton": "Line"', "'location'"),
        ('"options": "Line"', '"options": "Lnie"', "Lnie"),
        ('"Value #B": "Critical"', '"Value B": "Critical"', "Value #B"),
        ('"displayName": "Severity"', '"displayName": "severity"', "no column"),
        ('"id": "groupBy"', '"id": "groupby"', "groupby"),
        ('"percentunit"', '"percentunits"', "not a unit"),
        ('"orange"', '"ornage"', "not a color"),
    ],
)
def test_a_misspelt_column_transformation_unit_or_color_is_caught(views, see, right, wrong, said):
    board = misspelt(BOARDS["fleet"], right, wrong)
    assert said in " ".join(problems(board, [see(each, board) for each in views["fleet"]]))


def test_a_misspelt_option_is_caught():
    mistakes = {
        '"cellHeight"': '"cellheight"',  # of a panel
        '"custom.width"': '"custom.widht"',  # of a column
        '"joinWith"': '"joinwith"',  # of a transformation
        '"legendFormat"': '"legendformat"',  # of a query
        '"color-text"': '"colour-text"',  # a value
        '"graphTooltip"': '"graphToolTip"',  # of the dashboard
    }
    board = BOARDS["fleet"]
    for right, wrong in mistakes.items():
        board = misspelt(board, right, wrong)
    said = " ".join(schema_problems(board))
    assert [w for w in mistakes.values() if w.strip('"').removeprefix("custom.") not in said] == []


@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.name)
def test_a_finding_has_one_row_that_is_the_same_on_all_three_dashboards(shown, fleet, story):
    name, job_id = instance(story.name), f"demo-{story.name}"
    own, job = shown("node", instance=name), shown("job", job_id=job_id)
    listed = {"rows": [row for row in fleet[WRONG]["rows"] if row["Node"] == host(story.name)]}
    columns = ("Finding", "Severity", "Whose problem", "Rank", "GPU", "Line", "For")
    rows = cells(listed, *columns)
    assert rows == cells(own[WRONG], *columns)
    assert rows[:1] == cells(job[WRONG], *columns)[:1]
    titles = [title for title, *_ in rows]
    assert len(set(titles)) == len(titles)
    assert titles[:1] == ([FINDINGS[story.finding].title] if story.finding else [])


def test_the_findings_name_blame_culprits_and_line(fleet):
    assert fleet[WRONG]["columns"] == [
        *("Severity", "Finding", "Job", "Node", "Rank", "GPU", "Line", "Whose problem", "For")
    ]
    rows = cells(fleet[WRONG], "Job", "Severity", "Whose problem", "Rank", "GPU", "Line")
    assert ("demo-loader", "critical", "The job's", "3", "3", "data.py:88") in rows
    assert ("demo-thermal", "critical", "The node's", "2", "2", "") in rows
    assert ("", "warning", "The network's", "", "", "") in rows
    assert ("", "warning", "The node's", "", "0, 1, 2, 3, 4, 5, 6, 7", "") in rows  # the IOMMU
    assert [row[1] for row in rows] == sorted(row[1] for row in rows)
    assert all(re.fullmatch(r"\d+ (s|mins?)", age) for (age,) in cells(fleet[WRONG], "For"))


def test_a_row_links_to_its_finding_runbook_node_and_job(fleet):
    table = fleet[WRONG]
    links = {row["Job"]: found for row, found in zip(table["rows"], table["links"], strict=True)}
    for job_id, page, code in (
        ("demo-thermal", f"http://{instance('thermal')}", "thermal_throttle"),
        ("demo-nvlink", PROXY, "nvlink_unused"),
    ):
        finding, runbook = links[job_id]["Finding"]
        assert re.fullmatch(f"{page}/#[0-9a-f]{{10}}", finding)
        assert runbook == f"{page}/runbooks/{code}"
    for column, uid, variable, value in (
        ("Node", "gpuwhy-node", "instance", instance("thermal")),
        ("Job", "gpuwhy-job", "job_id", "demo-thermal"),
    ):
        url = urlsplit(*links["demo-thermal"][column])
        passed = parse_qs(url.query)
        assert (url.path, passed[f"var-{variable}"]) == (f"/d/{uid}", [value])
        assert {"var-datasource", "from", "to"} < set(passed) and "$" not in url.query


def test_a_job_is_offered_by_its_name_and_its_link_names_its_cluster(opened, see):
    seen = see(opened("job", cluster="dead-1"))
    assert seen["choices"]["job_id"] == {"4711": "pretrain, by demo (4711)"}
    evidence, runbook = seen["panels"]["Verdict"]["links"]["Verdict"]
    assert re.fullmatch("http://hub1.dead-1:19473/#[0-9a-f]{10}", evidence)
    assert runbook == "http://hub1.dead-1:19473/runbooks/node_silent"
    jobs = see(opened("fleet"))["panels"]["Running jobs"]
    for row, links in zip(jobs["rows"], jobs["links"], strict=True):
        assert parse_qs(urlsplit(*links["Job"]).query)["var-cluster"] == [row["Cluster"]]
    assert len(jobs["rows"]) == len(CLUSTERS)


def test_step_time_and_loss_are_on_all_three_dashboards(shown, fleet):
    own, job = shown("node", instance=instance("hung-a")), shown("job", job_id="two-hung")
    ((_, step_time),), ((_, loss),) = job["Step time"], job["Loss"]
    assert re.fullmatch(r"[56]\d\d ms", step_time) and float(loss) > 0
    assert (own["Step time"], own["Loss"]) == ([["two-hung", step_time]], [["two-hung", loss]])
    columns = ("Job", "Ranks", "Step time", "Loss")
    assert cells(own["Jobs"], *columns) == [("two-hung", "8", step_time, loss)]
    rows = cells(fleet["Running jobs"], "State", "Nodes", *columns)
    assert ("Hung", "2", "two-hung", "8", step_time, loss) in rows
    assert (rows[0][0], rows[-1][0]) == ("Hung", "Running")


def test_the_network_is_on_all_three_dashboards(shown, fleet):
    name = instance("cabled")
    own, job = shown("node", instance=name), shown("job", job_id="cabled")
    for board in (fleet, job):
        down = cells(board["Network ports down"], "Node", "Device", "Port", "State")
        assert down == [(name, "mlx5_2", "1", "DOWN")]
        assert [rate.replace(".00", "") for _, rate in board["Network traffic"]] == ["10 GB/s"] * 2
    assert dict(own["Network ports"]) == {
        "mlx5_0/1": "up",
        "mlx5_1/1": "unused",
        "mlx5_2/1": "DOWN",
    }
    assert own["Ports down"] == fleet["Ports down"] == ["1"]


def test_mig_is_on_all_three_dashboards(shown, fleet):
    own, job = shown("node", instance=instance("split")), shown("job", job_id="on-mig")
    columns = ("GPU", "MIG instance", "Profile", "Memory in use", "Memory", "SM activity")
    used = ("0", "1", "3g.40gb", "30 GiB", "40 GiB", "80%")
    assert cells(job["MIG instances"], *columns) == [used]
    assert sorted(cells(own["MIG instances"], *columns, "Job")) == [
        (*used, "on-mig"),
        ("0", "9", "1g.10gb", "0 B", "10 GiB", "0%", ""),
    ]
    counts = cells(fleet["MIG instances"], "Profile", "Instances", "In use")
    assert counts == [("1g.10gb", "1", "0"), ("3g.40gb", "1", "1")]


def test_gpu_hours_lost_are_on_all_three_dashboards(shown, fleet):
    own, job = shown("node", instance=instance("hang")), shown("job", job_id="demo-hang")
    for board in (fleet, own, job):
        rows = cells(board["GPU-hours lost by cause"], "Finding", "GPU-hours")
        assert rows[0][0] == FINDINGS["collective_hang"].title
        (total,) = board["GPU-hours lost"]
        assert 0.5 < float(total) == pytest.approx(sum(float(h) for _, h in rows), abs=0.05)


def annotated(seen, kind):
    return {(event["title"], *event["tags"]) for event in seen["annotations"][kind]}


def test_the_awaited_rank_of_another_node_is_placed_and_annotated(view, see):
    seen = see(view("job", job_id="two-late"))
    rows = cells(seen["panels"]["Who is waited for"], "Rank", "Node", "GPU", "Doing")
    assert rows == [("6", host("late-b"), "2", "idle or ended")]
    # Only the late rank's own node can tell a pause from a hang, so the log's word is a warning.
    assert annotated(seen, "Warnings") == {(FINDINGS["collective_stall"].title, "6", "warning")}
    assert annotated(seen, "Critical") == {(FINDINGS["collective_hang"].title, "critical")}
    named = [row for row in cells(seen["panels"][WRONG], "Rank", "Node") if row[0]]
    assert named == [("6", f"seen from {host('late-a')}")]


def test_a_page_is_annotated_with_the_rank_that_it_names(opened, see):
    seen = see(opened("job", cluster="hang-1"))
    assert (FINDINGS["collective_hang"].title, "11", "critical") in annotated(seen, "Critical")


def test_ranks_sort_as_numbers(opened, see):
    job, ranks = see(opened("job", cluster="dead-0"))["panels"], [str(n) for n in range(8, 16)]
    assert cells(job["Who is waited for"], "Rank") == [(rank,) for rank in ranks]
    assert job["Where"]["row"]["Rank"] == job[WRONG]["rows"][0]["Rank"] == ", ".join(ranks)


@pytest.mark.parametrize("name", BOARDS)
def test_without_data_every_panel_is_empty_or_says_so(shown, name):
    seen = shown(name, start=START - 7200, end=START - 3600)
    for panel in panels(BOARDS[name]):
        held, absent = seen[panel["title"]], panel["fieldConfig"]["defaults"]["noValue"]
        held = held["rows"] if panel["type"] == "table" else held
        assert held == ([absent] if panel["type"] == "stat" else []), panel["title"]
