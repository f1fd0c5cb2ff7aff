"""Who waits for whom, by PyTorch's records, and how long each root of a wait takes to page."""

import random
import re
from dataclasses import replace

import pytest

from gpuwhy.diagnosis.job.graph import analyse
from gpuwhy.model.collectives import Collective, Group
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import Exit, Worker
from gpuwhy.model.ranks import JobReport, RankStatus, Resource
from gpuwhy.model.stacks import AwaitedThread, Frame, ProcessStack
from tests.diagnosis.scene import WINDOW, horovod, timeout, words
from tests.diagnosis.stacks import (
    BACKWARD,
    ITEM,
    LOCK,
    QUEUE,
    SLEEP,
    StackScene,
    at,
    calling,
    own,
    stdlib,
    torch,
)
from tests.rig.cards import EXCHANGING, H100, SPINNING, TRAINING, WAITING

NEVER = 25  # windows
SOCKET = at(stdlib("socket.py", "readinto"), own("rollout", 70), sleep="socket")
FILE_LOCK = at(own("cache", 15), sleep="file_lock", file="/data/cache.lock")
HELPER = 100100  # rank 1's first child


def stopped(count=3, *groups, backend="nccl", shared=False, **job):
    """A job that prints nothing has trained, and every rank now stands as a victim would."""
    scene = StackScene(H100, 1 if shared else count).job([0] * count if shared else None, **job)
    scene.recording(*groups, backend=backend).passing = set(range(count))
    scene.load(scene.all, TRAINING).run(3).passing = set()
    if backend == "gloo":
        return scene.load(scene.all, WAITING).stand(scene.records, BACKWARD)
    # Several ranks that poll on one GPU move enough bytes to look like an exchange.
    return scene.load(scene.all, EXCHANGING if shared else SPINNING).stand(
        scene.records, ITEM, cpu_seconds=1
    )


def idle(scene, *ranks):
    return scene.load(ranks if len(scene.all) > 1 else (), WAITING)


def waiting_for_rank_1(stack, **options):
    return idle(stopped(2).queue([0], "all_reduce", **options), 1).stand([1], stack)


def paged_after(scene):
    """Seconds, and the page."""
    began = scene.time
    while scene.time - began < NEVER * WINDOW:
        if pages := [f for f in scene.run(0).diagnosis.findings if f.severity == "critical"]:
            assert scene.alarms() == [pages[0].code]
            return scene.time - began, pages[0]
    return None, None


every_backend = pytest.mark.parametrize(
    "setup", [{}, {"shared": True}, {"backend": "gloo"}], ids=["nccl", "shared", "gloo"]
)


@every_backend
def test_a_skipped_backward_pass_names_both_calls_and_both_lines(setup):
    scene = stopped(**setup).queue([0, 2], "all_reduce").record([1], backward_passes=9)
    scene.record([0, 2], backward_passes=10).queue([1], "barrier", location=own("main", 83))
    # A victim has run on to the barrier, so that stacks alone would blame rank 0.
    seconds, page = paged_after(scene.stand([1, 2], calling("barrier", 83)))
    assert seconds <= 15 and (page.ranks, page.location.line) == ([1], 83)
    assert "rank 1 called `barrier` (train.py:83) where the others called `all_reduce` (tr" in (
        page.summary
    )
    assert page.summary.endswith("; it has made one backward pass fewer")


@pytest.mark.parametrize(("behind", "ranks"), [(0, [0, 1]), (1, [1])])
def test_of_two_ranks_that_disagree_both_are_named_unless_one_is_behind(behind, ranks):
    scene = stopped(2).queue([0], "all_gather", location=own("save", 12)).queue([1], "barrier")
    scene.record([0], backward_passes=9).record([1], backward_passes=9 - behind)
    page = paged_after(scene.stand([1], calling("barrier", 30)))[1]
    assert page.ranks == ranks and "train.py:12" in page.summary and "train.py:30" in page.summary


