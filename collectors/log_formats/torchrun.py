"""The table of failed workers that torchrun prints as it exits."""

from collections.abc import Iterator

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats.prefixes import Who
from gpuwhy.collectors.log_formats.rules import RANK, Message, Rules
from gpuwhy.model.events import Event

rules = Rules()


@rules.on("Root Cause (", regex=r"Root Cause \(first observed failure\)")
def _root_cause(message: Message) -> tuple[()]:
    remember(message.context.root_causes, message.writer, None)
    return ()


@rules.on("(local_rank: ", regex=rf"rank {{1,8}}: ({RANK}) \(local_rank: ({RANK})")
def _entry(message: Message) -> tuple[()]:
    remember(message.context.table_ranks, message.writer, int(message.match[1]))
    message.context.table_rank = Who(int(message.match[1]), int(message.match[2]))
    return ()


@rules.on("exitcode  :", regex=r"exitcode  : (-?\d{1,4}) \(pid: (\d{1,9})\)")
def _exit_code(message: Message) -> Iterator[Event]:
    context, writer = message.context, message.writer
    rank = context.table_ranks.pop(writer, None)
    blamed = writer in context.root_causes
    context.root_causes.pop(writer, None)
    if rank is not None:
        entry = context.table_rank
        yield message.event(
            "notice",
            "pytorch",
            "rank_exit",
            detail="root_cause" if blamed else "",
            reporting_ranks=(rank,),
            local_rank=entry.local_rank if entry and entry.rank == rank else None,
            exit_code=int(message.match[1]),
            pid=int(message.match[2]),
        )
