"""A finding as doctor, scan and replay print it."""

from dataclasses import replace

import pytest

from gpuwhy.daemon.outputs.terminal import format_finding
from gpuwhy.model.stacks import Frame, StackGroup
from tests.demo.support import play, states


@pytest.fixture(scope="module")
def hang():
    *_, last = states(play("loader", 4))
    return last.diagnosis.findings[0]


@pytest.mark.parametrize("columns", range(40, 100, 7))
def test_a_command_is_never_broken_across_lines(hang, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    text = format_finding(replace(hang, cause="rank_exited"), colour=False)
    assert "`sudo dmesg -T | grep -i 'killed process'`" in text


def test_it_gives_the_blame_the_whole_path_and_a_line_for_each_stack(hang, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    lines = format_finding(hang, colour=False).splitlines()
    at = lines.index("  Line: /home/demo/project/data.py:88 __getitem__")
    assert lines[0].endswith("blame: job")
    assert [line.partition(": ")[2] for line in lines[at + 2 : at + 5]] == [
        "> data.py:88 __getitem__ ← fetch.py:52 fetch",
        "selectors.py:415 select ← … ← train.py:52 train_epoch",
        "graph.py:824 _engine_run_backward ← … ← train.py:57 train_epoch",
    ]
    assert lines[at + 4].startswith("    ranks 0-2, 4-7, waiting") and "Why:" in lines[at + 5]


def test_many_deep_stacks_stay_short_and_stay_text(hang):
    frame = Frame("/a/\x1b[2J{0}.py", 1, "f\nCRITICAL")
    stacks = tuple(StackGroup((), (pid,), False, (frame,) * 32) for pid in range(8))
    text = format_finding(replace(hang, evidence=(), location=frame, stacks=stacks), colour=False)
    assert "\x1b" not in text and "\nCRITICAL" not in text
    assert "and 5 more" in text and len(text.splitlines()) < 20


def test_a_loader_workers_stack_is_not_given_as_its_ranks_own(hang):
    text = format_finding(hang, colour=False)
    assert text.count("    a child of rank ") == 1 and "\n    rank " in text
