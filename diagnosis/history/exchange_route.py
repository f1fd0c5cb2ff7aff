"""Which way a job's data takes between its GPUs, by their links, its settings and its log."""

from collections.abc import Collection
from dataclasses import replace

from gpuwhy.diagnosis import topology
from gpuwhy.diagnosis.history.activity import Classifier
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job.exchange import Route
from gpuwhy.model.breakdown import ExchangePath
from gpuwhy.model.network import Port

_SHARED_MEMORY = "through shared memory on the host"
_SOCKETS = "NCCL's log says that it connects the ranks by sockets"
_USE_NCCL = 'Use NCCL for tensors on GPUs: `init_process_group("nccl")`.'


def route_of(view: View, job: JobTrack, backend: str | None, avoids_nvlink: bool) -> Route:
    """With `avoids_nvlink`, the counters show more data on PCIe than on NVLink."""
    gpus = [track.gpu for track in view.gpus_of(job)]
    if backend == "gloo":
        where = "through host memory" if job.all_ranks_local else "with other nodes"
        path: ExchangePath = "host" if job.all_ranks_local else "network"
        return Route(path, "gloo_backend", f"{where}, by Gloo", "it uses Gloo", _USE_NCCL)
    found = detour(view, job)
    if not job.all_ranks_local:
        return _network(view, job)
    if found and found.cause == "socket_path":
        return found
    if len(gpus) < 2:
        return Route("host", "heavy_exchange", "through host memory", "its ranks share one GPU")
    if topology.lack_p2p(gpus) and not topology.joined_by_nvlink(gpus):
        reason = "the driver reports no P2P between them" + (f"; {found.reason}" if found else "")
        found = Route("host", "no_p2p", "through host memory, with no P2P", reason)
    if not found and topology.joined_by_nvlink(gpus) and not avoids_nvlink:
        capacity, link = topology.nvlink_capacity(gpus)
        return Route("nvlink", "heavy_exchange", "over NVLink", capacity=capacity, link=link)
    capacity, link = topology.pcie_capacity(gpus)
    found = found or Route("pcie", "heavy_exchange", "over PCIe")
    return replace(found, capacity=capacity, link=link)


def detour(view: View, job: JobTrack) -> Route | None:
    """Through the host, where the job's environment or its log says so."""
    job_log, transports = view.job_logs.get(job.job.job_id), _transports(view, job)
    setting = topology.p2p_setting(job.job)
    if setting or (job_log and job_log.p2p_disabled):
        names = setting or "NCCL_P2P_DISABLE or NCCL_P2P_LEVEL"
        reason = f"the job runs with {names}" if setting else f"NCCL's log says that {names} is set"
        remedy = f"Run it without {names}, which keeps its GPUs from reaching one another directly."
        return Route("host", "p2p_disabled", _SHARED_MEMORY, reason, remedy)
    if "p2p" in transports:
        return None
    if "shm" in transports:
        reason = "NCCL's log says that it connects the ranks by shared memory (SHM)"
        return Route("host", "shared_memory_path", _SHARED_MEMORY, reason)
    if "socket" in transports:
        remedy = (
            "Let NCCL use P2P or shared memory: start the ranks in one container, without "
            "NCCL_SHM_DISABLE."
        )
        return Route("host", "socket_path", "over sockets", _SOCKETS, remedy)
    return None


def busy_ports(view: View) -> list[Port]:
    return [port for port in view.network.ports if port.rate >= Classifier.moving_network_rate]


def crosses_read_ports(view: View, job: JobTrack) -> bool:
    """Whether its data would show on a port. One that has been idle all along is not its way."""
    calls = (records.oldest_open for records in job.records.values())
    by_gloo = any(call and call.backend == "gloo" for call in calls)
    if by_gloo or _socket_setting(job) or "socket" in _transports(view, job):
        return False
    return view.network.moved_since(job.first_seen)


def _socket_setting(job: JobTrack) -> str:
    settings, off = (
        job.job.setup.nccl_settings or {},
        {"NCCL_IB_DISABLE": "1", "NCCL_NET": "socket"},
    )
    return next((f"{n}={settings[n]}" for n in off if settings.get(n, "").lower() == off[n]), "")


def _network(view: View, job: JobTrack) -> Route:
    setting, ports = _socket_setting(job), [port for port in view.network.ports if port.up]
    if setting or "socket" in _transports(view, job):
        how = f"run it without {setting}" if setting else "give it libibverbs and /dev/infiniband"
        remedy = (
            f"This node has {ports[0].kind or 'RDMA'}, which the job does not use: {how}."
            if ports
            else ""
        )
        reason = f"the job runs with {setting}" if setting else _SOCKETS
        return Route("network", "socket_path", "with other nodes, over sockets", reason, remedy)
    here = f"this node has {len(job.job.workers)} of its {job.job.size} ranks"
    route = Route("network", "network_path", "with other nodes", here)
    # The job may be on Ethernet, whatever other ports the node has.
    if not (used := busy_ports(view)):
        return route
    gigabits = sum(port.gigabits or 0 for port in used)
    link = f"{len(used)} {used[0].kind or 'RDMA'} port{'s' * (len(used) > 1)}"
    return replace(route, capacity=gigabits * 1e9 / 8 or None, link=link)


def _transports(view: View, job: JobTrack) -> Collection[str]:
    job_log = view.job_logs.get(job.job.job_id)
    return job_log.transports if job_log else ()
