import pytest

from gpuwhy.model.events import UserPattern
from tests.logs.support import append
from tests.progress.support import printed


def test_a_bar_that_never_ends_its_line(node):
    agent = node.start(outputs=node.job(node.log))
    for step in (7, 8, 9):
        append(node.log, printed("tqdm", step))
        agent.poll()
        assert agent.logs["job"].progress.step == step
    assert agent.logs["job"].progress.steps_made == 2


def test_of_a_flood_only_the_end_counts(node):
    agent = node.start(outputs=node.job(node.log))
    append(node.log, "".join(printed("plain", step) for step in range(50_000)))
    agent.until(lambda: agent.logs["job"].progress)
    assert (agent.logs["job"].progress.step, agent.logs["job"].progress.steps_made) == (49_999, 0)


def test_an_earlier_run_is_not_this_jobs_progress(node):
    append(node.log, printed("plain", 900, loss="nan") * 5)
    agent = node.start()
    agent.outputs = node.job(node.log)
    agent.poll(3)
    assert (agent.logs["job"].progress, agent.events) == (None, [])


@pytest.mark.parametrize(("step", "codes"), [(30, ["made_steps"]), (0, [])])
def test_steps_from_before_the_agent_show_only_that_the_job_has_trained(node, step, codes):
    outputs = node.job(node.log)
    append(node.log, printed("tqdm", step) + "\nsaving\n")
    agent = node.start(outputs=outputs)
    agent.poll(3)
    assert (agent.logs["job"].progress, [event.code for event in agent.events]) == (None, codes)


def test_a_file_that_jobs_share_gives_neither_a_step(node):
    agent = node.start(outputs=node.job(node.log, "one") + node.job(node.log, "two"))
    append(node.log, printed("plain", 5))
    agent.poll()
    assert [log.progress for log in agent.logs.values()] == [None, None]


def test_a_progress_pattern_is_no_fault(node):
    pattern = UserPattern("rounds", "progress", "round ", r"round (?P<step>\d+)")
    agent = node.start(outputs=node.job(node.log), patterns=[pattern])
    append(node.log, "round 12\n")
    agent.poll()
    assert (agent.logs["job"].progress.step, agent.events) == (12, [])
