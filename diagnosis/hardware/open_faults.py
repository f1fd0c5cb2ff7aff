"""One hardware fault is one finding, however many signs it shows, and lasts until it is mended."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from gpuwhy.diagnosis.hardware.fault import Fault, precedence
from gpuwhy.diagnosis.history.devices import devices, reset_gauges
from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, View
from gpuwhy.diagnosis.topology import has_nvswitch
from gpuwhy.model.events import NVLINK5_XIDS, OFF_THE_BUS_XID
from gpuwhy.model.faults import BLOCKED, GONE, UNCLEARABLE, Sign
from gpuwhy.model.findings import Finding
from gpuwhy.model.settings import LINGER

MAX_SIGNS = 1024  # open, and again ended

_Key = tuple[str, str]
_LINK_CODES = ("nvlink_down", "nvlink_errors")
_LINK_XIDS = {f"Xid {xid}" for xid in (74, 136, *NVLINK5_XIDS, 155)}
_GPU_GONE = (GONE, f"Xid {OFF_THE_BUS_XID}")


class OpenFaults:
    """Takes in the signs that the rules see, and keeps each until there is a reason to end it."""

    def __init__(self) -> None:
        self._faults: list[Fault] = []
        self._ended: dict[_Key, Sign] = {}  # cleared or mended, though a rule may still see them
        self._absent_since: dict[_Key, float] = {}
        self._requests: set[str] = set()

    @property
    def ended(self) -> tuple[Sign, ...]:
        return tuple(self._ended.values())

    def restore(self, findings: Iterable[Finding], ended: Iterable[Sign]) -> None:
        self._faults = [Fault.restored(finding) for finding in findings if finding.signs]
        self._ended = {sign.key: sign for sign in ended}

    def update(
        self,
        view: View,
        reported: Sequence[Sign],
        active: Iterable[Finding],
        disabled: Collection[str],
    ) -> list[Finding]:
        """`active` are the findings so far, which have the ids that an operator clears by."""
        self._clear(view, active)
        if not (reported or self._faults or self._ended):
            return []
        gpus, keys = devices(view), {sign.key for sign in reported}
        for key, sign in list(self._ended.items()):
            if not sign.logged and key not in keys and _is_in_view(view, sign, gpus):
                del self._ended[key]  # if it is read again, it is a new fault
        for sign in sorted(reported, key=precedence):
            self._take(view, sign)
        for fault in self._faults:
            fault.drop(lambda sign: sign.code in disabled)
            self._end_signs(view, fault, gpus, keys)
        self._faults = [fault for fault in self._faults if fault.signs]
        return [fault.finding(view, gpus, self._absent_since) for fault in self._faults]

    def _clear(self, view: View, active: Iterable[Finding]) -> None:
        requests = view.snapshot.clear_requests
        for request in (one for one in requests if one.id not in self._requests):
            variants = {finding.variant for finding in active if finding.id == request.id}
            marks = {(sign.key, sign.mark) for sign in request.signs}
            self._end(request.signs)
            for fault in self._faults:
                signs = fault.signs.values()
                if fault.variant in variants or any((s.key, s.mark) in marks for s in signs):
                    self._end(signs)
                    fault.signs.clear()
        self._faults = [fault for fault in self._faults if fault.signs]
        self._requests = {request.id for request in requests}

    def _end(self, signs: Iterable[Sign]) -> None:
        for sign in signs:
            self._absent_since.pop(sign.key, None)
            has_room = sign.key in self._ended or len(self._ended) < MAX_SIGNS
            if sign.name not in UNCLEARABLE and has_room:
                self._ended[sign.key] = sign

    def _take(self, view: View, sign: Sign) -> None:
        if (ended := self._ended.get(sign.key)) and ended.mark == sign.mark:
            return
        if fault := next((fault for fault in self._faults if sign.key in fault.signs), None):
            fault.renew(sign)
            return
        if sign.mended or sum(len(fault.signs) for fault in self._faults) >= MAX_SIGNS:
            return
        sign = replace(sign, began=view.now)
        related = [fault for fault in self._faults if fault.explains(sign, view.window)]
        if not related:
            self._faults.append(Fault(sign))
            return
        first, *others = sorted(related, key=lambda fault: precedence(fault.best)[:2])
        first.signs[sign.key] = sign
        if sign.severity == "critical" and not sign.spreads:
            for other in (other for other in others if not other.has_own_cause):
                first.signs |= other.signs
                self._faults.remove(other)

    def _end_signs(
        self, view: View, fault: Fault, gpus: Mapping[str, GpuTrack], reported: Collection[_Key]
    ) -> None:
        had_own_cause = fault.has_own_cause
        broken = {sign.device for sign in fault.origins if sign.severity == "critical"}
        mended: list[Sign] = []
        for key, sign in list(fault.signs.items()):
            if sign.logged:
                gauges = reset_gauges(view, sign.device, gpus.get(sign.device))
                if sign.mended or any(now < sign.gauges.get(n, 0) for n, now in gauges.items()):
                    mended.append(sign)
                elif sign.ends_at is None or view.now <= sign.ends_at or sign.device in broken:
                    fault.signs[key] = replace(sign, gauges={**sign.gauges, **gauges})
                else:
                    del fault.signs[key]
            elif key in reported or not _is_in_view(view, sign, gpus):
                self._absent_since.pop(key, None)
            elif view.now - self._absent_since.setdefault(key, view.now) >= LINGER * view.window:
                del fault.signs[key], self._absent_since[key]
                back = (sign.device, f"Xid {OFF_THE_BUS_XID}")
                mended += [fault.signs[back]] if sign.name == GONE and back in fault.signs else []
        fault.drop(lambda sign: sign.key in {one.key for one in mended})
        if had_own_cause and not fault.has_own_cause:  # the errors that it caused go with it
            mended += [sign for sign in fault.signs.values() if sign.logged]
            fault.drop(lambda sign: sign.logged)
        self._end(mended)


def _is_in_view(view: View, sign: Sign, gpus: Mapping[str, GpuTrack]) -> bool:
    """Whether the device can be read, so that a sign that no rule reports is really gone."""
    if sign.name == BLOCKED:
        return view.snapshot.driver.state not in ("starting", "unresponsive")
    if gpu := gpus.get(sign.device):
        return gpu.gpu.reading is not None
    host = view.snapshot.host
    given_away = host is not None and host.pci_gpus.get(sign.device, "ours") != "ours"
    return view.snapshot.driver.state == "ok" and (given_away or sign.device == sign.uuid)


def absorb_link_findings(
    view: View, findings: Sequence[Finding], faults: Sequence[Finding]
) -> list[Finding]:
    """Makes the NVLinks that a fault took down its evidence, not findings of their own."""
    kept, joined = list(findings), []
    for fault in faults:
        reach = _reach(view, fault)
        absorbed = [f for f in kept if f.code in _LINK_CODES and reach.issuperset(f.gpus)]
        kept = [finding for finding in kept if finding not in absorbed]
        evidence = (*fault.evidence, *(line for link in absorbed for line in link.evidence))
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
