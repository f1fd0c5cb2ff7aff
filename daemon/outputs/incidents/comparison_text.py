"""Two runs side by side, as plain text."""

from collections.abc import Callable, Iterator

from gpuwhy.daemon.outputs.incidents.comparison import PATHS, counts_by_epoch, pace
from gpuwhy.daemon.outputs.incidents.job import PERIOD_FIELDS
from gpuwhy.daemon.outputs.incidents.layout import hours, line, moment, sections, table
from gpuwhy.daemon.outputs.incidents.text import last_advice, last_loss
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import paragraph
from gpuwhy.model.breakdown import LABELS, PARTS, Part
from gpuwhy.model.progress import Unit
from gpuwhy.model.stacks import Frame
from gpuwhy.text import byte_size, long_duration, printable, step_time

_WIDEST_CELL = 40
_LEAST_SHARE = 0.005


def comparison_text(report: Json) -> str:
    runs = a, b = report["runs"]
    rows = [
        (title, *(printable(cell, _WIDEST_CELL) for cell in cells))
        for title, *cells in [("Began", *(moment(run["since"]) for run in runs)), *figures(report)]
    ]
    heads = [f"{run['label']}: {run['job_id']}" for run in runs]
    unseen = [
        line(f"{run['label']} has no profile: {run['unprofiled']}.")
        for run in runs
        if not run["shares"]
    ]
    changes = [paragraph(one["text"], "  - ", "    ") for one in report["changes"]]
    most = "Also" if report["same_steps_on_more_gpus"] and a["advice"] else "Most"
    return sections(
        [paragraph(report["verdict"])],
        [*table(("", *heads), rows), *unseen],
        [
            f"What changed: {a['label']} against {b['label']}",
            *(changes or [line("Nothing that is recorded of both.")]),
        ],
        [f"{most} worth changing in {a['label']}", *map(line, last_advice(a))],
    )


def figures(report: Json) -> list[tuple[str, ...]]:
    """The table's rows, for the page too: a title, and a cell for each run."""
    return [
        (title, *(cell or "-" for cell in cells))
        for title, show in _rows(report["unit"])
        if any(cells := [show(run) for run in report["runs"]])
    ]


def _rows(unit: Unit | None) -> Iterator[tuple[str, Callable[[Json], str]]]:
    yield "Outcome", lambda run: f"{run['outcome']}, after {long_duration(run['ran_seconds'])}"
    yield "GPUs", lambda run: f"{run['gpu_count']} {', '.join(run['gpu_models'])}".strip()
    for each in [unit] if unit else PERIOD_FIELDS:
        yield f"A {each}", _pace(each)
    yield "Steps", _steps
    yield "Last loss", lambda run: last_loss(run["progress"] or {})
    yield "Time to finish", lambda run: _at_finish(run, "finish_seconds", long_duration)
    yield "GPU-hours", _gpu_hours
    for part in PARTS:
        yield LABELS[part], _share(part, unit)
    yield "Data exchanged", _exchange
    yield "Costliest line", _line


def _pace(unit: Unit) -> Callable[[Json], str]:
    return lambda run: step_time(pace(run, unit)) if pace(run, unit) else ""


def _steps(run: Json) -> str:
    step, total = run["last_step"], run["total_steps"]
    if step is None:
        return f"{run['backward_passes']} backward passes" if run["backward_passes"] else ""
    if not total:
        return str(step)
    in_all = f", {run['run_steps']} in all" if run["run_steps"] not in (None, total) else ""
    return f"{step} of {total}{' an epoch' * counts_by_epoch(run)}{in_all}"


def _at_finish(run: Json, name: str, show: Callable[[float], str]) -> str:
    return "not known" if run[name] is None else show(run[name]) + ", projected" * run["projected"]


def _gpu_hours(run: Json) -> str:
    if run["finish_gpu_hours"] is None:
        return hours(run["gpu_hours"]) + " so far" * bool(run["outcome"] == "running")
    return _at_finish(run, "finish_gpu_hours", hours)


def _share(part: Part, unit: Unit | None) -> Callable[[Json], str]:
    def show(run: Json) -> str:
        if (share := run["shares"][part] if run["shares"] else 0) < _LEAST_SHARE:
            return ""
        return f"{share:.0%}" + (f", {step_time(share * pace(run, unit))}" if unit else "")

    return show


def _exchange(run: Json) -> str:
    size = run["exchanged_bytes"] and f"{byte_size(run['exchanged_bytes'])} a "
    size = size and size + (run["profile_unit"] or "step")
    return ", ".join(filter(None, [size, PATHS.get(run["exchange_path"])]))


def _line(run: Json) -> str:
    for one in run["lines"]:
        place = Frame(one["file"], one["line"], one["function"]).place
        return f"{one['share']:.0%}, {place} {one['function']}"
    return ""
