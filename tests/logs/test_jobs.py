import os
import time
from dataclasses import replace

import pytest

from gpuwhy.collectors.logs import history, output_finder
from tests.logs.support import STEP, append, open_files, stall, tick, xid

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"


def nccl_start(pid, via="SHM/direct/direct"):
    prefix = f"node:{pid}:{pid} [0] NCCL INFO "
    return (
        f"{prefix}NCCL_P2P_DISABLE set by environment to 1.\n"
        f"{prefix}Channel 00 : 0[0] -> 1[1] via {via}\n"
        f"{prefix}comm 0x55 rank 0 nranks 2 cudaDev 0 busId 1a000 - Init COMPLETE\n"
    )


def earlier_run(path, text):
    append(path, text)
    time.sleep(0.2)


def test_a_file_of_several_ranks_and_a_glob_is_followed_once_for_the_job(node):
    agent = node.start("*.log")
    agent.outputs = node.job(node.log, ranks=4)
    agent.poll(2)
    append(node.log, stall(1) + xid(79) + "\n")
    agent.expect(1)
    assert {event.job_id for event in agent.events} == {"job"}
    assert agent.xids == []
    assert agent.logs["job"].files == (str(node.log),)
    assert agent.logs["job"].stderr_of
    assert len(open_files(node.logs)) == 1


@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_stall_between_the_jobs_start_and_its_discovery_is_read(node, mode):
    agent = node.start()
    outputs = node.job(node.log, mode=mode)
    append(node.log, stall(1, time.time() - 7200) + OUT_OF_MEMORY + STEP)  # in another zone
    agent.outputs = outputs
    agent.expect(1)
    assert agent.events[-1].code == "out_of_memory"


def test_an_old_log_copied_into_place_just_before_the_job_raises_nothing(node):
    agent = node.start()
    append(node.log, stall(1, when=10**9))
    outputs = node.job(node.log)
    append(node.log, STEP)
    agent.outputs = outputs
    agent.expect()


def test_a_stall_is_read_from_an_old_file_that_the_job_truncated(node):
    agent = node.start()
    earlier_run(node.log, stall(1))
    outputs = node.job(node.log, mode="wb")
    append(node.log, stall(2, when=False) + STEP)
    agent.outputs = outputs
    agent.expect(2)


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize(("since", "ranks"), [("", ()), ("step", ()), ("stall", (2,))])
def test_an_earlier_run_in_an_appended_log_raises_nothing(node, dated, since, ranks):
    agent = node.start()
    earlier_run(node.log, stall(1, dated and time.time() - 5) + OUT_OF_MEMORY)
    outputs = node.job(node.log)
    new_stall = stall(2) + STEP if dated else stall(2, when=False)
    append(node.log, {"": "", "step": STEP, "stall": new_stall}[since])
    agent.outputs = outputs
    agent.expect(*ranks)
    assert not any(event.kind == "error" for event in agent.events)


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S,123 INFO", "W%m%d %H:%M:%S.123000 77 run.py]"])
def test_any_line_dated_since_the_jobs_start_makes_what_follows_news(node, form):
    def logged(when):
        return time.strftime(form, time.localtime(when)) + " loading the data\n"

    agent = node.start()
    earlier_run(node.log, logged(time.time() - 5) + stall(1, when=False) + STEP)
    outputs = node.job(node.log)
    append(node.log, logged(time.time() + 1) + stall(2, when=False) + OUT_OF_MEMORY + STEP)
    agent.outputs = outputs
    agent.expect(2)
    assert agent.events[-1].code == "out_of_memory"


def test_a_job_older_than_the_agent_gives_its_notices_but_no_old_stall(node, monkeypatch):
    monkeypatch.setattr(history, "SAMPLE_BYTES", 4096)
    outputs = node.job(node.log)
    append(node.log, nccl_start(7) + stall(1) + STEP * 999 + nccl_start(8, "P2P/IPC") + STEP * 999)
    agent = node.start("*.log")
    agent.outputs = outputs
    append(node.log, stall(2))
    agent.expect(2)
    notices = [(one.code, one.detail, one.job_id) for one in agent.events if one.kind == "notice"]
    assert notices == [
        ("p2p_disabled", "", "job"),
        ("transport", "shm", "job"),
        ("rank_identity", "", "job"),
        ("made_steps", "", "job"),
    ]


def test_a_busy_job_older_than_the_agent_raises_only_what_came_since(node):
    outputs = node.job(node.log)
    append(node.log, stall(1) + OUT_OF_MEMORY)
    agent = node.start()
    append(node.log, STEP + stall(2, time.time() + 1) + STEP)
    agent.outputs = outputs
    agent.expect(2)
    assert not any(event.kind == "error" for event in agent.events)


