import json

import pytest

from gpuwhy.collectors.log_formats.custom import MAX_RANGE, check_pattern
from gpuwhy.model.events import UserPattern
from tests.log_formats.support import incidents, new_parser, parse

WAITING = UserPattern(
    "ring", "stall", "still waiting", r"worker (?P<rank>\d+) .* for (?P<missing_ranks>[\d, -]+)"
)


def read(text, *patterns):
    return parse(text, parser=new_parser(patterns=patterns))


def test_captures():
    (event,) = read("ok\n\x1b[31mworker 2\x1b[0m still waiting for 7, 3-5\n", WAITING)
    assert (event.kind, event.library, event.detail, event.line) == ("stall", "custom", "ring", 2)
    assert (event.reporting_ranks, event.missing_ranks) == ((2,), (3, 4, 5, 7))


def test_the_regex_must_match_too():
    parser = new_parser(patterns=[WAITING])
    assert parse("still waiting\n", parser=parser) == []
    assert parser.ordinary_bytes == 14


def test_a_literal_alone_and_each_line_is_an_incident():
    events = read("[rank4]: loss is NaN\n" * 2, UserPattern("nan", "error", "loss is NaN"))
    assert [event.reporting_ranks for event in events] == [(4,), (4,)]
    assert len(incidents(events)) == 2


def test_text_that_json_escapes():
    record = json.dumps({"log": 'shard "é" is gone\n', "stream": "stderr"})
    assert len(read(record, UserPattern("gone", "error", '"é" is gone'))) == 1


def test_a_catastrophic_regex_ends():
    assert read("halt" + "a" * 50000 + "!", UserPattern("x", "error", "halt", r"(a+)+$")) == []


def test_a_huge_range_is_cut():
    (event,) = read("worker 2 still waiting for 0-9999999", WAITING)
    assert len(event.missing_ranks) == MAX_RANGE


@pytest.mark.parametrize(
    ("contains", "regex", "reason"),
    [
        ("a", None, "at least 4"),
        ("two\nlines", None, "one line"),
        ("halt", "(", "not valid"),
        ("halt", r"(?<=a)b", "look-around"),
        ("halt", r"(?P<ranks>\d+)", "captures 'ranks'"),
        ("halt", "a" * 1001, "1000 characters"),
        ("halt", "(a{1000}){1000}", "not valid"),
        ("halt", "\ud800", "Unicode"),
    ],
    ids=range(8),
)
def test_refusal(contains, regex, reason):
    with pytest.raises(ValueError, match=reason):
        check_pattern(UserPattern("x", "stall", contains, regex))
