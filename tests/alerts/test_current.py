"""Which alerts the rules raise as hubs and agents come and go, over minutes of simulated time."""

import pytest

from tests.alerts.fleet import IDENTITY, Fleet, said

HANG = said(1, "collective_hang", "critical", 3, "blocked_on_lock")
OTHER_WORDS = HANG | {"cause": "rank_stuck"}
SLOW = said(1, "straggler", "warning", 3, "slow_rank")
CRASH = said(2, "job_failed", "warning", 5, "exception")
ALL = (*IDENTITY, "cluster", "job", "instance", "rack", "user", "job_id")


def waiting(node):
    return said(node, "straggler", "warning", None, "remote_rank")


def whole(labels, **more):
    node = labels["node"]
    scraped = {"job": "any", "instance": f"{node}:1", "rack": f"r{node[1]}"}
    return labels | scraped | {"user": "ada", "job_id": "j"} | more


def test_a_verdict_fires_at_once_with_its_agent_s_labels_and_the_symptoms_never_do(tmp_path):
    fleet = Fleet(tmp_path, 300, cluster="east")
    fleet.hub("hub")
    fleet.verdict("hub", HANG, 30, line="train.py:7")
    fleet.finding(waiting(0), 70)
    fleet.finding(OTHER_WORDS, 120)
    fleet.detail(30, "http://hub:2", "collective_hang30", "train.py:7")
    line = {"cluster": "east", "job_id": "j", "code": HANG["code"], "location": "train.py:7"}
    fleet.expect("job:gpuwhy_finding_location:current * 1", 30, [line])
    fleet.only((whole(HANG, cluster="east"), 30, 300), by=ALL)


@pytest.mark.parametrize("own", [HANG, OTHER_WORDS], ids=["agree", "differ"])
@pytest.mark.parametrize("dies", [50, 200], ids=["before the agent speaks", "after"])
def test_a_hub_that_dies_leaves_its_alert_until_the_job_goes_on(tmp_path, own, dies):
    fleet = Fleet(tmp_path, 900)
    fleet.stall(10, 780)
    fleet.hub("hub", 0, dies)
    fleet.verdict("hub", HANG, 30, dies, line="train.py:7")
    fleet.finding(own, 120, 800, line="train.py:7")
    link = ("http://n1:1", "a120") if own is HANG else ("http://hub:2", "collective_hang30")
    fleet.detail(700, *link, "train.py:7")
    fleet.only((whole(HANG), 30, 790), by=ALL)


@pytest.mark.parametrize(
    ("own", "verdict"),
    [(HANG, HANG), (HANG, OTHER_WORDS), (SLOW, SLOW | {"code": "job_slowdown"})],
    ids=["agree", "differ", "slow"],
)
def test_a_hub_that_starts_leaves_the_alert_that_was_sent(tmp_path, own, verdict):
    fleet = Fleet(tmp_path, 500)
    fleet.finding(own, 20, 400)
    fleet.hub("hub", 100)
    fleet.verdict("hub", verdict, 150, 400)
    fleet.only((whole(own), 20, 390), by=ALL)


def test_two_hubs_give_one_alert_though_they_differ_and_one_dies(tmp_path):
    fleet = Fleet(tmp_path, 400)
    fleet.stall(10, 300)
    fleet.hub("a", 0, 150)
    fleet.hub("b")
    fleet.verdict("a", HANG, 30, 150)
    fleet.verdict("b", said(2, "collective_hang", "critical", 4, "rank_stuck"), 40, 300)
    fleet.only((HANG, 30, 290))


def test_two_hubs_that_differ_from_the_start_count_as_one(tmp_path):
    fleet = Fleet(tmp_path, 60)
    for hub, labels in (("a", SLOW), ("b", HANG), ("c", HANG)):
        fleet.hub(hub)
        fleet.verdict(hub, labels, 30)
    fleet.only((HANG, 30, 60))


