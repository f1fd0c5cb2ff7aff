"""A GPU's memory is failing."""

from collections.abc import Iterator
from typing import Annotated

from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.series import rises
from gpuwhy.diagnosis.history.view import Verdict, View
from gpuwhy.diagnosis.rules.rule import BUG_REPORT, RESET, Cause, Rule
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


RULES = (
    Rule(
        memory_errors,
        order=200,
        title="A GPU's memory is failing",
        severities=("critical", "warning"),
        raised_when="The volatile count of uncorrectable ECC errors rises, or a remap has failed. "
        "`warning` for a pending remap or page retirement.",
        quiet_when="Old counts.",
        causes=("uncorrectable_ecc", "remap_failed", "remap_pending"),
        standing=True,
    ),
)

CAUSES = {
    "uncorrectable_ecc": Cause(
        "node",
        "The GPU's memory returned data that ECC could not correct.",
        f"End the jobs on it, {RESET}. Resume them from a checkpoint made before the error.",
    ),
    "remap_failed": Cause(
        "node",
        "The GPU could not replace a bad memory row.",
        f"Take the GPU out of service and {BUG_REPORT}: it probably needs replacing.",
    ),
    "remap_pending": Cause(
        "node",
        "A bad part of the memory stays in use until the next reset.",
        f"When the GPU is free, {RESET}.",
    ),
}
