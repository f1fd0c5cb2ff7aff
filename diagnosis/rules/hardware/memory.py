"""A GPU's memory is failing."""

from collections.abc import Iterator
from typing import Annotated

from gpuwhy.diagnosis.hardware.fault import placed
from gpuwhy.diagnosis.history.devices import devices
from gpuwhy.diagnosis.history.series import rises
from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.faults import Sign
from gpuwhy.model.findings import Severity


def memory_errors(
    view: View, *, windows: Annotated[float, "how long an ECC error counts as new"] = 2
) -> Iterator[Sign]:
    for device, gpu in devices(view).items():
        if not (healths := view.health(gpu, windows)):
            continue
        now = healths[-1]
        if count := now.ecc_uncorrected_volatile:
            new = sum(rises(health.ecc_uncorrected_volatile for health in healths))
            evidence = f"uncorrectable ECC errors since the driver loaded: {count}"
            evidence += f", {new} of them new" * bool(new)
            mark = f"{count} of {now.ecc_uncorrected_aggregate}"
            sign = _sign(device, "uncorrectable_ecc", evidence, mark)
            yield placed(view, sign, gpu, None if new else "")
        rows = f"{now.remapped_rows_uncorrectable or 0} rows remapped for uncorrectable errors"
        if now.remap_failed:
            yield placed(
                view, _sign(device, "remap_failed", f"a remap failed; {rows}", rows), gpu, ""
            )
        if now.sram_threshold_exceeded:
            evidence = "uncorrectable SRAM errors in the card's life are over NVIDIA's threshold"
            yield placed(view, _sign(device, "sram_threshold", evidence, evidence), gpu, "")
        if now.unrepairable_memory:
            evidence = "the driver has flagged memory that it cannot repair"
            yield placed(view, _sign(device, "unrepairable_memory", evidence, evidence), gpu, "")
        if now.remap_pending or now.retirement_pending:
            pages = f"{now.retired_pages_double_bit or 0} pages retired for double-bit errors"
            evidence = f"a remap is pending; {rows}" if now.remap_pending else pages
            yield placed(view, _sign(device, "remap_pending", evidence, evidence), gpu, "")


_FOR_GOOD = "Neither a reset nor a reboot fixes that."
_SIGNS: dict[str, tuple[Severity, str, str]] = {
    "uncorrectable_ecc": ("critical", "has uncorrectable ECC errors", ""),
    "remap_failed": (
        "critical",
        "failed to remap a bad memory row",
        "A reset does not fix a failed remap.",
    ),
    "sram_threshold": ("critical", "has had too many SRAM errors", _FOR_GOOD),
    "unrepairable_memory": ("critical", "has memory that cannot be repaired", _FOR_GOOD),
    "remap_pending": ("warning", "has bad memory that stays in use until a reset", ""),
}


def _sign(device: str, cause: str, evidence: str, mark: str) -> Sign:
    severity, summary, advice = _SIGNS[cause]
    return Sign(
        device,
        cause,
        "memory_errors",
        severity,
        cause,
        summary,
        (evidence,),
        advice,
        mark,
        of_memory=True,
    )