def test_a_hub_may_change_its_own_verdict(tmp_path):
    fleet, moved = Fleet(tmp_path, 400), said(2, "straggler", "warning", 4, "slow_rank")
    fleet.hub("hub")
    fleet.verdict("hub", SLOW, 30, 100)
    fleet.verdict("hub", moved, 100, 300)
    fleet.only((SLOW, 30, 90), (moved, 100, 290))


def test_a_ticket_that_a_dead_hub_left_hides_no_hang(tmp_path):
    fleet, stuck = Fleet(tmp_path, 300), said(1, "job_stuck", "warning", 3, "blocked_on_lock")
    fleet.stall(10)
    fleet.hub("hub", 0, 60)
    fleet.verdict("hub", stuck, 30, 60)
    fleet.finding(HANG, 200)
    fleet.only((stuck, 30, 300), (HANG, 200, 300))


def test_a_verdict_on_no_node_names_none(tmp_path):
    fleet = Fleet(tmp_path, 60, cluster="east")
    verdict = said(None, "collective_hang", "critical", None, "all_waiting")
    fleet.hub("hub")
    fleet.verdict("hub", verdict, 30)
    fleet.detail(30, "http://hub:2", "collective_hang30")
    rest = {"cluster": "east", "job": "any", "instance": "gpuwhy-hub", "user": "ada", "job_id": "j"}
    fleet.only((verdict | rest, 30, 60), by=ALL)


def test_a_silent_node_s_ranks_are_named_together_and_outlast_the_hub(tmp_path):
    fleet = Fleet(tmp_path, 1500)
    ranks = [said(1, "node_silent", "critical", rank, "node_down") for rank in (2, 3)]
    fleet.hub("hub", 0, 200)
    for labels in ranks:
        fleet.verdict("hub", labels, 90, 200)
    fleet.outage(1, 20, 1400)
    fleet.only(*((whole(labels), 90, 1390) for labels in ranks), by=ALL)


@pytest.mark.parametrize(
    ("hub_starts", "job_stops", "is_news"),
    [(300, 20, False), (0, 300, True)],
    ids=["the hub was down", "only the agent was down"],
)
def test_after_its_agent_has_paged_a_silent_node_is_news_only_if_the_job_stops(
    tmp_path, hub_starts, job_stops, is_news
):
    fleet = Fleet(tmp_path, 400, nodes=2, rules=("agent", "findings"))
    silent = said(1, "node_silent", "critical", 2, "node_down")
    fleet.stall(job_stops)
    fleet.hub("hub", hub_starts)
    fleet.verdict("hub", silent, 350)
    fleet.outage(1, 20)
    fleet.expect('count(gpu:gpuwhy_finding:current{code="node_silent"})', 400, [{}])
    down = {"node": "n1", "code": "agent_down", "severity": "critical"}
    fleet.firing(290, down)
    fleet.firing(400, down, *[silent] * is_news)
    fleet.play()


def test_a_hub_that_answers_but_has_stopped_reading_hides_no_hang(tmp_path):
    fleet = Fleet(tmp_path, 200)
    fleet.hub("hub")
    read_at = "gpuwhy_collector_last_success_timestamp_seconds"
    fleet.put("hub", read_at, lambda t: min(t, 30), job_id="", collector="agents")
    fleet.finding(HANG, 100)
    fleet.only((HANG, 150, 200))


def test_verdicts_on_two_jobs_of_one_node_both_fire(tmp_path):
    fleet, failed = Fleet(tmp_path, 60), said(1, "job_failed", "warning", None, "script_error")
    fleet.hub("hub")
    fleet.verdict("hub", failed, 30)
    fleet.verdict("hub", failed, 30, job_id="k", id="other")
    both = "count by (job_id) (ALERTS{node='n1', rack='r1'})"
    fleet.expect(both, 40, [{"job_id": "j"}, {"job_id": "k"}])
    fleet.play()


