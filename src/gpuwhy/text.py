"""Numbers and untrusted names, made fit for a sentence."""

import math
from collections.abc import Iterable
from itertools import groupby

MAX_RANGES_SHOWN = 12
_MOST_NAMES = 3
_PLURALS = {"is": "are", "was": "were", "has": "have"}


def printable(text: str, limit: int = 200) -> str:
    """Cut `text` and replace what could drive a terminal or break an encoder."""
    if len(text) > limit:
        text = text[: limit - 1] + "…"
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def ranges(numbers: Iterable[int]) -> str:
    """`[0, 1, 2, 5]` as `0-2, 5`."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ", ".join(parts[:MAX_RANGES_SHOWN]) + (", …" if len(parts) > MAX_RANGES_SHOWN else "")


def named(noun: str, numbers: Iterable[int]) -> str:
    """`GPU 3`, or `GPUs 0-3`."""
    distinct = set(numbers)
    return f"{noun}{'' if len(distinct) == 1 else 's'} {ranges(distinct)}"


def listed(names: Iterable[str]) -> str:
    """`gpu3, gpu7`, or `gpu3, gpu7, gpu8 and 9 more`."""
    distinct = sorted(set(filter(None, names)))
    shown = ", ".join(printable(name, 64) for name in distinct[:_MOST_NAMES])
    return f"{shown} and {len(distinct) - _MOST_NAMES} more" if distinct[_MOST_NAMES:] else shown


def on_nodes(names: Iterable[str]) -> str:
    """` on gpu3`. Nothing where none has a name, as on an agent."""
    return f" on {nodes}" if (nodes := listed(names)) else ""


def agreeing(count: int, predicate: str) -> str:
    """`predicate`, which begins with a verb in the singular, for `count` subjects."""
    verb, _, rest = predicate.partition(" ")
    if count == 1:
        return predicate
    return f"{_PLURALS.get(verb) or verb.removesuffix('s')} {rest}".rstrip()


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def as_duration(seconds: float) -> str:
    """As one would write it in the configuration: `90s`, `5m`."""
    units = (("d", 86400), ("h", 3600), ("m", 60))
    unit, size = next(((u, s) for u, s in units if seconds and seconds % s == 0), ("s", 1))
    return f"{seconds / size:.10g}{unit}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def long_duration(seconds: float) -> str:
    """As `duration`, or in days."""
    return duration(seconds) if seconds < 2 * 86400 else f"{seconds / 86400:.1f} days"


def step_time(seconds: float) -> str:
    """`45 ms`, `0.62 s`, `1.9 s`, or as `duration`."""
    if seconds < 0.1:
        return f"{seconds * 1000:.2g} ms" if seconds < 0.01 else f"{seconds * 1000:.0f} ms"
    return f"{seconds:.{2 if seconds < 1 else 1}f} s" if seconds < 20 else duration(seconds)


def loss_text(loss: float) -> str:
    return f"{loss:.4g}" if math.isfinite(loss) else "NaN or infinite"


def exact_time(seconds: float) -> str:
    """As `step_time`, but close enough to subtract: `106 ms`, `1.65 s`."""
    if 0.1 <= seconds < 10:
        return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:.2f} s"
    return step_time(seconds)


def byte_rate(bytes_per_second: float) -> str:
    if bytes_per_second >= 1e9:
        return f"{bytes_per_second / 1e9:.1f} GB/s"
    return f"{bytes_per_second / 1e6:.{0 if bytes_per_second >= 1e7 else 1}f} MB/s"


def byte_size(size: float) -> str:
    if 0 < size < 2**20:
        return f"{size / 1024:.0f} KiB" if size >= 1024 else f"{size:.0f} bytes"
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"