def test_a_mismatch_that_some_ranks_ran_past_is_still_the_cause():
    scene = stopped().queue([0, 2], "all_reduce", open=False).queue([1], "barrier", open=False)
    page = paged_after(scene.queue([0, 2], "all_reduce", sequence=50))[1]
    assert (page.code, page.cause, page.ranks) == ("collective_hang", "mismatched_calls", [1])


@pytest.mark.parametrize(
    ("odd", "says"),
    [
        (
            {"values": 300_000},
            "passed 300,000 values to `all_gather` (train.py:7) where the others",
        ),
        ({"dtype": "float16"}, "passed float16 values"),
    ],
)
def test_a_job_that_goes_on_past_a_mismatch_pages_until_it_ends(odd, says):
    scene = stopped().load(range(3), TRAINING)
    usual = {"values": 400_000, "dtype": "float32", "open": False, "location": own("score", 7)}
    scene.queue([0, 1], "all_gather", **usual).queue([2], "all_gather", **usual | odd)
    seconds, page = paged_after(scene)
    assert (page.code, page.ranks, page.location.line) == ("collective_mismatch", [2], 7)
    assert seconds <= 15 and says in page.summary
    scene.record(range(3), collectives=()).restart().run(12)
    assert (scene.alarms(), scene.raised) == (["collective_mismatch"], [])


def test_a_checkpoint_just_after_a_mismatch_is_no_hang():
    scene = stopped().queue([0, 1], "all_gather", values=4, open=False)
    scene.queue([2], "all_gather", values=3, open=False).queue([1, 2], "barrier", sequence=50)
    idle(scene, 0).stand([0], retrying).raises_only("straggler", 3)
    scene.record([1, 2], collectives=scene.records[1].collectives[:1])
    scene.record([2], collectives=(replace(scene.records[2].collectives[0], values=3),))
    assert paged_after(scene.load(range(3), TRAINING).run(2))[1].code == "collective_mismatch"


def test_an_old_mismatch_is_not_blamed_for_a_later_hang():
    scene = stopped().load(range(3), TRAINING)
    scene.queue([0, 1], "all_gather", values=4, open=False)
    scene.queue([2], "all_gather", values=3, open=False).run(4).load([0, 2], SPINNING)
    idle(scene, 1).stand([1], QUEUE).queue([0, 2], "all_reduce", sequence=90).run(1)
    assert scene.finding("collective_hang").ranks == [1]
    assert scene.finding("collective_mismatch").ranks == [2]


def test_sizes_that_may_differ_are_no_mismatch():
    scene = stopped().load(range(3), TRAINING)
    for rank in range(3):
        scene.queue([rank], "all_to_all", values=rank + 1, open=False)
    scene.stays_quiet(2)


@every_backend
def test_one_blocked_rank_is_found_through_a_pipeline(setup):
    scene = stopped(4, (0, 1), (2, 3), **setup)
    scene.queue([0], "all_reduce", group=1).queue([2], "all_reduce", group=2)
    if "backend" in setup:  # Gloo records no receive
        scene.stand([3], calling("recv", 20))
    else:
        scene.queue([3], "recv", peer=1)
    seconds, page = paged_after(idle(scene, 1).stand([1], QUEUE))
    assert seconds <= 30 and (page.ranks, page.location.line) == ([1], 9)
    assert re.search("rank 2 waits in `all_reduce` number 49 of .*group.*, for rank 3", words(page))


@every_backend
def test_every_root_is_named(setup):
    scene = idle(stopped(4, **setup).queue([0, 3], "all_reduce"), 1, 2)
    page = paged_after(scene.stand([1], QUEUE).stand([2], LOCK))[1]
    assert page.ranks == [1, 2] and "train.py:9" in page.summary and "data.py:88" in page.summary


