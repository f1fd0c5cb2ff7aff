"""A job on three nodes, with no hub, one or two: the dashboards say what its alert says."""

import pytest

from gpuwhy.diagnosis.catalogue import FINDINGS
from tests.dashboards.clusters import CLUSTERS, CULPRIT, END, JOB_ID, TROUBLE, instance
from tests.dashboards.grafana import STEP

pytestmark = pytest.mark.slow

WRONG = "What is wrong now"
# The finding, the job's state, and the first rank named.
TOLD = {
    "hang": ("collective_hang", "Hung", "11"),
    "dead": ("node_silent", "Node silent", "8"),
    "slow": ("job_slowdown", "Has a warning", "11"),
}
TROUBLED = [name for name, (trouble, _) in CLUSTERS.items() if trouble in TOLD]


def column(board, title, name):
    return [row.get(name) for row in board.rows(title)]


@pytest.mark.parametrize("cluster", TROUBLED)
def test_each_dashboard_leads_with_the_culprit(opened, cluster):
    code, state, rank = TOLD[CLUSTERS[cluster][0]]
    job, fleet = opened("job", cluster=cluster), opened("fleet", cluster=cluster)
    nodes = [opened("node", instance=instance(name, cluster)) for name in (CULPRIT, "node1")]
    for board in (job, fleet, *nodes):
        card = board.card("Verdict", "Where")
        assert card["Verdict"].endswith(FINDINGS[code].title)
        assert card["Node"] == column(board, WRONG, "Node")[0] == CULPRIT
        assert rank in card["Rank"].split(", ")
    assert [job.number("State")] == column(fleet, "Running jobs", "State") == [state]
    assert set(column(job, "Who is waited for", "Node")) == {CULPRIT}
    assert rank in column(job, "Who is waited for", "Rank")
    assert column(job, "Its nodes", "Node")[0] == CULPRIT and len(job.rows("Its nodes")) == 3
    assert column(job, "GPU-hours lost by cause", "Finding") == [FINDINGS[code].title]
    assert column(fleet, "GPU-hours lost by cause", "Finding")[0] == FINDINGS[code].title


@pytest.mark.parametrize("cluster", ["hang-1", "hang-2", "dead-1", "slow-1"])
def test_with_hubs_there_is_one_finding_and_its_link_opens_a_hub(opened, cluster):
    job = opened("job", cluster=cluster)
    (row,) = job.raw_rows(WRONG)
    assert job.links(WRONG, row, "Finding")[0].startswith("http://hub")
    assert job.number("Hub") == "At work"


@pytest.mark.parametrize("cluster", ["hang-0", "hang-1", "dead-0", "dead-1"])
def test_a_job_that_has_stopped_is_never_shown_as_running(opened, cluster):
    for end in range(TROUBLE + 60, END, 2 * STEP):
        job = opened("job", cluster=cluster, end=end)
        assert job.number("State") != "Running"
        assert job.card("Verdict")["Verdict"] != "Nothing wrong is reported"


@pytest.mark.parametrize("cluster", ["dead-0", "dead-1"])
def test_a_dead_node_is_in_the_tables(opened, cluster):
    (row,) = opened("fleet", cluster=cluster).rows("Silent nodes")
    assert (row["Node"], row["Jobs that it has stopped"]) == (CULPRIT, JOB_ID)
    assert row["Silent for"] == pytest.approx(END - TROUBLE, abs=2 * STEP)
    job = opened("job", cluster=cluster)
    assert column(job, "Its nodes", "State")[0] == "SILENT"
    assert column(job, "Who is waited for", "Doing") == ["its node is silent"] * 8


def test_a_healthy_cluster_shows_nothing_of_its_neighbours_troubles(opened):
    job, fleet = (opened(name, cluster="healthy-1") for name in ("job", "fleet"))
    for board in (job, fleet, opened("node", instance=instance(CULPRIT, "healthy-1"))):
        assert board.card("Verdict") == {"Verdict": "Nothing wrong is reported"}
        assert board.rows(WRONG) == []
    assert (job.number("State"), fleet.number("Nodes: silent")) == ("Running", 0)


def test_a_job_is_chosen_by_its_name_and_user_and_opened_by_its_id(opened):
    job = opened("job", cluster="hang-0")
    assert job.texts["job_id"] == {JOB_ID: "pretrain, by demo (4711)"}
    assert job.options["cluster"] == sorted(CLUSTERS)
    assert job.number("Hub") == "None"
    assert opened("job").number("State") == "Choose its cluster"
