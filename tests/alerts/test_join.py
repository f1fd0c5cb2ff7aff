"""The join across nodes, over minutes of simulated time."""

from random import Random

import pytest

from tests.alerts.fleet import STATES, Fleet, alert

EVERY_RANK = range(8)


def hung(folder, seconds, awaited, state, nodes=4):
    """The job stops at 60 s. Nodes whose ranks all spin say so from 120 s."""
    fleet = Fleet(folder, seconds, nodes)
    fleet.state(range(2 * nodes), "spinning", 60)
    fleet.state(awaited, state, 60)
    fleet.finding([n for n in range(nodes) if n not in {r // 2 for r in awaited}], "hang", 120)
    return fleet


def test_a_warning_names_the_missing_ranks_node_and_gpu(tmp_path):
    fleet = Fleet(tmp_path, 240)
    fleet.state(EVERY_RANK, "idle", 60)
    fleet.missing(0, 5, 120, 200)
    fleet.firing(130, page := alert(2, "stall", "critical", 5, 1, "rank_stuck"))
    fleet.firing(200)
    fleet.ever(page)
    fleet.ever({"rack": "1", "job": "any", "job_id": "j"}, by=("rack", "job", "job_id"))
    fleet.play()


def test_a_hang_names_a_whole_node_and_a_rank_that_its_own_agent_names(tmp_path):
    fleet = hung(tmp_path, 150, [3, 6, 7], "idle")
    fleet.finding([1], "hang", 120, rank=3, gpu=1, cause="rank_stuck")
    fleet.ever(*(alert(r // 2, "hang", "critical", r, r % 2, "rank_stuck") for r in (3, 6, 7)))
    fleet.play()


def test_a_node_whose_ranks_have_exited_is_named(tmp_path):
    fleet = hung(tmp_path, 150, [6, 7], "idle")
    fleet.end([3], 60)
    fleet.ever(*(alert(3, "hang", "critical", r, r % 2, "rank_exited") for r in (6, 7)))
    fleet.play()


def test_with_every_rank_spinning_one_node_pages(tmp_path):
    fleet = Fleet(tmp_path, 300)
    fleet.state(EVERY_RANK, "spinning", 60)
    fleet.finding([2], "hang", 120)
    fleet.finding([0, 1, 3], "hang", 130)
    fleet.ever(alert(2, "hang", "critical", "", "", "remote_rank"))
    fleet.play()


@pytest.mark.parametrize(("size", "cause"), [(8, "all_waiting"), (12, "remote_rank")])
def test_no_other_node_is_blamed_when_every_rank_of_the_job_is_seen_to_wait(tmp_path, size, cause):
    fleet = Fleet(tmp_path, 200)
    fleet.put(0, "gpuwhy_job_ranks", size)
    fleet.state(range(6), "spinning", 60)
    fleet.waiting([6, 7], "idle", 60)
    fleet.finding([2], "hang", 120)
    fleet.finding([0, 1, 3], "hang", 130)
    fleet.ever(alert(2, "hang", "critical", "", "", cause))
    fleet.play()


@pytest.mark.parametrize("state", ["idle", "host_busy"], ids=["gloo", "mpi"])
@pytest.mark.parametrize(
    ("awaited", "severity", "cause"),
    [("host_busy", "warning", "rank_working"), ("idle", "critical", "rank_stuck")],
)
def test_ranks_that_wait_without_spinning_are_neither_blamed_nor_taken_to_work(
    tmp_path, state, awaited, severity, cause
):
    fleet = Fleet(tmp_path, 200)
    fleet.waiting(range(1, 8), state, 60)
    fleet.state([0], awaited, 60)
    fleet.finding([1, 2, 3], "hang", 120)
    fleet.ever(alert(0, "hang", severity, 0, 0, cause))
    fleet.play()


def test_a_deadlock_pages_at_once_with_its_cause_and_a_node_that_polls_is_not_blamed(tmp_path):
    fleet = Fleet(tmp_path, 260)
    fleet.waiting([0, 1, 2], "host_busy", 60)
    fleet.state([3, 6, 7], "idle", 60)
    fleet.state([4, 5], "host_busy", 60)
    fleet.finding([1], "hang", 80, rank=3, gpu=1, cause="blocked_on_lock")
    fleet.finding([0], "hang", 120)
    fleet.finding([3], "hang", 180, rank=6, gpu=0, cause="blocked_on_lock")
    fleet.firing(90, page := alert(1, "hang", "critical", 3, 1, "blocked_on_lock"))
    fleet.ever(page)
    fleet.play()


def test_the_page_waits_for_the_cause_from_a_node_where_no_rank_waits(tmp_path):
    fleet = hung(tmp_path, 260, [6, 7], "idle")
    fleet.reads_stacks(range(4))
    for gpu in (0, 1):
        fleet.finding([3], "hang", 190, rank=6 + gpu, gpu=gpu, cause="blocked_on_file")
    fleet.firing(
        200, *(pages := [alert(3, "hang", "critical", r, r % 2, "blocked_on_file") for r in (6, 7)])
    )
    fleet.ever(*pages)
    fleet.play()


def test_the_page_goes_without_a_cause_if_that_node_stays_silent(tmp_path):
    fleet = hung(tmp_path, 220, [6, 7], "idle")
    fleet.reads_stacks(range(4))
    fleet.firing(220, *(alert(3, "hang", "critical", r, r % 2, "rank_stuck") for r in (6, 7)))
    fleet.play()


@pytest.mark.parametrize(
    ("cause", "severity"), [("endless_loop", "warning"), ("rank_sleeping", "info")]
)
def test_a_loop_or_a_pause_is_a_ticket_until_its_own_agent_calls_it_a_hang(
    tmp_path, cause, severity
):
    fleet = hung(tmp_path, 700, [0], "idle")  # it gets too little CPU to read busy
    loop = {"rank": 0, "gpu": 0, "cause": cause}
    fleet.finding([0], "straggler", 120, 660, severity=severity, **loop)
    fleet.finding([0], "hang", 660, **loop)
    fleet.firing(650, ticket := alert(0, "hang", "warning", 0, 0, "rank_working"))
    fleet.firing(670, page := alert(0, "hang", "critical", 0, 0, cause))
    fleet.ever(ticket, page)
    fleet.play()


def test_the_node_whose_port_is_down_speaks_for_the_hang_even_if_it_is_the_last(tmp_path):
    fleet = Fleet(tmp_path, 300)
    fleet.state(EVERY_RANK, "spinning", 60)
    fleet.finding([3], "network_down", 70, 150, severity="info", cause="port_down")
    fleet.finding([0, 1], "hang", 120)
    fleet.finding([2], "hang", 120, cause="iommu")
    fleet.finding([3], "hang", 150, cause="port_down")
    fleet.ever(alert(3, "hang", "critical", "", "", "port_down"))
    fleet.play()


def test_a_missing_rank_without_an_agent_still_pages(tmp_path):
    fleet = Fleet(tmp_path, 150)
    fleet.missing(0, 12, 120)
    fleet.finding([1, 2], "hang", 120)
    fleet.ever(alert(0, "stall", "critical", 12, "", "remote_rank"))
    fleet.play()


def test_a_hang_that_times_out_and_dies_stays_one_alert(tmp_path):
    fleet = hung(tmp_path, 500, [6, 7], "idle")
    fleet.clear_hangs(200)
    fleet.finding([0, 1, 2], "stall", 200, 480)
    fleet.put(0, "gpuwhy_stall_fatal", 1, 200, 480)
    fleet.end([0], 210)
    fleet.end([1, 2, 3], 300)
    pages = [alert(3, "hang", "critical", r, r % 2, "rank_stuck") for r in (6, 7)]
    fleet.firing(470, *pages)
    fleet.firing(480)
    fleet.ever(*pages)
    fleet.play()


def test_on_one_node_too_a_hang_that_becomes_a_stall_stays_one_alert(tmp_path):
    fleet = Fleet(tmp_path, 300, nodes=1)
    fleet.finding([0], "hang", 120, 200, rank=1, gpu=1, cause="rank_stuck")
    fleet.finding([0], "stall", 200, rank=1, gpu=1, cause="rank_stuck")
    fleet.firing(300, page := alert(0, "hang", "critical", 1, 1, "rank_stuck"))
    fleet.ever(page)
    fleet.play()


@pytest.mark.parametrize("work", ["computing", "host_busy"])
def test_a_working_rank_is_a_ticket_for_the_patience_and_then_a_page(tmp_path, work):
    fleet = hung(tmp_path, 740, [0], work)
    fleet.state([0], "idle", 300, 330)
    fleet.clear_hangs(400)
    fleet.missing(3, 0, 400)
    fleet.firing(320, ticket := alert(0, "hang", "warning", 0, 0, "rank_working"))
    fleet.firing(710, ticket)
    fleet.firing(730, page := alert(0, "stall", "critical", 0, 0, "rank_overdue"))
    fleet.ever(ticket, page)
    fleet.play()


def test_ranks_that_idle_beside_the_working_one_are_not_blamed(tmp_path):
    fleet = hung(tmp_path, 200, [0, 1], "idle")
    fleet.state([0], "host_busy", 60)
    fleet.ever(alert(0, "hang", "warning", 0, 0, "rank_working"))
    fleet.play()


def test_a_host_cause_does_not_page_while_a_rank_elsewhere_works(tmp_path):
    fleet = hung(tmp_path, 200, [0], "computing")
    fleet.finding([1], "hang", 120, cause="iommu")
    fleet.ever(alert(0, "hang", "warning", 0, 0, "rank_working"))
    fleet.play()


def test_a_rank_that_stops_working_pages(tmp_path):
    fleet = hung(tmp_path, 300, [0], "computing")
    fleet.state([0], "idle", 200)
    fleet.firing(250, alert(0, "hang", "critical", 0, 0, "rank_stuck"))
    fleet.play()


def test_one_stuck_rank_among_working_ones_pages(tmp_path):
    fleet = Fleet(tmp_path, 150)
    fleet.state([5], "idle", 60)
    fleet.missing(0, 5, 120)
    fleet.missing(0, 6, 120)
    fleet.ever(
        {"severity": "critical", "rank": 5},
        {"severity": "critical", "rank": 6},
        by=("severity", "rank"),
    )
    fleet.play()


def test_a_fatal_timeout_is_never_held_back(tmp_path):
    fleet = hung(tmp_path, 220, [0], "computing")
    fleet.finding([1], "stall", 200)
    fleet.put(1, "gpuwhy_stall_fatal", 1, 200)
    fleet.firing(210, alert(0, "stall", "critical", 0, 0, "rank_overdue"))
    fleet.play()


@pytest.mark.parametrize(
    ("state", "severity", "cause"),
    [("computing", "warning", "rank_working"), ("idle", "critical", "rank_stuck")],
)
def test_a_job_that_resumes_raises_nothing_new(tmp_path, state, severity, cause):
    fleet = hung(tmp_path, 300, [0, 1], state)
    for node in range(4):  # each node is scraped at a different moment
        fleet.state([2 * node, 2 * node + 1], "computing", 200 + 10 * (node % 3))
    fleet.clear_hangs(270)
    fleet.ever(*(alert(0, "hang", severity, rank, rank, cause) for rank in (0, 1)))
    fleet.play()


def test_a_job_that_ends_after_its_last_checkpoint_pages_nobody(tmp_path):
    fleet = Fleet(tmp_path, 360)
    fleet.state(range(8), "idle", 60)
    fleet.state([4], "host_busy", 60)
    fleet.missing(0, 4, 120, 350)
    fleet.end(range(4), 200)
    fleet.ever(alert(2, "stall", "warning", 4, 0, "rank_working"))
    fleet.play()


def test_failed_scrapes_neither_resolve_nor_change_the_alert(tmp_path):
    fleet = Fleet(tmp_path, 300, nodes=2)
    fleet.state(range(4), "idle", 60)
    fleet.missing(0, 3, 120)
    fleet.outage(1, 150, 220)
    fleet.outage(0, 200, 260)
    page = alert(1, "stall", "critical", 3, 1, "rank_stuck")
    for time in (170, 210, 240, 300):
        fleet.firing(time, page)
    fleet.ever(page)
    fleet.play()


def test_a_finding_outlasts_a_failed_scrape_but_not_a_long_outage(tmp_path):
    fleet = Fleet(tmp_path, 420, nodes=1)
    fleet.finding([0], "thermal_throttle", 0, gpu=0, cause="hot_core")
    fleet.outage(0, 100, 500)
    fleet.expect("group(ALERTS)", 300, [{}])
    fleet.firing(420)
    fleet.play()


def test_a_rank_with_several_gpus_that_has_moved_is_named_where_it_is_now(tmp_path):
    fleet = Fleet(tmp_path, 150)
    fleet.end([2], 20)
    fleet.node(4)
    for gpu in (6, 7):
        fleet.place(5, 4, gpu)
    fleet.state([5], "idle", node=4)
    fleet.missing(0, 5, 120)
    fleet.ever(*(alert(4, "stall", "critical", 5, gpu, "rank_stuck") for gpu in (6, 7)))
    fleet.play()


def test_stalls_in_logs_of_no_known_job_stay_apart(tmp_path):
    fleet = Fleet(tmp_path, 60, nodes=2)
    fleet.finding([0, 1], "stall", 10, job_id="", rank=1, cause="rank_stuck")
    fleet.ever(*(alert(node, "stall", "critical", 1, "", "rank_stuck") for node in (0, 1)))
    fleet.play()


def test_the_same_job_id_in_another_cluster_is_another_job(tmp_path):
    fleet = Fleet(tmp_path, 150, cluster="east")
    fleet.state(EVERY_RANK, "idle", 60)
    fleet.missing(0, 5, 120)
    fleet.labels = {"cluster": "west"}
    fleet.place(5, 9, 0)
    fleet.state([5], "computing", node=9)
    fleet.ever(alert(2, "stall", "critical", 5, 1, "rank_stuck"))
    fleet.play()


def test_nodes_that_idle_behind_a_stall_do_not_page_too(tmp_path):
    fleet = Fleet(tmp_path, 300)
    fleet.state(EVERY_RANK, "idle", 60)
    fleet.missing(0, 5, 120, 250)
    fleet.finding([1, 2, 3], "job_idle", 200, 280, cause="silent_stall")
    fleet.ever(alert(2, "stall", "critical", 5, 1, "rank_stuck"))
    fleet.play()


@pytest.mark.parametrize("seed", range(3))
def test_whatever_the_agents_say_no_rule_fails_and_no_critical_wait_is_lost(tmp_path, seed):
    random, fleet = Random(seed), Fleet(tmp_path, 400)
    for _ in range(60):
        start, node = random.randrange(0, 400, 10), random.randrange(4)
        end, rank = start + random.randrange(10, 100, 10), random.choice(["", *range(10)])
        gpu = random.choice(["", 0, 1])
        fleet.labels = random.choice([{}, {}, {}, {"job": "twice"}, {"job_id": ""}])
        fleet.place(rank, node, random.randrange(3), start=start, end=end)
        fleet.state([rank], random.choice(STATES), start, end + 100, node=node)
        fleet.put(node, "gpuwhy_job_running", random.randrange(2), start, end)
        if random.random() < 0.3:
            fleet.put(node, "gpuwhy_rank_waiting", 1, start, end, rank=rank)
            fleet.put(node, "gpuwhy_job_ranks", random.randrange(4), start, end)
        if random.random() < 0.1:
            fleet.put(node, "gpuwhy_stall_fatal", 1, start, end)
        if random.random() < 0.3:
            cause = random.choice(
                ["remote_rank", "rank_stuck", "rank_working", "iommu", "rank_left"]
            )
            severity = random.choice(["critical", "warning"])
            code = random.choice(["hang", "stall"])
            fleet.finding(
                [node], code, start, end, rank=rank, gpu=gpu, cause=cause, severity=severity
            )
    lost = "gpuwhy_finding_active unless on (job_id) ALERTS"
    for time in range(0, 400, 10):
        fleet.expect(lost, time, [])
    fleet.play()
