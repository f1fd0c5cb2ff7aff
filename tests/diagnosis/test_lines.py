"""Hangs, stragglers and stuck jobs, told by their stacks."""

from dataclasses import replace

import pytest

from gpuwhy.diagnosis.catalogue import CAUSES
from gpuwhy.model.jobs import Worker
from gpuwhy.model.stacks import AwaitedThread, ProcessStack
from tests.diagnosis.scene import horovod, notice, timeout, words
from tests.diagnosis.stacks import (
    BACKWARD,
    IDLE_WORKER,
    ITEM,
    LOADER,
    LOCK,
    QUEUE,
    SLEEP,
    TO_DEVICE,
    StackScene,
    at,
    calling,
    own,
    stdlib,
    torch,
    worker_at,
)
from tests.rig.cards import EXCHANGING, H100, SPINNING, TRAINING, WAITING

SOCKET = at(stdlib("socket.py", "readinto"), own("report", 70), sleep="socket")
NFS = at(
    own("read_shard", 12, "data.py"),
    state="D",
    sleep="file",
    file="/data/a.tar",
    mount="/data (nfs4)",
)
DISK = replace(NFS, mount="/data (ext4)")
SUBPROCESS = at(stdlib("subprocess.py", "_try_wait"), own("sync", 30), sleep="child")
LOOP = at(own("find_sample", 77), own("main", 43), state="R", holds_gil=True)
EXITING = ProcessStack(0, 0, (stdlib("threading.py", "_shutdown"),), state="S", sleep="lock")
SAVING = at(torch("serialization.py", "save"), own("checkpoint", 81), state="R")
PROMPT = at(stdlib("pdb.py", "interaction"), own("main", 45), sleep="terminal")
ACCEPTING = at(stdlib("socketserver.py", "serve_forever"), own("main", 99), sleep="poll")


def training(count=4, gpus=None, steps=1, **job):
    scene = StackScene(H100, count).job(gpus, **job).steps(steps)
    return scene.load(scene.all, TRAINING).run(3)


def stopped(backend="nccl", count=4, **options):
    """Every rank but 1 waits."""
    scene = training(
        1 if backend == "shared" else count, [0] * count if backend == "shared" else None, **options
    )
    others = [rank for rank in range(count) if rank != 1]
    scene.steps(None).load(scene.all, WAITING)
    if backend == "gloo":
        return scene.stand(others, BACKWARD)
    for rank in others:
        scene.rank(rank, cpu_cores=1.0)
    if backend == "mpi":
        return scene.stand(others, replace(ITEM, uses_mpi=True), cpu_seconds=1)
    scene.load([0] if backend == "shared" else others, SPINNING)
    return scene.stand(others, ITEM, cpu_seconds=1).stand([0], TO_DEVICE, cpu_seconds=1)


every_backend = pytest.mark.parametrize("backend", ["nccl", "gloo", "shared", "mpi"])


# Two ranks are the hard case, having no majority.
@pytest.mark.parametrize(
    ("backend", "count"), [("nccl", 2), ("gloo", 2), ("shared", 2), ("mpi", 2), ("nccl", 4)]
)
@pytest.mark.parametrize(
    ("stack", "cause", "place", "says"),
    [
        (QUEUE, "blocked_on_lock", "train.py:9", "a queue"),
        (LOCK, "blocked_on_lock", "data.py:88", "a lock"),
        (LOADER, "blocked_in_loader", "train.py:40", "data loader"),
        (DISK, "blocked_on_file", "data.py:12", "/data/a.tar on /data (ext4)"),
        (SUBPROCESS, "blocked_on_process", "train.py:30", "subprocess"),
        (SLEEP, "rank_sleeping", "train.py:20", "sleeps"),
        (replace(ITEM, state="T"), "rank_stopped", "train.py:52", "stopped"),
        (EXITING, "rank_left", None, "exiting"),
    ],
)
def test_a_hang_names_the_rank_its_line_and_its_cause(backend, count, stack, cause, place, says):
    scene = stopped(backend, count).stand([1], stack)
    scene.rank(1, in_disk_wait=stack is DISK)
    finding = scene.raises_only("collective_hang", 2.5)
    assert (finding.ranks, finding.cause) == ([1], cause)
    assert (finding.location and finding.location.place) == place
    assert (
        says in finding.summary
        and ("rank 0 waits" if count == 2 else "3 ranks wait") in finding.summary
    )
    assert (finding.stacks[0].ranks, finding.stacks[0].waiting) == ((1,), False)
    assert all(group.waiting for group in finding.stacks[1:])
    assert len(scene.diagnosis.jobs[0].waiting) == count - 1


