"""Samples are folded into few short stacks, and profiles are taken in turn."""

import random
from collections import Counter

import pytest

from gpuwhy.collectors.protocol import Context
from gpuwhy.collectors.stacks import collector
from gpuwhy.collectors.stacks.activity import Activity
from gpuwhy.collectors.stacks.folding import folded, trimmed, untorn, with_activities, with_torn
from gpuwhy.model.findings import Diagnosis
from gpuwhy.model.jobs import Job, Worker
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import Frame, ProcessStack, StackRequest, own_frame

PYTHON, NATIVE, ASLEEP = Activity(True, "R"), Activity(False, "R"), Activity(False, "S", "timer")
LIKE = ProcessStack(1, 1)


def own(line, function="main"):
    return Frame("/home/a/train.py", line, function)


def library(file, line=1, function="f"):
    return Frame(f"/venv/site-packages/{file}.py", line, function)


MODULE = library("torch/nn/modules/module", 1789, "_call_impl")


def in_model(chance, depth):
    layers = (own(chance.randrange(6), f"layer{n}") for n in range(depth))
    return tuple(frame for layer in layers for frame in (MODULE, layer))


@pytest.mark.parametrize("seed", range(10))
def test_no_sample_is_dropped_or_moved_out_of_its_part_of_the_step(seed):
    chance, samples = random.Random(seed), []
    for _ in range(600):
        line = chance.choice([10, 11, 11, 11, 11, 12])
        below = in_model(chance, chance.randrange(1, 30)) if line == 11 else ()
        below += (library("numpy/core", chance.randrange(40)),)
        samples.append(((own(line), *below), chance.choice([PYTHON, NATIVE])))
    samples += [((own(13),), ASLEEP), ((own(9),), PYTHON)]
    stacks = folded(samples, LIKE)
    assert len(stacks) <= 64 and max(len(stack.frames) for stack in stacks) <= 32
    counts = Counter()
    for stack in stacks:
        counts[stack.frames[-1].line, stack.holds_gil, stack.state] += stack.count
    assert counts == Counter((path[0].line, *activity[:2]) for path, activity in samples)
    lines = [stack.frames[-1].line for stack in sorted(stacks, key=lambda stack: stack.position)]
    assert lines == sorted(lines)


def test_the_order_is_that_of_the_whole_stack_though_frames_are_trimmed():
    def path(line, leaf):
        wrappers = [library("lightning/wrap", 1)] * 40
        return (own(1), *wrappers, library("lightning/wrap", line), *wrappers, own(leaf, "step"))

    stacks = folded([(path(8, 20), PYTHON), (path(7, 30), PYTHON)], LIKE)
    assert all(frame.line not in (7, 8) for stack in stacks for frame in stack.frames)
    assert {own_frame(stack.frames).line: stack.position for stack in stacks} == {30: 0, 20: 1}


def test_trimming_keeps_the_users_ends_and_what_names_the_phase():
    marks = [library("transformers/trainer"), library("torch/nn/parallel/distributed"), MODULE]
    layers = [library("transformers/models/bert", n, "forward") for n in range(60)]
    path = (own(1), own(2, "train"), *marks, *layers, own(3, "hook"), *layers)
    kept = trimmed(path)
    assert len(kept) == 32 and kept[:6] == path[::-1][:6]
    assert kept[-5:] == path[:5][::-1] and own_frame(kept) == own(3, "hook")


def test_a_line_never_seen_borrows_no_sleep_and_nothing_from_another_line_of_the_users():
    seen = {library("a"): [PYTHON], library("b"): [ASLEEP]}
    paths = [(own(1), library(name)) for name in "abc"] + [(own(2), library("d"))]
    samples = with_activities(paths, lambda line: seen.get(line, []))
    assert [activity for _, activity in samples] == [PYTHON, ASLEEP, PYTHON, Activity()]


def test_torn_samples_go_to_the_lines_that_run_python():
    samples = [((own(1),), PYTHON)] * 30 + [((own(2),), ASLEEP)] * 50
    assert Counter(path[0].line for path, _ in with_torn(samples, 20)) == {1: 50, 2: 50}


def test_a_stack_that_has_lost_its_outer_frames_is_torn():
    whole = [(own(1), own(5, "tokenize"))] * 40 + [(own(2),)] * 40
    assert untorn([*whole, *[(own(6, "tokenize"),)] * 20, (own(9, "stray"),)]) == whole


def test_profiles_are_taken_one_at_a_time_and_a_healthy_jobs_yield(monkeypatch):
    clock, taken = [1000.0], []

    def profile_job(_procfs, pids, seconds):
        taken.append((pids[0], clock[0]))
        clock[0] += seconds
        return (ProcessStack(pids[0], pids[0], unread="no_permission"),)

    monkeypatch.setattr(collector, "profile_job", profile_job)
    monkeypatch.setattr(collector, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    jobs = tuple(Job(str(pid), "", "process", (Worker(pid, None, (0,)),)) for pid in (1, 2, 3, 4))
    requests = (
        StackRequest("1", 1, profile_seconds=5, routine=True),
        StackRequest("2", 3, profile_seconds=5),
        StackRequest("3", 2, profile_seconds=5),
        StackRequest("4", 0),
    )
    profiles, asked = collector.ProfileCollector("/proc"), Diagnosis(stack_requests=requests)
    while clock[0] < 1100:
        poll = profiles.poll(Context(Snapshot(clock[0], 0, jobs=jobs), diagnosis=asked))
        clock[0] += 1
    assert taken == [(3, 1000), (2, 1010), (1, 1020)]
    assert [one.seconds for one in poll.readings["profiles"].values()] == [5] * 3
    assert profiles.poll(Context(Snapshot(clock[0], 0))).readings == {"profiles": {}}
