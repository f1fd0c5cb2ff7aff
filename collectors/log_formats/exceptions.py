"""What a Python exception means for the job, going by its type, its words and where it arose."""

import re
from collections.abc import Sequence

from gpuwhy.model.events import Event
from gpuwhy.model.stacks import Frame

# It only carries another exception, which follows it.
WRAPPER = "wrapper"
# The launcher's own report that its child failed.
LAUNCHER = "launcher"

# Matched against `Type: message`. The first match wins.
_BEFORE_EVENTS = {
    WRAPPER: r"Caught \w+ in (?:DataLoader worker|pin memory|replica)|^[\w.]*(?:RayTaskError"
    r"|ProcessRaisedException|CheckpointException|RemoteTraceback|ExceptionGroup)\b"
    r"|Training failed due to worker errors|error raised in its creation task"
    r"|Graph execution error|: in user code:",
    "interrupted": r"^KeyboardInterrupt",
    "gpu_fault": r"uncorrectable (?:ECC|NVLink)|CUDA_ERROR_(?:ECC|NVLINK)_UNCORR|GPU is lost",
    "fabric": r"system not yet initialized|CUDA_ERROR_SYSTEM_NOT_READY",
    "small_shm": r"killed by signal: Bus error|out of shared memory|shared memory\s?\(shm\)"
    r"|(?:</torch_|/dev/shm).*No space left",
}
_AFTER_EVENTS = {
    "quota": r"Disk quota exceeded",
    "disk_full": r"No space left on device|Not enough (?:free )?disk space",
    "io_error": r"Stale (?:NFS )?file handle|Input/output error|Read-only file system"
    r"|[Tt]ransport endpoint (?:is not connected|shutdown)|Remote I/O error",
    "write_failed": r"PytorchStreamWriter failed|unexpected pos \d+ vs \d+|File too large"
    r"|Error while serializing: I/?[oO]|basic_ios::clear: iostream error",
    "out_of_memory": r"ResourceExhaustedError|RESOURCE_EXHAUSTED.*(?:memory|allocat)"
    r"|^(?:torch|cupy)[\w.]*OutOfMemoryError",
    "host_memory": r"running low on memory|^ray[\w.]*OutOfMemoryError"
    r"|^(?:[\w.]+\._Array)?MemoryError|Cannot allocate memory|can't allocate memory|std::bad_alloc",
    "loader_killed": r"DataLoader worker .* killed by signal: Killed",
    "loader_crashed": r"DataLoader worker .* killed by signal: (?:Segm|Abort|Floating|Illegal)",
    "node_failure": r"NodeDiedError|because (?:its|the) node (?:has )?died",
    "died": r"ActorDiedError|RayActorError|WorkerCrashedError|BrokenProcessPool"
    r"|DataLoader worker .* exited unexpectedly|worker(?: process)? died",
    "timeout": r"RPC call to \w+ timed out|^[\w.]*DistStoreError|DEADLINE_EXCEEDED",
    "peer_closed": r"killed by signal: (?:Terminated|Hangup|Interrupt)|closed by (?:remote )?peer"
    r"|NCCL communicator was aborted|remote process exited|Horovod has been shut down"
    r"|^[\w.]*(?:Rendezvous(?:Connection|Closed|State)Error|EngineDeadError"
    r"|AsyncEngineDeadError|MQEngineDeadError|HorovodInternalError|CancelledError|SystemExit"
    r"|TrainingFailedError)\b|^RuntimeError: cancelled|gloo/transport"
    r"|DistNetworkError: .{0,80}(?:[Cc]onnection (?:was likely closed|reset)|recv|Broken pipe)"
    r"|UnavailableError: .*(?:connect to all addresses|Socket closed|Connection reset)"
    r"|See (?:root cause|stack trace)|Collective ops is aborted|Worker failed with error"
    r"|Engine (?:core initialization|process) failed|WorkerProc initialization failed",
    "nccl_error": r"NCCL [Ee]rror|NCCL operation .* failed|^nccl\w+Error",
}
_FIRST = {reason: re.compile(pattern) for reason, pattern in _BEFORE_EVENTS.items()}
_THEN = {reason: re.compile(pattern) for reason, pattern in _AFTER_EVENTS.items()}
_OF_LAUNCHERS = re.compile(
    r"^[\w.]*(?:ChildFailedError|ProcessExitedException)|Horovod detected that one or more"
    r"|^RuntimeError: mpirun failed"
)
_LOST_PIPE = re.compile(r"^(?:EOFError|BrokenPipeError|Connection\w+Error)\b")
_BETWEEN_PROCESSES = re.compile(r"/multiprocessing/|/torch/distributed/")
_SIGNAL_HANDLER = re.compile(r"(?i)sigterm|sigusr|term_handler|signal_handler|handle_signal")


def reason_of(text: str, frames: Sequence[Frame], events: Sequence[Event]) -> str:
    """Empty for an ordinary bug. `events` are those that its line gave as a stall or a fault."""
    own = any(frame.package is None for frame in frames)
    if _OF_LAUNCHERS.search(text) or (text.startswith("subprocess.CalledProcess") and not own):
        return LAUNCHER
    if reason := next((name for name, regex in _FIRST.items() if regex.search(text)), ""):
        return reason
    for event in events:
        if event.kind in ("stall", "error") and event.code != "custom":
            return "timeout" if event.kind == "stall" else event.code
    if reason := next((name for name, regex in _THEN.items() if regex.search(text)), ""):
        return reason
    if frames and _SIGNAL_HANDLER.search(frames[0].function):
        return "terminated"
    if frames and _LOST_PIPE.match(text) and _BETWEEN_PROCESSES.search(frames[0].file):
        return "peer_closed"
    return ""


def adds_nothing(reason: str, events: Sequence[Event]) -> bool:
    """Whether an exception with no frames only repeats a stall or a fault."""
    return reason in ("timeout", "peer_closed", "nccl_error", *(event.code for event in events))
