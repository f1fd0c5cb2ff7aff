"""Memory that is laid out otherwise, changes while it is read, or is made to do harm."""

import random
from dataclasses import replace

import pytest

from gpuwhy.collectors.torch.layouts import LAYOUTS
from tests.fuzz import targets
from tests.records.support import BASE, Ranks, words

NEWEST = LAYOUTS["2.14"]


def used(**options):
    ranks = Ranks(1, **options)
    ranks.call(times=3)
    ranks.call(retired=False)
    ranks[0].set_passes(7)
    return ranks


@pytest.mark.parametrize("version", ["3.1.0", "2.10.0a0+145a3a7bda.nv25.10", "2.15.0.dev1", ""])
@pytest.mark.parametrize("layout", [NEWEST, LAYOUTS["2.9"]])
def test_another_build_is_read_by_the_layout_that_it_proves(version, layout):
    assert used(version=version, layout=layout).calls() == [["0#4 all_reduce"]]


def test_a_ring_with_nothing_retired_proves_no_layout():
    ranks = Ranks(1, version="3.1.0", layout=NEWEST)
    ranks.call(times=3, retired=False)
    assert ranks.poll()[0].unrecorded == "unknown_layout"


@pytest.mark.parametrize("version", ["2.14.0", "3.1.0"])
@pytest.mark.parametrize(
    "moved",
    [
        {"entry_size": 520},
        {"entries": 56},
        {"time": 208},
        {"operation": 320},
        {"sizes": 368},
        {"input_types": 312},
    ],
)
def test_an_unknown_layout_gives_only_the_backward_passes(version, moved):
    (record,) = used(version=version, layout=replace(NEWEST, **moved)).poll()
    assert (record.unrecorded, record.backward_passes) == ("unknown_layout", 7)
    assert record.groups == record.collectives == ()


def test_a_ring_that_is_off_gives_the_backward_passes():
    ranks = used()
    ranks[0].heap.write(ranks[0].recorder, b"\0")
    (record,) = ranks.poll()
    assert (record.unrecorded, record.backward_passes, record.version) == ("ring_off", 7, "2.11")


def test_a_torn_ring_is_unknown_until_it_is_whole():
    ranks = used()
    ranks.poll()
    entry = ranks[0].call()
    ranks[0].heap.write(entry, words(99))
    assert ranks.poll()[0].unrecorded == "torn"
    ranks[0].heap.write(entry, words(4))
    assert ranks.calls() == [["0#4 all_reduce"]]


def test_entries_that_are_written_over_during_a_read_are_left_out():
    ranks = used(capacity=10)
    ranks.poll()
    recorder = ranks[0].torch.histories["nccl"].recorder
    ranks.call(times=8)
    assert [row[0] for row in recorder.rows(recorder.ids)] == [3]


@pytest.mark.parametrize("seed", range(3))
def test_ranks_that_write_over_their_rings_while_they_are_read_never_disagree(seed):
    ranks, chance = Ranks(2, capacity=40), random.Random(seed)

    def go_on():
        if chance.random() < 0.1:
            ranks.call(sizes=(chance.randrange(9),), times=chance.randrange(1, 6))

    ranks.call()
    for rank in ranks:
        rank.heap.before_read = go_on
    records = [record for _ in range(30) for record in ranks.poll()]
    assert not any(record.collectives for record in records)
    assert sum(not record.unrecorded for record in records) > 50


def test_names_are_short_printable_and_distinct():
    ranks = Ranks(1)
    for number, name in enumerate([b"\x1b[2J\xff", b"\x1b[2J\xfe", b"a" * 999, b"a" * 998]):
        ranks.call(group=name, group_id=number)
    names = {group.name for group in ranks.poll()[0].groups}
    assert len(names) == 4 and all(name.isprintable() and len(name) < 100 for name in names)


def test_a_map_that_leads_back_to_itself_ends():
    (rank,) = ranks = used()
    node = BASE + len(rank.heap.data) + 8
    rank.heap.add(bytes(8) + words(0, 0, node, node) + words(BASE, 1, 0, 0) * 3)
    rank.heap.write(rank.recorder + rank.layout.members + 16, words(node))
    assert ranks.poll()[0].unrecorded == "unknown_layout"


def test_ever_new_groups_with_many_members_take_a_bounded_read():
    (rank,) = ranks = used()
    rank.set_members({"big": range(30_000)})
    for poll in range(3):
        rank.heap.bytes_read = 0
        for number in range(200):
            rank.call(group="big", group_id=1 + 200 * poll + number)
        ranks.poll()
    assert rank.heap.bytes_read < 5 << 20
    assert sum(len(group.members) for group in rank.torch.histories["nccl"].current) < 100_000


@pytest.mark.parametrize("seed", range(4))
def test_damaged_memory_never_breaks_a_promise(seed):
    chance = random.Random(seed)
    for _ in range(60):
        targets.records(chance.randbytes(chance.randrange(2, 120)))
