"""Evidence and advice from the figures in an error: a GPU's memory, and who holds a port."""

from collections.abc import Iterable

from gpuwhy.diagnosis.outcome.gpu_memory import held_by_others, shortage
from gpuwhy.model.events import Event, GpuMemory
from gpuwhy.text import byte_size, printable

_WORTH_NAMING_BYTES = 2**30  # more than another rank's stray context


def particulars(events: Iterable[Event]) -> list[str]:
    """Of the first of these that has any."""
    for event in events:
        if event.gpu_memory:
            return _gpu_memory(event.gpu_memory)
        if event.port:
            return [_port(event)]
    return []


def advice(cause: str, events: Iterable[Event]) -> str:
    unmeasured = cause == "out_of_memory" and not any(event.gpu_memory for event in events)
    return "First check `nvidia-smi` for other processes on the GPU." if unmeasured else ""


def _gpu_memory(memory: GpuMemory) -> list[str]:
    lines = [
        f"it asked for {byte_size(memory.requested)}, with {byte_size(memory.free)} of the GPU's "
        f"{byte_size(memory.total)} free",
        f"its tensors took {byte_size(memory.allocated)}, and PyTorch had reserved "
        f"{byte_size(memory.unused)} more",
    ]
    if shortage(memory) != "gpu_taken" and memory.other_bytes < _WORTH_NAMING_BYTES:
        return lines
    others = byte_size(max(held_by_others(memory), memory.other_bytes))
    if memory.other_pid is not None:
        most = f"PID {memory.other_pid} held {byte_size(memory.other_bytes)}"
        return [*lines, f"other processes held {others}; {most}"]
    if memory.own is None:
        return [*lines, f"another process, or another library in this one, held {others} or more"]
    return [*lines, f"other processes held {others}"]


def _port(event: Event) -> str:
    if not (holder := event.port_holder):
        return (
            f"port {event.port} was in use: `sudo ss -ltnp 'sport = :{event.port}'` shows by whom"
        )
    user = printable(holder.user, 40)
    who = f"PID {holder.pid} ({printable(holder.program, 40)})" if holder.pid else "a process"
    return f"on this machine, port {event.port} is now held by {who} of user {user}"
