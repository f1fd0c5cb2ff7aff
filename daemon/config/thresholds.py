"""The `diagnosis.thresholds` section. People write durations; rules count in windows."""

from collections.abc import Mapping

from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.values import Reader
from gpuwhy.diagnosis.thresholds import DURATION, Threshold, all_thresholds
from gpuwhy.text import as_duration

_ANY_DURATION = values.duration(0, float("inf"))


def _count_or_duration(threshold: Threshold) -> Reader:
    """A bare number under the rule's own keyword is a multiple of the window."""

    def read(value: object) -> float:
        if isinstance(value, str) and value.strip()[-1:].isalpha():
            return _seconds(value)
        return values.number(threshold.least, threshold.most)(value)

    return read


class _Seconds(float):
    """A length of time that is still to be divided by the window."""


def _seconds(value: object) -> _Seconds:
    return _Seconds(_ANY_DURATION(value))


def _rule(thresholds: tuple[Threshold, ...]) -> Reader:
    readers: dict[str, Reader] = {t.name: values.number(t.least, t.most) for t in thresholds}
    timed = next((t for t in thresholds if t.is_time), None)
    if timed is None:
        return values.section(readers)
    fields = values.section({**readers, DURATION: _seconds, timed.name: _count_or_duration(timed)})

    def read(value: object) -> dict[str, float]:
        if isinstance(value, str | int | float) and ":" not in str(value):
            raise ValueError(f"expected thresholds by name, such as {{{DURATION}: 5m}}")
        given = fields(value)
        if DURATION in given and timed.name in given:
            raise ValueError(f"'{DURATION}' and '{timed.name}' set the same thing; keep one")
        return given

    return read


def read_thresholds(value: object) -> dict[str, dict[str, float]]:
    return values.section({rule: _rule(known) for rule, known in all_thresholds().items()})(value)


def in_windows(
    thresholds: Mapping[str, Mapping[str, float]], window: float
) -> dict[str, dict[str, float]]:
    """What `read_thresholds` gave, as the keywords of the rules."""
    return {
        rule: dict(_keyword(rule, key, value, window) for key, value in given.items())
        for rule, given in thresholds.items()
    }


def _keyword(rule: str, key: str, value: float, window: float) -> tuple[str, float]:
    if not isinstance(value, _Seconds):
        return key, value
    timed = next(t for t in all_thresholds()[rule] if t.is_time)
    if not timed.least <= (count := round(value / window, 9)) <= timed.most:
        least, most, given, unit = map(
            as_duration, (timed.least * window, timed.most * window, value, window)
        )
        raise ValueError(
            f"diagnosis.thresholds.{rule}.{key}: expected a duration from {least} to {most}, not "
            f"{given}; these limits scale with diagnosis.window, which is {unit}"
        )
    return timed.name, count
