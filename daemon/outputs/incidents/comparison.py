"""Two runs compared: which is faster, and what changed. `a` is the one asked about."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gpuwhy.daemon.outputs.incidents.job import PERIOD_FIELDS
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.model.breakdown import LABELS, PARTS
from gpuwhy.model.progress import Unit
from gpuwhy.model.stacks import Frame
from gpuwhy.text import byte_size, capitalized, long_duration, step_time

PATHS = {
    "nvlink": "over NVLink",
    "pcie": "over PCIe",
    "host": "through the host",
    "network": "over the network",
}
_SAME = 0.05  # figures within this of the larger count as equal
_LEAST_CHANGE = 0.05  # of a step, for a part or a line to have grown or shrunk
_NOISE = 0.15  # of a part or a line: two profiles of one job differ by up to this
_SPLIT_BATCH = 0.8  # on more GPUs, a step that takes less than this of its time does less on each
_MOST_LINES = 2


class _Count(NamedTuple):
    """How many steps, or backward passes, each run makes."""

    a: int
    b: int
    what: str


def compare(a: Json, b: Json) -> Json:
    """Of two `run_json`s, which are called A and B in its sentences."""
    a, b = a | {"label": "A"}, b | {"label": "B"}
    unit, count = common_unit(a, b), _count(a, b)
    repeated = _repeated_work(a, b, unit, _printed_totals(a, b) or count)
    failed = [f"{run['label']} failed." for run in (a, b) if run["outcome"] == "failed"]
    verdict = [*failed, *_speed(a, b, unit, count), repeated]
    changes = (*_setup(a, b, count), *_time_spent(a, b, unit), *_incidents(a, b), *_incidents(b, a))
    return {
        "verdict": " ".join(filter(None, verdict)),
        "unit": unit,
        "same_steps_on_more_gpus": bool(repeated),
        "changes": [{"what": what, "text": text} for what, text in changes],
        "runs": [a, b],
    }


def common_unit(a: Json, b: Json) -> Unit | None:
    """A step may hold any number of backward passes, so the one is never set against the other."""
    return next((unit for unit in PERIOD_FIELDS if pace(a, unit) and pace(b, unit)), None)


def pace(run: Json, unit: Unit) -> float:
    """0 where it is unknown."""
    return run[PERIOD_FIELDS[unit][1]] or 0.0


def _is_same(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_SAME)


def _gpus(run: Json) -> str:
    return f"{run['gpu_count']} GPU{'s' * (run['gpu_count'] != 1)}"


def _who(run: Json, other: Json) -> str:
    size = f" ({_gpus(run)})" if run["gpu_count"] != other["gpu_count"] else ""
    return f"{run['label']}{size}"


def _times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 1.1 else 1}f} times"


def counts_by_epoch(run: Json) -> bool:
    return bool(run["step_restarts"]) or run["run_steps"] not in (None, run["total_steps"])


def _both(a: Json, b: Json, name: str, what: str = "steps") -> _Count | None:
    return _Count(a[name], b[name], what) if a[name] and b[name] else None


def _printed_totals(a: Json, b: Json) -> _Count | None:
    """Not where only one is known to be of a whole run, as the other may be an epoch's."""
    first, second = (run["run_steps"] == run["total_steps"] for run in (a, b))
    return _both(a, b, "total_steps") if first == second else None


def _count(a: Json, b: Json) -> _Count | None:
    """By the totals that they print, or else by how far they got if both finished."""
    counts = [_printed_totals(a, b)]
    if a["outcome"] == b["outcome"] == "finished":
        passes = _both(a, b, "backward_passes", "backward passes")
        counts += [_both(a, b, "last_step"), passes]
        if counts_by_epoch(a) or counts_by_epoch(b):
            counts.insert(0, passes)
        elif (_stopped_early(a) or _stopped_early(b)) and (made := _both(a, b, "last_step")):
            return made
    return _both(a, b, "run_steps") or next(filter(None, counts), None)


def _stopped_early(run: Json) -> bool:
    step, total = run["last_step"], run["total_steps"]
    return bool(step and total and step < total and not _is_same(step, total))


def _speed(a: Json, b: Json, unit: Unit | None, count: _Count | None) -> list[str]:
    """The time to finish ranks two runs only if it can be for the same work."""
    failed = "failed" in (a["outcome"], b["outcome"])
    same_gpus = a["gpu_count"] == b["gpu_count"]
    unlike = same_gpus and not _is_same(count.a, count.b) if count else same_gpus and bool(unit)
    if not (failed or unlike):
        time = _by_time_to_finish(a, b)
        return [time, _by_step(a, b, unit, count, alone=not time)]
    # Fewer steps may be of larger batches, so a longer step need not be the slower run.
    ranks = not same_gpus or not (failed or count)
    ranks |= bool(unit and _is_same(pace(a, unit), pace(b, unit)))
    sentences = [_by_step(a, b, unit, None, alone=ranks)]
    if count and unlike:
        sentences.append(f"The runs differ in length: {count.a} {count.what} against {count.b}.")
    if a["finish_seconds"] and b["finish_seconds"] and not failed:
        first, second = (long_duration(run["finish_seconds"]) for run in (a, b))
        sentences.append(f"They take {first} against {second} {_to_finish(a, b)}.")
    return sentences


