"""Logs that are huge, cut short, or made to confuse."""

import dataclasses
import random
import tracemalloc

import pytest

from gpuwhy.collectors.log_formats.lines import MAX_LINE
from gpuwhy.collectors.log_formats.reader import MAX_ANCHORS, PASSES
from tests.log_formats.support import (
    EXPECTED,
    case,
    horovod_stall,
    new_parser,
    parse,
    verdict,
    watchdog,
)


def test_the_anchors_fit_the_simd_search():
    assert len(PASSES) <= 3
    for search in PASSES:
        assert len(search.anchors) <= MAX_ANCHORS
        assert min(map(len, search.anchors)) >= 4


@pytest.mark.parametrize(
    ("unit", "overlong"),
    [
        (b"\xff\x00x", 1),
        (b"Timed out ", 1),
        (b"Timed out waiting for nothing in particular, on this line or on the next one\n", 0),
        (b"2025-03-04T09:00:12.7Z stderr P " + b"x" * 16000 + b"\n", 0),
        (b'{"log":"' + b"x" * 16000 + b'","stream":"stderr","time":""}\n', 0),
    ],
    ids=["binary", "anchors", "near-misses", "cri-pieces", "docker-pieces"],
)
def test_memory_stays_flat_and_the_next_warning_is_read(unit, overlong):
    parser, block = new_parser(), unit * (2**20 // len(unit))
    tracemalloc.start()
    try:
        for _ in range(8):
            assert parser.feed(block) == []
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * 2**20
    assert verdict(parser.feed(b"\n" + horovod_stall(7).encode()))["missing_ranks"] == [7]
    assert parser.overlong_lines == overlong


def test_both_ends_of_an_overlong_line_are_read():
    line = watchdog(0).rstrip() + "." * 3 * MAX_LINE + watchdog(1)
    assert verdict(parse(line))["reporting_ranks"] == [0, 1]


def test_a_message_among_near_misses_is_read():
    misses = "Missing ranks: none. Timed out waiting, they said\r\n" * 500
    for message in (watchdog(3), watchdog(3).replace("Watchdog c", "Watchdog c\x1b[0m")):
        assert verdict(parse(misses + message + misses))["reporting_ranks"] == [3]


def test_held_bytes_reach_back_to_the_start_of_a_message():
    first, between, last = case("pt_wrap_cri_partial").splitlines(keepends=True)
    parser = new_parser()
    parser.feed(b"step 1\n" + first + between + last[:20])
    assert parser.held_bytes == len(first + between) + 20
    assert len(parser.feed(last[20:])) == 1
    assert parser.held_bytes == 0


@pytest.mark.parametrize("pause", [30, 90, 100])
def test_a_writer_may_pause_in_the_middle_of_a_line(pause):
    parser, data = new_parser(), watchdog(3).encode()
    events = parser.feed(data[:pause]) + parser.finish() + parser.finish()
    assert parser.held_bytes == 0
    events += parser.feed(data[pause:])
    assert events == parse(data)


def test_a_flushed_message_is_not_read_again():
    parser = new_parser()
    parser.feed(watchdog(3).rstrip().encode())
    assert len(parser.finish()) == 1
    assert parser.feed(b"\n") + parser.finish() == []


def test_a_flushed_line_is_progress_once():
    parser = new_parser()
    for piece in (b"epoch 1", b" ...", b" done\n"):
        parser.feed(piece)
        parser.finish()
    assert parser.ordinary_bytes == len("epoch 1 ... done\n")


def test_only_a_failure_holds_text_from_the_log():
    rng = random.Random(1)
    for name in EXPECTED:
        data = case(name)[-3000:]
        for _ in range(10):
            at = rng.randrange(len(data))
            events = parse(data[:at] + b"SECRET" + data[at:])
            bare = {
                "message": "",
                "subject": "",
                "exception": "",
                "raised_as": "",
                "location": None,
            }
            events = [dataclasses.replace(e, **bare) if e.kind == "failure" else e for e in events]
            assert "SECRET" not in str([dataclasses.astuple(event) for event in events])
    assert parse(watchdog(0).replace("ALLREDUCE", "SECRET"))[0].operation == ""


@pytest.mark.parametrize(
    "line",
    [
        '{"a":' * 10000 + "Timed out ",
        '{"log":"\\ud800 NCCL WARN \\udfff\\n","stream":[],"time":7}',
        "x [missing ranks: " + "9" * 5000 + "]",
        "NVRM: Xid (PCI:0000:4b:00): ٤٨,",
    ],
    ids=["nesting", "surrogates", "digits", "arabic-digits"],
)
def test_malformed_lines_give_nothing(line):
    assert parse(line) == []
