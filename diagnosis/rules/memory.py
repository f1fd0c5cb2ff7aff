"""A GPU's memory is failing."""

from collections.abc import Iterator
from typing import Annotated

from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.series import rises
from gpuwhy.diagnosis.history.view import Verdict, View
from gpuwhy.model.findings import Finding


def memory_errors(
    view: View, *, windows: Annotated[float, "span in which a new ECC error counts"] = 2
) -> Iterator[Finding]:
    def judge(gpu: GpuTrack) -> Verdict | None:
        if not (healths := view.health(gpu, windows)):
            return None
        now = healths[-1]
        if new := sum(rises(health.ecc_uncorrected_volatile for health in healths)):
            counts = f"{new} new, {now.ecc_uncorrected_volatile} since the driver loaded"
            summary = "has uncorrectable ECC errors"
            return Verdict(gpu, "critical", "uncorrectable_ecc", summary, (counts,))
        rows = f"{now.remapped_rows_uncorrectable or 0} rows remapped for uncorrectable errors"
        if now.remap_failed:
            summary = "failed to remap a bad memory row"
            return Verdict(gpu, "critical", "remap_failed", summary, (rows,), job_id="")
        if now.remap_pending or now.retirement_pending:
            pages = f"{now.retired_pages_double_bit or 0} pages retired for double-bit errors"
            evidence = (f"a remap is pending; {rows}" if now.remap_pending else pages,)
            summary = "has bad memory that only a reset retires"
            return Verdict(gpu, "warning", "remap_pending", summary, evidence, job_id="")
        return None

    return view.findings("memory_errors", map(judge, view.gpus))