def test_a_rank_that_nobody_waits_for_is_no_root():
    scene = idle(stopped(3, (0, 1)).queue([0], "all_reduce", group=1), 1, 2)
    assert paged_after(scene.stand([1], QUEUE).stand([2], SLEEP))[1].ranks == [1]


@every_backend
def test_a_lone_receive_against_the_others_collective_is_a_cycle(setup):
    scene = stopped(**setup).queue([1, 2], "all_reduce").stand([0], calling("recv", 33))
    if not setup:
        scene.queue([0], "recv", peer=1)
    seconds, page = paged_after(scene)
    assert seconds <= 20 and (page.ranks, page.location.line) == ([0], 33)


def test_a_lone_barrier_in_a_gloo_group_that_nobody_else_has_used():
    scene = stopped(3, (0,), backend="gloo").queue([1, 2], "all_reduce")
    scene.queue([0], "barrier", group=1).stand([0], calling("barrier", 33))
    seconds, page = paged_after(scene)
    assert 55 < seconds < 65 and (page.ranks, page.location.line) == ([0], 33)


def test_a_group_that_one_rank_shares_with_another_job_is_no_proof_of_a_cycle():
    scene = stopped(2, (0, 1)).queue([1], "barrier").queue([0], "broadcast", group=1)
    scene.record([1], groups=scene.records[1].groups[:1]).stays_quiet(1.8)


def test_collectives_of_two_groups_in_opposite_orders_name_both_ranks():
    scene = stopped(2, (0, 1)).queue([0], "all_reduce").queue([1], "broadcast", group=1)
    scene.queue([0], "broadcast", group=1).queue([1], "all_reduce")
    page = paged_after(scene)[1]
    assert page.ranks == [0, 1] and "wait for one another" in page.summary
    assert "in the default group" in page.summary and "group of ranks 0, 1" in page.summary


def test_gloo_groups_that_are_first_used_in_different_orders_are_not_one_collective():
    scene = stopped(3, (0, 2), (1,), backend="gloo").queue([0, 2], "all_reduce", group=1)
    page = paged_after(scene.queue([1], "all_reduce", group=2))[1]
    assert (page.cause, page.ranks) == ("mismatched_calls", [])
    assert "in group `1`, while rank 1" in page.summary


def test_a_send_and_a_receive_that_miss_each_other_are_both_described():
    scene = stopped(backend="gloo").queue([2], "all_reduce").stand([0], calling("send", 5))
    summary = paged_after(scene.stand([1], calling("recv", 7)))[1].summary
    assert "rank 0 waits in `send` at train.py:5" in summary and "1 waits in `recv`" in summary


def test_a_rank_that_works_hides_no_deadlocked_one():
    scene = idle(stopped().queue([0], "all_reduce"), 1).stand([1], QUEUE).load([2], TRAINING)
    seconds, page = paged_after(scene)
    assert seconds <= 30 and (page.ranks, page.location.line) == ([1, 2], 9)


@pytest.mark.parametrize(("load", "seconds"), [(WAITING, 600), (TRAINING, None)])
def test_one_rank_waits_for_many_that_are_busy_unless_it_only_coordinates(load, seconds):
    scene = stopped(backend="gloo").queue([0], "barrier").load([1, 2], load)
    scene.stand([1, 2], replace(ITEM, holds_gil=True), cpu_seconds=1)
    assert paged_after(scene)[0] == (seconds and pytest.approx(seconds, abs=5))


def test_a_rank_that_has_raised_and_cannot_exit_is_one_page():
    exiting = ProcessStack(0, 0, (stdlib("threading.py", "_shutdown"),), state="S", sleep="lock")
    scene = waiting_for_rank_1(exiting)
    raised = Event("failure", "python", "exception", "1", fatal=True, exception="ValueError")
    scene.say(replace(raised, reporting_ranks=(1,)))
    assert [(f.code, f.severity) for f in scene.run(3).raised] == [("job_failed", "critical")]


