"""Runs that write to one log, one after another."""

import pytest

from tests.logs.support import append

CRASH = """Traceback (most recent call last):
  File "/home/ada/train.py", line 7, in <module>
    main()
ValueError: bad batch
"""


def steps(first, last, total=150):
    return "".join(f"step {step}/{total} loss 0.5\n" for step in range(first, last + 1))


def seen(agent, job_id):
    log = agent.logs[job_id]
    return log.progress and log.progress.step, log.stage


@pytest.fixture
def agent(node):
    agent = node.start(outputs=node.job(node.log, "one"))
    append(node.log, steps(1, 60))
    agent.poll()
    assert seen(agent, "one") == (60, "mid_training")
    agent.outputs = []
    return agent


@pytest.mark.parametrize("late", [0, 1, 3])
@pytest.mark.parametrize("total", [150, 5000])
@pytest.mark.parametrize(("last", "stage"), [(150, "last_count"), (90, "mid_training")])
def test_each_has_its_own_steps_however_late_the_next_is_listed(
    node, agent, last, stage, total, late
):
    append(node.log, steps(61, last) + steps(1, 70, total))
    agent.poll(late)
    agent.outputs = node.job(node.log, "two")
    append(node.log, steps(71, 72, total))
    agent.poll(2)
    assert (seen(agent, "one"), seen(agent, "two")) == ((last, stage), (72, "mid_training"))


def test_the_next_need_not_have_printed_anything(node, agent):
    append(node.log, steps(61, 150))
    agent.outputs = node.job(node.log, "two")
    agent.poll()
    assert (seen(agent, "one"), seen(agent, "two")) == ((150, "last_count"), (None, None))


@pytest.mark.parametrize("how", ["truncation", "flood"])
def test_an_end_that_was_lost_is_not_taken_for_the_middle_of_training(node, agent, how):
    append(node.log, steps(61, 150))
    agent.outputs = node.job(node.log, "two", mode="wb" if how == "truncation" else "ab")
    append(node.log, steps(1, 3000, 5000))
    agent.poll(2)
    assert (seen(agent, "one"), seen(agent, "two")) == ((60, None), (3000, "mid_training"))


def test_steps_that_begin_again_with_no_next_run_are_no_finish(node, agent):
    append(node.log, steps(61, 150) + steps(1, 3))
    agent.poll(3)
    assert seen(agent, "one") == (150, None)


@pytest.mark.parametrize("whose", ["one", "two"])
def test_a_traceback_is_of_the_run_whose_steps_it_follows(node, agent, whose):
    append(node.log, CRASH + steps(1, 3) if whose == "one" else steps(1, 3) + CRASH + "\n")
    agent.outputs = node.job(node.log, "two")
    agent.poll()
    assert [event.job_id for event in agent.events if event.code == "exception"] == [whose]


def test_the_next_runs_steps_do_not_show_that_a_traceback_was_survived(node, agent):
    append(node.log, CRASH + steps(1, 30))
    agent.poll(2)
    assert [(event.code, event.job_id) for event in agent.events] == [("exception", "one")]
