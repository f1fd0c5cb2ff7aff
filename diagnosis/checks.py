"""Checks of the host and of each job's set-up: fine, a problem, or unknown with the reason."""

from collections.abc import Iterator
from dataclasses import replace

from gpuwhy.diagnosis.topology import (
    claim_false_p2p,
    gpu_names,
    has_nvswitch,
    is_virtual,
    keeps_its_width,
    lack_p2p,
    nvlinked,
    p2p_setting,
    pcie_p2p_users,
    slot_of,
    through_acs,
    through_iommu,
    uses_pcie,
)
from gpuwhy.model.findings import Check
from gpuwhy.model.jobs import Job
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import byte_size

_ENOUGH_SHM = 2**30  # what NCCL's guide suggests
_NO_GPUS = "no GPU could be read"


def host_checks(snapshot: Snapshot) -> tuple[Check, ...]:
    checks = [_machine(snapshot)]
    for name, check in (
        ("GPU count", _gpu_count),
        ("Recovery", _recovery),
        ("P2P", _p2p),
        ("IOMMU", _iommu),
        ("ACS", _acs),
        ("PCIe width", _pcie_width),
    ):
        checks.append(check(snapshot, name) if snapshot.gpus else Check(name, "unknown", _NO_GPUS))
    if snapshot.ports:
        checks.append(_network(snapshot))
    for job in snapshot.jobs:
        if job.size > 1 and job.had_gpu:
            checks += (replace(one, job_id=job.job_id) for one in _job_setup(snapshot, job))
    return tuple(checks)


def _machine(snapshot: Snapshot) -> Check:
    virtual = is_virtual(snapshot)
    if virtual is None:
        return Check("Machine", "unknown", "can't tell whether it is a virtual machine")
    return Check("Machine", "fine", "a virtual machine" if virtual else "bare metal")


def _gpu_count(snapshot: Snapshot, name: str) -> Check:
    on_bus = snapshot.host.pci_gpus if snapshot.host else {}
    if not on_bus:
        return Check(name, "unknown", "sysfs shows no NVIDIA GPU to compare the driver's with")
    uses = list(on_bus.values())
    ours = uses.count("ours") + uses.count("dropped")
    counted = sum(not gpu.lost for gpu in snapshot.gpus)
    if counted < ours:
        return Check(name, "problem", f"the driver sees {counted} of the {ours} on the PCI bus")
    if hidden := uses.count("hidden"):
        return Check(
            name, "unknown", f"{hidden} of {len(uses)} are hidden from this container or job"
        )
    which = "the one" if ours == 1 else f"all {ours}"
    legacy = [bus for bus, use in on_bus.items() if use == "legacy"]
    ignored = f"; it is too new for the display card at {', '.join(legacy)}" if legacy else ""
    return Check(name, "fine", f"the driver sees {which} on the PCI bus{ignored}")


def _recovery(snapshot: Snapshot, name: str) -> Check:
    actions = [gpu.health.recovery if gpu.health else None for gpu in snapshot.gpus]
    asking = [
        gpu
        for gpu, action in zip(snapshot.gpus, actions, strict=True)
        if gpu.reset_required or action not in (None, "none")
    ]
    if asking:
        return Check(name, "problem", f"the driver asks for {gpu_names(asking)} to be recovered")
    if None in actions:
        return Check(name, "unknown", "the driver does not say")
    return Check(name, "fine", "the driver asks for no reset or reboot")


def _p2p(snapshot: Snapshot, name: str) -> Check:
    gpus = snapshot.gpus
    if len(gpus) == 1:
        return Check(name, "fine", "not needed with one GPU")
    if claiming := claim_false_p2p(snapshot):
        return Check(name, "problem", f"GeForce {gpu_names(claiming)} claim P2P without NVLink")
    if all(peer.p2p is None for gpu in gpus for peer in gpu.card.peers):
        return Check(name, "unknown", "the driver does not say")
    paths = {
        "NVSwitch": any(map(has_nvswitch, gpus)),
        "NVLink": bool(nvlinked(gpus)) and not any(map(has_nvswitch, gpus)),
        "PCIe P2P": bool(pcie_p2p_users(gpus)),
        "host memory (no P2P)": lack_p2p(gpus),
    }
    used = " and ".join(path for path, in_use in paths.items() if in_use)
    return Check(name, "fine", f"the GPUs reach one another through {used}")


def _why_harmless(snapshot: Snapshot) -> str:
    if is_virtual(snapshot):
        return "a virtual machine needs it"
    in_use = pcie_p2p_users(snapshot.gpus) or any(map(has_nvswitch, snapshot.gpus))
    return "" if in_use else "no GPU pair uses PCIe P2P"


def _when_it_matters(snapshot: Snapshot) -> str:
    return (
        "if this is bare metal" if is_virtual(snapshot) is None else "for RDMA; no adapter was seen"
    )


