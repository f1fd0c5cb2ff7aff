"""The trend, over seeded shapes of use with noise."""

import json

import pytest

from gpuwhy.decoding import encode
from gpuwhy.diagnosis.history.trend import extended
from gpuwhy.model.memory import Level, RankMemory, Trend
from tests.memory import shapes
from tests.memory.shapes import HARMLESS, LEAK_AT_FIRST, LEAKS, MINUTE, play

SEEDS = range(6)


@pytest.mark.parametrize("shape", HARMLESS)
def test_a_look_alike_gives_no_warning(shape):
    assert [play(shape, seed, 2).warnings for seed in SEEDS] == [[]] * len(SEEDS)


@pytest.mark.parametrize("shape", LEAK_AT_FIRST)
def test_what_passes_for_a_leak_at_first_warns_once_at_most_and_clears(shape):
    for outcome in (play(shape, seed, 3) for seed in SEEDS):
        assert len(outcome.warnings) <= 1
        assert not outcome.standing


@pytest.mark.parametrize("shape", LEAKS)
def test_a_leak_is_told_in_time_and_stands_to_the_end(shape):
    for warnings, standing, died in (play(shape, seed, 24) for seed in SEEDS):
        # A long first tooth can't be told from a leak, and gives a warning of its own.
        assert len(warnings) == 1 or (shape is shapes.rising_floor and len(warnings) == 2)
        at, said = warnings[-1]
        assert standing and died - at > 8 * MINUTE
        assert 0.5 < said / (died - at) < 1.5 or shape is shapes.leak_that_slows


def test_the_history_stops_growing():
    trend, sizes = Trend(), []
    level = Level(2**40, 2**40, 2**40, tuple(RankMemory(10**6, 2**36, 2**36) for _ in range(8)))
    for minute in range(1, 8001):
        trend = extended(trend, 1e6 + 60 * minute, level, 30)
        if minute % 4000 == 0:
            sizes.append(len(json.dumps(encode(trend))))
    assert sizes[0] == sizes[1] < 24 << 10