@every_backend
@pytest.mark.parametrize("stack", [LOCK, DISK, EXITING])
def test_one_of_eight_ranks_is_named_until_the_job_goes_on(backend, stack):
    scene = stopped(backend, 8).stand([1], stack)
    assert scene.raises_only("collective_hang", 2.5).ranks == [1]
    scene.load(scene.all, TRAINING).steps(1).clears()


@every_backend
@pytest.mark.parametrize(
    ("stack", "cause", "says"),
    [
        (NFS, "blocked_on_file", "/data/a.tar on /data (nfs4)"),
        (replace(SOCKET, remote=True), "blocked_on_socket", "waits for another host"),
        (PROMPT, "rank_at_prompt", "debugger"),
    ],
)
def test_a_wait_for_another_host_or_a_person_is_a_warning_for_five_minutes(
    backend, stack, cause, says
):
    scene = stopped(backend, 2).stand([1], stack)
    warning = scene.raises_only("straggler", 1)
    scene.raises_only("straggler", 8.5)
    for finding in (warning, scene.raises_only("collective_hang", 1)):
        assert (finding.ranks, finding.cause) == ([1], cause) and says in finding.summary


def test_a_deadlock_in_a_loaders_worker_is_named_within_a_window():
    stuck = worker_at(own("__getitem__", 88, "data.py"), sleep="lock")
    scene = stopped(count=8).stand([1], LOADER, children=(IDLE_WORKER, stuck, IDLE_WORKER))
    finding = scene.raises_only("collective_hang", 1)
    assert finding.summary.endswith(
        "7 ranks wait for rank 1, which has a data-loader worker that is blocked on a lock "
        "in data.py:88 (`__getitem__`)"
    )
    assert CAUSES[finding.cause].blame == "job"
    assert [group.pids for group in finding.stacks[:2]] == [(100101,), (1001,)]


@every_backend
def test_a_heartbeat_hides_no_hang_and_none_needs_a_log(backend):
    scene = stopped(backend, steps=None).stand([1], QUEUE)
    scene.chatty.add("train")
    assert scene.raises_only("collective_hang").ranks == [1]
    assert stopped(backend, log=False).stand([1], QUEUE).raises_only("collective_hang").ranks == [1]


@every_backend
@pytest.mark.parametrize(
    ("stacks", "rates", "function", "overdue"),
    [
        ([LOOP], {"cpu_seconds": 1}, "find_sample", "endless_loop"),
        ([SAVING], {"io_bytes": 1e8}, "checkpoint", "rank_overdue"),
        ([at(own("checkpoint", 83), state="D", sleep="flush")], {}, "checkpoint", "rank_overdue"),
        ([SOCKET], {"wakeups": 50}, "report", "rank_overdue"),
        ([replace(QUEUE, others_run=True)], {}, "upload", "rank_overdue"),
    ],
)
def test_a_rank_that_works_is_a_straggler_with_its_function(
    backend, stacks, rates, function, overdue
):
    scene = stopped(backend, 2).stand([1], *stacks, **rates)
    scene.rank(1, cpu_cores=rates.get("cpu_seconds", 0))
    finding = scene.raises_only("straggler", 4.5)
    assert (finding.ranks, finding.location.function) == ([1], function)
    # The long wait, once for each backend and once for each kind of work.
    if backend == "gloo" or overdue == "endless_loop":
        scene.raises_only("straggler", 14.5)
        assert scene.raises_only("collective_hang", 2).cause == overdue


def test_a_loop_in_a_loaders_worker_is_said_to_be_there():
    looping = worker_at(own("__getitem__", 88, "data.py"), state="R", holds_gil=True)
    scene = stopped("gloo", 2).stand([1], LOADER, children=(looping,), child_cpu=1)
    summary = scene.raises_only("straggler").summary
    assert "has a data-loader worker that is busy in a loop in data.py:88" in summary


