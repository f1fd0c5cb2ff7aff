"""Folds one thread's samples into a few short stacks, in program order, and drops none."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, pairwise

from gpuwhy.collectors.stacks.activity import Activity
from gpuwhy.collectors.stacks.pyspy import MAX_FRAMES
from gpuwhy.model.stacks import Frame, ProcessStack

MAX_STACKS = 64  # of one process
_INNERMOST = 6  # frames that are always kept
_OWN_AT_EACH_END = 5
# Within one of these, where exactly a sample stood matters little.
_PHASES = re.compile(r"/torch/(nn/modules/module\.py|autograd/|optim/)")

Path = tuple[Frame, ...]  # outermost first
Sample = tuple[Path, Activity]


@dataclass
class _Stack:
    path: Path
    activity: Activity
    count: int


def with_activities(paths: Sequence[Path], on: Callable[[Frame], list[Activity]]) -> list[Sample]:
    """Deals what was seen on each line out to the samples there.

    A line too rare to have been seen runs as others do that the same line of the user's calls.
    """
    below: dict[Frame | None, dict[Frame, list[Activity]]] = defaultdict(dict)
    callers = [_own_line(path) for path in paths]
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
    counts: dict[tuple[int, Activity], _Stack] = {}
    for path, activity in samples:  # equal paths are mostly one object, and slow to compare
        counts.setdefault((id(path), activity), _Stack(path, activity, 0)).count += 1
    kinds: dict[tuple[object, ...], list[_Stack]] = defaultdict(list)
    for stack in sorted(counts.values(), key=lambda stack: _order(stack.path)):
        kinds[stack.activity[:4]].append(stack)
    stacks = _merged(list(kinds.values()))
    positions = {key: at for at, key in enumerate(sorted({_order(s.path) for s in stacks}))}
    return [
        replace(
            like,
            frames=trimmed(stack.path),
            count=stack.count,
            position=positions[_order(stack.path)],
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


def _merged(kinds: list[list[_Stack]]) -> list[_Stack]:
    """Each kind is the stacks of one activity, in order. Only neighbours in it are merged."""
    while True:
        pairs = sorted((pair for kind in kinds for pair in pairwise(kind)), key=_loss)
        total = sum(map(len, kinds))
        wanted = min(total - MAX_STACKS, len(pairs) // 3 + 1, len(pairs))
        wanted = max(wanted, sum(first.path == second.path for first, second in pairs))
        if wanted <= 0:
            return [stack for kind in kinds for stack in kind]
        for first, second in pairs[:wanted]:
            if first.count and second.count:
                lesser, greater = sorted((first, second), key=lambda stack: stack.count)
                greater.count, lesser.count = greater.count + lesser.count, 0
        kinds = [[stack for stack in kind if stack.count] for kind in kinds]


def _loss(pair: tuple[_Stack, _Stack]) -> tuple[int, int]:
    """How much merging them would mislead: the samples that move, by how far."""
    first, second = (stack.path for stack in pair)
    if first == second:
        return 0, 0
    differs = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    shared = next(differs, min(len(first), len(second)))
    same_line = all(frame.package for frame in first[shared:] + second[shared:])
    same_phase = any(_PHASES.search(frame.file) for frame in first[:shared])
    weight = (1 if same_line else 3) * (1 if same_phase else 12)
    return weight * min(stack.count for stack in pair), -shared


def _own_line(path: Path) -> Frame | None:
    return next((frame for frame in reversed(path) if frame.package is None), None)


def _order(path: Path) -> tuple[tuple[bool, str, str, int], ...]:
    """Of one line's calls, `backward` is the last, as in `loss(model(x), y).backward()`."""
    return tuple((f.function == "backward", f.file, f.function, f.line) for f in path)
