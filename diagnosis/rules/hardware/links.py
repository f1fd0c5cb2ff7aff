"""NVLink, the NVSwitch fabric and PCIe."""

import math
from collections.abc import Iterator, Sequence
from typing import Annotated

from gpuwhy.diagnosis.history.gpu import REPLAY_SECONDS, GpuTrack
from gpuwhy.diagnosis.history.series import rises, share
from gpuwhy.diagnosis.history.view import Verdict, View
from gpuwhy.diagnosis.topology import has_nvswitch, is_virtual, keeps_its_width, uses_pcie
from gpuwhy.model.findings import Finding
from gpuwhy.model.gpus import Link
from gpuwhy.text import duration, named

_STEADY_RISES = 3  # a counter that rises at this many reads is no stray error, however slowly
_GIGATRANSFERS = (2.5, 5, 8, 16, 32, 64)  # a second on a lane, from Gen1
_BIT_ERROR_RATE = 1e-12  # that the PCIe specification allows
_JOINING = ("not_started", "in_progress")
_UNTIL_REGISTERED = {"no_partition", "fabric_manager_disconnected"}  # no faults of their own then


def _working(links: Sequence[Link]) -> set[int]:
    return {link.index for link in links if link.works}


def links_down(view: View, gpu: GpuTrack, windows: float = 1) -> str:
    """What is wrong with its links, and has been for `windows`; empty if nothing."""
    # MIG turns a GPU's links off.
    if not gpu.links or gpu.card.mig or not view.samples(gpu, windows):
        return ""
    working = set().union(*(_working(health.links) for health in view.health(gpu, windows)))
    down = {link.index for link in gpu.links} - working
    if lost := down & gpu.links_seen_up:
        return f"{named('link', lost)} went down; {len(working)} of {len(gpu.links)} are up"
    siblings = [other for other in view.gpus if other.card.model == gpu.card.model]
    if all(len(other.links) <= len(working) for other in siblings):
        return ""
    best = max(siblings, key=lambda other: len(_working(other.links)))
    # Unless links end at a switch, a card with none up has no bridge fitted, and a virtual
    # machine may hold part of a mesh.
    comparable = has_nvswitch(best.gpu) or (working and not is_virtual(view.snapshot))
    if len(working) < len(_working(best.links)) and comparable:
        counts = f"{len(working)} are up, against {len(_working(best.links))} on GPU {best.index}"
        return f"{named('link', down)} down; {counts}" if down else counts
    return ""


def nvlink_down(
    view: View, *, windows: Annotated[float, "how long a link is down"] = 1
) -> Iterator[Finding]:
    def judge(gpu: GpuTrack) -> Verdict | None:
        # Its links come up as it joins the fabric. If it never does, `fabric_not_ready` says so.
        if any(health.fabric in _JOINING for health in view.health(gpu, windows)):
            return None
        if evidence := links_down(view, gpu, windows):
            down = max(len(gpu.links) - len(_working(gpu.links)), 1)
            return Verdict(
                gpu, "warning", "link_down", "has an NVLink down", (evidence,), harm=down
            )
        return None

    return view.findings("nvlink_down", map(judge, view.gpus))


def nvlink_errors(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 2,
    errors: Annotated[float, "new errors of one kind on a link; one link recovery is enough"] = 5,
) -> Iterator[Finding]:
    def judge(gpu: GpuTrack) -> Verdict | None:
        healths = view.health(gpu, windows)
        if all(health.links == gpu.links for health in healths):
            return None
        counts: dict[tuple[int, str], list[int]] = {}
        for link in (link for health in healths for link in health.links):
            for kind, count in link.errors.items():
                counts.setdefault((link.index, kind), []).append(count)
        new = {
            (index, kind): sum(steps)
            for (index, kind), history in counts.items()
            if (steps := rises(history))
            and (sum(steps) >= errors or len(steps) >= _STEADY_RISES or "recovery" in kind)
        }
        evidence = tuple(
            f"link {index}: {count} new {kind} errors in {duration(windows * view.window)}"
            for (index, kind), count in new.items()
        )
        summary, harm = "has rising NVLink errors", sum(new.values())
        return (
            Verdict(gpu, "warning", "link_errors", summary, evidence[:4], harm=harm)
            if new
            else None
        )

    return view.findings("nvlink_errors", map(judge, view.gpus))


