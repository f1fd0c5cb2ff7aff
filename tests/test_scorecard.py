"""The scorecard's judge must be able to say no."""

import pytest

from benchmarks.scorecard import own_output
from benchmarks.scorecard.cases import CASES
from benchmarks.scorecard.score import Observation, fault_row, healthy_row, holds, scorecard

LOADER = CASES["loader"]


def finding(code="collective_hang", ranks=(1,), line=38, severity="critical"):
    location = line and {"file": "/home/ada/train.py", "line": line}
    named = {"id": "a1", "code": code}
    return named | {"severity": severity, "ranks": list(ranks), "location": location}


def observed(case, *sightings):
    seen = Observation(case, "a GPU", window=30, timeout=60, line=38, watched=210)
    for after, one in sightings:
        seen.note(after, [one], 0)
    return seen


@pytest.mark.parametrize(
    ("sightings", "cells", "right"),
    [
        ([(25, finding()), (26, finding())], ("right", "right", "25"), True),
        ([(25, finding(line=None)), (40, finding())], ("right", "right", "40"), True),
        ([(25, finding(line=None))], ("right", "**none**", "25"), False),
        ([(25, finding(line=39))], ("right", "**wrong**", "25"), False),
        ([(25, finding(ranks=[0]))], ("**wrong**", "right", "25"), False),
        ([(20, finding(ranks=[0])), (25, finding())], ("right", "right", "25"), False),
        ([(25, finding()), (26, finding("job_idle"))], ("right", "right", "25"), False),
        ([(-3, finding())], ("", "", "over 210"), False),
        ([], ("", "", "over 210"), False),
    ],
)
def test_a_fault_is_right_only_with_its_rank_and_line_and_nothing_untrue(sightings, cells, right):
    seen = observed("loader", *sightings)
    row = fault_row(LOADER, seen)
    assert (row[2:5], holds(seen)) == (cells, right)
    assert ("**" in "".join(row)) != right


def test_a_healthy_job_may_get_a_true_warning_but_never_a_page():
    warned = observed("ok_evaluation", (9, finding("straggler", severity="warning")))
    paged = observed("ok_evaluation", (9, finding("straggler")))
    other = observed("ok_ddp", (9, finding("straggler", severity="warning")))
    assert [holds(seen) for seen in (warned, paged, other)] == [True, False, False]
    assert "false alarm" in healthy_row(CASES["ok_ddp"], other)[1]
    totals = scorecard([warned, other, observed("loader")]).splitlines()[-1]
    assert (
        totals == "Faults seen: 0 of 1; wholly right: 0. Healthy jobs with no false alarm: 1 of 2."
    )


def test_a_false_alarm_before_the_cue_does_not_hide_its_twin_after_it():
    seen = observed("ok_pause", (-9, finding()), (-8, finding()), (7, finding() | {"id": "b2"}))
    assert [one["after"] for one in seen.sightings] == [-9, 7]


def test_every_fault_in_the_jobs_own_code_has_a_marked_line():
    unmarked = {name for name, case in CASES.items() if case.codes and not case.line()}
    assert unmarked == {"stopped", "killed", "lone_killed", "uneven", "nan", "neighbour"}


def test_the_jobs_own_output_gets_credit_for_what_it_says():
    text = '[rank2]:   File "/a/train.py", line 38, in f\n[rank2]: KeyError: 1\n'
    assert own_output.so_far(text, 38) == "`KeyError` on rank 2, the line"
    assert own_output.so_far(text, 3) == "`KeyError` on rank 2"
    assert own_output.so_far("step 9/100 | loss 0.1\n", 38) == "nothing"
    assert own_output.at_timeout(text, 38) is None


@pytest.mark.parametrize(
    ("printed", "said"),
    [
        ("missing ranks: {1, 2}\nexpected ranks: {0, 1, 2, 3}\n", "blames ranks 1, 2"),
        (
            "error msg: Culprit rank 1; Error type\nf at /a/train.py:38\n",
            "blames rank 1; has the line",
        ),
        ("tabulate is not installed. Proceeding without it.\n", "blames no rank"),
        ("Traceback (most recent call last):\nKeyError: ('0', 2)\n", "crashes"),
    ],
)
def test_so_does_the_flight_recorders_analyser(printed, said):
    assert own_output.by_analyser(printed, 38) == said
