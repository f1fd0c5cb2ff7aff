#!/usr/bin/env python3
"""Compare gpuwhy's readings with nvidia-smi's on this node.

A value agrees when the agent's median lies in the range that nvidia-smi showed, plus an allowance.
Exits 0 when they agree and no finding above info is raised, 1 when not, 2 when it could not run.
"""

import argparse
import contextlib
import importlib.util
import json
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

SAMPLES = 8  # spread over the second half of a phase
WINDOWS_A_PHASE = 5  # any finding is raised within four
MIB = 2**20
BUSY_PERCENT = 50
REASONS = "clocks_throttle_reasons.active"
NEWER_NAMES = {REASONS: "clocks_event_reasons.active"}
REASON_BITS = {
    "gpu_idle": 0x1,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sw_thermal": 0x20,
    "hw_thermal": 0x40,
    "hw_power_brake": 0x80,
}
LOAD = """
import torch
gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
matrices = [torch.randn(8192, 8192, device=gpu, dtype=torch.float16) for gpu in gpus]
assert matrices, "PyTorch sees no GPU"
print("running", flush=True)
while True:
    for matrix in matrices * 20:
        matrix @ matrix
    for gpu in gpus:
        torch.cuda.synchronize(gpu)
"""


class CannotRun(Exception):
    pass


@dataclass(frozen=True)
class Quantity:
    metric: str
    field: str  # nvidia-smi's
    slack: float = 0  # in nvidia-smi's unit, beyond the range that it showed
    unit: float = 1  # of the metric, in one of nvidia-smi's
    label: str = ""  # the value of the metric's clock, sensor or reason

    def __str__(self):
        return f"{self.metric} {self.label}".strip()


