"""Collectives that time out: PyTorch's NCCL watchdog and its companions, barriers, and gloo."""

import re
from collections.abc import Iterator
from typing import Any

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats.incidents import Episode
from gpuwhy.collectors.log_formats.rules import (
    NUMBER,
    RANK,
    RANKS,
    Message,
    Rules,
    one,
    optional_int,
    rank_list,
)
from gpuwhy.model.events import Event, EventCode, Library

rules = Rules()

# How long after a timeout its late echoes can come: the heartbeat monitor waits up to 10 minutes.
ECHO_SECONDS = 900

# Only PyTorch's own names may leave the log.
_OPERATION = re.compile(
    r"_?((?:BROADCAST|ALLREDUCE|REDUCE_SCATTER|REDUCE|ALLGATHER|GATHER|SCATTER|ALLTOALL|SEND|RECV"
    r"|BARRIER|COALESCED)(?:_BASE|_INTO|_TENSOR|_COALESCED|_SPARSE|ANYSOURCE){0,3})"
)
_PAIRWISE = ("SEND", "RECV", "COALESCED")  # which rightly differ from rank to rank
_COUNTERS = re.compile(
    r"(?i)last enqueued (?:NCCL )?work: (-?\d{1,20}), last completed (?:NCCL )?work: (-?\d{1,20})",
    re.ASCII,
)


def timed_out(
    message: Message,
    library: Library,
    code: EventCode,
    *,
    episode: Episode | None = None,
    **fields: Any,
) -> Event:
    """A stall that belongs with every other rank's report of the same wait."""
    incidents = message.context.incidents
    if incidents.timeout and not incidents.timeout.fatal and not fields.get("startup"):
        incidents.timeout = None  # the start-up wait that was being retried has succeeded
    episode = episode or incidents.join_timeout(
        message.rank, fields.get("sequence"), message.torch_seconds, ECHO_SECONDS
    )
    episode.subgroup |= message.subgroup
    episode.fatal = fields.setdefault("fatal", True)
    incidents.timeout = episode
    return message.event(
        "stall", library, code, incident=episode.incident, subgroup=episode.subgroup, **fields
    )


@rules.on(
    "in blocking wait",
    "ective operation timeout",
    regex=r"(?:aught collective operation timeout: ?|Work (?=WorkNCCL.{0,400} timed out in block))"
    rf"WorkNCCL\((?:SeqNum=({NUMBER}), )?OpType=(\w{{1,40}})"
    rf"(?:.{{0,300}}?Timeout\(ms\)=({NUMBER})\)(?: ran for ({NUMBER}) milli)?)?"
    r"|aught collective operation timeout[.:]?\s{0,8}(?:$|(?=\[))",
)
def _watchdog(message: Message) -> Iterator[Event]:
    digits, operation, limit, ran_for = message.match.groups()
    incidents, sequence = message.context.incidents, optional_int(digits)
    if not operation and message.group_rank[0] is None:
        return  # the phrase alone, as in somebody's notes
    key = (message.group_rank[0], sequence, ran_for)
    episode, rank = incidents.timeout, message.rank
    if episode and key in episode.messages and message.global_rank is None:
        rank = episode.messages[key]
    elif not (episode and key in episode.messages and incidents.recent_timeout()):
        patience = int(limit) / 1000 if limit else ECHO_SECONDS
        episode = incidents.join_timeout(rank, sequence, message.torch_seconds, patience)
        remember(episode.messages, key, rank)
    waited, operation = ran_for or limit, _operation(operation or "")
    mismatched = False
    if sequence and sequence == episode.sequence and operation not in ("", *_PAIRWISE):
        episode.operation = episode.operation or operation
        mismatched = operation != episode.operation and not (episode.subgroup or message.subgroup)
    yield timed_out(
        message,
        "pytorch",
        "watchdog_timeout",
        episode=episode,
        reporting_ranks=one(rank),
        sequence=sequence,
        operation=operation,
        detail="mismatched_calls" if mismatched else "",
        waited_seconds=int(waited) / 1000 if waited else None,
    )


@rules.on("by watchdog", regex=r"detected by watchdog at work")
def _failed_work(message: Message) -> Iterator[Event]:
    """It also follows faults, so it proves no stall. But it alone names the process group."""
    episode = message.context.incidents.recent_timeout()
    if episode and message.subgroup:
        yield timed_out(message, "pytorch", "watchdog_timeout", episode=episode)


@rules.on(
    "Received a ",
    regex=r"Received a (?:(?:global )?dump signal|timeout signal|global timeout)"
    rf"(?: due to a collective timeout)? from {{1,2}}(?:rank ({RANK})|this local|another rank).*",
)
def _dump_signal(message: Message) -> Iterator[Event]:
    incidents = message.context.incidents
    if incidents.recent_error() and not incidents.recent_timeout():
        return  # a fault sends this signal too
    counters = _COUNTERS.search(message.match[0])
    enqueued, completed = map(int, counters.groups()) if counters else (None, None)
    outside = (
        counters is not None and enqueued == completed and "this local" not in message.match[0]
    )
    # In a file of its own, the counters alone say which collective this is about.
    earlier = incidents.recent_timeout()
    stuck = None if completed is None or earlier else max(completed, 0) + 1
    only_signalled = earlier is None or earlier.only_signalled
    episode = incidents.join_timeout(None, stuck, message.torch_seconds, ECHO_SECONDS)
    episode.only_signalled = only_signalled
    reporter = optional_int(message.match[1]) if outside else message.rank
    yield timed_out(
        message, "pytorch", "dump_signal", episode=episode, reporting_ranks=one(reporter)
    )
    # The counters cover the default group alone.
    if outside and not episode.subgroup and message.rank is not None:
        yield message.event("notice", "pytorch", "outside_collective", incident=episode.incident)


@rules.on("Timeout at ", regex=rf"\[({RANK})\] Timeout at collective: (\w{{1,40}}), #({NUMBER})")
def _desync_heading(message: Message) -> Iterator[Event]:
    episode = message.context.incidents.recent_timeout()
    in_subgroup = message.subgroup or (episode is not None and episode.subgroup)
    yield timed_out(
        message,
        "pytorch",
        "desync",
        reporting_ranks=one(message.rank if in_subgroup else message.rank_or(message.match[1])),
        operation=_operation(message.match[2]),
        sequence=int(message.match[3]),
    )


@rules.on(
    "lagging ranks",
    "finished collective",
    regex=rf"\[({RANKS})\] (?:are the lagging ranks|finished collective #\d{{1,18}}, but didn)",
)
def _desync_ranks(message: Message) -> Iterator[Event]:
    yield _naming(message, "pytorch", "desync", message.match[1])


@rules.on(
    "monitoredBarrier",
    regex=rf"Ranks? ({RANKS}) failed to pass monitoredBarrier in ({NUMBER}) ms",
)
def _barrier_absentees(message: Message) -> Iterator[Event]:
    waited = int(message.match[2]) / 1000
    yield _naming(message, "gloo", "monitored_barrier", message.match[1], waited_seconds=waited)


def _naming(
    message: Message, library: Library, code: EventCode, ranks: str, **fields: Any
) -> Event:
    """These lists are local to the group. In a subgroup they would blame the wrong ranks."""
    episode = message.context.incidents.join_timeout(
        message.rank, None, message.torch_seconds, ECHO_SECONDS
    )
    missing = () if episode.subgroup or message.subgroup else rank_list(ranks)
    return timed_out(message, library, code, episode=episode, missing_ranks=missing, **fields)


def _operation(name: str) -> str:
    known = _OPERATION.fullmatch(name)
    return known[1] if known else ""
