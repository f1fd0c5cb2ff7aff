"""The bytes that a rank passes to collectives, from made-up rings."""

from random import Random

import pytest

from tests.records.support import Ranks, captured

MEGA = 10**6


class Trainer:
    """Two ranks, of which the one that is measured makes calls."""

    def __init__(self, backend="nccl", ranks=2, **options):
        self.ranks = Ranks(1, backend, **options)
        self.ranks.set_members({"0": range(ranks)})
        self.rank, self.random = self.ranks[0], Random(1)

    def wait(self, seconds):
        self.rank.now += seconds * self.random.uniform(0.9, 1.1)

    def calls(self, sizes, seconds, operation="all_reduce", **options):
        for size in sizes:
            self.wait(seconds / len(sizes))
            self.rank.call(operation, (size,), **options)

    def traffic(self):
        self.ranks.now = self.rank.now
        return self.ranks.poll(0.01, profiled=True)[0].traffic


@pytest.mark.parametrize("seed", range(24))
def test_a_round_is_exact_whatever_the_buckets_the_pace_and_the_moment(seed):
    random, job = Random(seed), Trainer()
    count, seconds = random.choice([1, 2, 5, 30]), random.choice([0.02, 0.5, 7, 90])
    buckets = [MEGA if seed % 2 else random.randrange(MEGA, 9 * MEGA) for _ in range(count)]
    job.calls([50 * MEGA], 1, "broadcast")
    for step in range(random.randrange(6, 90)):
        job.wait(seconds / 2)
        job.calls(buckets, seconds / 2)
        job.calls([1] * (step % 7 == 0), 0)
    job.wait(seconds / 2)
    job.calls(buckets[: random.randrange(count)], seconds / 4)
    found = job.traffic()
    assert found.repeats and found.passed_bytes == pytest.approx(4 * sum(buckets), rel=1e-5)
    assert found.seconds == pytest.approx(seconds, rel=0.15)
    assert (found.operation, found.dtype, found.group_size) == ("all_reduce", "float32", 2)


def test_a_checkpoint_between_steps_changes_no_round():
    job = Trainer()
    for step in range(40):
        job.calls([MEGA], 20 if step == 33 else 0.2)
    found = job.traffic()
    assert (found.passed_bytes, found.seconds) == (4 * MEGA, pytest.approx(0.2, rel=0.1))


def test_fsdp_gathers_shards_and_scatters_whole_gradients():
    job = Trainer(ranks=8)
    for _ in range(30):
        job.calls([2 * MEGA] + [MEGA] * 24, 1, "_all_gather_base", dtype="BFloat16")
        for _ in range(24):
            job.calls([MEGA], 0.04, "_all_gather_base", dtype="BFloat16")
            job.calls([8 * MEGA], 0.04, "_reduce_scatter_base")
    found = job.traffic()
    assert found.passed_bytes == (50 * 2 + 24 * 32) * MEGA
    assert found.sent_bytes == (50 * 2 * 7 + 24 * 28) * MEGA
    assert (found.operation, found.dtype) == ("all_gather", "bfloat16")


def test_a_coalesced_call_counts_all_its_tensors_and_a_receive_nothing():
    job = Trainer()
    for _ in range(9):
        job.calls([MEGA], 0.1, "allreduce_coalesced", inputs=70)
        job.calls([MEGA], 0.1, "send 0->1", point_to_point=True)
        job.calls([MEGA], 0.1, "recv 0<-1", point_to_point=True)
    assert job.traffic().passed_bytes == 71 * 4 * MEGA


def test_sizes_that_never_repeat_give_a_mean():
    job = Trainer()
    for _ in range(300):
        job.calls([job.random.randrange(MEGA, 3 * MEGA)] * 4, 0.1, "all_to_all")
    found = job.traffic()
    assert not found.repeats
    assert found.passed_bytes / found.seconds == pytest.approx(32 * MEGA / 0.1, rel=0.05)


def test_a_ring_that_turns_over_within_a_step_says_how_little_it_spans():
    job = Trainer(capacity=100)
    job.calls([MEGA] * 300, 3)
    assert job.traffic().span == pytest.approx(1, abs=0.1)


def test_calls_of_long_ago_are_no_traffic():
    job = Trainer()
    job.calls([MEGA] * 9, 1, "broadcast")
    job.wait(600)
    assert job.traffic() is None


def test_it_is_measured_only_for_a_profile_and_for_one_rank_and_then_kept():
    ranks = captured("skipped")
    ranks.now = 11
    assert not any(record.traffic for record in ranks.poll())
    first = [record.traffic for record in ranks.poll(profiled=True)]
    assert first[0].operation == "all_reduce" and first[1:] == [None, None]
    assert ranks.poll()[0].traffic is first[0]
