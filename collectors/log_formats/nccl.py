"""NCCL's own lines: WARN for faults, INFO for who a process is and which transport it uses."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats import prefixes
from gpuwhy.collectors.log_formats.faults import fault
from gpuwhy.collectors.log_formats.prefixes import LABEL, Line
from gpuwhy.collectors.log_formats.rules import MAX_PREFIX, RANK, Context, Message, Rules, one
from gpuwhy.model.events import Event, EventCode

rules = Rules()

_PROCESS = re.compile(r"(?<![\w.-])([\w.-]{1,64}:(\d{1,9})):\d{1,9} \[-?\d{1,3}\] ", re.ASCII)
_TRANSPORTS = (
    ("P2P", "p2p"),
    ("SHM", "shm"),
    ("direct shared", "shm"),
    ("NET/Socket", "socket"),
    ("NET/IB", "ib"),
    ("", "net"),
)
_MOST_TRANSPORTS = 65_536  # one file may have several of each of 10,000 ranks
# A line that holds one channel and nothing else. Its groups are the process and the transport.
_CHANNEL_ALONE = re.compile(
    rf"(?:{LABEL}|\[\d{{1,7}},\d{{1,7}}\]<stdout>:)??".encode()
    + rb"([\w.-]{1,64}:\d{1,9}):\d{1,9} \[\d{1,3}\] NCCL INFO Channel \d\d(?:/\d)? : "
    rb"\d{1,7}\[[\da-f]{1,9}\] -> \d{1,7}\[[\da-f]{1,9}\](?: \[(?:send|receive)\])? "
    rb"via ([A-Za-z\d/]{1,40})\n"
)
# Only known faults count: NCCL and its plugins warn of much that they then work around, and
# whatever is fatal comes back as the framework's own error. The first match wins.
_FAULTS: dict[EventCode, str] = {
    "out_of_memory": r"Cuda failure.{0,8}'out of memory|Failed to CUDA (?:host |async )?[cm]?alloc",
    "cuda_error": r"Cuda failure(?!.{0,8}'driver shutting)|failed to open CUDA IPC handle"
    r"|cudaIpcGetMemHandle failed|failed to peer with device|Failed to set CUDA device",
    "shared_memory": r"shared memory segment|(?:extend|open|map|allocate) /dev/shm|posix_fallocate"
    r"|(?:failed to create|Unable to allocate) shared memory|Call to shm_open",
    "duplicate_gpu": r"Duplicate GPU detected|Multiple Ranks are using the same GPU",
    "mismatched_collective": r"Mismatched collective|[Mm]essage truncated|collective mismatch",
    "peer_closed": r"Connection closed by remote|Connection reset by peer|Broken pipe",
    "network_error": r"Got completion (?:from|with)|async fatal event|encountered a fatal error"
    r"|[Cc]onnect (?:to \S{1,100} )?(?:failed|returned)|exceeded (?:retries|timeouts|error retry)"
    r"|Call to (?:recv|send|connect|bind|accept|ibv_(?:reg_|modify_qp|create_|post_|poll_|alloc_))"
    r"|completed with error|The error is fatal|NET/IB: Fatal error|ibv_post_\w{4}\(\) failed"
    r"|NET/OFI Unable to register memory|socket progress error|PollConnect.{0,100} failed"
    r"|[Nn]o (?:socket|usable listening) interface found|Socket recv failed",
    "nccl_error": r"Failed to bind NVLink SHARP|Could not find a path for pattern|Invalid rank req"
    r"|Mismatched NCCL version|Bootstrap Root : |has no transport for|No transport found"
    r"|P2P is disabled between NVLINK|Error encountered progressing"
    r"|Failed to execute operation (?!Close|Stop|Abort)"
    r"|corrupted comm object|Failed to malloc|peer mapping resources exhausted",
}
_FAULT = {code: re.compile(pattern, re.ASCII) for code, pattern in _FAULTS.items()}
# Harmless by itself, but it explains the timeouts that follow.
_PORT_ERROR = re.compile(r"Got async (?:error )?event ?: (?:port error|local catastrophic)")
_EVERYTHING = re.compile(".*")


@rules.on("CL WARN", regex=r"NCCL WARN (.{0,400}).*")
def _warning(message: Message) -> Iterator[Event]:
    if code := _classify(message.match[1]):
        yield from fault(message, "nccl", code, rank=_rank(message))
    elif _PORT_ERROR.search(message.match[1]):
        held = message.failure("nccl", "complaint", "port_error", who=prefixes.Who())
        message.context.port_error = held


@rules.on("Last error:", regex=r"Last error:\s{0,8}$", trouble=False)
def _last_error_heading(message: Message) -> tuple[()]:
    if message.context.incidents.recent_error():
        message.context.last_error_writer = message.writer
    return ()


def read_last_error(context: Context, line: Line) -> Event | None:
    """PyTorch quotes NCCL's last warning, bare, on the line after its heading."""
    writer = context.last_error_writer
    if writer is None or not prefixes.writer(line, MAX_PREFIX).startswith(writer):
        return None
    context.last_error_writer = None
    code, match = _classify(line.text[:MAX_PREFIX]), _EVERYTHING.match(line.text)
    if not code or not match:
        return None
    return next(fault(Message(context, line, match, line.text[:MAX_PREFIX]), "pytorch", code), None)


