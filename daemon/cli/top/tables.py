"""The GPUs and the jobs, a line each, with as many columns as the terminal has room for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuwhy.daemon.cli import gains
from gpuwhy.daemon.cli.top.layout import COLOURS, DETAILS, Line, Need, Part, lines, plain
from gpuwhy.daemon.cli.top.view import View
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.diagnosis.catalogue import findings_with
from gpuwhy.text import byte_rate, byte_size, duration, ranges, step_time

Row = dict[str, Text]

_FIRST_GPUS, _FIRST_JOBS = 8, 3
_GAP = 2
_BAR = 10
_STATES = {"computing": "working", "spinning": "waiting", "host_busy": "on the CPU", "idle": "idle"}
_THROTTLES = {  # worst first; a healthy GPU is often at its power cap, and the watts show that
    "hw_power_brake": ("power brake", "red"),
    "hw_thermal": ("heat", "red"),
    "sw_thermal": ("heat", "red"),
    "hw_slowdown": ("hardware", "red"),
    "applications_clocks": ("clock setting", "yellow"),
}


class _Column(NamedTuple):
    title: str  # not shown if it begins with _
    rank: int  # those of the highest are dropped first
    justify: Literal["left", "right"] = "left"
    least: int | None = None  # it may be cut to this width


_GPU_COLUMNS = (
    _Column("GPU", 0),
    _Column("Model", 5, least=14),
    _Column("Busy", 0, "right"),
    _Column("_busy", 6),
    _Column("GiB", 1, "right"),
    _Column("_memory", 9),
    _Column("Watts", 2, "right"),
    _Column("Temp", 3, "right"),
    _Column("MHz", 8, "right"),
    _Column("Slowed by", 1),
    _Column("NVLink", 10, "right"),
    _Column("PCIe", 11, "right"),
    _Column("PID", 7, "right", least=8),
    _Column("Job", 4, least=16),
    _Column("Rank", 1, "right", least=5),
    _Column("State", 0, least=10),
)
_JOB_COLUMNS = (
    _Column("Job", 0, least=16),
    _Column("Name", 2, least=10),
    _Column("User", 3, least=8),
    _Column("Nodes", 1, least=12),
    _Column("GPUs", 1, least=6),
    _Column("Ranks", 9, "right"),
    _Column("Step", 4, "right"),
    _Column("_done", 8),
    _Column("Step time", 0, "right"),
    _Column("Backward pass", 0, "right"),
    _Column("Memory", 0, "right"),  # a standing warning, so it gets room before advice does
    _Column("Gain", 0, "right"),
    _Column("Loss", 5, "right"),
    _Column("Left", 6, "right"),
    _Column("RAM", 7, "right"),
    _Column("State", 1, least=10),
    _Column("Log", 10, least=20),
)


def model(gpu: Json) -> str:
    return str(gpu["model"]).removeprefix("NVIDIA ").removeprefix("GeForce ")


def gpu_parts(console: Console, view: View) -> Iterator[Part]:
    gpus = view.status["gpus"]
    workers = [(j, w) for j in view.status["jobs"] if j["running"] for w in j["ranks"]]
    mixed = len(set(map(model, gpus))) > 1  # or else the title names it
    # Where some must be left out, it is not those that a finding names.
    by_need = sorted(gpus, key=lambda gpu: not _mark(view, gpu))
    first = {gpu["index"] for gpu in by_need[:_FIRST_GPUS]}
    marked = {gpu["index"] for gpu in gpus if _mark(view, gpu)}
    rows, needs = [], []
    for gpu in gpus:
        index, instances = gpu["index"], gpu["instances"]
        row = _gpu_row(gpu, _mark(view, gpu)) | ({"Model": plain(model(gpu))} if mixed else {})
        if instances:
            used = sum(bool(instance["pids"]) for instance in instances)
            row["State"] = plain(f"MIG: {used} of {len(instances)} in use")
        else:
            row = _users([(j, w) for j, w in workers if index in w["gpus"]]) | row
        rows.append(row)
        need = Need.FIRST_GPUS if index in first else Need.GPUS
        needs.append((Need.FIRST_JOB if index in marked and len(marked) < 3 else need, "GPU"))
        for instance in instances:
            place = {"gpu": index, "id": instance["id"], "profile": instance["profile"]}
            users = [(j, w) for j, w in workers if place in w["mig_instances"]]
            rows.append(_instance_row(instance) | _users(users))
            needs.append((Need.MIG if instance["pids"] else Need.NOTES, "MIG instance"))
    if rows:
        title, *drawn = _table(console, _GPU_COLUMNS, rows)
        heading = Part([title], Need.EVIDENCE)
        parts = [Part([line], *need, heading) for line, need in zip(drawn, needs, strict=True)]
        yield from (heading, *parts)


def _mark(view: View, gpu: Json) -> str:
    """The colour of the worst finding that names it."""
    naming = (finding for finding in view.alarms if gpu["index"] in finding["gpus"])
    return next((COLOURS.get(finding["severity"], "") for finding in naming), "")


def _gpu_row(gpu: Json, mark: str) -> Row:
    row = {"GPU": plain(f"{gpu['index']}{' !' * bool(mark)}", mark and f"bold {mark}")}
    if not (reading := gpu["reading"]):
        return row | {"State": plain("lost" if gpu["lost"] else "no reading", "bold red")}
    row |= _load(reading["utilization"], reading["memory_used_bytes"], gpu["memory_total_bytes"])
    reasons, celsius = reading["throttle_reasons"] or (), reading["core_celsius"]
    slowed = next((told for reason, told in _THROTTLES.items() if reason in reasons), ("", ""))
    return row | {
        "Watts": _of(reading["power_watts"], reading["power_limit_watts"]),
        "Temp": plain("" if celsius is None else f"{celsius:.0f}°C"),
        "MHz": _of(reading["sm_clock_hertz"], gpu["max_sm_clock_hertz"], 1e6),
        "Slowed by": plain(*slowed),
        "NVLink": _traffic(reading["nvlink_receive_rate"], reading["nvlink_transmit_rate"]),
        "PCIe": _traffic(reading["pcie_receive_rate"], reading["pcie_transmit_rate"]),
    }


def _instance_row(instance: Json) -> Row:
    memory = instance["memory_used_bytes"], instance["memory_total_bytes"]
    return {"GPU": plain(f"  {instance['profile']}")} | _load(instance["sm_active"], *memory)


def _load(busy: float | None, used: int | None, total: int | None) -> Row:
    return {
        "Busy": plain("-" if busy is None else f"{busy:.0%}"),
        "_busy": _bar(busy, "cyan"),
        "GiB": _of(used, total, 2**30),
        "_memory": _bar(used / total if total and used is not None else None, "magenta"),
    }


def _users(workers: Sequence[tuple[Json, Json]]) -> Row:
    if not workers:
        return {}
    jobs = list(dict.fromkeys(job["job_id"] for job, _ in workers))
    ranks = [worker["rank"] for _, worker in workers if worker["rank"] is not None]
    pid = next((worker["pid"] for _, worker in workers if worker["pid"]), None)  # none if hidden
    return {
        "PID": plain(f"{pid}{'+' * (len(workers) > 1)}" if pid else ""),
        "Job": plain(jobs[0] if len(jobs) == 1 else f"{len(jobs)} jobs"),
        "Rank": plain(ranges(ranks) if len(jobs) == 1 else ""),
        "State": _state([worker for _, worker in workers]),
    }


def _state(workers: Sequence[Json]) -> Text:
    # A rank that waits on Gloo leaves its GPU idle.
    states: Counter[str] = Counter()
    for one in workers:
        states["waiting" if one["waiting"] else _STATES.get(one["state"], "")] += one.get(
            "count", 1
        )
    distinct = sorted(filter(None, states), key=lambda state: (-states[state], state))
    counted = [f"{states[state]} {state}" for state in distinct]
    text = ", ".join(counted if len(distinct) > 1 else distinct)
    return plain(text, "yellow" if "waiting" in states else "")


def job_parts(console: Console, view: View, most: int | None) -> Iterator[Part]:
    """Those with a finding first, then by gain and by size. Those past `most` are only counted."""
    status = view.status
    profiles = gains.profiles(status)
    speedups = {name: p["best_speedup"] or 1 for name, p in profiles.items() if gains.can_gain(p)}
    troubled = {finding["job_id"] for finding in view.alarms}
    jobs = sorted(
        status["jobs"],
        key=lambda j: (
            j["job_id"] not in troubled,
            not j["running"],
            -speedups.get(j["job_id"], 0),
            -j["size"],
            j["job_id"],
        ),
    )
    if not jobs and view.hub:
        yield Part(lines(console, plain("The hub knows of no job.", "dim")), Need.FIRST_JOB)
    if not jobs:
        read = any(gpu["reading"] for gpu in status["gpus"])
        seen = all(one["up"] for one in status["collectors"] if one["name"] == "jobs")
        if read:
            text = "No job was found on the GPUs." if seen else "The jobs can't be read."
            text = "No job of yours was found." if seen and status.get("hidden") else text
            yield Part(lines(console, plain(text, "dim")), Need.FIRST_JOB)
        return
    rows = [_job_row(view, job) | _gain(profiles.get(job["job_id"])) for job in jobs[:most]]
    title, *drawn = _table(console, _JOB_COLUMNS, rows)
    yield (heading := Part([title], Need.EVIDENCE))
    for n, line in enumerate(drawn):
        need = Need.FIRST_JOB if n == 0 else Need.FIRST_JOBS if n < _FIRST_JOBS else Need.JOBS
        yield (row := Part([line], need, "job", heading))
        if (name := jobs[n]["job_id"]) in speedups:
            loss = _loss(status, profiles[name])
            loss.truncate(console.width, overflow="ellipsis")
            yield Part(lines(console, loss), need if n < _FIRST_JOBS else Need.LOSSES, DETAILS, row)
    yield from (Part([[]], Need.JOBS, "job") for _ in jobs[len(drawn) :])
    if any(job["running"] and job["progress"] is None for job in jobs):
        text = "A job has a step time once it prints new steps to its log."
        yield Part(lines(console, plain(text, "dim")), Need.NOTES)


def _gain(profile: Json | None) -> Row:
    if not (profile and profile["best_speedup"]):
        return {}
    style = "cyan" if gains.can_gain(profile) else "dim"
    return {"Gain": plain(f"{profile['best_speedup']:.1f}x", style)}


def _loss(status: Json, profile: Json) -> Text:
    """The line under a job's row. A narrow terminal cuts its end, so the line of code is first."""
    age = gains.age(status, profile)
    rest = f"GPU computes {profile['shares']['gpu']:.0%} of a step" + f", {age}" * bool(age)
    for line in profile["lines"]:
        place = f"{line['file'].rpartition('/')[2]}:{line['line']}"
        if (
            place in profile["problem"]
        ):  # or else the time goes to the exchange, say, or a neighbour
            loses = f" loses {line['share']:.0%}; {rest}"
            return Text.assemble("  ", plain(place, "bold cyan"), loses)
    return plain(f"  {profile['problem']} {rest}" if profile["problem"] else f"  {rest}")


