"""Seeded shapes of a job's memory over time, and what the history makes of them.

`python -m tests.memory.shapes 300` prints the figures for that many runs of each.
"""

import math
import random
import sys
from functools import partial
from statistics import median
from typing import NamedTuple

from gpuwhy.diagnosis.history.memory import GrowthLimits, MemoryHistory
from gpuwhy.model.jobs import Job
from gpuwhy.model.memory import HostMemory
from gpuwhy.model.progress import Pace
from gpuwhy.model.snapshot import Snapshot

GIB, MINUTE, HOUR, WINDOW = 2**30, 60, 3600, 30
JOB = Job("job", "ada", "process", ())


def between(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


# Each gives the share of the room that is taken at a time. At 1 the job dies.
# One whose steps pause also gives for how long it has trained, or None for no longer.
def flat(rng):
    return lambda t: 0


def warm_up(rng):
    size, pace = rng.uniform(0.1, 0.8), between(rng, 0.5, 5) * MINUTE
    return lambda t: size * (1 - math.exp(-t / pace))


def loads_and_levels_off(rng):
    size, seconds = rng.uniform(0.1, 0.9), between(rng, 1, 6) * MINUTE
    return lambda t: size * min(t / seconds, 1)


def slow_cache(rng):
    size, seconds = rng.uniform(0.02, 0.18), between(rng, 20, 90) * MINUTE
    return lambda t: size * min(t / seconds, 1)


def steps_up(rng):
    steps = [(between(rng, 1, 90) * MINUTE, rng.uniform(0.02, 0.25)) for _ in range(3)]
    return lambda t: sum(size for at, size in steps if t > at)


def sawtooth(rng):
    size, epoch = rng.uniform(0.05, 0.8), between(rng, 0.5, 6) * MINUTE
    return lambda t: size * (t % epoch) / epoch


def checkpoints(rng):
    size, every = rng.uniform(0.1, 0.8), between(rng, 3, 40) * MINUTE
    return lambda t: size * (t % every > every - MINUTE)


def allocator(rng):
    """It keeps what the largest batch so far has needed."""
    size, largest = rng.uniform(0.5, 0.95), [0.0]
    for _ in range(1000):
        largest.append(max(largest[-1], *(rng.lognormvariate(0, 0.4) for _ in range(10))))
    return lambda t: size * largest[min(int(t / 15) + 1, 1000)] / largest[-1]


def wandering(rng):
    levels = [0.0]
    for _ in range(1000):
        levels.append(0.97 * levels[-1] + rng.gauss(0, 0.005))
    return lambda t: 0.2 + levels[min(int(t / 15), 1000)]


def long_sawtooth(rng):
    size, epoch = rng.uniform(0.05, 0.8), between(rng, 8, 50) * MINUTE
    return lambda t: size * (t % epoch) / epoch


def large_slow_cache(rng):
    size, seconds = rng.uniform(0.2, 0.9), between(rng, 8, 90) * MINUTE
    return lambda t: size * min(t / seconds, 1)


def leak(rng):
    seconds = between(rng, 20 * MINUTE, 4 * HOUR)
    return lambda t: t / seconds


def late_leak(rng):
    start, grows = rng.uniform(0.5, 2) * HOUR, leak(rng)
    return lambda t: grows(max(t - start, 0))


def leak_after_creep(rng):
    creep, grows = between(rng, 30, 300) * HOUR, late_leak(rng)
    return lambda t: t / creep + grows(t)


def leak_that_slows(rng):
    grows, after, slower = leak(rng), rng.uniform(0.3, 0.6), rng.uniform(0.15, 0.8)
    return lambda t: min(grows(t), after + (grows(t) - after) * slower)


def copy_on_write(rng):
    """Ever fewer of the pages that are touched are still shared."""
    size, seconds = rng.uniform(1.5, 6), between(rng, 30 * MINUTE, 3 * HOUR)
    pace = -seconds / math.log(1 - 1 / size)
    return lambda t: size * (1 - math.exp(-t / pace))


def staircase(rng):
    epoch, epochs = between(rng, 1, 8) * MINUTE, rng.uniform(25, 60)
    return lambda t: t // epoch / epochs


def rising_floor(rng):
    size, epoch = rng.uniform(0.02, 0.3), between(rng, 1, 8) * MINUTE
    seconds = rng.uniform(30, 60) * epoch
    return lambda t: size * (t % epoch) / epoch + t / seconds


def leak_with_evaluations(rng):
    grows, trains = leak(rng), between(rng, 5, 30) * MINUTE
    epoch = trains * rng.uniform(1.05, 1.3)
    trained = lambda t: t // epoch * trains + min(t % epoch, trains)  # noqa: E731
    return lambda t: (grows(trained(t)), trained(t))


def leak_with_checkpoints(rng):
    grows, spikes = leak(rng), checkpoints(rng)
    return lambda t: (grows(t) + spikes(t) / 4, None if spikes(t) else t)


HARMLESS = (flat, warm_up, loads_and_levels_off, slow_cache, steps_up, sawtooth, checkpoints)
HARMLESS += (allocator, wandering)
# These are a leak to anyone who does not know the future.
LEAK_AT_FIRST = (long_sawtooth, large_slow_cache)
LEAKS = (leak, late_leak, copy_on_write, staircase, rising_floor, leak_with_evaluations)
LEAKS += (leak_with_checkpoints, leak_after_creep, leak_that_slows)


class Outcome(NamedTuple):
    warnings: list[tuple[float, float]]  # when each began, and the time left that it gave
    standing: bool  # at the end
    died: float | None


def play(shape, seed, hours):
    rng = random.Random(f"{shape.__name__} {seed}")
    taken, room, noise = shape(rng), between(rng, 16, 1000) * GIB, between(rng, 1e-5, 2e-3)
    history, warnings, standing = MemoryHistory(), [], False
    start, time, step = rng.uniform(0, 1e5), 0.0, 0
    while (time := time + WINDOW / 2 + rng.uniform(0, 1)) < hours * HOUR:
        share, trained = now if isinstance(now := taken(time), tuple) else (now, time)
        step = step if trained is None else int(trained)
        if share >= 1:
            return Outcome(warnings, standing, time)
        used = round(room * (share + abs(rng.gauss(0, noise))))
        free = max(round(room - used - room * abs(rng.gauss(0, noise))), 0)
        memory = {"job": HostMemory(start + time, 8 * GIB + used, free, 8 * GIB + round(room))}
        snapshot = Snapshot(start + time, 0, memory=memory)
        history.update(snapshot, JOB, partial(Pace, step, 10**6, None, 1), GrowthLimits(), WINDOW)
        if history.forecasts and not standing:
            warnings.append((time, history.forecasts[0].seconds_left))
        standing = bool(history.forecasts)
    return Outcome(warnings, standing, None)


def figures(runs):
    for shape in (*HARMLESS, *LEAK_AT_FIRST, *LEAKS):
        outcomes = [play(shape, seed, 24 if shape in LEAKS else 4) for seed in range(runs)]
        warned = [one for one in outcomes if one.warnings]
        line = f"{shape.__name__:22} warned {len(warned):4}/{runs}"
        line += f"  twice {sum(len(one.warnings) > 1 for one in outcomes):3}"
        line += f"  standing at the end {sum(one.standing for one in outcomes):4}"
        if firsts := [(one.died, *one.warnings[0]) for one in warned if one.died]:
            notice = sorted((died - at) / MINUTE for died, at, _ in firsts)
            errors = sorted(said / (died - at) for died, at, said in firsts)
            line += f"  notice: least {notice[0]:.0f} min, median {median(notice):.0f}"
            tail = len(errors) // 10
            line += f"  said/true, 80%: {errors[tail]:.2f} to {errors[-1 - tail]:.2f}"
        print(line)


if __name__ == "__main__":
    figures(int(sys.argv[1]))
