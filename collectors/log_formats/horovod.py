"""Horovod's stall warning, in each of its five layouts, and its other failures.

One warning that is written to two of a job's files counts twice.
"""

import re
from collections.abc import Iterator
from typing import Any

from gpuwhy.collectors.log_formats import prefixes
from gpuwhy.collectors.log_formats.prefixes import Line
from gpuwhy.collectors.log_formats.rules import (
    MAX_PREFIX,
    RANK,
    RANKS,
    Context,
    HorovodBlock,
    Message,
    Rules,
    rank_list,
)
from gpuwhy.model.events import Event

rules = Rules()

# Where nothing tells writers apart, other ranks' lines can land among the rows.
MAX_STRAYS_BEFORE_ROWS = 16
MAX_STRAYS_AMONG_ROWS = 2

_ROW = re.compile(rf"(?<!\d)({RANK})(!?): \[(?!rank\d)", re.ASCII)
_NUMBERS_ONLY = re.compile(r"[-+\d.,e \]]*")
_USUAL_TENSOR = re.compile(
    r"(?i)horovod|all_?reduce|all_?gather|broadcast|alltoall|reducescatter|\.(?:weight|bias)\b"
)
_LISTED = re.compile(rf"\[(missing|ready) ranks: ?({RANKS})\]", re.ASCII)


@rules.on(
    "mainder of ranks",
    regex=r"waiting for remainder of ranks for more than (\d{1,9}) seconds",
)
def _preamble(message: Message) -> Iterator[Event]:
    message.context.horovod = HorovodBlock(
        message.context.incidents.new(),
        threshold=float(message.match[1]),
        fatal=bool(re.search(r"(?:: |\[)E \S{1,300}\] One or more", message.prefix)),
        timestamp=message.time.text,
    )
    yield _stall(message)


@rules.on(" ranks:", regex=r"(?:Missing|Stalled) ranks:\s{0,8}$")
def _heading(message: Message) -> tuple[()]:
    context = message.context
    if context.horovod is None or context.horovod.last_rank >= 0:
        context.horovod = HorovodBlock(context.incidents.new())
    context.horovod.writer, context.horovod.strays = message.writer, 0
    return ()


@rules.on(" ranks:", regex=rf"\[(?:missing|ready) ranks: ?{RANKS}\].*")
def _tensors(message: Message) -> Iterator[Event]:
    """Up to 0.16.1. One line can list thousands of tensors."""
    if message.context.horovod is None:
        message.context.horovod = HorovodBlock(message.context.incidents.new())
    listed = set(_LISTED.findall(message.match[0]))
    missing = {r for word, ranks in listed if word == "missing" for r in rank_list(ranks)}
    ready = [set(rank_list(ranks)) for word, ranks in listed if word == "ready"]
    yield _stall(
        message,
        missing_ranks=tuple(sorted(missing)),
        # A rank has arrived only if it has for every tensor.
        ready_ranks=tuple(sorted(set.intersection(*ready))) if ready else (),
    )


@rules.on("(marked by ", regex=r"is stalled for longer than (\d{1,9}) seconds\. Will shutdown")
def _shutdown(message: Message) -> Iterator[Event]:
    context = message.context
    context.horovod = context.horovod or HorovodBlock(context.incidents.new())
    context.horovod.fatal = True
    yield _stall(message, waited_seconds=float(message.match[1]))


@rules.on(
    "Mismatched ",
    regex=r"Mismatched [\w /]{1,60}: One rank (?:had|did|sent|specified)",
)
def _mismatch(message: Message) -> Iterator[Event]:
    incident = message.context.incidents.join_error("mismatched_collective", None)
    yield message.event("error", "horovod", "mismatched_collective", incident=incident)


def read_row(context: Context, line: Line) -> Event | None:
    """`3: [tensor, tensor]` names a missing rank only under the heading, from the same writer."""
    block = context.horovod
    if block is None or block.writer is None:
        return None
    for match in _ROW.finditer(line.text, 0, MAX_PREFIX):
        if prefixes.writer(line, match.start()) != block.writer:
            continue
        if not _is_row(block, int(match[1]), line.text[match.end() :].rstrip()):
            if block.last_rank >= 0:
                block.writer = None
            return None
        block.last_rank, block.strays = int(match[1]), 0
        block.fatal |= bool(match[2])
        message = Message(context, line, match, line.text[: match.start()])
        return _stall(message, missing_ranks=(block.last_rank,))
    if line.text.strip() and prefixes.writer(line, MAX_PREFIX).startswith(block.writer):
        block.strays += 1
        if block.strays > (MAX_STRAYS_BEFORE_ROWS, MAX_STRAYS_AMONG_ROWS)[block.last_rank >= 0]:
            block.writer = None
    return None


def _is_row(block: HorovodBlock, rank: int, tensors: str) -> bool:
    if rank <= block.last_rank or _NUMBERS_ONLY.fullmatch(tensors):
        return False
    if "]" in tensors and not tensors.endswith("]"):
        # The last row's newline is written on its own, so another rank's text can come first.
        return bool(_USUAL_TENSOR.search(tensors.partition("]")[0]))
    in_doubt = block.threshold is None or (block.strays and block.last_rank >= 0)
    return not in_doubt or bool(_USUAL_TENSOR.search(tensors))


def _stall(message: Message, **fields: Any) -> Event:
    block = message.context.horovod
    assert block is not None
    if block.fatal:
        message.context.incidents.join_timeout(None, None, None, 0)  # what follows is teardown
    fields.setdefault("waited_seconds", block.threshold)
    return message.event(
        "stall",
        "horovod",
        "horovod_stall",
        incident=block.incident,
        repeat_seconds=block.threshold,
        fatal=block.fatal,
        timestamp=block.timestamp,
        **fields,
    )