def test_a_lock_at_the_end_of_a_long_save_is_no_hang_until_it_has_stood_there_too():
    saving = [at(own("checkpoint", line), state="R") for line in (81, 82, 83)]
    scene = stopped(count=2, steps=None).stand([1], *saving).run(3)
    scene.stand([1], LOCK).run(1.2)
    assert "collective_hang" not in {finding.code for finding in scene.raised}
    assert scene.raises_only("collective_hang", 1.5).location.line == 88


def test_a_backward_pass_that_compiles_waits_for_nobody():
    scene = stopped("gloo", 2).stand([1], replace(BACKWARD, others_run=True))
    assert scene.raises_only("straggler", 6).ranks == [1]


def test_gloos_own_threads_tell_an_async_wait_from_a_bare_lock():
    in_wait = at(own("main", 55), sleep="lock", gloo_waits=True)
    finding = stopped("gloo", 2).stand([0], in_wait).stand([1], LOCK).raises_only("collective_hang")
    assert (finding.ranks, finding.location.line) == ([1], 88)


def test_two_ranks_that_are_blocked_on_two_lines_give_both():
    scene = stopped("gloo", 2).stand([0], SOCKET).stand([1], QUEUE)
    summary = scene.raises_only("collective_hang", 11).summary
    assert "train.py:70" in summary and "train.py:9" in summary


def test_a_wait_for_a_thread_is_no_deadlock_if_the_thread_is_on_a_socket():
    future = replace(QUEUE, thread=AwaitedThread(SOCKET.frames, "socket"))
    scene = stopped("gloo", 2).stand([1], future)
    finding = scene.raises_only("straggler", 9)
    assert (finding.cause, finding.location.line) == ("blocked_on_socket", 9)
    assert "is blocked on a socket in train.py:70" in words(finding)


@pytest.mark.parametrize(
    "first", [at(own("main", 30), sleep="terminal"), replace(QUEUE, others_listen=True)]
)
@pytest.mark.parametrize("steps", [None, 1])
def test_a_first_rank_that_awaits_a_person_or_a_request_hangs_only_a_trainer(first, steps):
    scene = stopped("gloo", 2, steps=steps).stand([0], first).stand([1], calling("broadcast", 95))
    assert scene.run(11).alarms() == (["collective_hang"] if steps else [])


def test_a_prompt_while_the_others_are_at_a_barrier_is_a_hang():
    scene = stopped("gloo", 2, steps=None).stand([0], at(own("main", 30), sleep="terminal"))
    assert scene.stand([1], calling("barrier", 31)).run(11).finding("collective_hang").ranks == [0]


def test_a_hang_that_began_before_the_agent_is_at_least_so_long():
    scene = stopped(count=2).stand([1], QUEUE)
    assert "at least" not in scene.raises_only("collective_hang").summary
    summary = scene.run(16).restart().run(4).finding("collective_hang").summary
    assert summary.startswith("Hung for at least 12 min")


def test_a_hang_of_which_only_one_look_came_in_time_has_its_cause():
    scene = stopped(count=2).stand([1], QUEUE)
    while not scene.looks:
        scene.run(0)
    scene.looks["train"] = replace(scene.looks["train"], time=scene.time + 300)  # answers all
    assert "blocked on a queue in train.py:9" in scene.raises_only("collective_hang").summary


def test_an_evaluating_rank_is_named_with_its_task():
    forward = [
        at(own("forward", line, "model.py"), own("evaluate", 90), own("main", 62), state="R")
        for line in (5, 6, 7)
    ]
    scene = stopped().load([1], TRAINING, nvlink=0).stand([1], *forward)
    assert (
        "model.py" in (summary := scene.raises_only("straggler").summary)
        and "`evaluate`" in summary
    )


@pytest.mark.parametrize(
    ("backend", "count"), [("nccl", 2), ("nccl", 4), ("gloo", 2), ("gloo", 4), ("shared", 3)]
)
@pytest.mark.parametrize("call", ["recv", "barrier"])
def test_mismatched_calls_give_both_lines(backend, count, call):
    scene = stopped(backend, count).stand([1], calling(call, 33))
    if backend == "nccl":
        scene.load([1], SPINNING)
    finding = scene.raises_only("collective_hang")
    assert (finding.ranks, finding.cause, finding.location.line) == ([1], "mismatched_calls", 33)
    assert f"`{call}` at train.py:33" in finding.summary and finding.summary.count("train.py:") == 2


