"""Who holds a port that a job found in use."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from gpuwhy.collectors.jobs.processes import user_name
from gpuwhy.collectors.jobs.procfs import held_sockets, listener_on, numbers, read_stat
from gpuwhy.model.events import Event, PortHolder

_MOST_PORTS = 4  # of one batch of events, as each costs a walk through /proc


def with_port_holders(
    events: Iterable[Event], procfs: str = "/proc", owners: Mapping[str, int] | None = None
) -> tuple[Event, ...]:
    """`owners` has each job's user, who is told of another's process only what `ss` would say."""

    @cache
    def holder(port: int, asker: int | None) -> PortHolder | None:
        return _holder(procfs, port, asker) if holder.cache_info().currsize < _MOST_PORTS else None

    return tuple(
        replace(event, port_holder=holder(event.port, (owners or {}).get(event.job_id)))
        if event.port and not event.port_holder
        else event
        for event in events
    )


def _holder(procfs: str, port: int, asker: int | None) -> PortHolder | None:
    if not (listener := listener_on(f"{procfs}/self", port)):
        return None
    socket, uid = listener
    for pid in sorted(numbers(procfs)) if asker in (None, 0, uid) else ():
        with suppress(OSError):
            mine = os.stat(f"{procfs}/{pid}").st_uid == uid
            if (
                mine
                and socket in held_sockets(f"{procfs}/{pid}")
                and (stat := read_stat(procfs, pid))
            ):
                return PortHolder(user_name(uid), pid, stat.name)
    return PortHolder(user_name(uid))
