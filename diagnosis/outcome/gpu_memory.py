"""Why a GPU's memory ran out: the job's own needs, fragmentation, or another process."""

from gpuwhy.model.events import GpuMemory

_CONTEXT_BYTES = 2 * 2**30  # that a process may well have beyond PyTorch's own, as NCCL's buffers
# Of the GPU's memory.
_MUCH_TAKEN = 1 / 10
_MUCH_UNUSED = 1 / 16


def held_by_others(memory: GpuMemory) -> int:
    """At least this much. PyTorch before 2.1 does not say what its process has in all."""
    own = memory.own or memory.allocated + memory.unused + _CONTEXT_BYTES
    return max(memory.total - memory.free - own, 0)


def shortage(memory: GpuMemory) -> str:
    """The cause: another process or fragmentation only if the request would else have fitted."""
    others, missing = held_by_others(memory), memory.requested - memory.free
    if others >= max(_MUCH_TAKEN * memory.total, missing - memory.unused, memory.unused):
        return "gpu_taken"
    if memory.unused >= max(_MUCH_UNUSED * memory.total, missing):
        return "memory_fragmented"
    return "out_of_memory"