def test_two_ranks_in_two_collectives_have_no_culprit():
    scene = (
        stopped("gloo", 2).stand([0], calling("barrier", 30)).stand([1], calling("broadcast", 35))
    )
    finding = scene.raises_only("collective_hang")
    assert (finding.ranks, finding.cause) == ([], "mismatched_calls")
    assert "train.py:30" in finding.summary and "train.py:35" in finding.summary


@pytest.mark.parametrize(("world", "cause"), [(4, "all_waiting"), (16, "remote_rank")])
def test_a_victim_on_a_line_of_its_own_is_not_blamed(world, cause):
    scene = stopped(world_size=world).load([1], SPINNING).stand([1], ITEM)
    finding = scene.run(4 if world == 4 else 22).finding("collective_hang")
    assert (finding.ranks, finding.cause, finding.location) == ([], cause, None)


def test_a_node_with_only_the_culprit_names_it():
    scene = training(1, world_size=4, first_rank=3).steps(None).load([0], WAITING).stand([3], QUEUE)
    finding = scene.raises_only("collective_hang", 5)
    assert (finding.ranks, finding.location.line) == ([3], 9)


def test_ranks_that_are_all_on_a_dead_mount():
    scene = training().steps(None).load(range(4), WAITING).stand(range(4), NFS)
    finding = scene.raises_only("collective_hang", 11)
    assert (finding.ranks, CAUSES[finding.cause].blame) == ([0, 1, 2, 3], "storage")


@pytest.mark.parametrize("stack", [replace(ITEM, state="T"), EXITING])
def test_ranks_that_are_all_suspended_or_ending_are_no_hang(stack):
    training().steps(None).load(range(4), WAITING).stand(range(4), stack).stays_quiet(15)


@pytest.mark.parametrize("load", [WAITING, SPINNING])
def test_a_suspended_job_is_shown_as_such_and_never_pages(load):
    scene = training().steps(None).load(range(4), load).stand(range(4), replace(ITEM, state="T"))
    finding = scene.run(1).finding("job_idle")
    assert (finding.severity, finding.cause) == ("info", "job_suspended")
    assert "`kill -CONT 1000 1001 1002 1003`" in words(finding)
    finding = scene.raises_only("job_idle", 25)
    assert (finding.severity, finding.cause) == ("warning", "job_suspended")
    scene.stand(range(4), ITEM).load(scene.all, TRAINING).steps(1).clears()
    # Nor does it excuse a later hang on the line that it was suspended on.
    scene.steps(None).load(range(4), SPINNING).load([1], WAITING).stand(
        [1], replace(ITEM, sleep="timer")
    )
    scene.raises_only("collective_hang")


@every_backend
def test_a_pause_that_it_came_back_from_is_no_hang_but_a_longer_one_or_another_line_is(backend):
    scene = stopped(backend, 2).stand([1], SLEEP)
    paused = dict(scene.readings)

    def pause(windows):
        scene.load(scene.all, TRAINING).steps(1).run(4).steps(None)
        scene.readings, scene.raised = dict(paused), []
        return {finding.code for finding in scene.run(windows).raised}

    scene.run(4)
    assert pause(5) == set()
    assert pause(12) == {"collective_hang"}
    scene.stand([1], QUEUE)
    assert pause(2) == {"collective_hang"}


def test_a_job_that_steps_every_five_minutes_is_not_hung_after_two():
    scene = training(steps=300).run(40).steps(None).load(range(4), SPINNING).load([1], WAITING)
    scene.stand([1], SLEEP).stays_quiet(8)
    assert scene.raises_only("collective_hang", 14).ranks == [1]


def test_tiny_kernels_whose_stacks_move_are_no_hang():
    scene = StackScene(H100, 2).job(log=False).load([0, 1], SPINNING)
    scene.stand([0, 1], ITEM, TO_DEVICE, BACKWARD).stays_quiet(25)


def test_nodes_that_come_late_at_the_start_are_no_hang():
    scene = StackScene(H100, 2).job(world_size=16).load([0, 1], WAITING)
    scene.stand([0, 1], calling("init_process_group", 10)).stays_quiet(15)


