"""What the benchmarks share: a process's cost, and the exporter that we are compared with."""

import importlib.util
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tests.rig.agent import free_port, until

PEER = "nvitop-exporter==1.7.2"
_PEER_VENV = Path(__file__).parents[1] / ".tools/peer"
# Left alone, it looks up a route to an outside address to learn its own.
_PEER_MAIN = (
    "import nvitop_exporter.cli as cli, sys;"
    "cli.get_ip_address = lambda: '127.0.0.1'; sys.exit(cli.main())"
)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(port: int, path: str = "/metrics") -> bytes:
    with _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=10) as reply:
        return reply.read()


def wait_for(port: int) -> None:
    def answers() -> bool:
        try:
            return bool(get(port))
        except OSError:
            return False

    until(f"port {port} answers", answers, 60)


def scrape_ms(port: int) -> float:
    start = time.perf_counter()
    get(port)
    return (time.perf_counter() - start) * 1e3


def series_in(exposition: bytes) -> int:
    return sum(not line.startswith(b"#") for line in exposition.splitlines())


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def commands_below(process: psutil.Process) -> Iterator[list[str]]:
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            yield child.cmdline()


def resident_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 2**20


def peer_command() -> tuple[list[str], int]:
    """How to start nvitop-exporter at a 1 s interval, and its port."""
    python = sys.executable
    if importlib.util.find_spec("nvitop_exporter") is None:
        python = str(_PEER_VENV / "bin/python")
        if not (_PEER_VENV / "bin/nvitop-exporter").exists():
            subprocess.run([sys.executable, "-m", "venv", _PEER_VENV], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", PEER], check=True)
    port = free_port()
    options = ["--hostname", "node", "--bind-address", "127.0.0.1", "--interval", "1"]
    return [python, "-c", _PEER_MAIN, *options, "--port", str(port)], port


def report(name: str, ours: float, theirs: float, bar: float) -> bool:
    """Print one comparison, and return whether it is within the bar."""
    ratio = ours / theirs
    verdict = "ok" if ratio <= bar else "OVER"
    print(f"{name:<46} {ours:8.2f} / {theirs:7.2f} = {ratio:5.2f}  bar {bar:.2f}  {verdict}")
    return ratio <= bar