def test_a_receive_that_is_posted_early_makes_no_cycle_while_its_rank_works_or_sleeps():
    for stack, load in ((ITEM, TRAINING), (replace(SLEEP, deadline=300), WAITING)):
        scene = stopped(2).queue([0], "recv", peer=1).queue([1], "barrier")
        scene.stand([0], stack).load([0], load).raises_only("straggler", 6)


@every_backend
def test_all_in_one_collective_pages_in_a_minute_unless_data_moves(setup):
    seconds, page = paged_after(stopped(**setup).queue(range(3), "all_reduce"))
    assert (page.cause, page.ranks) == ("all_waiting", []) and "same `all_reduce`" in page.summary
    assert 600 <= seconds < 610 if "shared" in setup else 55 < seconds < 65


def test_the_records_show_a_hang_where_mig_hides_utilisation():
    scene = waiting_for_rank_1(QUEUE)
    scene.read(scene.all, utilization=None, memory_utilization=None)
    seconds, page = paged_after(scene)
    assert seconds <= 30 and page.ranks == [1]


def test_a_member_on_another_node_blames_nobody_here():
    scene = stopped(2, world_size=4).queue([0, 1], "all_reduce")
    seconds, page = paged_after(scene)
    assert (page.cause, page.ranks) == ("remote_rank", [])
    # Until then that rank may only be evaluating.
    assert seconds >= 595 and [f.code for f in scene.raised] == ["straggler", "collective_hang"]


def test_a_rank_whose_kernel_never_returns_is_the_root():
    page = paged_after(stopped().queue([0, 2], "all_reduce"))[1]
    assert (page.cause, page.ranks, page.location.line) == ("stuck_kernel", [1], 52)


def test_with_no_groups_a_minority_is_not_blamed_and_the_finding_says_why():
    scene = stopped().record(range(3), unrecorded="ring_off", groups=(), version="2.9")
    page = paged_after(scene.stand([1, 2], calling("barrier", 83)))[1]
    assert page.ranks == [] and "TORCH_FR_BUFFER_SIZE=2000" in words(page)
    assert "train.py:83" in page.summary and "train.py:52" in page.summary


def test_the_timeout_keeps_the_mismatch():
    scene = stopped().queue([0, 2], "all_reduce").queue([1], "barrier", location=own("main", 83))
    scene.run(4).say(timeout(0))
    scene.run(0.2).jobs.clear()
    finding = scene.raises_only("collective_stall")
    assert (finding.cause, finding.ranks, finding.location.line) == ("mismatched_calls", [1], 83)


def retrying(now):
    return replace(SLEEP, deadline=now + 0.5)


@pytest.mark.parametrize(
    ("stack", "options", "says", "pages"),
    [
        (replace(SLEEP, deadline=90 + 400), {}, "sleeps for another 6 min", 300),
        (replace(SLEEP, timeout=400), {}, "sleeps for at least another 6 min", 300),
        (retrying, {}, "polls or retries", 300),
        (retrying, {"timeout": 200}, "times out in 3 min", 100),
        (replace(QUEUE, deadline=90 + 400), {}, "a queue", 300),
        (at(torch("utils/file_baton.py", "wait"), own("f", 5), sleep="timer"), {}, "stale", 300),
        (FILE_LOCK, {}, "cache.lock", 300),
        (replace(QUEUE, thread=AwaitedThread(SOCKET.frames, "socket", 0, "likely")), {}, "", 300),
    ],
)
def test_a_pause_is_a_warning_first(stack, options, says, pages):
    scene = waiting_for_rank_1(stack, **options)
    warning = scene.raises_only("straggler", 1)
    assert warning.ranks == [1] and says in warning.summary and "times out in" in warning.summary
    assert paged_after(scene)[0] + WINDOW == pytest.approx(pages, abs=5)


