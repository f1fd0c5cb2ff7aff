"""Events in our own words. A log's text is never repeated."""

from gpuwhy.model.events import Event
from gpuwhy.text import duration, printable

_MESSAGES = {
    "horovod_stall": "Horovod warned of a stall",
    "watchdog_timeout": "PyTorch's NCCL watchdog caught a timeout",
    "watchdog_stuck": "PyTorch's NCCL watchdog got stuck",
    "dump_signal": "PyTorch signalled a timeout on another rank",
    "desync": "PyTorch reported ranks out of step",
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


def message_of(event: Event) -> str:
    if event.code == "custom":
        return f"the pattern '{printable(event.detail, 60)}' matched"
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