def _iommu(snapshot: Snapshot, name: str) -> Check:
    gpus, traffic = through_iommu(snapshot)
    if gpus:
        return Check(name, "problem", f"translates {traffic}")
    slots = [slot_of(snapshot, gpu) for gpu in snapshot.gpus]
    if unread := [slot.iommu_unknown for slot in slots if slot.iommu is None]:
        return Check(name, "unknown", unread[0])
    modes = sorted({slot.iommu or "" for slot in slots})
    if "translated" not in modes:
        return Check(name, "fine", " and ".join(modes))
    if harmless := _why_harmless(snapshot):
        return Check(name, "fine", f"translating, but {harmless}")
    return Check(name, "unknown", f"translating, which matters {_when_it_matters(snapshot)}")


def _acs(snapshot: Snapshot, name: str) -> Check:
    gpus, traffic = through_acs(snapshot)
    if gpus:
        return Check(name, "problem", f"redirects {traffic}")
    slots = [slot_of(snapshot, gpu) for gpu in snapshot.gpus]
    if all(slot.acs_bridges == () for slot in slots):
        return Check(name, "fine", "no PCIe switch redirects")
    if harmless := _why_harmless(snapshot):
        return Check(name, "fine", f"does not matter here: {harmless}")
    unread = [slot.acs_unknown for slot in slots if slot.acs_bridges is None]
    return Check(
        name, "unknown", unread[0] if unread else f"on, which matters {_when_it_matters(snapshot)}"
    )


def _pcie_width(snapshot: Snapshot, name: str) -> Check:
    gpus = list(filter(uses_pcie, snapshot.gpus))
    if not gpus:
        return Check(name, "fine", "the GPU does not reach its CPU by PCIe")
    narrow = [
        gpu
        for gpu in gpus
        if 0 < (gpu.card.pcie_max_width or 0) < (slot_of(snapshot, gpu).card_width or 0)
    ]
    if narrow:
        lanes = f"x{narrow[0].card.pcie_max_width} of x{slot_of(snapshot, narrow[0]).card_width}"
        return Check(name, "problem", f"the slot gives {gpu_names(narrow)} only {lanes}")
    widths = [(gpu.health.pcie_width or 0) if gpu.health else 0 for gpu in gpus]
    short = [
        (g, w) for g, w in zip(gpus, widths, strict=True) if 0 < w < (g.card.pcie_max_width or 0)
    ]
    if short:
        first, width = short[0]
        lanes = (
            f"{gpu_names([gpu for gpu, _ in short])} at x{width} of x{first.card.pcie_max_width}"
        )
        if keeps_its_width(snapshot, first):
            return Check(name, "problem", lanes)
        return Check(name, "unknown", f"{lanes}, which is a fault only if it stays so under load")
    if not all(widths) or not all(gpu.card.pcie_max_width for gpu in gpus):
        return Check(name, "unknown", "the driver does not say")
    return Check(name, "fine", " and ".join(f"x{width}" for width in sorted(set(widths))))


def _network(snapshot: Snapshot) -> Check:
    ports, name = snapshot.ports, "Network ports"
    if faulty := [port.name for port in ports if port.went_down or port.slowed]:
        return Check(name, "problem", f"down or slow: {', '.join(faulty)}")
    if unread := [port.name for port in ports if port.up is None]:
        return Check(name, "unknown", f"cannot be read: {', '.join(unread)}")
    up = sum(bool(port.up) for port in ports)
    unused = f", {len(ports) - up} not seen up since boot" if up < len(ports) else ""
    return Check(name, "fine", f"{up} up{unused}")


def _job_setup(snapshot: Snapshot, job: Job) -> Iterator[Check]:
    setup, unread = job.setup, "not permitted to look"
    gpus = [gpu for gpu in snapshot.gpus if gpu.card.index in job.gpus]

    name = f"NCCL settings of {job.job_id}"
    if setup.nccl_settings is None:
        yield Check(name, "unknown", unread)
    elif (setting := p2p_setting(job)) and nvlinked(gpus):
        yield Check(name, "problem", f"{setting} keeps it off NVLink")
    else:
        settings = " ".join(f"{key}={value}" for key, value in sorted(setup.nccl_settings.items()))
        yield Check(name, "fine", settings or "the defaults")

    name = f"/dev/shm of {job.job_id}"
    if setup.shm_bytes is None:
        yield Check(name, "unknown", unread)
    elif setup.shm_bytes < _ENOUGH_SHM:
        yield Check(name, "problem", f"{byte_size(setup.shm_bytes)}; NCCL may need --shm-size=1g")
    else:
        yield Check(name, "fine", byte_size(setup.shm_bytes))

    name = f"Locked-memory limit of {job.job_id}"
    if setup.memlock_bytes is None:
        yield Check(name, "unknown", unread)
    elif setup.memlock_bytes < 0:
        yield Check(name, "fine", "unlimited")
    elif job.size > len(job.workers):
        limit = byte_size(setup.memlock_bytes)
        yield Check(name, "problem", f"{limit}; InfiniBand needs `ulimit -l unlimited`")
    else:
        yield Check(name, "fine", f"{byte_size(setup.memlock_bytes)}, enough on one node")