@pytest.mark.parametrize("end", ["joins", "helper_exits"])
def test_the_end_of_a_long_pause_is_no_hang_until_it_has_lasted_itself(end):
    helper = ProcessStack(0, 0, program="simulator", state="R")
    scene = waiting_for_rank_1(SOCKET)
    scene.stand([1], replace(SOCKET, peers=(HELPER,)), children=[helper], child_cpu=1).run(3)
    if end == "joins":
        scene.queue([1], "all_reduce").stand([1], ITEM).load([1], SPINNING)
    else:
        scene.stand([1], replace(SOCKET, peers=(1001,)))
    assert paged_after(scene)[0] > (35 if end == "joins" else 20)


def test_a_sleep_past_the_timeout_pages_at_once():
    assert paged_after(waiting_for_rank_1(replace(SLEEP, deadline=90 + 700)))[0] <= 30


def test_a_logged_stall_is_a_warning_while_its_rank_only_pauses():
    scene = waiting_for_rank_1(retrying).run(2)
    for severity in ("warning",) * 4 + ("critical",):
        scene.say(horovod(1))
        assert scene.run(1.7).finding("collective_stall").severity == severity


@pytest.mark.parametrize(
    ("helper", "cpu", "seconds"),
    [
        (ProcessStack(0, 0, program="simulator", state="R"), 1, 600),
        (ProcessStack(0, 0, program="curl", state="S", sleep="socket", remote=True), 0, 300),
        (ProcessStack(0, 0, program="cat", state="S", sleep="pipe", file="/tmp/fifo"), 0, 22),
        (ProcessStack(0, 0, program="cat", state="S", sleep="pipe", peers=(1001,)), 0, 22),
        (ProcessStack(0, 0, program="simulator", state="T"), 0, 22),
    ],
)
def test_a_wait_on_a_local_socket_is_judged_by_the_process_at_its_other_end(helper, cpu, seconds):
    scene = waiting_for_rank_1(SOCKET)
    scene.stand([1], replace(SOCKET, peers=(HELPER,)), children=[helper], child_cpu=cpu)
    after, page = paged_after(scene)
    assert after == pytest.approx(seconds, abs=6) and page.location.line == 70
    assert f"{helper.program} (PID {HELPER})" in words(page)


def test_a_lock_that_another_users_idle_process_holds_is_no_proof():
    theirs = ProcessStack(0, 0, unread="no_permission", state="S")
    scene = waiting_for_rank_1(FILE_LOCK)
    scene.stand([1], replace(FILE_LOCK, peers=(HELPER,)), children=[theirs])
    assert f"which PID {HELPER} holds" in scene.raises_only("straggler", 9).summary


def test_a_pools_worker_that_runs_only_a_librarys_function_is_not_idle():
    pool = stdlib("concurrent/futures/process.py", "_process_worker")
    worker = ProcessStack(0, 0, (stdlib("ftplib.py", "getline"), pool), state="S", sleep="socket")
    result = at(stdlib("concurrent/futures/_base.py", "result"), own("sync", 4), sleep="lock")
    waiting_for_rank_1(result).stand([1], result, children=[worker]).raises_only("straggler", 9)


def test_a_pools_worker_is_followed_to_its_own_child():
    frames = (stdlib("subprocess.py", "wait"), stdlib("multiprocessing/pool.py", "worker"))
    worker = ProcessStack(0, 0, frames, state="S", sleep="child", peers=(HELPER + 1,))
    program = ProcessStack(0, 0, program="sleep", state="S", sleep="timer", deadline=400)
    result = at(stdlib("concurrent/futures/_base.py", "result"), own("sync", 4), sleep="lock")
    scene = waiting_for_rank_1(result).stand([1], result, children=[worker, program])
    scene.raises_only("straggler", 9)


def test_background_threads_that_meet_in_their_own_groups_are_no_hang():
    def joining(thread, **fields):
        awaited = AwaitedThread(thread.frames, thread.sleep, **fields)
        return at(stdlib("threading.py", "join"), own("main", 9), sleep="lock", thread=awaited)

    scene = stopped(3, (1, 2), (0, 2), backend="gloo").stand([0, 1], joining(SLEEP, deadline=400))
    scene.queue([1, 2], "barrier", group=1).queue([0, 2], "barrier", group=2)
    assert scene.stand([2], joining(calling("barrier", 7))).raises_only("straggler", 9).ranks == [
        0,
        1,
    ]


