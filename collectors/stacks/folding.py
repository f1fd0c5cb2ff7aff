"""Folds one thread's samples into a few short stacks, in program order, and drops none."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, count, cycle, pairwise
from operator import ne

from gpuwhy.collectors.stacks.activity import Activity
from gpuwhy.collectors.stacks.pyspy import MAX_FRAMES
from gpuwhy.model.stacks import Frame, ProcessStack

MAX_STACKS = 64  # of one process
_INNERMOST = 6  # frames that are always kept
_OWN_AT_EACH_END = 5
_STRAY_SHARE = 0.02  # of samples, that begin in one function
# Within one of these, where exactly a sample stood matters little.
_PHASES = re.compile(r"/torch/(nn/modules/module\.py|autograd/|optim/)")

Path = tuple[Frame, ...]  # outermost first
Sample = tuple[Path, Activity]


@dataclass
class _Stack:
    path: Path
    order: tuple[int, ...]  # its frames' numbers
    activity: Activity
    count: int = 0


class _Numbering:
    """Numbers frames in program order, as a profile has too many to compare them one by one."""

    def __init__(self, paths: Iterable[Path]) -> None:
        every = list(chain.from_iterable(paths))
        objects = dict(zip(map(id, every), every, strict=True))
        numbers = {frame: n for n, frame in enumerate(sorted(set(objects.values()), key=_order))}
        self._numbers = {key: numbers[frame] for key, frame in objects.items()}
        self._own = {number for frame, number in numbers.items() if frame.package is None}
        self._phases = {number for frame, number in numbers.items() if _PHASES.search(frame.file)}

    def of(self, path: Path) -> tuple[int, ...]:
        return tuple(map(self._numbers.__getitem__, map(id, path)))

    def own_line(self, path: Path) -> int | None:
        return next(filter(self._own.__contains__, reversed(self.of(path))), None)

    def loss(self, pair: tuple[_Stack, _Stack]) -> tuple[int, int]:
        """How much merging them would mislead: the samples that move, by how far."""
        first, second = pair[0].order, pair[1].order
        shared = next(compress(count(), map(ne, first, second)), min(len(first), len(second)))
        same_line = self._own.isdisjoint(first[shared:] + second[shared:])
        same_phase = not self._phases.isdisjoint(first[:shared])
        weight = (1 if same_line else 3) * (1 if same_phase else 12)
        return weight * min(pair[0].count, pair[1].count), -shared


def untorn(paths: Sequence[Path]) -> list[Path]:
    """Without those that a torn read has cut short: they begin with what others show is called."""
    roots = Counter((path[0].file, path[0].function) for path in paths)
    fewest = min(_STRAY_SHARE * len(paths), max(roots.values()))
    called = {
        (frame.file, frame.function)
        for path in (paths if len(roots) > 1 else ())
        for frame in path
        if frame.function != path[0].function
    }
    whole = {root for root, count in roots.items() if count >= fewest and root not in called}
    return [path for path in paths if (path[0].file, path[0].function) in (whole or roots)]


def with_activities(paths: Sequence[Path], on: Callable[[Frame], list[Activity]]) -> list[Sample]:
    """Deals what was seen on each line out to the samples there.

    A line too rare to have been seen runs as others do that the same line of the user's calls.
    """
    below: dict[int | None, dict[Frame, list[Activity]]] = defaultdict(dict)
    callers = list(map(_Numbering(paths).own_line, paths))
    for path, caller in zip(paths, callers, strict=True):
        below[caller][path[-1]] = on(path[-1])
    hands: dict[Frame, Iterator[Activity]] = {}
    spares = {}
    for caller, lines in below.items():
        hands |= {line: cycle(seen) for line, seen in lines.items() if seen}
        running = [seen[0] for seen in lines.values() if seen and seen[0].state == "R"]
        spares[caller] = cycle(running or [Activity()])
    return [
        (path, next(hands.get(path[-1]) or spares[caller]))
        for path, caller in zip(paths, callers, strict=True)
    ]


def with_torn(samples: Sequence[Sample], torn: int) -> list[Sample]:
    """Only a stack that moves can tear, so lost samples were like those that ran Python."""
    moving = [sample for sample in samples if sample[1].holds_gil]
    torn = min(torn, 3 * len(moving))
    return [*samples, *(moving[index * len(moving) // torn] for index in range(torn))]


def folded(samples: Sequence[Sample], like: ProcessStack) -> list[ProcessStack]:
    """`like` has what is the same in all."""
    numbering = _Numbering(path for path, _ in samples)
    counted: dict[tuple[tuple[int, ...], Activity], _Stack] = {}
    for path, activity in samples:
        order = numbering.of(path)
        counted.setdefault((order, activity), _Stack(path, order, activity)).count += 1
    kinds: dict[Activity, list[_Stack]] = defaultdict(list)
    for stack in sorted(counted.values(), key=lambda stack: stack.order):
        kinds[stack.activity._replace(file="", mount="")].append(stack)
    stacks = _merged(list(kinds.values()), numbering)
    positions = {order: at for at, order in enumerate(sorted({stack.order for stack in stacks}))}
    return [
        replace(
            like,
            frames=trimmed(stack.path),
            count=stack.count,
            position=positions[stack.order],
            **stack.activity._asdict(),
        )
        for stack in stacks
    ]


def trimmed(path: Path) -> tuple[Frame, ...]:
    """Innermost first. It keeps the user's frames, and those at which each library file begins."""
    own = [index for index, frame in enumerate(path) if frame.package is None]
    functions, files = {}, {}
    for index, frame in reversed(list(enumerate(path))):
        functions[frame.file, frame.function] = files[frame.file] = index
    best_first = [
        *range(len(path))[-_INNERMOST:],
        *own[-_OWN_AT_EACH_END:],
        *own[:_OWN_AT_EACH_END],
        *range(len(path))[:1],
        *sorted(index for index in files.values() if path[index].package == "torch"),
        *own,
        *files.values(),
        *functions.values(),
        *reversed(range(len(path))),
    ]
    kept = list(dict.fromkeys(best_first))[:MAX_FRAMES]
    return tuple(path[index] for index in sorted(kept, reverse=True))


def _merged(kinds: list[list[_Stack]], numbering: _Numbering) -> list[_Stack]:
    """Each kind is the stacks of one activity, in order. Only neighbours in it are merged."""
    while sum(map(len, kinds)) > max(MAX_STACKS, len(kinds)):
        pairs = sorted((pair for kind in kinds for pair in pairwise(kind)), key=numbering.loss)
        excess = sum(map(len, kinds)) - MAX_STACKS
        for pair in pairs[: min(excess, len(pairs) // 2 + 1)]:
            lesser, greater = sorted(pair, key=lambda stack: stack.count)
            if lesser.count:  # or one of them has just been merged
                greater.count, lesser.count = greater.count + lesser.count, 0
        kinds = [[stack for stack in kind if stack.count] for kind in kinds]
    return list(chain.from_iterable(kinds))


def _order(frame: Frame) -> tuple[bool, str, str, int]:
    """Of one line's calls, `backward` is the last, as in `loss(model(x), y).backward()`."""
    return frame.function == "backward", frame.file, frame.function, frame.line
