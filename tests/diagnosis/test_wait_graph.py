"""What the drawing of a wait says, from 2 ranks to 1,000."""

import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwhy.daemon.outputs.stacks import stacks_json, stacks_text
from gpuwhy.daemon.outputs.wait_graph import wait_graph_json, wait_rows
from gpuwhy.diagnosis.job.folding import MOST_WAITERS, fold, in_order
from gpuwhy.diagnosis.rules.waits.drawing import wait_graph
from gpuwhy.diagnosis.rules.waits.hang import hang_finding
from gpuwhy.model.jobs import Job
from tests.diagnosis.waits import (
    CASES,
    LOCK,
    blocked,
    calling,
    job,
    large,
    rank,
    receiving,
    unrecorded,
)

# Without nodes, lines and sequence numbers, which the first test has.
DRAWN = {
    "chain": """
ROOT Rank 3 is blocked on a lock
└─ Rank 2 waits in `recv` for rank 3
   └─ Rank 1 waits in `recv` for rank 2
      └─ Rank 0 waits in `recv` for rank 1""",
    "long chain": """
ROOT Rank 63 is blocked on a lock
└─ Ranks 0-62 wait in `recv` for rank 63 and for one another""",
    "branches": """
ROOT Rank 1 is blocked on a lock
├─ Rank 0 waits in `all_reduce` of the group of ranks 0, 1 for rank 1
│  └─ Rank 4 waits in `recv` for rank 0
└─ Rank 3 waits in `recv` for rank 1
   └─ Rank 2 waits in `all_gather` of the group of ranks 2, 3 for rank 3""",
    "two roots apart": """
ROOT Rank 1 is blocked on a lock
└─ Ranks 0, 2, 3 wait in `all_reduce` of the group of ranks 0-3 for rank 1
ROOT Rank 5 is blocked on a lock
└─ Ranks 4, 6, 7 wait in `all_reduce` of the group of ranks 4-7 for rank 5""",
    "two roots of one call": """
┌ ROOT Rank 2 has exited
├ ROOT Rank 1 is blocked on a lock
└─ Ranks 0, 3 wait in `all_reduce` of the default group for ranks 1, 2""",
    "cycle": """
A cycle: these wait for one another
┌ ROOT Ranks 0, 1 wait in `all_reduce` of the default group for ranks 2, 3
└ ROOT Ranks 2, 3 wait in `broadcast` of the group of ranks 0-3 for ranks 0, 1""",
    "ring": """
A cycle: these wait for one another
┌ ROOT Rank 0 waits in `recv` for rank 1
├ ROOT Rank 1 waits in `recv` for rank 2
├ ROOT Rank 2 waits in `recv` for rank 0
└─ Rank 3 waits in `recv` for rank 0""",
    "long ring": """
A cycle: these wait for one another
ROOT Ranks 0-999 wait in `recv` for one another""",
    "two cycles": """
A cycle: these wait for one another
┌ ROOT Rank 0 waits in `recv` for rank 1
└ ROOT Rank 1 waits in `recv` for rank 0
These wait for one another too, or for ranks that do
Ranks 2, 3 wait in `recv` for one another""",
    "mismatch": """
A mismatch: different calls in collective of the group of ranks 4-7
┌ ROOT Rank 6 called `barrier`
├ Ranks 4, 5, 7 called `all_reduce`
├─ Rank 2 waits in `recv` for rank 6
└─ Ranks 0, 1, 3 wait in `recv` for ranks 4, 5, 7""",
    "sizes": """
A mismatch: different sizes in collective of the default group
┌ ROOT Rank 0 passed 4,000 values to `all_gather`
└ ROOT Rank 1 passed 3,000 values to `all_gather`""",
    "all joined": """
No rank is missing here
Ranks 0-3 wait in `all_reduce` of the default group""",
    "elsewhere": """
The wait leads to ranks that were not heard from
Ranks 4-15 were not heard from
└─ Ranks 0-3 wait in `all_reduce` of the default group for some of ranks 4-15""",
    "root here, and more elsewhere": """
ROOT Rank 1 is blocked on a lock
└─ Ranks 0, 2, 3 wait in `all_reduce` of the default group for rank 1
Ranks 4-15 were not heard from""",
    "no groups": """
LIKELY ROOT Rank 1 is blocked on a lock
└─ Ranks 0, 2, 3 wait, probably for rank 1
Where it says probably, PyTorch's records do not show who shares a group or a call""",
    "no groups or root": """
Whom these wait for is unknown, so none is blamed
┌ Rank 0 waits
└ Ranks 1, 2 wait in `barrier`""",
    "lock": """
ROOT Rank 2 is blocked on a lock
├─ Rank 1 waits on a lock for rank 2
└─ Rank 0 waits in `all_reduce` of the default group for ranks 1, 2""",
    "bystander": """
ROOT Rank 1 is blocked on a lock
└─ Rank 0 waits in `all_reduce` of the group of ranks 0, 1 for rank 1
Rank 2 has no known part in the wait""",
}


def rows(graph):
    return [row.first + row.text for row in wait_rows(wait_graph_json(graph))]


