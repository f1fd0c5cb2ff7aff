"""The entries that real NCCL jobs left in their recorders."""

from typing import get_args

import pytest

from gpuwhy.diagnosis.sources import unrecorded_remedy
from gpuwhy.model.collectives import TorchRecords, Unrecorded
from tests.records.support import captured


# DDP with join(), FSDP and objects; sends, batches, uneven calls and the coalescing manager;
# a second init_process_group; a replayed CUDA graph.
@pytest.mark.parametrize("name", ["training", "exchanges", "reinit", "graphs"])
def test_a_healthy_job_has_nothing_open_and_no_mismatch(name):
    assert not any(captured(name).calls())


def test_a_captured_collective_is_not_open_while_later_ones_run():
    ranks = captured("graphs")
    ranks[0].call(sequence=5, retired=False)
    ranks[0].call(sequence=6)
    assert "0#4 all_gather" not in ranks.calls()[0]


def test_a_skipped_backward_pass_shows_both_calls():
    assert captured("skipped").calls() == [["0#9 all_reduce"], ["0#9 barrier"], ["0#9 all_reduce"]]


def test_unequal_sizes_are_kept_though_the_job_went_on():
    records = captured("sizes").poll()
    calls = [call for record in records for call in record.collectives]
    assert [(call.values, call.open) for call in calls] == [
        (400_000, False), (400_000, False), (300_000, False),
    ]  # fmt: skip
    assert calls[0].mismatch(calls[2]) == "size"
    assert (calls[0].operation, calls[0].dtype, calls[0].timeout) == ("all_gather", "float32", 600)


def test_a_pipeline_waits_through_its_groups():
    assert captured("pipeline").calls() == [
        ["1#2 all_reduce"], [], ["2#2 all_reduce"], ["0#2 recv 1", "2#2 all_reduce"],
    ]  # fmt: skip


def test_groups_have_their_members_and_count_only_collectives():
    groups = captured("pipeline").poll()[3].groups
    assert [(group.name, group.members, group.default, group.queued) for group in groups] == [
        ("0", (0, 1, 2, 3), True, 0), ("2", (2, 3), False, 2),
    ]  # fmt: skip


def test_batches_are_open_as_their_calls_and_name_global_ranks():
    """Rank 0 alone gathers unequal tensors, and rank 1 alone exchanges in group [1, 2]."""
    ranks = captured("batch_hang")
    assert ranks.calls() == [["0#2 all_gather"], ["1#2 send 2", "1#2 recv 2"], []]
    assert all(call.batched for record in ranks.poll() for call in record.collectives)


def test_with_blocking_waits_nothing_is_known_to_be_open():
    assert [record.unrecorded for record in captured("blocking").poll()] == ["blocking_wait"] * 2


@pytest.mark.parametrize("reason", [reason for reason in get_args(Unrecorded) if reason])
def test_every_reason_for_having_no_records_has_a_remedy(reason):
    assert unrecorded_remedy([TorchRecords(1, "2.11", unrecorded=reason)])
