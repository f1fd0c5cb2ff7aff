"""Whether a job's processes meet one another or other hosts, where its launcher does not say."""

from collections import Counter
from collections.abc import Sequence

from gpuwhy.collectors.jobs.connections import Connections, read_connections, stays_here
from gpuwhy.collectors.jobs.environment import integer
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import held_sockets
from gpuwhy.model.jobs import Links

_FIRST_EPHEMERAL_PORT = 32768


def read_links(workers: Sequence[Process]) -> Links:
    ports = Counter(integer(each.live_env, "MASTER_PORT") for each in workers)
    shared = next((port for port, count in ports.items() if port and count > 1), None)
    held = [held_sockets(each.folder) for each in workers]
    connections = read_connections(workers[0].folder, "tcp") if any(held) else {}
    return links_among(held, connections, shared)


def links_among(held: Sequence[set[str]], connections: Connections, port: int | None) -> Links:
    """`held` are each worker's sockets, and `port` is the `MASTER_PORT` that they share.

    Gloo and NCCL listen on ports of the kernel's choice, and storage and trackers on fixed ones.
    """
    holders = {name: worker for worker, names in enumerate(held) for name in names}
    owners = {ends: holders.get(f"socket:[{inode}]") for ends, inode in connections.items()}
    meet, reach_out = port is not None, set()
    for (near, far), owner in owners.items():
        if owner is None or not far[1]:
            continue
        if stays_here(connections, near, far):
            meet |= owners.get((far, near)) not in (None, owner)
        elif port in (near[1], far[1]):
            return "remote"
        elif min(near[1], far[1]) >= _FIRST_EPHEMERAL_PORT:
            reach_out.add(owner)
    return "remote" if len(reach_out) > 1 else "local" if meet else ""