def test_the_hub_speaks_neither_for_hardware_nor_for_an_agent_that_it_cannot_read(tmp_path):
    fleet, hot = Fleet(tmp_path, 100), said(0, "thermal_throttle", "critical", 0, "hot_core")
    fleet.hub("hub")
    fleet.put("hub", "gpuwhy_hub_judged", None, agent="n2:1")
    fleet.finding(hot, 20)
    fleet.finding(SLOW, 20)
    fleet.finding(CRASH, 50)
    fleet.only((hot, 20, 100), (CRASH, 50, 100))


def test_one_failed_scrape_of_the_hub_lets_no_symptom_through(tmp_path):
    fleet = Fleet(tmp_path, 100)
    fleet.hub("hub")
    fleet.finding(SLOW, 20)
    fleet.outage("hub", 50, 60)
    fleet.only()


def test_with_no_hub_second_hand_alerts_come_after_the_culprit_s_and_end_no_later(tmp_path):
    fleet = Fleet(tmp_path, 400)
    fleet.finding(waiting(0), 70, 330)
    fleet.finding(HANG, 130, 300)
    fleet.only((HANG, 130, 320), (waiting(0), 160, 320))


def test_with_no_hub_a_crash_outlasts_its_echoes(tmp_path):
    fleet, echo = Fleet(tmp_path, 500), said(0, "job_failed", "warning", None, "peer_closed")
    fleet.finding(echo, 20, 360)
    fleet.finding(CRASH, 30, 330)
    fleet.only((CRASH, 30, 350), (echo, 110, 350))


def test_a_job_on_one_node_is_never_held_back(tmp_path):
    fleet = Fleet(tmp_path, 60, nodes=1)
    hang = said(0, "collective_hang", "critical", None, "silent_stall")
    fleet.finding(hang, 20)
    fleet.only((hang, 20, 60))


def test_a_hang_that_becomes_a_timeout_and_a_death_is_one_alert(tmp_path):
    fleet = Fleet(tmp_path, 600, nodes=2)
    fleet.finding(HANG, 20, 200)
    fleet.finding(OTHER_WORDS | {"code": "collective_stall"}, 200, 220)
    fleet.finding(said(1, "job_failed", "critical", 2, "killed"), 220, 500)
    fleet.only((HANG, 20, 490))


def test_an_agent_s_warnings_come_and_go_by_themselves(tmp_path):
    fleet, starved = Fleet(tmp_path, 400), said(1, "input_starved", "warning", None, "slow_input")
    fleet.finding(SLOW, 20, 100)
    fleet.finding(starved, 50)
    fleet.only((SLOW, 20, 90), (starved, 50, 400))


def test_with_no_hub_nothing_second_hand_follows_a_dead_node(tmp_path):
    fleet = Fleet(tmp_path, 900)
    fleet.outage(1, 20)
    fleet.finding(waiting(0), 100, 620)
    fleet.finding(said(0, "collective_hang", "critical", None, "remote_rank"), 620)
    fleet.only()


def test_a_mute_on_the_culprit_ends_its_alert_and_holds_for_the_other_nodes(tmp_path):
    fleet = Fleet(tmp_path, 300)
    fleet.stall(10)
    fleet.finding(HANG, 20)
    fleet.finding(waiting(0), 70)
    fleet.put(1, "gpuwhy_finding_muted", 1, 100, **HANG | {"node": ""})
    fleet.only((HANG, 20, 90))


@pytest.mark.parametrize(
    ("target", "node"),
    [
        ({"instance": "gpu-7.example:19473"}, "gpu-7.example"),
        ({"instance": "10.0.0.7:19473"}, "10.0.0.7:19473"),
        ({"instance": "[fd00::7]:19473"}, "[fd00::7]:19473"),
        ({"instance": "10.0.0.7:19473", "node": "gpu-7"}, "gpu-7"),
    ],
)
def test_a_node_is_named_as_the_hub_names_it(tmp_path, target, node):
    fleet = Fleet(tmp_path, 10, nodes=0)
    fleet.put(1, "gpuwhy_finding_active", 1, **HANG | {"node": ""} | target)
    fleet.only((HANG | {"node": node}, 0, 10))
