"""What is handed over of a job's calls, and what must not be."""

import pytest

from tests.records.support import Ranks

BACKENDS = pytest.mark.parametrize("backend", ["nccl", "gloo"])


@BACKENDS
def test_a_call_is_a_wait_from_when_it_has_stayed_open_until_it_is_retired(backend):
    ranks = Ranks(2, backend)
    ranks.call(times=3)
    first, _ = (ranks[0].call(retired=False) for _ in range(2))
    assert ranks.calls(0.5) == [[], []]
    assert ranks.calls() == [["0#4 all_reduce"], []]
    ranks[0].retire(first)
    assert ranks.calls() == [["0#5 all_reduce"], []]


def test_unchanged_records_are_equal_though_the_clocks_drift():
    ranks = Ranks(2)
    ranks.call(retired=False)
    first = ranks.poll()
    assert first[0].collectives[0].queued_at == 100
    assert ranks.poll(jitter=0.01) == first


def test_a_rank_that_has_finished_gives_its_side_of_what_another_waits_in():
    ranks = Ranks(2)
    ranks[0].call("broadcast")
    for _ in range(150):
        ranks[0].call()
    ranks[1].call("broadcast", retired=False)
    assert ranks.calls() == [["0#1 broadcast done"], ["0#1 broadcast"]]


def test_the_oldest_open_call_is_found_among_entries_that_were_skipped():
    ranks = Ranks(1)
    ranks.call()
    ranks.poll()
    ranks.call("broadcast", group="1", retired=False)
    ranks.call(times=1000)
    ranks.poll()
    assert ranks.calls() == [["1#1 broadcast"]]


def test_a_first_call_that_the_watchdog_has_not_been_given_is_neither_open_nor_unknown():
    ranks = Ranks(1)
    ranks.call(retired=False)
    ranks[0].set_status(0, -1, -1, "", "")
    assert ranks.calls() == [[]]
    ranks[0].set_status(0, 1, -1)
    assert ranks.calls() == [["0#1 all_reduce"]]


def test_a_receive_stays_open_when_later_calls_complete():
    ranks = Ranks(2)
    ranks[0].call("recv 0<-1", point_to_point=True, peer_sequence=1, sequence=0, retired=False)
    ranks[0].call("send 0->1", point_to_point=True, peer_sequence=2, sequence=0)
    ranks[0].set_status(0, 2, 2)
    assert ranks.calls() == [["0#1 recv 1"], []]


def test_a_last_send_that_the_watchdog_lacks_is_open_as_its_host_may_be_connecting():
    ranks = Ranks(2)
    ranks.call()
    ranks[0].call("send 0->1", point_to_point=True, peer_sequence=1, sequence=1, retired=False)
    ranks[0].set_status(0, 1, 1)
    assert ranks.calls() == [["0#1 send 1"], []]


def test_a_ranks_side_of_a_batch_is_open_while_the_batchs_end_is():
    ranks = Ranks(2)
    for rank, time in zip(ranks, (100, 101), strict=True):
        rank.call("broadcast", retired=False, event=False, time=time)
        rank.call("coalesced", sequence=1, retired=False, time=time, inputs=0)
    assert ranks.calls() == [["0#1 broadcast"]] * 2


def test_a_ring_that_the_job_has_emptied_is_followed():
    ranks = Ranks(1, capacity=10)
    ranks.call(times=13, retired=False)
    assert ranks.calls() == [["0#5 all_reduce"]]
    ranks[0].reset()
    ranks.call("broadcast", retired=False)
    assert ranks.calls() == [["0#14 broadcast"]]


@BACKENDS
@pytest.mark.parametrize(
    ("odd", "kind"),
    [
        ({"sizes": (5,)}, "size"),
        ({"dtype": "Int"}, "type"),
        ({"operation": "broadcast"}, "operation"),
    ],
)
def test_the_first_mismatch_is_kept_when_the_ring_has_lost_it(backend, odd, kind):
    ranks = Ranks(3, backend, capacity=50)
    ranks.call(times=2)
    for _ in range(2):
        ranks[0].call(), ranks[1].call(), ranks[2].call(**odd)
    ranks.poll()
    ranks.call(times=120)
    (one,), (two,), (three,) = (record.collectives for record in ranks.poll())
    assert (one.sequence, one.mismatch(two), one.mismatch(three)) == (3, None, kind)


def test_a_mismatch_that_was_open_is_seen_to_finish():
    ranks = Ranks(2)
    entries = [rank.call(sizes=(size,), retired=False) for size, rank in enumerate(ranks)]
    assert ranks.calls(0.1) == [["0#1 all_reduce"]] * 2
    ranks[0].retire(entries[0]), ranks[1].retire(entries[1])
    assert ranks.calls() == [["0#1 all_reduce done"]] * 2


def test_calls_are_compared_though_one_rank_makes_its_own_polls_later():
    ranks = Ranks(2)
    ranks.call()
    ranks[0].call("broadcast", (8,))
    assert ranks.calls() == ranks.calls() == [[], []]
    ranks[1].call("broadcast", (9,))
    assert ranks.calls() == [["0#2 broadcast done"]] * 2


def test_the_first_mismatch_is_found_among_entries_that_were_skipped():
    ranks = Ranks(2)
    ranks.call(times=5)
    for _ in range(600):
        ranks[0].call(sizes=(4,)), ranks[1].call(sizes=(5,))
    assert ranks.calls() == [["0#6 all_reduce done"]] * 2


