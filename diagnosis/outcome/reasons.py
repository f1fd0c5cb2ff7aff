"""Each way in which a job can die: its cause, and the words for its summary."""

from collections.abc import Sequence

from gpuwhy.diagnosis.catalogue import causes_with
from gpuwhy.diagnosis.history.failure_messages import Failure
from gpuwhy.diagnosis.outcome.gpu_memory import shortage
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import Exit
from gpuwhy.model.outcome import Basis, Outcome, Result

# By reason: the cause, and what befell the rank or the job. A line's own subject fills the gap.
REASONS = {
    "": ("exception", "failed"),
    "in_thread": ("exception", "had a thread fail"),
    "wrapper": ("exception", "failed"),
    "crashed": ("crash", "crashed with {signal}"),
    "loader_crashed": ("crash", "had a data-loader worker crash"),
    "aborted": ("crash", "aborted with {signal}"),
    "bus_error": ("small_shm", "crashed with a bus error (SIGBUS)"),
    "small_shm": ("small_shm", "ran out of shared memory"),
    "killed": ("killed", "died of SIGKILL"),
    "loader_killed": ("host_memory", "had a data-loader worker killed by SIGKILL"),
    "host_memory": ("host_memory", "ran out of host memory"),
    "memory_limit": ("memory_limit", "ran out of host memory, at the memory limit of its cgroup"),
    "died": ("worker_died", "died unexpectedly"),
    "silent": ("worker_died", "stopped sending heartbeats, and has probably died"),
    "exited": ("unexplained_exit", "exited with {code}"),
    "peer_closed": ("peer_closed", "ended first, and the other ranks then failed"),
    "timeout": ("engine_stuck", "timed out"),
    "engine_stuck": ("engine_stuck", "hung until SGLang's watchdog timeout"),
    "xla_stuck": ("engine_stuck", "got stuck at an XLA rendezvous"),
    "hangup": ("hangup", "was ended by SIGHUP: its terminal or SSH session closed"),
    "terminated": ("terminated", "was ended from outside, by {signal}"),
    "loader_terminated": ("terminated", "had a data-loader worker ended by SIGTERM"),
    "interrupted": ("interrupted", "was interrupted by its user (Ctrl-C)"),
    "debugger_quit": ("interrupted", "was ended by its user, who quit the debugger"),
    "cancelled": ("cancelled", "was cancelled"),
    "time_limit": ("time_limit", "reached its time limit"),
    "preempted": ("preempted", "was preempted by the scheduler"),
    "requeued": ("preempted", "was stopped and requeued by the scheduler"),
    "node_failure": ("node_failure", "was ended by a node failure{on}"),
    "disk_full": ("disk_full", "could not write: the disk is full"),
    "quota": ("quota", "could not write: the disk quota is exceeded"),
    "write_failed": ("write_failed", "could not write a checkpoint"),
    "io_error": ("storage_unavailable", "got an I/O error from a file system"),
    "gpu_fault": ("gpu_fault", "hit a hardware fault of the GPU, not a bug in the job's code"),
    "port_error": ("adapter_fault", "timed out after an InfiniBand or RoCE port reported an error"),
    "nvls": ("nvswitch_setup", "could not set up NVLink SHARP (NVLS)"),
    "fabric": ("nvswitch_setup", "found the NVSwitch fabric not ready"),
    # Those of `job_error`.
    "out_of_memory": ("out_of_memory", "ran out of GPU memory"),
    "cuda_error": ("cuda_error", "failed in a CUDA call"),
    "nccl_error": ("nccl_error", "failed in an NCCL call"),
    "network_error": ("network_error", "lost a network connection between ranks"),
    "shared_memory": ("shared_memory", "could not create shared memory for NCCL"),
    "duplicate_gpu": ("duplicate_gpu", "chose a GPU that another rank has"),
    "mismatched_collective": (
        "mismatched_calls",
        "failed because ranks called different collectives",
    ),
}
# What only the kernel reports, of no job in particular: the cause, and a whole sentence.
KERNEL_REASONS = {
    "host_memory": ("host_memory", "The host ran out of memory, and the kernel killed {process}"),
    "memory_limit": (
        "memory_limit",
        "A cgroup ran out of host memory at its memory limit, and the kernel killed {process}",
    ),
    "segfault": ("crash", "{process} crashed with a segmentation fault (SIGSEGV)"),
    "disk_error": ("storage_unavailable", "The disk {subject} reported I/O errors"),
    "nfs": ("storage_unavailable", "The NFS server {subject} is not responding"),
    "lustre": ("storage_unavailable", "The Lustre target {subject} is not responding"),
    "lustre_evicted": ("storage_unavailable", "The Lustre target {subject} evicted this node"),
    "hung_on_storage": ("storage_unavailable", "A hung task, {process}, is blocked on storage"),
    "hung_in_driver": ("hung_in_driver", "A hung task, {process}, is blocked in the NVIDIA driver"),
    "hung_task": ("hung_task", "A hung task, {process}, is blocked in the kernel"),
    "link_down": ("adapter_fault", "The network link of {subject} (mlx5) went down"),
    "card_failed": ("adapter_fault", "The mlx5 network adapter at {subject} reported a fault"),
}
# An error's own words can say more than these do.
_BROAD = ("exception", "cuda_error", "nccl_error", "out_of_memory")


def death(basis: Basis, cause: str, ranks: Sequence[int], exits: Sequence[Exit] = ()) -> Outcome:
    result: Result = "cancelled" if cause in causes_with("on_purpose") else "failed"
    return Outcome(result, None, basis, cause, tuple(ranks), tuple(exits))


def cause_of(failure: Failure) -> str:
    reason = failure.reason
    if failure.is_only_echoed:
        return "left_early" if failure.ranks else "peer_closed"
    of_nobody = failure.message.event.library == "kernel" and not failure.ranks
    if of_nobody or reason not in REASONS:
        return KERNEL_REASONS[reason][0]
    cause = REASONS[reason][0]
    return _narrowed(cause, [failure.message.event] if cause == "exception" else failure.alike)


def cause_of_fault(fault: Event) -> str:
    return (
        "custom_pattern" if fault.code == "custom" else _narrowed(REASONS[fault.code][0], [fault])
    )


def _narrowed(cause: str, events: Sequence[Event]) -> str:
    for event in events if cause in _BROAD else ():
        if event.gpu_memory:
            return shortage(event.gpu_memory)
        fitting = causes_with("mistake" if cause == "exception" else "gpu_setup")
        if event.mistake in fitting:
            return event.mistake
    return cause