def test_a_rank_that_has_posted_a_gloo_call_and_computes_on_the_cpu_is_working():
    scene = stopped(2, (0, 1), backend="gloo").queue([1], "barrier")
    scene.queue([0], "all_reduce", group=1).stand([0], ITEM, cpu_seconds=1)
    assert scene.raises_only("straggler", 6).ranks == [0]


def test_a_rank_in_pytorchs_store_waits_for_the_one_that_sleeps():
    scene = idle(stopped().queue([2], "all_reduce"), 0, 1).stand([0], retrying)
    scene.stand([1], at(own("main", 7), sleep="poll", gloo_waits=True))
    assert scene.raises_only("straggler", 6).ranks == [0]


def test_a_lock_that_a_waiting_rank_holds_is_a_deadlock():
    seconds, page = paged_after(waiting_for_rank_1(replace(FILE_LOCK, peers=(1000,))))
    assert seconds <= 30 and page.ranks == [1] and "which rank 0 holds" in page.summary


def test_a_lock_that_a_pausing_rank_holds_leads_to_that_rank():
    scene = idle(stopped().queue([0], "all_reduce"), 1, 2).stand([2], retrying)
    scene.stand([1], replace(FILE_LOCK, peers=(1002,)))
    assert scene.raises_only("straggler", 8).ranks == [2]


def test_a_finished_job_that_uploads_never_pages():
    scene = idle(stopped(world_size=3), 0, 1, 2).stand([0], SOCKET)
    scene.exit(1, 2)
    exits = tuple(Exit(1000 + rank, rank, scene.time, 0) for rank in (1, 2))
    scene.jobs["train"] = replace(scene.jobs["train"], exits=exits)
    scene.stays_quiet(19)
    assert paged_after(scene) == (None, None)


def test_a_blocked_rank_is_not_said_to_do_the_work_of_others_on_its_gpu():
    scene = stopped(2, shared=True).queue([0], "all_reduce").stand([1], QUEUE).load([0], TRAINING)
    assert "PID 1001, is on a GPU that others use" in words(paged_after(scene)[1])


def test_processes_that_share_no_group_are_judged_one_by_one():
    scene = stopped(2).record([0, 1], groups=()).load([1], TRAINING)
    scene.passing = {1}
    finding = idle(scene, 0).stand([0], QUEUE).raises_only("job_stuck", 5)
    assert finding.ranks == [0] and finding.lost_share == 0.5


def test_a_trials_process_that_awaits_its_next_is_not_stuck():
    scene = stopped(2).record([0, 1], groups=()).load([1], TRAINING)
    between = at(stdlib("multiprocessing/queues.py", "get"), own("trials", 8), sleep="pipe")
    idle(scene, 0).stand([0], between).stays_quiet(12)


def test_a_pools_idle_worker_is_not_stuck():
    frames = (
        stdlib("multiprocessing/queues.py", "get"),
        stdlib("multiprocessing/pool.py", "worker"),
    )
    waiting = ProcessStack(0, 0, frames, state="S", sleep="pipe")
    stopped(1).load([0], WAITING).stand([0], waiting).stays_quiet(12)


@pytest.mark.parametrize(
    "load", [SPINNING, replace(TRAINING, util=100, mem_util=0, nvlink=0, pcie=0)]
)
def test_a_kernel_that_does_not_return_is_told_from_a_loop_of_tiny_ones(load):
    finding = stopped(1).load([0], load).raises_only("job_stuck", 5)
    assert (finding.cause, finding.location.line) == ("stuck_kernel", 52)
    in_python = replace(ITEM, holds_gil=True)
    stopped(1).load([0], load).stand([0], *[ITEM] * 9, in_python).stays_quiet(NEVER)