def test_the_notices_of_an_earlier_run_are_not_this_jobs(node, monkeypatch):
    monkeypatch.setattr(history, "_SHORTEST_RUN_SECONDS", 0.1)
    agent = node.start()
    earlier_run(node.log, nccl_start(7))
    outputs = node.job(node.log)
    append(node.log, nccl_start(outputs[0].pid, "P2P/IPC").split("\n", 1)[1] + STEP)
    agent.outputs = outputs
    agent.until(lambda: agent.events)
    assert [(one.code, one.detail) for one in agent.events] == [
        ("transport", "p2p"),
        ("rank_identity", ""),
    ]


def test_a_dead_jobs_log_is_read_to_its_end_and_let_go(node):
    agent = node.start(outputs=node.job(node.log))
    node.end_jobs()
    agent.outputs = []
    agent.poll(5)
    append(node.log, stall(1).rstrip())
    node.log.unlink()
    agent.expect(1)
    assert {event.job_id for event in agent.events} == {"job"}
    agent.poll(20)
    assert agent.logs == {}
    assert open_files(node.logs) == []


def test_a_file_that_others_go_on_writing_is_let_go_too(node):
    agent = node.start(outputs=node.job(node.log))
    agent.outputs = []
    for _ in range(65):
        append(node.log, STEP)
        agent.poll()
    assert open_files(node.logs) == []


@pytest.mark.parametrize("pause", [0, 30])
def test_the_next_job_in_the_same_file_gets_only_its_own(node, pause):
    agent = node.start()
    agent.outputs = node.job(node.log, "first")
    append(node.log, stall(1))
    agent.expect(1)
    agent.outputs = []
    agent.poll(pause)
    outputs = node.job(node.log, "second")
    append(node.log, stall(2))
    agent.outputs = outputs
    agent.expect(1, 2)
    assert [one.job_id for one in agent.events if one.missing_ranks] == ["first", "second"]


def test_a_file_that_two_jobs_share_blames_neither(node):
    outputs = node.job(node.log, "a") + node.job(node.log, "b")
    agent = node.start(outputs=outputs)
    append(node.log, nccl_start(outputs[1].pid) + stall(1))
    agent.expect(1)
    jobs = {event.code: event.job_id for event in agent.events}
    assert (jobs["horovod_stall"], jobs["rank_identity"]) == ("", "b")
    logs = agent.logs
    assert logs["a"].progress_bytes == logs["b"].progress_bytes > 0
    assert logs["a"].stderr_of == ()


def test_progress_counts_ordinary_output_only_and_never_falls(node):
    agent = node.start(outputs=node.job(node.log))

    def progress():
        return agent.logs["job"].progress_bytes

    append(node.log, STEP * 10)
    agent.until(lambda: progress() == len(STEP) * 10)
    append(node.log, stall(1))
    agent.expect(1)
    assert progress() == len(STEP) * 10
    node.log.write_text(STEP)
    agent.until(lambda: progress() == len(STEP) * 11)


def test_a_named_file_is_followed_when_it_appears_and_when_it_is_replaced(node):
    agent = node.start()
    (own,) = node.job(node.log)
    debug = node.logs / "nccl.txt"
    agent.outputs = [
        replace(own, kind="named", path=f"/proc/{own.pid}/root{debug}", name=str(debug))
    ]
    assert agent.poll(2).unchecked == ()
    append(debug, stall(1))
    agent.expect(1)
    debug.rename(node.logs / "old")
    tick()
    append(debug, stall(2))
    agent.expect(1, 2)


def test_an_output_that_is_refused_is_unchecked_and_no_problem(node):
    os.mkfifo(node.logs / "pipe")
    outputs = node.job(node.log) + node.job(node.logs / "pipe", mode="r+b")
    agent = node.start(outputs=outputs)
    assert agent.last.problem == ""
    assert [one.reason for one in agent.last.unchecked] == ["not a regular file"]
    assert agent.logs["job"].stderr_of == (outputs[0].pid,)


def test_one_jobs_many_files_leave_room_for_the_next(node, monkeypatch):
    monkeypatch.setattr(output_finder, "MAX_FILES_A_JOB", 2)
    outputs = [one for number in range(3) for one in node.job(node.logs / str(number), "greedy")]
    agent = node.start(outputs=outputs + node.job(node.log))
    agent.poll(70)
    assert {job: len(log.files) for job, log in agent.logs.items()} == {"greedy": 2, "job": 1}
    assert agent.last.dropped["job_files"] == 1


@pytest.mark.parametrize("survives", [True, False])
def test_what_a_job_wrote_while_the_agent_was_down_is_read(node, survives):
    outputs = node.job(node.log)
    agent = node.start(outputs=outputs)
    append(node.log, nccl_start(7) + stall(1))
    agent.expect(1)
    node.kill(agent)
    append(node.log, stall(2, when=False) + STEP)
    if not survives:
        node.end_jobs()
    agent = node.start()
    agent.outputs = outputs if survives else []
    agent.expect(2)
    assert {event.job_id for event in agent.events} == {"job"}
    assert any(event.code == "transport" for event in agent.events) == survives