@rules.on(
    "COMPLETE",
    regex=rf"comm 0x[0-9a-f]{{1,16}} rank ({RANK}) nranks ({RANK})"
    r"(.{0,300}?) - (?:Init )?COMPLETE",
    trouble=False,
)
def _identity(message: Message) -> Iterator[Event]:
    rank, world, details = int(message.match[1]), int(message.match[2]), message.match[3]
    process, known = _process(message), message.context.nccl_ranks
    # A process's widest communicator is the best guess at the job. One split off is never it.
    if not process or " parent " in details or known.get(process[1], (0, 0))[1] >= world:
        return
    remember(known, process[1], (rank, world))
    bus = re.search(r"busId ([0-9a-f]{1,9})\b", details)
    yield message.event(
        "notice",
        "nccl",
        "rank_identity",
        reporting_ranks=(rank,),
        world_size=world,
        pid=int(process[2]),
        pci_bus_id=_unpack_bus_id(bus[1]) if bus else "",
    )


@rules.on(
    "] via ",
    regex=r"NCCL INFO (?:Ring|Channel) \d{2,3}(?:/\d{1,2})? ?: .{1,80}?\] via (.{1,16})",
    trouble=False,
)
def _transport(message: Message) -> Iterator[Event]:
    detail = _transport_name(message.match[1].encode(errors="replace"))
    process, seen = _process(message), message.context.transports
    key = (process[1] if process else "", detail)
    if key not in seen:  # it is printed for every channel and peer
        remember(seen, key, None, _MOST_TRANSPORTS)
        yield message.event(
            "notice",
            "nccl",
            "transport",
            detail=detail,
            reporting_ranks=one(_rank(message)),
            pid=int(process[2]) if process else None,
        )


def past_known_channels(context: Context, data: bytes, start: int) -> int:
    """Where the lines from `start` on stop naming only transports that are known already.

    A large job prints a million of them, which would take long to read as messages.
    """
    while context.last_error_writer is None and (line := _CHANNEL_ALONE.match(data, start)):
        if (line[1].decode(), _transport_name(line[2])) not in context.transports:
            break
        start = line.end()
    return start


@lru_cache(maxsize=64)
def _transport_name(via: bytes) -> str:
    return next(name for start, name in _TRANSPORTS if via.startswith(start.encode()))


@rules.on(
    "_P2P_",
    regex=r"NCCL_P2P_(?:DISABLE set by environment to 1|LEVEL set by environment to (?:LOC|0))\b",
    trouble=False,
)
def _p2p_disabled(message: Message) -> Iterator[Event]:
    yield message.event("notice", "nccl", "p2p_disabled", reporting_ranks=one(_rank(message)))


def _classify(warning: str) -> EventCode | None:
    if "retrying" in warning:
        return None
    return next((code for code, regex in _FAULT.items() if regex.search(warning)), None)


def _process(message: Message) -> re.Match[str] | None:
    return _PROCESS.search(message.prefix[-300:])


def _rank(message: Message) -> int | None:
    """The number in NCCL's own brackets is the CUDA device, never the rank."""
    process = _process(message)
    known = message.context.nccl_ranks.get(process[1]) if process else None
    return known[0] if known and message.global_rank is None else message.global_rank


def _unpack_bus_id(packed: str) -> str:
    digits = packed.zfill(9)
    return f"{digits[:4]}:{digits[4:6]}:{digits[6:8]}.{digits[8]}"