def _to_finish(a: Json, b: Json) -> str:
    return "to finish" + ", as projected" * bool(a["projected"] or b["projected"])


def _by_time_to_finish(a: Json, b: Json) -> str:
    """If one counts its steps by the epoch, so may the other, in its first: then an epoch's."""
    by_epoch = (counts_by_epoch(a) or counts_by_epoch(b)) and _printed_totals(a, b)
    if a["finish_seconds"] and b["finish_seconds"]:
        first, second, what = a["finish_seconds"], b["finish_seconds"], _to_finish(a, b)
    elif by_epoch and a["step_seconds"] and b["step_seconds"]:
        first, second = (run["total_steps"] * run["step_seconds"] for run in (a, b))
        what = "for an epoch"
    else:
        return ""
    if _is_same(first, second):
        how = "is no faster than" if a["gpu_count"] > b["gpu_count"] else "is as fast as"
    elif first > second:
        how = f"is {_times(first / second)} slower than"
    else:
        how = f"is {_times(second / first)} faster than"
    text = f"{_who(a, b)} {how} {_who(b, a)}: {long_duration(first)} against "
    text += f"{long_duration(second)} {what}"
    cost = (first * a["gpu_count"] or 1) / (second * b["gpu_count"] or 1)
    if a["gpu_count"] != b["gpu_count"] and a["gpu_count"] and b["gpu_count"]:
        more = f"{_times(cost)} the" if cost > 1 else f"{cost:.0%} of the"
        text += f", for {'the same' if _is_same(cost, 1) else more} GPU-hours"
    return f"{text}."


def _by_step(a: Json, b: Json, unit: Unit | None, count: _Count | None, alone: bool) -> str:
    """`alone`, it is all that the verdict has to go by."""
    if unit is None:
        return f"Their steps can't be compared: {_timed(a)}, and {_timed(b)}."
    first, second = pace(a, unit), pace(b, unit)
    against = f"{step_time(first)} against {step_time(second)}"
    if not alone:
        differ = count and count.a != count.b and count.what == "steps"
        made = f", and there are {count.a} against {count.b}" if count and differ else ""
        return f"A {unit} takes {against}{made}."
    if a["gpu_count"] == b["gpu_count"] or not (a["gpu_count"] and b["gpu_count"]):
        if _is_same(first, second):
            return f"A is as fast as B: a {unit} takes {against}."
        how = "slower" if first > second else "faster"
        ratio = _times(max(first, second) / min(first, second))
        return f"A is {ratio} {how} than B: a {unit} takes {against}."
    # On more GPUs a step does more, so a longer one need not be a slower run.
    gain = (a["gpu_count"] / first) / (b["gpu_count"] / second)
    work = "as much" if _is_same(gain, 1) else f"{gain:.2g} times as much"
    return (
        f"A {unit} takes {step_time(first)} on A's {_gpus(a)}, and {step_time(second)} on B's "
        f"{_gpus(b)}. If each GPU's batch is the same in both, A does {work} in an hour. "
        "Which finishes sooner is not known."
    )


def _timed(run: Json) -> str:
    unit = next((unit for unit in PERIOD_FIELDS if pace(run, unit)), None)
    how = f"was timed only by the {unit}" if unit else "was not timed"
    return f"{run['label']} {how}"


def _repeated_work(a: Json, b: Json, unit: Unit | None, count: _Count | None) -> str:
    """More ranks make as many steps as fewer, and each still does as much in one."""
    many, few = (a, b) if a["gpu_count"] > b["gpu_count"] else (b, a)
    grown = many["gpu_count"] > few["gpu_count"] > 0 and many["ranks"] > few["ranks"]
    if not (count and grown):
        return ""
    shrunk = 1 - few["ranks"] / many["ranks"]  # by which the count would fall, in proportion
    if not math.isclose(count.a, count.b, rel_tol=min(_SAME, shrunk / 2)):
        return ""
    # The batch was split among them, or its accumulation was shortened.
    comparable = unit if a["gpu_models"] == b["gpu_models"] else None
    if comparable and pace(many, comparable) < _SPLIT_BATCH * pace(few, comparable):
        return ""
    passes = [pace(run, "step") / (pace(run, "backward pass") or math.inf) for run in (many, few)]
    if all(passes) and passes[0] < (1 - shrunk / 2) * passes[1]:
        return ""
    made = count.a if many is a else count.b
    return (
        f"{_gpus(many)} run the same number of {count.what} as {few['gpu_count']} ({made}). The "
        "likely cause is that there is no distributed sampler, so each rank goes through all the "
        "data: give the DataLoader a `DistributedSampler`. If the script fixes the number of "
        "steps, lower that or each GPU's batch."
    )


