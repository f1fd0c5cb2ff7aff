"""The hardware protects itself: heat, and the power brake."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from gpuwhy.diagnosis.harm import extra_time
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample, at_power_limit
from gpuwhy.diagnosis.history.series import mean, quantile, share
from gpuwhy.diagnosis.history.view import Verdict, View
from gpuwhy.diagnosis.rules.hardware.clocks import clock_limit, clock_of, limit_ratio, megahertz
from gpuwhy.model.findings import Finding
from gpuwhy.model.gpus import THERMAL_REASONS, Card, Reading
from gpuwhy.text import duration

_NEAR_LIMIT_CELSIUS = 5
_HOT_CORE_CELSIUS = 83  # for a card that gives no limit
_HOT_MEMORY_CELSIUS = 90
# What healthy cards reach under load, of their maximum clock.
COOLER_POWER_RATIO = 0.8  # of its limit: what a hot GPU is advised to run at
_USUAL_CLOCK = 0.9
_USUAL_GEFORCE_CLOCK = 0.82
_USUAL_CAPPED_CLOCK = 0.6
_COLLAPSED = 0.5  # of the usual clock, and of the power limit


def thermal_throttle(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 2,
    loaded_share: Annotated[float, "least share of it under load"] = 0.3,
    throttled_share: Annotated[float, "least share of that time throttled by heat"] = 0.15,
    clock_loss_ratio: Annotated[
        float, "least clock speed lost while throttled, for `critical`"
    ] = 0.15,
    overall_loss_ratio: Annotated[float, "the same, over all its time under load"] = 0.05,
) -> Iterator[Finding]:
    def judge(gpu: GpuTrack) -> Verdict | None:
        samples = view.samples(gpu, windows)
        loaded = [sample for sample in samples if sample.loaded]
        if not loaded or len(loaded) < loaded_share * len(samples):
            return None
        hot = [sample for sample in loaded if _is_hot(gpu.card, sample)]
        # The driver's counters also see throttling that falls between two polls.
        healths = view.health(gpu, windows)[1:]
        counted = mean(health.thermal_share for health in healths) or 0
        throttled = len(hot) / len(loaded) if hot else counted
        if max(throttled, counted if len(loaded) == len(samples) else 0) < throttled_share:
            return None
        slowed = hot or loaded
        # The counters go on showing a spell for a while after its last reading.
        seen = hot or [s for s in gpu.samples.since(0) if s.loaded and _is_hot(gpu.card, s)]
        clock, cause = clock_of(slowed), _where_the_heat_is(gpu, slowed)
        usual, source = _usual_clock(view, gpu, slowed, own_readings=bool(hot))
        loss = 1 - clock / usual if clock is not None and usual else None
        # Cool GB200s count seconds of thermal slowdown too, so the counter needs a second sign.
        if not seen and cause == "hot_spot" and not _may_hide_heat(gpu, loaded, loss):
            return None
        span = duration(windows * view.window)
        evidence = [f"throttled by heat for {throttled:.0%} of its time under load in {span}"]
        if clock is not None and usual:
            evidence.append(f"SM clock {megahertz(clock)}, against {megahertz(usual)} {source}")
        evidence.append(_temperatures(gpu.card, slowed[-1].reading))
        # Without hot samples, the loss is already a mean over all of them.
        weight = max(len(slowed) / len(loaded), counted)
        watts = COOLER_POWER_RATIO * (slowed[-1].reading.power_limit_watts or 0)
        harm = weight if loss is None else extra_time(max(loss, 0.01) * weight)
        if loss is not None and (loss < clock_loss_ratio or loss * weight < overall_loss_ratio):
            summary = "is at the thermal limit, at little cost in speed"
            return Verdict(
                gpu, "info", cause, summary, tuple(evidence), seen_in=seen, watts=watts, harm=harm
            )
        summary = "is throttled by heat" + (
            "" if loss is None else f", losing {loss:.0%} of clock speed"
        )
        meanwhile = sum(slowed[0].time <= sample.time <= slowed[-1].time for sample in samples)
        lost = (loss or 0) * len(slowed) / meanwhile
        return Verdict(
            gpu,
            "critical",
            cause,
            summary,
            tuple(evidence),
            seen_in=seen,
            lost_share=lost,
            watts=watts,
            harm=harm,
        )

    return view.findings("thermal_throttle", map(judge, view.gpus))


def power_brake(
    view: View,
    *,
    windows: Annotated[float, "the period that is checked"] = 2,
    brake_share: Annotated[float, "least share of it with the power brake on"] = 0.25,
    slowdown_share: Annotated[
        float, "least share of it with a hardware slowdown and no heat"
    ] = 0.5,
) -> Iterator[Finding]:
    def judge(gpu: GpuTrack) -> Verdict | None:
        samples = view.samples(gpu, windows)
        braked = [s for s in samples if "hw_power_brake" in s.reasons]
        cause, what, least = "power_supply", "the power brake", brake_share
        if len(braked) < brake_share * len(samples):
            braked = [s for s in samples if "hw_slowdown" in s.reasons and not _is_hot(gpu.card, s)]
            cause, what, least = "hardware_slowdown", "a hardware slowdown", slowdown_share
        if not braked or len(braked) < least * len(samples):
            return None
        clock, most = clock_of(braked), gpu.card.max_sm_clock_hertz
        evidence = (
            f"{what} for {len(braked) / len(samples):.0%} of {duration(windows * view.window)}",
            f"SM clock {megahertz(clock)} of {megahertz(most)}",
            _temperatures(gpu.card, braked[-1].reading),
        )
        loss = max(1 - clock / (most * _USUAL_CLOCK), 0) if clock and most else 0
        lost = loss * sum(sample.loaded for sample in braked) / len(samples)
        harm = extra_time(max(loss, 0.01) * len(braked) / len(samples))
        summary = f"is slowed by {what}"
        return Verdict(
            gpu, "critical", cause, summary, evidence, seen_in=braked, lost_share=lost, harm=harm
        )

    return view.findings("power_brake", map(judge, view.gpus))


def _is_hot(card: Card, sample: Sample) -> bool:
    if not sample.reasons.isdisjoint(THERMAL_REASONS):
        return True
    # Old drivers report a thermal slowdown only by the general bit.
    if "hw_slowdown" not in sample.reasons or "hw_power_brake" in sample.reasons:
        return False
    limit = card.thresholds_celsius.get("slowdown", _HOT_CORE_CELSIUS + _NEAR_LIMIT_CELSIUS)
    return (sample.reading.core_celsius or 0) >= limit - _NEAR_LIMIT_CELSIUS


def _may_hide_heat(gpu: GpuTrack, loaded: Sequence[Sample], loss: float | None) -> bool:
    """Whether clock and power have collapsed, unasked, on a card with no sensor in its memory."""
    last = loaded[-1].reading
    watts = mean(sample.reading.power_watts for sample in loaded) or 0
    return (
        last.memory_celsius is None
        and (loss or 0) >= 1 - _COLLAPSED
        and watts <= _COLLAPSED * (last.power_limit_watts or 0)
        and clock_limit(gpu, loaded).cause == "unexplained_clocks"
    )


def _usual_clock(
    view: View, gpu: GpuTrack, slowed: Sequence[Sample], own_readings: bool
) -> tuple[float | None, str]:
    """The clock that it would have without the heat, and where that figure comes from.

    A card at its power limit is compared only with others at theirs: that loss is the cap's.
    """
    capped = share(slowed, lambda sample: at_power_limit(sample.reading)) >= 0.5

    def typical(readings: Sequence[Reading]) -> float | None:
        alike = [r.sm_clock_hertz for r in readings if not capped or at_power_limit(r)]
        return quantile(alike, 0.75) if len(alike) >= 3 else None

    if own_readings and (clock := typical(list(gpu.cool_readings))):
        return clock, "when it was cool"
    siblings = [
        reading
        for other in view.gpus
        if other is not gpu and other.card.model == gpu.card.model
        for reading in other.cool_readings
    ]
    if clock := typical(siblings):
        return clock, "on the node's cool GPUs"
    ratio = _USUAL_GEFORCE_CLOCK if gpu.card.geforce else _USUAL_CLOCK
    if capped:
        ratio = _USUAL_CAPPED_CLOCK * min(limit_ratio(gpu), 1)
    return (gpu.card.max_sm_clock_hertz or 0) * ratio, "expected under such a load"


def _where_the_heat_is(gpu: GpuTrack, slowed: Sequence[Sample]) -> str:
    limits = gpu.card.thresholds_celsius
    core = max(sample.reading.core_celsius or 0 for sample in slowed)
    memory = max(sample.reading.memory_celsius or 0 for sample in slowed)
    core_gap = min(limits.get("core_max", _HOT_CORE_CELSIUS), _HOT_CORE_CELSIUS + 2) - core
    memory_gap = limits.get("memory_max", _HOT_MEMORY_CELSIUS) - memory
    if min(core_gap, memory_gap) > _NEAR_LIMIT_CELSIUS:
        return "hot_spot"
    return "hot_core" if core_gap <= memory_gap else "hot_memory"


def _temperatures(card: Card, reading: Reading) -> str:
    parts = []
    for sensor, celsius in (("core", reading.core_celsius), ("memory", reading.memory_celsius)):
        limit = card.thresholds_celsius.get(f"{sensor}_max")
        if celsius is None:
            parts.append(f"{sensor} temperature not reported")
        else:
            parts.append(f"{sensor} {celsius:.0f} °C" + (f" (limit {limit:.0f})" if limit else ""))
    if reading.power_watts is not None and reading.power_limit_watts:
        parts.append(f"{reading.power_watts:.0f} W of {reading.power_limit_watts:.0f}")
    return ", ".join(parts)
