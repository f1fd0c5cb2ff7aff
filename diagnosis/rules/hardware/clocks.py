"""Clocks that are held down by something other than heat or the brake."""

from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from gpuwhy.diagnosis.harm import extra_time
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample
from gpuwhy.diagnosis.history.series import mean, share
from gpuwhy.diagnosis.history.view import Verdict, View
from gpuwhy.model.findings import Finding, Severity
from gpuwhy.model.gpus import SLOWDOWNS

_ALIKE = 0.8  # slowest over fastest; below this, the slow one is a straggler


class Limit(NamedTuple):
    """What holds a clock down."""

    cause: str  # a cause code, or default_cap, which is healthy
    evidence: str


def megahertz(hertz: float | None) -> str:
    return "unknown" if hertz is None else f"{hertz / 1e6:.0f} MHz"


def clock_of(samples: Sequence[Sample]) -> float | None:
    return mean(sample.reading.sm_clock_hertz for sample in samples)


def limit_ratio(gpu: GpuTrack) -> float:
    """Its power limit as a share of the default."""
    limit = gpu.gpu.reading.power_limit_watts if gpu.gpu.reading else None
    default = gpu.card.default_power_limit_watts
    return limit / default if limit and default else 1.0


def clock_limit(gpu: GpuTrack, loaded: Sequence[Sample]) -> Limit:
    capped = share(loaded, lambda sample: "sw_power_cap" in sample.reasons) >= 0.5
    if capped and (ratio := limit_ratio(gpu)) < 0.98:
        default = gpu.card.default_power_limit_watts or 0
        return Limit("power_limit", f"power limit {ratio * default:.0f} W, default {default:.0f} W")
    if share(loaded, lambda sample: "applications_clocks" in sample.reasons) >= 0.5:
        return Limit("locked_clocks", "the driver reports a clock setting")
    drawing = mean(
        (s.reading.power_watts or 0) / (s.reading.power_limit_watts or 1) for s in loaded
    )
    if capped and (drawing or 0) >= 0.6:
        return Limit("default_cap", "at its default power cap")
    return Limit("unexplained_clocks", "the driver gives no reason")


def steadily_loaded(samples: Sequence[Sample]) -> list[Sample]:
    """The samples under load, if that is most of them and no slowdown explains the clock."""
    loaded = [sample for sample in samples if sample.working_hard]
    if share(loaded, lambda sample: sample.reasons & SLOWDOWNS) >= 0.1:
        return []
    return loaded if len(loaded) >= 0.6 * len(samples) else []


def clocks_limited(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 2.5,
    low_clock_ratio: Annotated[float, "share of the maximum clock that is far too low"] = 0.6,
    modest_clock_ratio: Annotated[
        float, "a deliberate limit is noted below this share of it"
    ] = 0.85,
    modest_limit_ratio: Annotated[
        float, "lowest power limit, as a share of the default, that is only `info`"
    ] = 0.7,
) -> Iterator[Finding]:
    loaded = {gpu: steadily_loaded(view.samples(gpu, windows)) for gpu in view.gpus}
    speeds = {
        gpu: clock / gpu.card.max_sm_clock_hertz
        for gpu, samples in loaded.items()
        if (clock := clock_of(samples)) is not None and gpu.card.max_sm_clock_hertz
    }

    def judge(gpu: GpuTrack) -> Verdict | None:
        speed = speeds[gpu]
        if speed >= modest_clock_ratio:
            return None
        limit = clock_limit(gpu, loaded[gpu])
        peers = [speeds.get(peer, 0) for job in view.jobs_on(gpu)[:1] for peer in view.gpus_of(job)]
        if limit.cause == "default_cap" or speed < _ALIKE * max(peers, default=0):
            return None
        # The default cap alone costs up to a third, so a modest cut may go a little further.
        modest = limit.cause == "power_limit" and limit_ratio(gpu) >= modest_limit_ratio
        far = speed <= low_clock_ratio * (0.7 if modest else 1)
        if not far and limit.cause == "unexplained_clocks":
            return None
        severity: Severity = "warning" if far else "info"
        clocks = f"{megahertz(clock_of(loaded[gpu]))} of {megahertz(gpu.card.max_sm_clock_hertz)}"
        summary = f"is at {speed:.0%} of the maximum clock under load"
        evidence = f"SM clock {clocks}", limit.evidence
        lost, watts = far * (1 - speed), gpu.card.default_power_limit_watts
        return Verdict(
            gpu,
            severity,
            limit.cause,
            summary,
            evidence,
            lost_share=lost,
            watts=watts,
            harm=extra_time(1 - speed),
        )

    return view.findings("clocks_limited", map(judge, speeds))
