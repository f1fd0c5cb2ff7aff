"""The log cases, and a way to parse bytes as if they had arrived in pieces."""

import json
from itertools import pairwise
from pathlib import Path

from gpuwhy.collectors.log_formats.parser import LogParser

CASES = Path(__file__).parent.parent / "data/log-cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())

PREAMBLE = (
    "[2026-03-02 10:15:07.302538: W horovod/common/stall_inspector.cc:107] One or more tensors "
    "were submitted to be reduced, gathered or broadcasted by subset of ranks and are waiting for "
    "remainder of ranks for more than 60 seconds. This may indicate that different ranks are "
    "trying to submit different tensors or that only subset of ranks is submitting tensors, which "
    "will cause deadlock. \n"
)


def horovod_stall(rank):
    return f"{PREAMBLE}Missing ranks:\n{rank}: [allreduce.fc.bias]\n"


def watchdog(rank, sequence=6, time="10:00:00", local=None, ran_for=600037):
    return (
        f"[rank{rank}]:[E302 {time}.449453727 ProcessGroupNCCL.cpp:689] "
        f"[Rank {rank if local is None else local}] Watchdog caught collective operation timeout: "
        f"WorkNCCL(SeqNum={sequence}, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, "
        f"Timeout(ms)=600000) ran for {ran_for} milliseconds before timing out.\n"
    )


def case(name):
    return (CASES / f"{name}.log").read_bytes()


def new_parser(stream="one", **options):
    return LogParser(file="train.log", stream=stream, count_lines=True, **options)


def parse(data, cuts=(), parser=None):
    data = data.encode() if isinstance(data, str) else data
    parser = parser or new_parser()
    edges = [0, *sorted(cuts), len(data)]
    events = [event for start, end in pairwise(edges) for event in parser.feed(data[start:end])]
    return events + parser.finish()


def incidents(events):
    return {event.incident for event in events if event.kind in ("stall", "error")}


def verdict(events):
    """What `expected.json` records of a log."""
    stalls = [event for event in events if event.kind == "stall"]
    errors = [event for event in events if event.kind == "error"]
    return {
        "stall": bool(stalls),
        "error": bool(errors),
        "missing_ranks": sorted({rank for event in events for rank in event.missing_ranks}),
        "reporting_ranks": sorted({r for event in stalls + errors for r in event.reporting_ranks}),
        "library": (stalls + errors)[0].library if stalls + errors else "none",
        "xid": sorted({event.xid for event in events if event.xid is not None}),
    }


def assert_reads_as(name, events, ignoring=()):
    got = verdict(events)
    want = {k: v for k, v in EXPECTED[name].items() if k in got and v is not None}
    keys = want.keys() - set(ignoring)
    assert {key: got[key] for key in keys} == {key: want[key] for key in keys}, name