def test_a_mismatch_is_found_in_tensors_of_many_dimensions():
    ranks = Ranks(2)
    ranks[0].call(sizes=(1,) * 9), ranks[1].call(sizes=(1,) * 8 + (2,))
    assert all(ranks.calls())


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("all_to_all", (4,)), ("all_to_all", (9,))),
        (("scatter", (4,)), ("scatter", (0,))),
        (("sparse_all_reduce", (4,)), ("sparse_all_reduce", (9,))),
        (("all_reduce", (2, 3)), ("all_reduce", (6,))),
        (("_all_gather_base", (4,)), ("all_gather_into_tensor_coalesced", (4,))),
    ],
)
def test_calls_that_may_differ_are_no_mismatch_and_hide_none(one, other):
    ranks = Ranks(2)
    for _ in range(40):
        ranks[0].call(*one), ranks[1].call(*other)
    assert ranks.calls() == [[], []]
    for _ in range(40):
        ranks[0].call(*one), ranks[1].call(*other)
    ranks[0].call(sizes=(1,)), ranks[1].call(sizes=(2,))
    assert ranks.calls() == [["0#81 all_reduce done"]] * 2


@BACKENDS
def test_a_new_group_is_not_compared_with_the_old_one_of_its_name(backend):
    ranks = Ranks(2, backend)
    ranks.call(times=3)
    ranks.call(group="1", retired=False)
    ranks[0].now += 0.1
    ranks[0].call("broadcast", group_id=2, retired=False)
    records = ranks.poll()
    assert [[(g.name, g.queued) for g in r.groups if g.default] for r in records] == [
        [("0", 1)], [("0", 0)],
    ]  # fmt: skip
    assert ranks.calls() == [["0#1 broadcast"], ["1#1 all_reduce"]]
    ranks[1].call("broadcast", (9,), group_id=2)
    assert ranks.calls() == [["0#1 broadcast"], ["0#1 broadcast done"]]


def test_a_rank_whose_ring_has_lost_the_old_group_is_in_the_new_one():
    ranks = Ranks(2)
    ranks[0].call()
    ranks.call(group_id=1, time=101)
    assert [record.groups[0].queued for record in ranks.poll()] == [1, 1]


def test_groups_of_one_name_with_other_members_are_not_compared():
    ranks = Ranks(4)
    for number, rank in enumerate(ranks):
        rank.set_members({"1": [number % 2, number % 2 + 2]})
        rank.call(group="1", sizes=(number % 2 + 1,))
    assert not any(ranks.calls())
    ranks[0].call(group="1"), ranks[2].call("broadcast", group="1")
    assert ranks.calls() == [["1#2 all_reduce done"], [], ["1#2 broadcast done"], []]


def test_one_name_under_two_backends_is_two_groups():
    ranks = Ranks(2)
    ranks[1] = Ranks(1, "gloo")[0]
    ranks[0].call(), ranks[1].call("broadcast")
    assert not any(ranks.calls())


def test_groups_with_no_name_are_left_out():
    ranks = Ranks(2, "gloo")
    ranks[0].call(group="", group_id=1), ranks[1].call("broadcast", group="", group_id=2)
    assert [(record.groups, record.collectives) for record in ranks.poll()] == [((), ())] * 2


@pytest.mark.parametrize(
    ("backend", "members", "numbers", "one_world"),
    [
        ("nccl", {"0": [0]}, [0, 1, 2], False),
        ("nccl", {"0": [0, 1]}, [None] * 3, False),
        ("nccl", {"0": range(8)}, [0, 0, 1], False),
        ("gloo", {"": [0]}, [0, 1, 2], False),
        ("gloo", {}, [None] * 3, False),
        ("gloo", {"": range(3)}, [None] * 3, True),
        ("nccl", {"0": range(8)}, [None] * 3, True),
    ],
)
def test_only_ranks_of_one_world_are_compared(backend, members, numbers, one_world):
    ranks = Ranks(3, backend)
    ranks.set_members(members)
    ranks.numbers = numbers
    for size, rank in enumerate(ranks):
        rank.call(sizes=(size,))
    assert any(ranks.calls()) == one_world


def test_ranks_are_not_compared_once_one_has_captured_a_graph():
    ranks = Ranks(2)
    ranks.call()
    ranks[0].call("broadcast", sequence=3)
    ranks[1].call("broadcast"), ranks[1].call()
    assert not any(ranks.calls())


@pytest.mark.parametrize(
    ("steps", "passes", "polls"), [(1, 1, 1), (9, 1, 1), (2, 4, 1), (1, 0, 1), (1, 1, 4)]
)
def test_a_rank_that_is_late_once_in_each_step_reads_that_long(steps, passes, polls):
    ranks = Ranks(3)
    for turn in range(1, 6):
        for _ in range(steps):
            ranks[0].call(), ranks[1].call(time=ranks.now + 0.1), ranks[2].call()
            ranks.call(times=5)
        for _ in range(polls - 1):
            ranks.poll(), ranks.call()
        for rank in ranks:
            rank.set_passes(turn * steps * passes)
        records = ranks.poll()
    assert [record.late_seconds for record in records] == [0, 0.1, 0]


def test_one_checkpoint_makes_no_rank_late():
    ranks = Ranks(2)
    for delay in (30, 0, 0, 0, 30):
        ranks[0].call(time=ranks.now + delay), ranks[1].call()
        assert not ranks.poll(40)[0].late_seconds


def test_a_busy_ring_is_read_only_in_part():
    ranks = Ranks(2)
    for _ in range(2):
        ranks[0].heap.bytes_read = 0
        ranks.call(times=1500)
        records = ranks.poll()
    assert records[0].groups[0].queued == 3000
    assert ranks[0].heap.bytes_read < 1.1 * ranks.budget * 512