def test_a_server_under_any_name_is_no_hang_and_is_not_starved():
    scene = StackScene(H100, 4).job().load(range(4), TRAINING).run(3).load(range(4), SPINNING)
    scene.load([0], WAITING).stand([0], ACCEPTING).stand(
        [1, 2, 3], calling("broadcast", 95)
    ).stays_quiet(25)
    for ranks, job in (([0, 1], {}), ([0], {"listens": True})):
        scene = StackScene(H100, len(ranks)).job(**job).stand([0], SLEEP if job else ACCEPTING)
        for _ in range(20):
            scene.load(ranks, TRAINING).run(0).load(ranks, WAITING).stays_quiet(0.3)


@pytest.mark.parametrize("load", [TRAINING, WAITING])
def test_a_job_that_prints_its_steps_is_not_sampled_for_a_hang(load):
    scene = training(2).load(range(2), load).run(22)
    assert scene.asked == 0


@pytest.mark.parametrize("samples", [1, 2])
def test_on_a_node_too_busy_for_more_samples_a_rank_in_a_collective_is_not_blamed(samples):
    scene = stopped("gloo", 2).stand([0], calling("all_reduce", 44)).stand([1], QUEUE)
    scene.most_samples = samples
    finding = scene.raises_only("collective_hang", 4.5)
    assert finding.ranks == [1] and "rank 0 waits" in finding.summary


def test_a_long_hang_is_sampled_ever_more_rarely():
    scene = stopped(count=2).stand([1], QUEUE).run(21)
    before = scene.asked
    assert scene.run(10).asked - before <= 5 and scene.alarms() == ["collective_hang"]


@pytest.mark.parametrize(
    ("unread", "says"),
    [
        ("no_permission", "CAP_SYS_PTRACE"),
        ("not_python", "gdb -p 1001"),
        ("too_new", "upgrade py-spy"),
    ],
)
@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_without_a_stack_the_finding_says_what_would_get_the_line(backend, unread, says):
    scene = stopped(backend).stand(range(4), ProcessStack(0, 0, unread=unread, state="S"))
    finding = scene.raises_only("collective_hang", 4.5)
    assert finding.ranks == ([1] if backend == "nccl" else [])
    assert finding.location is None and says.replace("1001", "100") in words(finding)


@pytest.mark.parametrize(("steps", "io_rate"), [(1, 0), (None, 5e8)])
def test_a_checkpoint_is_not_communication_once_it_is_over_either(steps, io_rate):
    scene = stopped("shared", 3, steps=steps).load([0], EXCHANGING)
    scene.rank(1, io_rate=io_rate)
    scene.run(4).rank(1, io_rate=0)
    scene.load([0], TRAINING).steps(steps).stays_quiet()


def test_a_checkpoint_is_not_communication():
    scene = stopped("shared", 3).load([0], EXCHANGING).stand([1], SAVING, io_bytes=1e9)
    scene.stays_quiet(15)
    silent = stopped("shared", 3, steps=None).load([0], EXCHANGING).stand([1], SAVING)
    silent.stays_quiet(15)
    assert silent.stand([1], ITEM).run(30).alarms() == ["communication_bound"]


@every_backend
def test_the_timeout_keeps_the_rank_and_the_line_of_the_hang(backend):
    scene = stopped(backend).stand([1], QUEUE).run(4)
    scene.say(timeout(0))
    scene.run(0.2).jobs.clear()
    finding = scene.raises_only("collective_stall")
    assert (finding.ranks, finding.location.line) == ([1], 9) and "train.py:9" in finding.summary


def test_a_horovod_warning_says_in_which_function_the_missing_rank_works():
    scene = (
        stopped("gloo").load([1], TRAINING).stand([1], at(own("evaluate", 90), state="R")).run(2)
    )
    scene.say(horovod(1))
    finding = scene.run(1).finding("collective_stall")
    assert (finding.severity, finding.location.function) == ("warning", "evaluate")


def alone(stack, steps=1, **job):
    workers = (Worker(1000, None, (0,), 2**30, 0.0, 0.0, 0.0),)
    scene = training(1, steps=steps, workers=workers, launcher="process", **job)
    return scene.steps(None).load([0], WAITING).stand([None], stack)


@pytest.mark.parametrize(
    ("stack", "cause"),
    [
        (QUEUE, "blocked_on_lock"),
        (LOCK, "blocked_on_lock"),
        (DISK, "blocked_on_file"),
        (EXITING, "stuck_at_exit"),
        (calling("broadcast", 30), "process_stuck"),
    ],
)
def test_a_single_process_that_stands_is_stuck_after_four_windows(stack, cause):
    scene = alone(stack)
    scene.stays_quiet(3.5)
    finding = scene.raises_only("job_stuck", 1)
    assert finding.cause == cause and finding.stacks[0].frames == stack.frames
    scene.load([0], TRAINING).steps(1).clears()