def _setup(a: Json, b: Json, count: _Count | None) -> Iterator[tuple[str, str]]:
    """What both are known to have had, where it differs."""
    if a["gpu_count"] != b["gpu_count"]:
        yield "size", f"Size: {_gpus(a)} against {b['gpu_count']}."
    elif a["ranks"] != b["ranks"]:
        yield "size", f"Ranks: {a['ranks']} against {b['ranks']}, on as many GPUs."
    for what, title, first, second in (
        ("gpu_model", "GPU model", ", ".join(a["gpu_models"]), ", ".join(b["gpu_models"])),
        ("name", "Name", a["name"], b["name"]),
        ("launcher", "Launcher", a["launcher"], b["launcher"]),
        ("torch_version", "PyTorch", a["torch_version"], b["torch_version"]),
    ):
        if first and second and first != second:
            yield what, f"{title}: {first} against {second}."
    ours, theirs = a["nccl_settings"], b["nccl_settings"]
    for name in sorted({*ours, *theirs}) if None not in (ours, theirs) else ():
        if ours.get(name) != theirs.get(name):
            values = f"{ours.get(name, 'not set')} against {theirs.get(name, 'not set')}"
            yield "nccl_settings", f"{name}: {values}."
    if count and not _is_same(count.a, count.b):
        yield "steps", f"{capitalized(count.what)}: {count.a} against {count.b}."
    paths = a["exchange_path"], b["exchange_path"]
    if all(paths) and paths[0] != paths[1]:
        yield "exchange", f"Data is exchanged {PATHS[paths[0]]} against {PATHS[paths[1]]}."
    sizes = a["exchanged_bytes"], b["exchanged_bytes"]
    if all(sizes) and a["profile_unit"] == b["profile_unit"] and not _is_same(*sizes):
        yield "exchange", f"Data exchanged: {byte_size(sizes[0])} against {byte_size(sizes[1])}."


def _time_spent(a: Json, b: Json, unit: Unit | None) -> Iterator[tuple[str, str]]:
    """The parts and lines that grew or shrank, the most first. By their time, where that is known.

    A share alone would mislead: that of the GPU falls when anything else grows.
    """
    if not (a["shares"] and b["shares"]):
        return
    whole = (pace(a, unit), pace(b, unit)) if unit else (1.0, 1.0)

    def changed(ours: Counter[str], theirs: Counter[str]) -> Iterator[str]:
        times = {n: (ours[n] * whole[0], theirs[n] * whole[1]) for n in (*ours, *theirs)}
        for name, (now, then) in sorted(times.items(), key=lambda x: -abs(x[1][0] - x[1][1])):
            slight = abs(now - then) < _LEAST_CHANGE * max(whole)
            if slight or math.isclose(now, then, rel_tol=_NOISE):
                continue
            first, second = (step_time(one) if unit else f"{one:.0%}" for one in (now, then))
            of = f"a {unit}" if unit else "of its time"
            if not (now and then):
                yield f"{name} is only in {'A' if now else 'B'}: {first if now else second} {of}."
            else:
                yield f"{name} {'grew' if now > then else 'shrank'}: {first} {of} against {second}."

    parts = [Counter({f'"{LABELS[p]}"': run["shares"][p] for p in PARTS}) for run in (a, b)]
    yield from (("part", text) for text in changed(*parts))
    yield from (("line", text) for text in list(changed(*_lines(a, b)))[:_MOST_LINES])


def _lines(a: Json, b: Json) -> list[Counter[str]]:
    """Each run's shares by function, as an edit moves the lines; under its costliest line."""
    names: dict[tuple[str, str], str] = {}
    shares: list[Counter[str]] = [Counter(), Counter()]
    lines = [(side, line) for side, run in enumerate((a, b)) for line in run["lines"]]
    for side, line in sorted(lines, key=lambda one: -one[1]["share"]):
        frame = Frame(line["file"], line["line"], line["function"])
        name = names.setdefault((frame.without_folders().file, frame.function), str(frame))
        shares[side][name] += line["share"]
    return shares


def _incidents(run: Json, other: Json) -> Iterator[tuple[str, str]]:
    shared = {one["code"] for one in other["incidents"]}
    for one in run["incidents"]:
        if one["code"] not in shared:
            yield "incident", f"Only {run['label']} had {one['code']}: {one['summary']}"