def test_a_notebook_is_stuck_only_while_a_cell_is_deadlocked():
    kernel = Frame("/env/lib/python3.12/site-packages/ipykernel/kernelapp.py", 7, "start")
    cell = Frame("/tmp/ipykernel_1000/123456.py", 3, "<module>")
    scene = stopped(1, on_demand=True).load([0], WAITING)
    scene.stand([0], ProcessStack(0, 0, (kernel,), state="S", sleep="poll")).stays_quiet(30)
    assert scene.asked == 2
    scene.load([0], TRAINING).run(1).load([0], WAITING)
    scene.stand([0], ProcessStack(0, 0, (cell, kernel), state="S", sleep="lock"))
    assert "a cell of the notebook" in scene.raises_only("job_stuck", 5).summary


@pytest.mark.parametrize("seed", range(40))
def test_the_graph_finds_exactly_the_blocked_ranks_however_they_are_spread_over_nodes(seed):
    """Each other rank waits, in a group of its own choosing, for ranks that come before it."""
    chance = random.Random(seed)
    size = chance.randint(2, 24)
    order, blocked = chance.sample(range(size), size), chance.randint(1, max(size // 4, 1))
    groups, calls = {rank: [] for rank in order}, {}
    for at_, rank in enumerate(order[blocked:], blocked):
        before = order[:at_] if at_ == blocked else chance.sample(order[:at_], min(at_, 2))
        for member in (rank, *before):
            members = tuple(sorted((rank, *before)))
            groups[member].append(Group("nccl", f"g{rank}", members, False, 8 + (member == rank)))
        calls[rank] = Collective("nccl", f"g{rank}", 9, "all_reduce", chance.random())
    statuses = [
        RankStatus(
            Worker(rank % 8, rank, ()),
            "in_collective" if rank in calls else "blocked",
            collective=calls.get(rank),
            collectives=(calls[rank],) if rank in calls else (),
            resource=None if rank in calls else Resource("blocked_on_lock", "", "deadlock"),
            stack=LOCK,
            groups=tuple(groups[rank]),
        )
        for rank in range(size)
    ]
    nodes = [tuple(statuses[first : first + 8]) for first in range(0, size, 8)]
    found = analyse([JobReport("job", "ada", size, ranks, True) for ranks in nodes])
    assert (found.root, found.unheard) == ("deadlock", 0)
    assert sorted(rank.rank for rank in found.culprits) == sorted(order[:blocked])


@pytest.mark.parametrize(
    ("call", "stack", "alarms"),
    [
        ("init_process_group", QUEUE, ["collective_hang"]),
        ("init_process_group", retrying, ["straggler"]),
        ("init_process_group", at(own("load", 3), state="D", sleep="flush"), []),
        ("all_reduce", QUEUE, []),
        ("all_reduce", retrying, []),
    ],
)
def test_a_job_with_no_gpu_is_judged_only_in_its_rendezvous(call, stack, alarms):
    workers = tuple(Worker(1000 + rank, rank, (), None, 0.0, 0.0, 0.0) for rank in range(2))
    scene = StackScene(H100, 1).job(workers=workers, had_gpu=False)
    assert scene.stand([0], calling(call, 5)).stand([1], stack).run(4).alarms() == alarms


def test_the_records_show_ranks_on_other_nodes_that_the_launcher_does_not_name():
    scene = stopped(2, launcher="spawn")
    scene.record([0, 1], groups=(Group("nccl", "0", (0, 1, 2, 3), True, 48),))
    assert scene.queue([0, 1], "all_reduce").raises_only("straggler", 6).cause == "remote_rank"
    page = paged_after(scene)[1]
    assert "numbers are unknown" in words(page) and "(2 of 4)" in page.summary
    assert [w.rank for w in scene.diagnosis.jobs[0].job.workers] == [None, None]