def _job_row(view: View, job: Json) -> Row:
    own = (finding for finding in view.alarms if finding["job_id"] == job["job_id"])
    findings = [finding for finding in own if finding["user"] in ("", job["user"])]
    mark = COLOURS.get(findings[0]["severity"], "") if findings else ""
    here = job["size"] - job["unheard_ranks"] if view.hub else len(job["ranks"])
    row = {
        "Job": plain(job["job_id"], mark and f"bold {mark}"),
        "Name": plain(job["name"]),
        "User": plain(job["user"]),
        "GPUs": plain(ranges(gpu for worker in job["ranks"] for gpu in worker["gpus"])),
        "Ranks": plain(f"{here} of {job['size']}" if job["size"] > here else str(here)),
        "Step time": plain("-"),
        "State": _state(gains.rank_states(job)) if job["running"] else plain(job["outcome"], "dim"),
        "Log": plain(next(iter(job["log_files"]), ""), "dim"),
    }
    if view.hub:
        first, *others = job["nodes"] or [""]
        row["Nodes"] = plain(first + f" +{len(others)}" * bool(others))
        row["GPUs"] = plain(str(job["gpu_count"]))
    codes = {finding["code"] for finding in findings}
    if job["running"] and codes.intersection(findings_with("hang")):
        row["State"] = plain("hung", f"bold {mark}")
    elif not job["running"] and job["outcome"] == "failed":
        row["State"] = plain("failed", f"bold {mark}")
    if held := job.get("host_memory_bytes"):
        row["RAM"] = plain(byte_size(held))
    if (left := job.get("memory_seconds_left")) is not None:
        row["Memory"] = plain(f"OOM in {duration(left)}", "bold yellow")
    if not (progress := job["progress"]):
        return row
    step, total, seconds = progress["step"], progress["total"], progress["step_seconds"]
    past = not job["running"] or bool(
        codes.intersection(findings_with("stops_steps")) or view.silence(job)
    )
    if step is not None:
        row["Step"] = plain(f"{step}/{total}" if total else str(step))
        row["_done"] = _bar(step / total if total else None, "green")
    if shown := seconds or progress.get("backward_pass_seconds"):
        column = "Step time" if seconds else "Backward pass"
        row[column] = plain("was " * past + step_time(shown), "dim" if past else "bold")
    if progress["diverged"]:
        row["Loss"] = plain("NaN", "bold red")
    elif progress["loss"] is not None:
        row["Loss"] = plain(f"{progress['loss']:.4g}")
    if (left := progress.get("run_seconds_left")) and not past and "Memory" not in row:
        row["Left"] = plain(duration(left))
    return row