@pytest.mark.parametrize(
    "scene",
    [
        lambda: alone(PROMPT),
        lambda: alone(QUEUE, on_demand=True),
        lambda: alone(QUEUE, steps=None, listens=True),
        lambda: alone(ACCEPTING, steps=None),
        lambda: alone(SAVING).stand([None], SAVING, io_bytes=1e8),
        lambda: alone(LOOP).stand([None], LOOP, cpu_seconds=1),
        lambda: StackScene(H100, 1).job().load([0], WAITING).stand([0], QUEUE),
    ],
)
def test_prompts_notebooks_servers_work_and_a_job_that_never_computed_are_not_stuck(scene):
    scene().stays_quiet(15)


def found_standing(stack, **job):
    return StackScene(H100, 1).job(**job).load([0], WAITING).stand([0], stack).run(0)


@pytest.mark.parametrize("trace", ["log", "thread"])
def test_a_process_that_stopped_before_the_agent_started_is_stuck_if_it_had_trained(trace):
    scene = found_standing(replace(LOCK, ran_backward=trace == "thread"))
    scene.say(*[notice("made_steps")] * (trace == "log"))
    scene.stays_quiet(3.5)
    finding = scene.raises_only("job_stuck", 1)
    assert finding.summary.startswith("Stuck for at least 2 min") and finding.location.line == 88


@pytest.mark.parametrize(("stack", "listens"), [(PROMPT, False), (ACCEPTING, False), (QUEUE, True)])
def test_nor_is_one_found_at_a_prompt_or_serving_stuck_for_having_trained(stack, listens):
    found_standing(replace(stack, ran_backward=True), listens=listens).stays_quiet(8)


def test_one_found_idle_with_no_trace_of_training_is_in_doubt_until_it_works():
    scene = found_standing(LOCK)
    scene.stays_quiet()
    assert scene.diagnosis.jobs[0].idle_since_start
    scene.load([0], TRAINING).run(1).load([0], WAITING).run(1)
    assert not scene.diagnosis.jobs[0].idle_since_start


def test_one_that_starts_later_and_has_yet_to_compute_is_not_even_looked_at():
    scene = StackScene(H100, 1).run(2).job().load([0], WAITING).stand([0], LOCK)
    scene.stays_quiet()
    assert not scene.asked and not scene.diagnosis.jobs[0].idle_since_start


@pytest.mark.parametrize(("cores", "stuck"), [(1.0, True), (0.0, False)])
def test_another_jobs_work_on_its_gpu_hides_no_stuck_process(cores, stuck):
    """With both asleep, nothing says whose kernels they are."""
    scene = alone(QUEUE).job([0], "other").load([0], TRAINING)
    scene.rank(0, "other", cpu_cores=cores)
    found = [(one.code, one.job_id) for one in scene.run(6).diagnosis.findings]
    assert (("job_stuck", "train") in found) == stuck


def test_a_trainer_with_a_port_open_can_be_stuck():
    assert alone(QUEUE, listens=True).raises_only("job_stuck", 5).location.line == 9


def test_a_single_process_that_came_back_from_that_line_is_not_stuck():
    scene = alone(SLEEP).run(6).load([0], TRAINING).steps(1).run(4)
    scene.raised = []
    scene.steps(None).load([0], WAITING).stays_quiet(7)


def test_a_child_that_was_sampled_once_is_not_said_to_be_new():
    """It may be hours old, and the summary is still read once the finding has cleared."""
    loading = worker_at(own("__getitem__", 88, "data.py"), state="R")
    scene = stopped(count=2).stand([1], LOADER, children=[loading], child_cpu=1).run(4)
    answer = scene._answer
    scene._answer = lambda request: [
        one if one.pid == one.worker else replace(one, pid=one.pid + int(scene.time))
        for one in answer(request)
    ]
    scene.run(2).stand([0, 1], ITEM).load(scene.all, TRAINING).steps(1).run(4)
    (cleared,) = scene.cleared
    assert "has a data-loader worker that was seen only once in data.py:88" in cleared.summary