QUANTITIES = (
    Quantity("gpuwhy_gpu_power_watts", "power.draw", 10),
    Quantity("gpuwhy_gpu_power_limit_watts", "enforced.power.limit", 0.01),
    Quantity("gpuwhy_gpu_clock_hertz", "clocks.sm", 45, 1e6, "sm"),
    Quantity("gpuwhy_gpu_clock_hertz", "clocks.mem", 1, 1e6, "memory"),
    Quantity("gpuwhy_gpu_clock_max_hertz", "clocks.max.sm", 0, 1e6, "sm"),
    Quantity("gpuwhy_gpu_clock_max_hertz", "clocks.max.mem", 0, 1e6, "memory"),
    Quantity("gpuwhy_gpu_temperature_celsius", "temperature.gpu", 2, label="core"),
    Quantity("gpuwhy_gpu_temperature_celsius", "temperature.memory", 2, label="memory"),
    Quantity("gpuwhy_gpu_memory_used_bytes", "memory.used", 2, MIB),
    Quantity("gpuwhy_gpu_utilization_ratio", "utilization.gpu", 5, 0.01),
    *(Quantity("gpuwhy_gpu_throttle_active", REASONS, label=reason) for reason in REASON_BITS),
    Quantity("DCGM_FI_DEV_POWER_USAGE", "power.draw", 10),
    Quantity("DCGM_FI_DEV_SM_CLOCK", "clocks.sm", 45),
    Quantity("DCGM_FI_DEV_MEM_CLOCK", "clocks.mem", 1),
    Quantity("DCGM_FI_DEV_GPU_TEMP", "temperature.gpu", 2),
    Quantity("DCGM_FI_DEV_MEMORY_TEMP", "temperature.memory", 2),
    Quantity("DCGM_FI_DEV_GPU_UTIL", "utilization.gpu", 5),
    Quantity("DCGM_FI_DEV_MEM_COPY_UTIL", "utilization.memory", 5),
    Quantity("DCGM_FI_DEV_ENC_UTIL", "utilization.encoder", 5),
    Quantity("DCGM_FI_DEV_DEC_UTIL", "utilization.decoder", 5),
    Quantity("DCGM_FI_DEV_FB_USED", "memory.used", 2),
    Quantity("DCGM_FI_DEV_FB_FREE", "memory.free", 2),
    Quantity("DCGM_FI_DEV_FB_RESERVED", "memory.reserved", 2),
    Quantity("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "remapped_rows.correctable"),
    Quantity("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "remapped_rows.uncorrectable"),
)


def query(fields):
    """One row a GPU, its UUID first."""
    command = ["nvidia-smi", "--query-gpu=" + ",".join(["uuid", *fields])]
    try:
        done = subprocess.run(
            [*command, "--format=csv,noheader,nounits"],
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CannotRun(f"cannot run nvidia-smi: {error}") from None
    if done.returncode or not done.stdout.strip():
        raise CannotRun(f"nvidia-smi failed: {last_line(done.stderr + done.stdout)}")
    return [[cell.strip() for cell in line.split(",")] for line in done.stdout.strip().splitlines()]


def known_fields():
    """This nvidia-smi's name for each field that it has. One unknown name fails a whole query."""
    known = {quantity.field: quantity.field for quantity in QUANTITIES}
    with contextlib.suppress(CannotRun):
        query(known)
        return known
    query([])
    for field in list(known):
        del known[field]
        for name in filter(None, (field, NEWER_NAMES.get(field))):
            with contextlib.suppress(CannotRun):
                query([name])
                known[field] = name
                break
    return known


def read_smi(fields):
    """Values by UUID and quantity."""
    values = {}
    for uuid, *cells in query(fields.values()):
        row = dict(zip(fields, cells, strict=True))
        for quantity in QUANTITIES:
            cell = row.get(quantity.field, "")
            with contextlib.suppress(ValueError):  # N/A, in its several spellings
                values[uuid, quantity] = (
                    float(int(cell, 16) & REASON_BITS[quantity.label] != 0)
                    if quantity.field == REASONS
                    else float(cell)
                )
    return values


def fetch(url):
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, timeout=10) as reply:
            return reply.read().decode()
    except (OSError, ValueError) as error:
        raise CannotRun(f"cannot read {url}: {error}") from None


def read_agent(url):
    """Values by UUID and quantity, in nvidia-smi's units."""
    wanted = {(quantity.metric, quantity.label): quantity for quantity in QUANTITIES}
    values = {}
    for metric, text, value in re.findall(r"(?m)^(\w+)\{(.*)\} (\S+)$", fetch(f"{url}/metrics")):
        labels = dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', text))
        label = labels.get("clock") or labels.get("sensor") or labels.get("reason") or ""
        if quantity := wanted.get((metric, label)):
            values[labels.get("uuid") or labels.get("UUID"), quantity] = (
                float(value) / quantity.unit
            )
    return values


def last_line(text):
    return (text.strip().splitlines() or ["no message"])[-1]


@contextlib.contextmanager
def running(command, **options):
    """A child process, and a function that gives the last line of its errors."""
    with tempfile.NamedTemporaryFile("a") as errors:
        try:
            process = subprocess.Popen(command, stderr=errors, **options)
        except OSError as error:
            raise CannotRun(f"cannot start {command[0]}: {error}") from None
        with process:
            try:
                yield process, lambda: last_line(Path(errors.name).read_text(errors="replace"))
            finally:
                process.terminate()


@contextlib.contextmanager
def own_agent(seconds):
    with tempfile.TemporaryDirectory() as folder:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        window = seconds / WINDOWS_A_PHASE
        config = {
            "listen": address,
            "interval": min(1, window / 4),
            "state_dir": folder,
            "diagnosis": {"window": window},
            "dcgm": {"enabled": True},
        }
        Path(folder, "config.yaml").write_text(json.dumps(config))
        importable = importlib.util.find_spec("gpuwhy")
        program = [sys.executable, "-m", "gpuwhy"] if importable else ["gpuwhy"]
        command = [*program, "run", "--config", f"{folder}/config.yaml"]
        with running(command, stdout=subprocess.DEVNULL) as (agent, complaint):
            deadline = time.monotonic() + 60
            while not has_readings(f"http://{address}"):
                if agent.poll() is not None or time.monotonic() > deadline:
                    raise CannotRun(f"the agent gives no readings: {complaint()}")
                time.sleep(0.2)
            yield f"http://{address}"


def has_readings(url):
    with contextlib.suppress(CannotRun):
        return bool(read_agent(url))
    return False


def compare(phase, url, fields, seconds, with_dcgm):
    """Print one phase's table and return what is wrong."""
    smi, agent, findings = defaultdict(list), defaultdict(list), {}
    time.sleep(seconds / 2)
    for _ in range(SAMPLES):
        for samples, values in ((smi, read_smi(fields)), (agent, read_agent(url))):
            for key, value in values.items():
                samples[key].append(value)
        for finding in json.loads(fetch(f"{url}/api/v1/findings"))["findings"]:
            if finding["severity"] != "info":
                findings[finding["code"]] = f"{phase}: {finding['code']}: {finding['summary']}"
        time.sleep(seconds / 2 / SAMPLES)

    problems = list(findings.values())
    numbers = {uuid: number for number, uuid in enumerate(dict.fromkeys(uuid for uuid, _ in smi))}
    print(f"\n{phase:<5} {'GPU':>3}  {'series':<44}{'gpuwhy':>9}{'nvidia-smi':>12}")
    for (uuid, quantity), theirs in smi.items():
        if quantity.metric.startswith("DCGM") and not with_dcgm:
            continue
        ours = statistics.median(agent[uuid, quantity]) if agent[uuid, quantity] else None
        low, high = min(theirs) - quantity.slack, max(theirs) + quantity.slack
        agrees = ours is not None and low <= ours <= high
        shown = "absent" if ours is None else f"{ours:.6g}"
        row = f"{numbers[uuid]:>3}  {quantity!s:<44}{shown:>9}{statistics.median(theirs):>12.6g}"
        print(f"{phase:<5} {row}  {'ok' if agrees else 'DIFFERS'}")
        if not agrees:
            problems.append(f"{phase}: GPU {numbers[uuid]}: {quantity} differs")
    if not smi:
        raise CannotRun("nvidia-smi gave no value to compare")
    busy = [max(values) for (_, q), values in smi.items() if q.field == "utilization.gpu"]
    if phase == "load" and busy and max(busy) < BUSY_PERCENT:
        raise CannotRun("the matrix multiplications did not make any GPU busy")
    return problems


def check(options):
    fields = known_fields()
    agent = own_agent(options.seconds) if options.url is None else None
    with agent or contextlib.nullcontext(options.url.rstrip("/")) as url:
        with_dcgm = agent is not None or "\nDCGM_FI_" in fetch(f"{url}/metrics")
        if not with_dcgm:
            print("This agent does not serve the DCGM names, so they are not compared.")
        problems = compare("idle", url, fields, options.seconds, with_dcgm)
        if options.load:
            with running([options.python, "-c", LOAD], stdout=subprocess.PIPE) as (load, complaint):
                if not load.stdout.readline():
                    load.wait()
                    raise CannotRun(f"cannot start the load: {complaint()}")
                problems += compare("load", url, fields, options.seconds, with_dcgm)
    return problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="a running agent, such as http://127.0.0.1:19473")
    parser.add_argument("--load", action="store_true", help="then again, multiplying matrices")
    parser.add_argument("--python", default=sys.executable, help="one with PyTorch, for --load")
    parser.add_argument("--seconds", type=float, default=40, help="of each phase (default: 40)")
    options = parser.parse_args()
    if not options.seconds > 0:
        parser.error("--seconds must be above 0")
    try:
        problems = check(options)
    except CannotRun as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print("", *problems or ["All readings agree, and no finding is above info."], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