def _table(console: Console, columns: Sequence[_Column], rows: Sequence[Row]) -> list[Line]:
    """Without the columns that are empty, or that there is no room for."""
    widest = {
        column: max(
            len(_title(column)), *(r[column.title].cell_len for r in rows if column.title in r)
        )
        for column in columns
        if any(row.get(column.title) for row in rows)
    }
    widths, room = dict[_Column, int](), console.width + _GAP
    for column in sorted(widest, key=lambda column: column.rank):
        width = min(widest[column], column.least or widest[column])
        if width + _GAP > room and widths:
            break
        widths[column], room = width, room - width - _GAP
    for column in widths:
        extra = max(min(widest[column] - widths[column], room), 0)
        widths[column], room = widths[column] + extra, room - extra
    kept = [column for column in columns if column in widths]
    table = Table(box=None, padding=(0, 1), pad_edge=False, header_style="bold underline")
    for column in kept:
        table.add_column(_title(column), width=widths[column], justify=column.justify, no_wrap=True)
    for row in rows:
        table.add_row(*(row.get(column.title, Text()) for column in kept))
    return lines(console, table)


def _title(column: _Column) -> str:
    return "" if column.title.startswith("_") else column.title


def _bar(share: float | None, colour: str) -> Text:
    if share is None:
        return Text()
    filled = round(_BAR * min(max(share, 0), 1))
    return Text.assemble(("■" * filled, colour), ("·" * (_BAR - filled), "dim"))


def _of(value: float | None, most: float | None, unit: float = 1) -> Text:
    if value is None:
        return Text()
    return Text.assemble(f"{value / unit:.0f}", (f"/{most / unit:.0f}" if most else "", "dim"))


def _traffic(received: float | None, sent: float | None) -> Text:
    return Text() if received is None or sent is None else plain(byte_rate(received + sent))
