"""NVLinks that a hardware fault takes down are its evidence, not findings of their own."""

from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.diagnosis.hardware.topology import has_nvswitch
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, View
from gpuwhy.model.events import NVLINK5_XIDS, OFF_THE_BUS_XID
from gpuwhy.model.faults import GONE
from gpuwhy.model.findings import Finding

_LINK_CODES = ("nvlink_down", "nvlink_errors")
_LINK_XIDS = {f"Xid {xid}" for xid in (74, 136, *NVLINK5_XIDS, 155)}
_GPU_GONE = (GONE, f"Xid {OFF_THE_BUS_XID}")


def join_link_echoes(
    view: View, findings: Sequence[Finding], faults: Sequence[Finding]
) -> list[Finding]:
    """The findings that no fault accounts for, and then the faults."""
    kept, joined = list(findings), []
    for fault in faults:
        reach = _reach(view, fault)
        echoes = [f for f in kept if f.code in _LINK_CODES and reach.issuperset(f.gpus)]
        kept = [finding for finding in kept if finding not in echoes]
        evidence = (*fault.evidence, *(line for echo in echoes for line in echo.evidence))
        joined.append(replace(fault, evidence=evidence[:MAX_EVIDENCE]))
    return kept + joined


def _reach(view: View, fault: Finding) -> set[int | None]:
    """The GPUs whose links the fault accounts for."""
    reach: set[int | None] = set()
    for sign in (sign for sign in fault.signs if sign.severity == "critical"):
        if sign.name in _LINK_XIDS:
            reach.add(sign.gpu)
        elif sign.name in _GPU_GONE:  # a link that is down does not say where it led
            reach |= {gpu.index for gpu in view.gpus if not has_nvswitch(gpu.gpu)}
        elif sign.name.startswith("SXid"):
            reach |= {gpu.index for gpu in view.gpus}
    return reach
