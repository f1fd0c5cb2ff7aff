"""Events in our own words. Of a log's text, only an exception's message is repeated."""

from gpuwhy.diagnosis.private_text import marked
from gpuwhy.model.events import SIGNALS, Event, signal_of_status
from gpuwhy.text import duration, printable

ANY_TRIAL = "one of its pool's trials"
WHICH_TRIAL = "which trial it was is unknown, as they share a log; it is listed under the first"

_MESSAGES = {
    "horovod_stall": "Horovod warned of a stall",
    "watchdog_timeout": "PyTorch's NCCL watchdog caught a timeout",
    "watchdog_stuck": "PyTorch's NCCL watchdog got stuck",
    "dump_signal": "PyTorch signalled a timeout or an error on another rank",
    "desync": "PyTorch reported that ranks are out of sync",
    "monitored_barrier": "a monitored barrier timed out",
    "gloo_timeout": "Gloo timed out",
    "store_barrier": "ranks wait at the store barrier",
    "store_timeout": "the rendezvous store timed out",
    "unique_id_timeout": "waiting for the NCCL id timed out",
    "rendezvous_timeout": "the rendezvous timed out",
    "out_of_memory": "GPU memory ran out",
    "cuda_error": "a CUDA call failed",
    "nccl_error": "an NCCL call failed",
    "network_error": "a connection between ranks failed",
    "peer_closed": "another rank closed its connection",
    "shared_memory": "NCCL could not create shared memory",
    "duplicate_gpu": "two ranks chose the same GPU",
    "mismatched_collective": "ranks called different collectives",
}

# By reason, for failures that are neither an exception nor an exit code.
_FAILURES = {
    "time_limit": "the scheduler ended the job at its time limit",
    "preempted": "the scheduler preempted the job",
    "requeued": "the scheduler requeued the job",
    "node_failure": "the scheduler reported a node failure",
    "cancelled": "the scheduler cancelled the job or its step",
    "hangup": "the job got SIGHUP",
    "interrupted": "the job was interrupted",
    "debugger_quit": "its user quit the debugger",
    "terminated": "the job got SIGTERM",
    "host_memory": "a process was killed for lack of host memory",
    "memory_limit": "a process was killed at its cgroup's memory limit",
    "small_shm": "a data-loader worker got a bus error",
    "disk_full": "no space was left on a device",
    "quota": "a disk quota was exceeded",
    "died": "a worker process died",
    "silent": "a task stopped sending heartbeats",
    "peer_closed": "another process of the job went away",
    "engine_stuck": "SGLang's watchdog timed out",
    "xla_stuck": "XLA's threads waited at a rendezvous",
    "segfault": "a process had a segmentation fault",
    "disk_error": "a disk reported an I/O error",
    "nfs": "an NFS server did not respond",
    "lustre": "a Lustre target did not respond",
    "lustre_evicted": "a Lustre target evicted the node",
    "hung_task": "a task hung in the kernel",
    "hung_on_storage": "a task hung on storage",
    "hung_in_driver": "a task hung in the NVIDIA driver",
    "link_down": "a network link went down",
    "card_failed": "a network adapter reported a fault",
}
_SIGNAL_NAMES = {number: name for name, number in SIGNALS.items()}


def signal_name(signal: int | None) -> str:
    name = _SIGNAL_NAMES.get(signal or 0, f"signal {signal}")
    return f"a segmentation fault ({name})" if name == "SIGSEGV" else name


def how_it_ended(status: int | None) -> str:
    """`died of SIGKILL` or `exited with code 3`, from an exit code or minus a signal."""
    if status is None:
        return "ended"
    if status < 0:
        return f"died of {signal_name(-status)}"
    signal = signal_of_status(status)
    return f"exited with code {status}" + (
        f", which stands for {signal_name(signal)}" * bool(signal)
    )


def ended_by(status: int | None) -> str:
    """`SIGKILL` or `exit code 3`, from an exit code or minus a signal."""
    if not status:
        return ""
    signal = signal_of_status(status)
    return _SIGNAL_NAMES.get(signal, f"signal {signal}") if signal else f"exit code {status}"


def exception_of(event: Event) -> str:
    text = printable(event.exception, 80) or "an exception that the log does not name"
    text += marked(event.message)
    if other := printable(event.raised_as or event.raised_from, 80):
        how = "raised again as" if event.raised_as else "raised from"
        text += f" ({how} {other}{marked(event.chained_message)})"
    return text


def _failure(event: Event) -> str:
    if event.code == "exception":
        return exception_of(event)
    if event.detail in _FAILURES:
        subject = f" ({printable(event.subject, 100)})" if event.subject else ""
        return _FAILURES[event.detail] + subject
    if signal := signal_of_status(event.exit_code):
        return f"a process died of {signal_name(signal)}{marked(event.message)}"
    code = "an error" if event.exit_code is None else f"code {event.exit_code}"
    return f"a process exited with {code}"


def message_of(event: Event) -> str:
    if event.kind == "failure" or event.code == "rank_exit":
        return _failure(event)
    if event.code == "custom":
        return f"the pattern '{printable(event.detail, 60)}' matched"
    if event.detail == "signalled":
        return "PyTorch signalled an error on another rank"
    message = _MESSAGES.get(event.code, event.code.replace("_", " "))
    if event.operation:
        message += f" in {event.operation}"
        message += "" if event.sequence is None else f" #{event.sequence}"
    if event.waited_seconds:
        message += f" after {duration(event.waited_seconds)}"
    return message + (f" ({event.detail.replace('_', ' ')})" if event.detail else "")


def place_of(event: Event) -> str:
    line = f":{event.line}" if event.line else ""
    return f", in {printable(event.file)}{line}" if event.file else ""
