"""Parents that end or replace their workers in the course of their work."""

from collections.abc import Container
from signal import SIGKILL, SIGTERM

from gpuwhy.collectors.jobs.identity import Identity
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.schemes import integer

_ANY_FAILURE = frozenset({*range(-64, 256), None}) - {0}


def supervisor_of(process: Process, identity: Identity) -> tuple[int, Container[int | None]] | None:
    """Its PID, and the workers' statuses that are no death for as long as it does well itself."""
    restarts = integer(process.env, "TORCHELASTIC_RESTART_COUNT") or 0
    if restarts < (integer(process.env, "TORCHELASTIC_MAX_RESTARTS") or 0):
        return identity.top.parent, _ANY_FAILURE
    if process.is_ray_worker:
        return process.stat.parent, (-SIGTERM, -SIGKILL)
    if identity.head is not None or identity.launcher == "pool":  # they end by `terminate()`
        return identity.head or process.stat.parent, (-SIGTERM,)
    return None
