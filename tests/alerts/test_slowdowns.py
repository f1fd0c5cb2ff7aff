"""A slowdown's join across nodes, over minutes of simulated time."""

import math

import pytest

from tests.alerts.fleet import Fleet, alert

TICKET = {"severity": "warning"}


def slow(folder, seconds=240, end=math.inf, nodes=4, cause="slower_elsewhere"):
    """Node 0 prints the steps, and says from 100 s that they are slow. Every GPU reads busy."""
    fleet = Fleet(folder, seconds, nodes)
    for rank in range(2 * nodes):
        use(fleet, rank, 0.98, 0)
    fleet.finding([0], "job_slowdown", 100, end, cause=cause, **TICKET)
    return fleet


def use(fleet, rank, ratio, start=40):
    fleet.put(rank // 2, "gpuwhy_gpu_utilization_ratio", ratio, start, job_id="", gpu=rank % 2)


def slowdown(node, rank="", cause="slower_elsewhere"):
    return alert(node, "job_slowdown", "warning", rank, rank and rank % 2, cause)


def test_it_takes_the_place_and_cause_of_a_finding_that_comes_later_and_ends_sooner(tmp_path):
    fleet = slow(tmp_path, 340, end=320)
    use(fleet, 3, 0.3)
    fleet.finding([2], "straggler", 140, 260, rank=5, gpu=1, cause="uneven_work", **TICKET)
    fleet.ever(slowdown(2, 5, "uneven_work"), alert(2, "straggler", "warning", 5, 1, "uneven_work"))
    fleet.play()


@pytest.mark.parametrize(("cause", "explains"), [("cpu_throttled", True), ("disk_full", False)])
def test_a_host_explains_it_only_where_it_holds_the_job_up(tmp_path, cause, explains):
    fleet = slow(tmp_path)
    fleet.finding([3], "host_pressure", 90, cause=cause, **TICKET)
    host = alert(3, "host_pressure", "warning", "", "", cause)
    fleet.ever(host, slowdown(3, cause=cause) if explains else slowdown(0))
    fleet.play()


def test_the_rank_that_waits_least_is_the_suspect(tmp_path):
    fleet = slow(tmp_path)
    fleet.state([0, 1, 2, 3, 4, 6, 7], "spinning", 40)
    fleet.ever(slowdown(2, 5))
    fleet.play()


def test_the_gpu_that_is_used_least_is_the_suspect_and_stays_so(tmp_path):
    fleet = slow(tmp_path, 300)
    use(fleet, 5, lambda time: 1 if time % 30 == 0 or time > 200 else 0.1)
    use(fleet, 7, 0.2, start=200)
    fleet.ever(slowdown(2, 5))
    fleet.play()


@pytest.mark.parametrize(
    "ratios", [{5: 0.85}, {3: 0.3, 5: 0.3}, {0: 0.3}], ids=["slight", "two nodes", "cleared"]
)
def test_nobody_is_named_unless_one_node_stands_out(tmp_path, ratios):
    fleet = slow(tmp_path)
    for rank, ratio in ratios.items():
        use(fleet, rank, ratio)
    fleet.finding([1], "job_slowdown", 170, cause="slower_elsewhere", **TICKET)
    fleet.ever(slowdown(0))
    fleet.play()


def test_a_node_that_sees_the_cause_speaks_for_all_that_print_steps(tmp_path):
    fleet = slow(tmp_path)
    fleet.finding([2], "job_slowdown", 120, rank=5, gpu=1, cause="slow_rank", **TICKET)
    fleet.ever(slowdown(2, 5, "slow_rank"))
    fleet.play()


def test_a_job_on_one_node_is_left_to_its_agent(tmp_path):
    fleet = slow(tmp_path, nodes=1, cause="slower_steps")
    use(fleet, 1, 0.3)
    fleet.firing(110, ticket := slowdown(0, cause="slower_steps"))
    fleet.ever(ticket)
    fleet.play()