def fabric_not_ready(
    view: View, *, windows: Annotated[float, "how long the fabric is not ready"] = 2
) -> Iterator[Finding]:
    host = view.snapshot.host
    managed, switches = (host.fabric_manager_running, host.nvswitches) if host else (None, 0)
    # Fabric Manager runs where the switches are, which may be outside a virtual machine.
    unmanaged = managed is False and (switches or not is_virtual(view.snapshot))
    seen, x86 = host and host.fabric_manager_seen, host and host.cpu_vendor in ("amd", "intel")
    restarted = host and managed and host.fabric_manager_lapsed

    def judge(gpu: GpuTrack) -> Verdict | None:
        healths = view.health(gpu, windows)
        if not healths or not view.samples(gpu, windows):
            return None
        expected = _UNTIL_REGISTERED if healths[-1].fabric in _JOINING else set()
        if all(set(health.fabric_faults) - expected for health in healths):
            evidence = f"fabric health: {', '.join(healths[-1].fabric_faults).replace('_', ' ')}"
            summary = "has an unhealthy NVSwitch fabric"
            return Verdict(gpu, "warning", "fabric_unhealthy", summary, (evidence,), job_id="")
        states = [health.fabric for health in healths]
        untrained = gpu.links and not any(_working(other.links) for other in view.gpus)
        if "ready" in states:  # that records the registration, and outlasts Fabric Manager
            # An HGX B200's switches are not on the PCI bus. Nor are those of a rack of
            # superchips, whose Fabric Manager runs on the switch trays.
            on_hgx = switches or (x86 and has_nvswitch(gpu.gpu) and uses_pcie(gpu.gpu))
            if on_hgx and restarted:
                evidence = "nv-fabricmanager stopped, and was started again with no reset between"
                summary = "needs a reset, as Fabric Manager was restarted"
            elif on_hgx and (unmanaged or (seen and managed is False)):
                evidence = "the fabric was set up, but nv-fabricmanager is not running"
                summary = "has lost Fabric Manager"
            else:
                return None
            return Verdict(
                gpu, "warning", "fabric_manager_stopped", summary, (evidence,), job_id=""
            )
        if states[-1] is not None:
            evidence = f"fabric state: {states[-1].replace('_', ' ')}"
        elif unmanaged and (switches or has_nvswitch(gpu.gpu)):
            evidence = "the node has NVSwitches, and nv-fabricmanager is not running"
        elif switches and untrained and not gpu.card.mig:
            evidence = "the node has NVSwitches, and no GPU has an NVLink up"
        else:
            return None
        summary = "is not registered with the NVSwitch fabric"
        return Verdict(gpu, "warning", "fabric_manager", summary, (evidence,), job_id="")

    return view.findings("fabric_not_ready", map(judge, view.gpus))


def pcie_degraded(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 2,
    loaded_share: Annotated[float, "least share of it under load"] = 0.8,
    replays: Annotated[float, "resent packets a minute; more on faster links"] = 10,
) -> Iterator[Finding]:
    def judge(gpu: GpuTrack) -> Verdict | None:
        healths, card = view.health(gpu, windows), gpu.card
        if not healths or not uses_pcie(gpu.gpu):
            return None
        samples = view.samples(gpu, windows)
        loaded = share(samples, lambda sample: sample.working_hard) >= loaded_share
        # One value at full speed shows that the link can do it.
        width = max(health.pcie_width or 0 for health in healths)
        generation = max(health.pcie_generation or 0 for health in healths)
        fixed = samples and keeps_its_width(view.snapshot, gpu.gpu)
        short = [
            f"{unit}{actual} of {unit}{most}"
            for unit, actual, most, judged in (
                ("x", width, card.pcie_max_width, loaded or fixed),
                ("Gen", generation, card.pcie_max_generation, loaded),
            )
            if judged and 0 < actual < (most or 0)
        ]
        if short:
            summary = f"has a PCIe link at {' and '.join(short)}{' under load' * loaded}"
            evidence = f"{', '.join(short)} throughout {duration(max(windows * view.window, 1))}"
            narrower = (card.pcie_max_width or 1) / (width or card.pcie_max_width or 1)
            behind = (card.pcie_max_generation or 0) - generation if generation else 0
            harm = narrower + max(behind, 0)
            return Verdict(gpu, "warning", "pcie_link", summary, (evidence,), harm=harm)
        new = sum(rises(gpu.pcie_replays.reaching(view.now - REPLAY_SECONDS)))
        allowed = _replays_allowed(width or 16, generation or card.pcie_max_generation or 1)
        if new > allowed and new >= replays and rises(h.pcie_replays for h in healths):
            evidence = (
                f"{new} packets resent (replays) in a minute; a healthy link may have {allowed}"
            )
            return Verdict(
                gpu,
                "warning",
                "pcie_replays",
                "has rising PCIe errors (replays)",
                (evidence,),
                harm=new / allowed,
            )
        return None

    return view.findings("pcie_degraded", map(judge, view.gpus))


def _replays_allowed(lanes: int, generation: int) -> int:
    """In a minute, as DCGM reckons it."""
    bits = lanes * _GIGATRANSFERS[min(generation, len(_GIGATRANSFERS)) - 1] * 1e9 * REPLAY_SECONDS
    return math.ceil(bits * _BIT_ERROR_RATE)
