"""The kernel log beyond the GPU: out-of-memory kills, storage, hung tasks and network cards."""

from collections.abc import Iterator
from dataclasses import replace

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats.prefixes import Who
from gpuwhy.collectors.log_formats.rules import Message, Rules
from gpuwhy.model.events import Event
from gpuwhy.text import printable

rules = Rules()

_CARD = r"mlx5_core ([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
_LUSTRE_TARGET = r"([\w.-]{1,64}-(?:OST|MDT)[0-9a-f]{4})"
_BOOTING_SECONDS = 300


def _complaint(message: Message, reason: str, subject: str, outage: str = "") -> Event:
    """An `outage` is one that a later line can end."""
    context = message.context
    incident = context.outage(outage) if outage else context.incidents.new()
    return message.failure(
        "kernel", "complaint", reason, who=Who(), subject=printable(subject, 80), incident=incident
    )


@rules.on(
    "Killed",
    regex=r"(Memory cgroup out of memory: |Out of memory(?: \(\w{1,40}\))?: )?"
    r"Killed process (\d{1,9})(?:, UID \d{1,10},)? \((.{1,32}?)\)(?(1)|,? total-vm)",
)
def _oom_kill(message: Message) -> Iterator[Event]:
    killer, pid, name = message.match.groups()
    reason = "memory_limit" if killer and "cgroup" in killer else "host_memory"
    yield replace(_complaint(message, reason, name), pid=int(pid), fatal=True)


@rules.on(
    "segfault at",
    regex=r"\b((?:python|pt_|ray::|VLLM::|sglang::)[\w.:]{0,15})\[(\d{1,9})\]: segfault at",
)
def _segfault(message: Message) -> Iterator[Event]:
    name, pid = message.match.groups()  # the kernel logs only one that no handler takes
    yield replace(_complaint(message, "segfault", name), pid=int(pid), fatal=True)


@rules.on(
    "O error, dev",
    "-fs error",
    regex=r"(?:I/O error, dev |EXT4-fs error \(device )((?:nvme|sd|vd|md|dm-)\w{1,16})",
)
def _disk_error(message: Message) -> Iterator[Event]:
    device = message.match[1]
    yield _complaint(message, "disk_error", device, outage=device)


@rules.on("nfs: server", regex=r"nfs: server ([\w.:%\[\]-]{1,100}) (not responding|OK)")
def _nfs(message: Message) -> Iterator[Event]:
    server, state = message.match.groups()
    if state == "OK":
        yield from message.recovered("kernel", server)
    else:
        yield _complaint(message, "nfs", server, outage=server)


@rules.on(
    "Lustre",
    regex=rf"Lustre(?:Error)?: (?:[\w-]{{1,8}}: )?(?:{_LUSTRE_TARGET}[\w-]{{0,40}}: )?"
    r"(?:Connection (?:to .{1,160} (was lost)|(restored))"
    rf"|This client was evicted by {_LUSTRE_TARGET})",
)
def _lustre(message: Message) -> Iterator[Event]:
    target, lost, restored, evictor = message.match.groups()
    if evictor:  # what was being written is lost, although the connection then comes back
        yield _complaint(message, "lustre_evicted", evictor)
    elif target and lost:
        yield _complaint(message, "lustre", target, outage=target)
    elif target and restored:
        yield from message.recovered("kernel", target)


@rules.on(
    "blocked for more",
    regex=r"INFO: task (.{1,32}):(\d{1,9}) blocked for more than (\d{1,9}) seconds",
)
def _hung_task(message: Message) -> Iterator[Event]:
    name, pid, seconds = message.match.groups()
    event = _complaint(message, "hung_task", name)
    message.context.hung_task = replace(event, pid=int(pid), waited_seconds=float(seconds))
    yield message.context.hung_task


@rules.after(
    "+0x",
    regex=r"(?:\b(io_schedule|(?:nfs|ext4|xfs|jbd2|fuse|ceph|blk_mq)\w{0,60})[\w.]{0,20})?"
    r"\+0x[0-9a-f]{1,8}/0x[0-9a-f]{1,8}(?: \[(\w{1,40})\])?",
)
def _hung_task_frame(message: Message) -> Iterator[Event]:
    """The first frame of a file system or of the GPU's driver says what the task waits for."""
    task, module = message.context.hung_task, message.match[2] or ""
    storage = ("nfs", "sunrpc", "lustre", "ptlrpc", "osc", "obdclass", "mmfs", "beegfs", "weka")
    if task and module.startswith("nvidia"):
        message.context.hung_task = None
        yield replace(task, detail="hung_in_driver")
    elif task and (message.match[1] or module.startswith(storage)):
        message.context.hung_task = None
        yield replace(task, detail="hung_on_storage")


@rules.on("mlx5_core ", regex=rf"{_CARD}: firmware version", trouble=False)
def _card_starts(message: Message) -> tuple[()]:
    remember(message.context.ports_never_up, message.match[1], None)
    return ()


@rules.on("mlx5_core ", regex=rf"{_CARD}(?: ([\w.@-]{{1,16}}))?: (?:Port \d: )?Link (up|down)")
def _link(message: Message) -> Iterator[Event]:
    """A port with no cable says that it is down as the node starts."""
    card, interface, state = message.match.groups()
    time, never_up = message.time, message.context.ports_never_up
    booting = ":" not in time.text and time.seconds is not None and time.seconds < _BOOTING_SECONDS
    if state == "up":
        never_up.pop(card, None)
        yield from message.recovered("kernel", card)
    elif card not in never_up and not booting:
        yield _complaint(message, "link_down", f"{interface or 'a port'} at {card}", outage=card)


@rules.on(
    "mlx5_core ",
    regex=rf"{_CARD}: .{{0,80}}(?:device's health compromised|Fatal error \d|PCI slot is unavail"
    r"|timeout\. Will cause a leak|High [Tt]emperature)",
)
def _card_failed(message: Message) -> Iterator[Event]:
    yield _complaint(message, "card_failed", message.match[1])