def test_a_thousand_ranks_are_four_boxes_with_their_nodes_groups_and_calls():
    assert rows(wait_graph(large(125))) == [
        "ROOT Rank 499 on gpu62 (data.py:88) is blocked on a lock",
        "└─ Ranks 496-498, 500-503 on gpu62 (stage2.py:10) wait in `all_reduce` number 101 of the "
        "group of ranks 496-503 for rank 499",
        "   └─ 32 ranks (96-103, 296-303, …) on 4 nodes wait in `recv` for ranks 496-503 and for "
        "one another",
        "      └─ 960 ranks (0-95, 104-295, …) on 120 nodes wait in `all_reduce` number 101 of 40 "
        "groups of 25 ranks for 40 ranks (96-103, 296-303, …)",
    ]


@pytest.mark.parametrize("case", DRAWN)
def test_each_kind_of_wait_reads_rightly(case):
    text = "\n".join(rows(wait_graph(CASES[case]())))
    assert re.sub(r" on [^(\n]* \(train.py:\d+\)| number 49", "", text) == DRAWN[case].lstrip()


def test_a_silent_node_is_the_root_and_ranks_that_are_only_unheard_are_not():
    found = large(10, silent=True)
    assert rows(wait_graph(found, dict.fromkeys(range(40, 48), "gpu5")))[0] == (
        "ROOT Ranks 40-47 on gpu5 have gone silent"
    )
    assert "ROOT" not in "".join(rows(wait_graph(found)))


def test_no_rank_is_marked_where_the_host_explains_the_hang():
    found = job(*unrecorded([0], "recv"), *unrecorded([1, 2], "barrier"))
    assert "ROOT Rank 0" in rows(hang_finding(found, 0).wait_graph)[0]
    assert "ROOT" not in "".join(rows(hang_finding(found, 0, ["iommu"]).wait_graph))


def test_ranks_that_all_stand_with_none_waiting_have_no_graph():
    assert wait_graph(job(blocked(0), blocked(1))) is None


def test_a_thousand_roots_and_calls_that_all_differ_stay_a_small_drawing():
    ranks = [blocked(n, replace(LOCK, phrase=f"waits for /data/{n}"), n) for n in range(500)]
    for n in range(500):
        ranks += calling([500 + n], f"call{n}", (n, 500 + n), str(n + 1))
    graph = wait_graph(job(*ranks))
    assert len(json.dumps(wait_graph_json(graph))) < 2000
    assert sum(box.count for tree in graph.trees for box in (*tree.heads, *tree.waiters)) == 1000


@st.composite
def jobs(draw):
    size, ranks = draw(st.integers(2, 14)), []
    numbers = st.integers(0, size - 1)
    groups = [range(size), range(0, size, 2), range(1, size, 2), range(size // 2), ()]
    for n in range(size):
        name = draw(st.integers(0, len(groups) - 1))
        operation = draw(st.sampled_from(["all_reduce"] * 5 + ["barrier"]))
        choices = [
            [],
            [blocked(n, line=n)],
            [blocked(n, replace(LOCK, holder=1000 + draw(numbers)))],
            [rank(n, draw(st.sampled_from(["exited", "unknown", "computing"])), 1)],
            unrecorded([n]),
            [receiving(n, draw(numbers))],
            [receiving(n, (n + 1) % size), rank(n, "exited", 1)],  # of an earlier launch
            *[calling([n], operation, groups[name], str(name))] * 4,
        ]
        ranks += draw(st.sampled_from(choices[draw(st.sampled_from([0, 0, 5, 7])) :]))
    return job(*ranks or [blocked(0)], size=size)


@given(jobs())
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
def test_any_wait_has_each_rank_once_and_marks_only_culprits(found):
    if not (graph := wait_graph(found)):
        return
    trees, apart, _ = fold(found)
    waiters = [one for tree in trees for one, _ in in_order(tree.waiters)]
    heads = [head for tree in trees for head in tree.heads]
    drawn = [*apart, *(rank for one in (*heads, *waiters) for rank in one.ranks)]
    assert len(drawn) == len(found.ranks) and set(drawn) == set(found.ranks)
    assert len(waiters) <= MOST_WAITERS
    marks = [box.mark for tree in graph.trees for box in tree.heads]
    assert any(marks) == bool(found.culprits)
    for head, mark in zip(heads, marks, strict=True):
        assert not mark or set(head.ranks) & set(found.culprits)
    for above in (*heads, *waiters):
        assert all(one.awaited & set(above.members) for one in above.waiters)


def test_stacks_draws_it_above_the_stacks(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    report = stacks_json(Job("train", "ada", "torchrun", ()), CASES["branches"]())
    assert stacks_text(report).splitlines()[1:7] == [
        "  Who waits for whom:",
        "    ROOT Rank 1 on gpu0 (train.py:88) is blocked on a lock",
        "    ├─ Rank 0 on gpu0 (train.py:50) waits in `all_reduce`",
        "    │  │ number 49 of the group of ranks 0, 1 for rank 1",
        "    │  └─ Rank 4 on gpu1 (train.py:20) waits in `recv` for",
        "    │       rank 0",
    ]
    del report["wait_graph"]  # as from an older hub
    assert "By PyTorch's records, rank 0 waits in" in stacks_text(report)
