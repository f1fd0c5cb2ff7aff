"""Waits outside collectives: the store, its barriers, rendezvous and NCCL's unique id."""

import re
from collections.abc import Iterator

from gpuwhy.collectors.log_formats.faults import fault
from gpuwhy.collectors.log_formats.rules import (
    NUMBER,
    RANK,
    Message,
    Rules,
    one,
    optional_int,
)
from gpuwhy.collectors.log_formats.timeouts import timed_out
from gpuwhy.model.events import Event

rules = Rules()

STORE_BARRIER_REPEAT_SECONDS = 10.0
_WORLD = rf"(?:.{{0,200}}?\(world_size=({RANK}))?"
# A bare number, or what the caller's decoder made of it: `Rank 3 host: larch-02`.
_LISTED_RANK = re.compile(rf"(?:^|, ?)'?(?:[Rr]ank ?)?({RANK})(?=[,' ]|$)", re.ASCII)
_RAISED = re.compile(r"(?:Error|Exception|what\(\)):")


@rules.on(
    "store based barrier",
    regex=r"Waiting in store based barrier to initialize process group for "
    rf"(?:([\d.]{{1,24}}) seconds ?)?rank: ({RANK}){_WORLD}",
)
def _waiting_in_barrier(message: Message) -> Iterator[Event]:
    rank = message.rank_or(message.match[2])
    # Each rank prints once a round, so the count of its lines names the round in every file.
    round_number = message.context.incidents.next_round(f"store_barrier:{rank}")
    yield message.event(
        "stall",
        "pytorch",
        "store_barrier",
        incident=f"store_barrier#{round_number}",
        reporting_ranks=(rank,),
        world_size=optional_int(message.match[3]),
        startup=True,
        repeat_seconds=STORE_BARRIER_REPEAT_SECONDS,
    )


@rules.on(
    "Timed out ",
    regex=rf"Timed out waiting on barrier on rank ({RANK}){_WORLD}"
    r"(?:, missing_ranks=[\[{]([^\[\]{}]{1,2000})[\]}])?",
)
def _elastic_barrier(message: Message) -> Iterator[Event]:
    rank, world, listed = message.match.groups()
    missing = {int(number) for number in _LISTED_RANK.findall(listed or "")}
    yield timed_out(
        message,
        "pytorch",
        "store_barrier",
        reporting_ranks=(message.rank_or(rank),),
        missing_ranks=tuple(sorted(missing)),
        world_size=optional_int(world),
    )


@rules.on(
    "ncclUniqueId from",
    regex=rf"\[({RANK})\] is setting up NCCL communicator and retr\w{{4,7}} ncclUniqueId from"
    r"(.{0,400})",
)
def _unique_id(message: Message) -> Iterator[Event]:
    rank = message.rank_or(message.match[1])
    if re.search(r"(?i)got error: .{0,100}time(?:d )?out", message.match[2]):
        yield timed_out(
            message, "pytorch", "unique_id_timeout", reporting_ranks=one(rank), startup=True
        )
    else:
        yield from fault(message, "pytorch", "peer_closed", rank=rank)


@rules.on(
    "socket has timed out",
    " timeout after ",
    regex=rf"(?:client socket has timed out|(wait|barrier) timeout) after ({NUMBER})(m?)s"
    r"(?: while trying to connect|, key)",
)
def _store_timeout(message: Message) -> Iterator[Event]:
    for_key, number, milli = message.match.groups()
    yield timed_out(
        message,
        "pytorch",
        "store_timeout",
        waited_seconds=int(number) / (1000 if milli else 1),
        startup=True,
        # A connection that is only logged, not raised, is tried again.
        fatal=bool(for_key or _RAISED.search(message.prefix)),
    )
