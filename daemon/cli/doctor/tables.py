"""The GPUs, their topology and their jobs, in few lines."""

from collections.abc import Callable, Sequence

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import heading
from gpuwhy.diagnosis.catalogue import findings_with
from gpuwhy.diagnosis.topology import has_nvswitch
from gpuwhy.model.gpus import Gpu, Health, Peer
from gpuwhy.model.network import Port
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import byte_size, duration, named, printable, ranges, step_time

_COLUMNS = ("GPU", "Model", "Busy", "GiB", "Watts", "Core", "SM MHz", "PCIe", "NVLinks", "Held by")
_ORDINARY_REASONS = {"gpu_idle"}
_SOURCES = {"records": "from PyTorch's records", "stacks": "from stacks", "gpu": "from counters"}
STATES = {
    "spinning": "waiting (GPU looks busy)",
    "host_busy": "busy on the CPU",
    None: "state unknown",
}


def gpu_table(snapshot: Snapshot) -> list[str]:
    if not snapshot.gpus:
        return []
    rows = [_COLUMNS, *map(_gpu_row, snapshot.gpus)]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[(cell or "-").ljust(max(map(len, column))) for cell in column] for column in columns]
    title, *lines = ("  ".join(row).rstrip() for row in zip(*padded, strict=True))
    return [heading(title), *lines]


def _gpu_row(gpu: Gpu) -> tuple[str, ...]:
    card, reading, health = gpu.card, gpu.reading, gpu.health or Health()
    model = printable(card.model.removeprefix("NVIDIA ").removeprefix("GeForce "), 24)
    if reading is None:
        return (str(card.index), model, "lost" if gpu.lost else "unread", *[""] * 7)
    up = sum(link.works for link in health.links)
    return (
        str(card.index),
        model,
        "" if reading.utilization is None else f"{reading.utilization:.0%}",
        _of(reading.memory_used_bytes, card.memory_total_bytes, 2**30),
        _of(reading.power_watts, reading.power_limit_watts),
        "" if reading.core_celsius is None else f"{reading.core_celsius:.0f} °C",
        _of(reading.sm_clock_hertz, card.max_sm_clock_hertz, 1e6),
        f"Gen{health.pcie_generation or '?'} x{health.pcie_width}" if health.pcie_width else "",
        f"{up}/{len(health.links)}" if health.links else "",
        printable(",".join(sorted((reading.throttle_reasons or set()) - _ORDINARY_REASONS))),
    )


def _of(value: float | None, most: float | None, unit: float = 1) -> str:
    if value is None:
        return ""
    return f"{value / unit:.0f}" + (f"/{most / unit:.0f}" if most else "")


def mig_lines(snapshot: Snapshot) -> list[str]:
    """A line for each instance, those in use first."""
    instances = [(gpu.card.index, each) for gpu in snapshot.gpus for each in gpu.instances]
    lines = []
    for index, each in sorted(instances, key=lambda pair: not pair[1].pids):
        memory = _of(each.memory_used_bytes, each.memory_total_bytes, 2**30)
        jobs = [j for j in snapshot.jobs if any(w.pid in (each.pids or ()) for w in j.workers)]
        facts = [
            memory and f"{memory} GiB",
            "" if each.sm_active is None else f"SMs {each.sm_active:.0%} busy",
            *(f"job {job.job_id}" for job in jobs),
            "no process" * (each.pids == ()),
        ]
        name = f"GPU {index}, instance {each.id} ({each.profile})"
        lines.append(f"{name}: {', '.join(filter(None, facts))}")
    return lines


def topology_lines(snapshot: Snapshot) -> list[str]:
    """A line for each way in which GPUs reach one another."""
    nvlink = "NVSwitch" if any(map(has_nvswitch, snapshot.gpus)) else "NVLink"
    ways: dict[str, Callable[[Peer], object]] = {
        nvlink: lambda peer: peer.nvlink,
        "PCIe P2P": lambda peer: not peer.nvlink and peer.p2p,
        "No P2P, so through the host": lambda peer: not peer.nvlink and peer.p2p is False,
        "P2P unknown": lambda peer: not peer.nvlink and peer.p2p is None,
    }
    pairs = [(g.card.index, p) for g in snapshot.gpus for p in g.card.peers if p.gpu > g.card.index]
    lines: list[str] = []
    for way, fits in ways.items():
        if not (joined := [(index, peer) for index, peer in pairs if fits(peer)]):
            continue
        if len(joined) == len(pairs):
            which = "every pair"
        elif lines and all(fits(peer) or peer.nvlink for _, peer in pairs):
            which = "every other pair"
        else:
            which = _pairs(joined)
        paths = sorted({peer.path for _, peer in joined if peer.path and not peer.nvlink})
        lines.append(f"{way}: {which}" + (f" ({', '.join(paths)})" if paths else ""))
    return lines


