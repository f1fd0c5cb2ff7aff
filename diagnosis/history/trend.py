"""Finds steady growth in the memory that a job holds, over minutes or over days.

It follows the least that the job held in each stretch of time, which no spike or sawtooth moves.
Growth is a rise of about the same size from each of the last few stretches to the next. Stretches
come in many lengths, so that one of them holds a whole epoch, whatever that takes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from gpuwhy.model.memory import Growth, Level, Stretch, Trend

_SHORTEST = 2  # windows in a stretch of the first scale
_SCALES = 9
_STRETCHES = 6  # kept at each scale
_LEAST_RISE_BYTES = 16 << 20  # over all of them
_EVEN = 0.35  # the smallest rise, against the usual one
_UNEVEN = 1.4  # the mean rise at most, against the same
_SLOWING = 0.8  # the last rises against the first, below which it may be levelling off
_SLOWEST = 0.1  # of its rate; growth that falls below this at once has stopped
_SWING = 0.75  # the least whole rise, against the swing within a stretch
_OWN_PART = 0.1  # of the fall in free memory; with less, it is others who use it up
_ABOVE_A_TOOTH = 1.5  # how much higher a rise must be, to be no tooth
_BURSTS = 10  # the longest gap between two, against the first's length
_PATIENCE = 1.5  # stretches without a rise, or pauses like the longest so far
_SAW = 4  # how many times as long it may be, for a job whose memory swings
_LONGEST_REST = 30  # stretches of the first scale


def extended(trend: Trend, time: float, level: Level, window: float) -> Trend:
    """With one more reading."""
    reading, current, length = Stretch(time, level, level.used), trend.current, _SHORTEST * window
    if current and time // length <= current.start // length:
        return replace(trend, current=_joined(current, reading))
    if current is None:
        return replace(trend, current=reading)
    counted = trend.counted + 1
    scales = _with_stretch(trend.scales, current, counted)
    return _judged(replace(trend, scales=scales, counted=counted, current=reading), level, length)


def room_left(trend: Trend, growth: Growth, level: Level) -> int:
    """How far it can rise before its peaks, and not only its troughs, reach the limit."""
    last = trend.scales[growth.scale][-1]
    return max(level.free - max(last.high - level.used, 0), 0)


def _joined(first: Stretch, second: Stretch) -> Stretch:
    low = second.low if second.low.used < first.low.used else first.low
    return Stretch(first.start, low, max(first.high, second.high))


def _with_stretch(
    scales: Sequence[tuple[Stretch, ...]], stretch: Stretch, counted: int
) -> tuple[tuple[Stretch, ...], ...]:
    """Each second stretch of a scale completes one of the next."""
    new = list(scales)
    for scale in range(_SCALES):
        before = new[scale] if scale < len(new) else ()
        new[scale : scale + 1] = [(*before, stretch)[-_STRETCHES:]]
        if not before or counted % 2 ** (scale + 1):
            break
        stretch = _joined(before[-1], stretch)
    return tuple(new)


def _judged(trend: Trend, level: Level, length: float) -> Trend:
    """Growth is seen at the shortest scale that shows it, and is followed there until it ends."""
    completed = [scale for scale in range(len(trend.scales)) if trend.counted % 2**scale == 0]
    steady = (_steady(trend.scales[scale], scale, level) for scale in completed)
    found = [one for one in steady if one and _is_news(trend, one, length)]
    if growth := trend.growth:
        earlier = [trend.spurt] if trend.spurt and trend.spurt.scale not in completed else []
        shorter = (one for one in (*found, *earlier) if one.scale < growth.scale)
        spurt = next((one for one in shorter if _EVEN * one.rate > growth.rate), None)
        if spurt and trend.spurt:
            spurt = replace(spurt, first=trend.spurt.first)
        again = next((one for one in found if one.scale >= growth.scale), None)
        trend = _followed(replace(trend, spurt=spurt), growth, again, length)
    elif found:
        return _begun(trend, found[0])
    lowest = trend.scales[0][-1].low.used
    if (stopped := trend.stopped) and _is_given_back(stopped, lowest):
        tooth = stopped.last.high - min(stopped.first.low.used, lowest)
        return replace(trend, stopped=None, tooth=max(trend.tooth, tooth))
    return trend


def _followed(trend: Trend, growth: Growth, found: Growth | None, length: float) -> Trend:
    """Carries growth on, or ends it. Keeping it takes less than beginning, so nothing flaps."""
    if found and found.scale == growth.scale:
        growth = replace(found, first=growth.first)
    *_, earlier, before, latest = trend.scales[growth.scale]
    growth = growth if trend.spurt else _at_new_rate(growth, earlier, before, latest)
    # After a step up or down, two rises in a row show that it goes on.
    in_a_row = all(_goes_on(growth, *two, length) for two in pairwise((earlier, before, latest)))
    if in_a_row or _goes_on(growth, growth.last, latest, length):
        growth = replace(found or growth, first=growth.first, last=latest, scale=growth.scale)
    # Under the teeth of a saw, the troughs rise less evenly.
    seconds = length * 2**growth.scale
    swing = max(one.high - one.low.used for one in (before, latest))
    patience = _PATIENCE * max(seconds, trend.pause, min(swing / growth.rate, _SAW * seconds))
    if trend.rested_at > growth.last.start:  # a leak rests with the job, as in an evaluation
        patience = max(patience, min(growth.seconds / 3, _LONGEST_REST * length))
    if _is_given_back(growth, latest.low.used) or latest.start - growth.last.start > patience:
        if trend.spurt:
            return replace(trend, growth=trend.spurt, spurt=None)
        return replace(trend, growth=None, stopped=growth, warned=False)
    return replace(trend, growth=growth)


def _at_new_rate(growth: Growth, *stretches: Stretch) -> Growth:
    """If each of these rises is much slower than it was, or much faster."""
    rates = _rates(stretches)
    least, most = min(rates) / growth.rate, max(rates) / growth.rate
    if not (_SLOWEST <= least <= most < _SLOWING or _EVEN * least > 1):
        return growth
    rate = rates[-1]  # the first may hold the moment of the change
    return replace(growth, rate=rate, drain=rate + growth.drain - growth.rate)


def _rates(stretches: Sequence[Stretch]) -> list[float]:
    return [(b.low.used - a.low.used) / (b.start - a.start) for a, b in pairwise(stretches)]


def _begun(trend: Trend, growth: Growth) -> Trend:
    """Growth that comes in bursts is one leak, and is not ended by each gap between them."""
    stopped, pause = trend.stopped, trend.pause
    if stopped and (gap := growth.first.start - stopped.last.start) < _BURSTS * stopped.seconds:
        pause = max(pause, gap + (growth.seconds / (_STRETCHES - 1)))
    return replace(trend, growth=growth, stopped=None, pause=pause)


def _steady(stretches: Sequence[Stretch], scale: int, now: Level) -> Growth | None:
    """The growth in these stretches, if each rises about as much as the others, up to now."""
    if len(stretches) < _STRETCHES:
        return None
    pairs, first, last = list(pairwise(stretches)), stretches[0], stretches[-1]
    rise, seconds = last.low.used - first.low.used, last.start - first.start
    if rise <= 0:
        return None
    rates = _rates(stretches)
    usual, length = median(rates), seconds / len(pairs)
    if usual * seconds < _LEAST_RISE_BYTES:
        return None
    if min(*rates, (now.used - last.low.used) / length) < _EVEN * usual:
        return None
    if _EVEN * rates[-1] > usual:  # a step up, which may prove to be a long spike
        return None
    # Readings that fall ever later in the teeth of a saw make its troughs seem to rise.
    if usual * seconds < _SWING * median(one.high - one.low.used for one in stretches):
        return None
    # Where each rise is a fraction of the one before, their sum is bounded.
    ratio = (rates[-1] + rates[-2]) / (rates[0] + rates[1])
    each = ratio ** (1 / (len(rates) - 2))
    if ratio < _SLOWING and rates[-1] * length * each / (1 - each) < now.free:
        return None
    fall = median((a.low.free - b.low.free) / (b.start - a.start) for a, b in pairs)
    if usual < _OWN_PART * fall:
        return None
    rate = min(rise / seconds, _UNEVEN * usual)  # right for a staircase, and for one step on top
    drain = min(fall, (first.low.free - last.low.free) / seconds)
    return Growth(first, last, scale, rate, max(rate, drain))


def _is_news(trend: Trend, growth: Growth, length: float) -> bool:
    """It is not the next tooth of a saw, nor the rise that has stopped, seen at a longer scale."""
    if growth.last.low.used - growth.first.low.used < _ABOVE_A_TOOTH * trend.tooth:
        pairs = pairwise(trend.scales[growth.scale][1:])
        if all(before.high - after.low.used < trend.tooth / 2 for before, after in pairs):
            return False
    stopped = trend.stopped
    return not stopped or _rose(growth, growth.last.low.used - stopped.last.high, length)


def _rose(growth: Growth, rise: int, length: float) -> bool:
    return bool(rise >= _EVEN * growth.rate * length * 2**growth.scale)


def _goes_on(growth: Growth, before: Stretch, after: Stretch, length: float) -> bool:
    rise, seconds = after.low.used - before.low.used, after.start - before.start
    return _rose(growth, rise, length) and _EVEN * rise <= growth.rate * seconds


def _is_given_back(growth: Growth, used: int) -> bool:
    return used < (growth.first.low.used + growth.last.low.used) / 2
