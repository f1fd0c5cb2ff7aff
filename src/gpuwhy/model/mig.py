"""The instances into which MIG splits a GPU."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class MigInstance:
    """One GPU instance. Its compute instances share its memory, and are measured together."""

    id: int  # the GI ID of nvidia-smi
    profile: str  # 1g.10gb
    uuids: tuple[str, ...] = ()  # one for each compute instance, as in CUDA_VISIBLE_DEVICES
    memory_total_bytes: int | None = None
    memory_used_bytes: int | None = None
    memory_reserved_bytes: int | None = None
    pids: tuple[int, ...] | None = None
    # Of its own share of the GPU, from Hopper on.
    sm_active: float | None = None
    tensor_active: float | None = None
    dram_active: float | None = None
    graphics_active: float | None = None