def _pairs(joined: Sequence[tuple[int, Peer]]) -> str:
    peers: dict[int, list[int]] = {}
    for index, peer in joined:
        peers.setdefault(index, []).append(peer.gpu)
    return "; ".join(f"{index} with {ranges(others)}" for index, others in peers.items())


def port_lines(ports: Sequence[Port]) -> list[str]:
    """Like ports share a line, the faulty ones first."""
    names: dict[str, list[str]] = {}
    for port in sorted(ports, key=lambda port: not (port.went_down or port.slowed)):
        names.setdefault(_port_state(port), []).append(port.name)
    return [f"{', '.join(group)}: {state}" for state, group in names.items()]


def _port_state(port: Port) -> str:
    if port.up:
        best = f" of {port.best_gigabits:g}" if port.slowed else ""
        return f"{port.kind}, up" + (f", {port.gigabits:g}{best} Gb/s" if port.gigabits else "")
    if port.went_down:
        return port.state + (f" ({port.physical_state})" if port.physical_state else "")
    return "cannot be read" if port.up is None else "not seen up since boot"


def largest_first(jobs: Sequence[Json]) -> list[Json]:
    """Those that run."""
    return sorted((job for job in jobs if job["running"]), key=lambda job: -job["size"])


def job_lines(jobs: Sequence[Json], findings: Sequence[Json] = ()) -> list[str]:
    stopped = {
        finding["job_id"] for finding in findings if finding["code"] in findings_with("stops_steps")
    }
    return [_job_line(job, job["job_id"] in stopped) for job in largest_first(jobs)]


def _job_line(job: Json, stopped: bool) -> str:
    workers = job["ranks"]
    gpus = [gpu for worker in workers for gpu in worker["gpus"]]
    by_state: dict[str, list[int]] = {}
    for worker in workers:
        ranks = by_state.setdefault(STATES.get(worker["state"], worker["state"]), [])
        ranks += [] if worker["rank"] is None else [worker["rank"]]
    states = [
        f"{named('rank', ranks)} {state}" if ranks and len(by_state) > 1 else state
        for state, ranks in by_state.items()
    ]
    about = ", ".join(filter(None, [job["name"], job["launcher"], _SOURCES.get(job["source"])]))
    size = f" {job['size']} ranks" if job["size"] > 1 else ""
    where = f" on {named('GPU', gpus)}" if gpus else ""
    if job["progress"]:
        states.append(progress_text(job["progress"], stopped))
    if (left := job.get("memory_seconds_left")) is not None:
        states[-1] += f", but memory runs out in {duration(left)}"
    if held := job.get("host_memory_bytes"):
        where += f", {byte_size(held)} RAM"
    return f"{job['job_id']} ({about}){size}{where}: {'; '.join(states)}"


def progress_text(progress: Json, stopped: bool) -> str:
    """`step 120/5000, 0.41 s a step, loss 2.31, 33 min left`, or as much as is known."""
    step, total, loss = progress["step"], progress["total"], progress["loss"]
    seconds, unit = progress["step_seconds"], "step"
    if not seconds:
        seconds, unit = progress.get("backward_pass_seconds"), "backward pass"
    passes = progress.get("backward_passes") if step is None else None
    parts = [
        passes and f"backward pass {passes}",
        step is not None and f"step {step}" + (f"/{total}" if total else ""),
        seconds and f"{'was ' * stopped}{step_time(seconds)} a {unit}",
        "loss NaN" if progress["diverged"] else loss is not None and f"loss {loss:.4g}",
        not stopped and _time_left(progress),
    ]
    return ", ".join(part for part in parts if part)


def _time_left(progress: Json) -> str:
    if left := progress.get("run_seconds_left"):
        return f"{duration(left)} left"
    left = progress["seconds_left"]
    return f"{duration(left)} to step {progress['total']}" if left else ""
