"""The cost of the real hub, under a real Prometheus, with simulated agents: `make bench-hub`."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import measure
from scripts.servers import Prometheus, free_port, stop
from tests.rig.agent import executable, until
from tests.rig.fleet import LINE, Layout

NODES = 1250
HEALTHY_SECONDS = 126  # each node is asked twice
HANG_SECONDS = 180  # past the recorder's last save, and the end of the close watch
PATIENCE = 120


@dataclass
class Hub:
    pid: int
    port: int
    agents_port: int
    folder: Path

    def metric(self, pattern: str) -> re.Match[str] | None:
        with suppress(OSError):
            return re.search(pattern, measure.get(self.port).decode(), re.MULTILINE)
        return None

    def cores(self, seconds: float) -> float:
        start = measure.cpu_seconds(self.pid)
        time.sleep(seconds)
        return (measure.cpu_seconds(self.pid) - start) / seconds

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

    def events(self, words: str) -> list[dict[str, Any]]:
        """The whole lines of its log whose event has these words."""
        lines = (self.folder / "hub.log").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if words in entry["event"]]


@contextmanager
def running(layout: Layout, form: str) -> Iterator[Hub]:
    """Once it has read every agent."""
    port, agents_port = free_port(), free_port()
    scraped = [
        {"job_name": "gpuwhy", "static_configs": layout.targets(agents_port)},
        {"job_name": "hub", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]},
    ]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shape = [str(agents_port), str(layout.nodes), form, "small" * layout.small]
        stack.callback(
            stop, subprocess.Popen([sys.executable, "-m", "benchmarks.hub_agents", *shape])
        )
        config = {"global": {"scrape_interval": "10s"}, "scrape_configs": scraped}
        server = stack.enter_context(Prometheus(folder / "prometheus", config))
        listed = "count(gpuwhy_build_info) == " + str(layout.nodes)
        until("every agent is scraped", lambda: server.query(listed), PATIENCE)
        (folder / "hub.yaml").write_text(json.dumps({"state_dir": str(folder / "state")}))
        command = [executable(), "hub", "--prometheus", server.url, "--listen", str(port)]
        log = stack.enter_context((folder / "hub.log").open("w"))
        process = subprocess.Popen(
            [*command, "--config", folder / "hub.yaml"], stderr=log, stdout=log
        )
        stack.callback(stop, process)
        hub, read = Hub(process.pid, port, agents_port, folder), f'state="read"}} {layout.nodes}.0$'
        until("every agent is read", lambda: hub.metric(read), PATIENCE)
        time.sleep(10)
        yield hub
        assert hub.metric(read), hub.events("failing")


def judge(hub: Hub, layout: Layout) -> tuple[float, float]:
    """The CPU seconds and the seconds from the hang to its first verdict, which must be right."""
    assert not hub.events("finding"), hub.events("finding")
    cpu, began = measure.cpu_seconds(hub.pid), time.monotonic()
    measure.get(hub.agents_port, "/hang")
    (page,) = until("the verdict", lambda: hub.events("finding"), PATIENCE)
    spent = measure.cpu_seconds(hub.pid) - cpu, time.monotonic() - began
    node, rank = layout.culprit
    told = page["code"], page["node"], page["ranks"], page["location"]["line"]
    assert told == ("collective_hang", f"gpu{node}", [rank], LINE), page["summary"]
    return spent


def check(name: str, value: float, bar: float | None = None) -> bool:
    within = bar is None or value <= bar
    verdict = "" if bar is None else f"bar {bar:g}  {'ok' if within else 'OVER'}"
    print(f"{name:<66} {value:8.2f}  {verdict}", flush=True)
    return within


def large_job(form: str) -> Iterator[bool]:
    with running(tenth := Layout(NODES // 10), form) as hub:
        least, _ = judge(hub, tenth)
    with running(layout := Layout(NODES), form) as hub:
        yield check(f"{form}: one healthy job, cores", hub.cores(HEALTHY_SECONDS), 0.2)
        seconds, elapsed = judge(hub, layout)
        yield check(f"{form}: CPU seconds to judge its hang", seconds, 10)
        yield check(f"{form}: seconds until then, with the wait for a scrape", elapsed)
        yield check(f"{form}: against {least:.2f} for a tenth of it", seconds / least, 12)
        yield check(f"{form}: cores while it lasts", hub.cores(HANG_SECONDS))
        yield check(f"{form}: most resident memory, MiB", hub.peak_mib(), 500)
        assert len(hub.events("finding")) == 1, [one["event"] for one in hub.events("finding")]
        (recording,) = (hub.folder / "state/recordings").glob("*collective_hang.jsonl.gz")
        replay = [executable(), "replay", "--json", str(recording)]
        told = json.loads(subprocess.run(replay, capture_output=True, check=False).stdout)
        assert told["findings"][0]["ranks"] == [layout.culprit[1]], told["timeline"]


def small_jobs(form: str) -> Iterator[bool]:
    with running(Layout(NODES, small=True), form) as hub:
        yield check(f"{form}: 10,000 healthy jobs, cores", hub.cores(HEALTHY_SECONDS), 0.2)
        yield check(f"{form}: most resident memory, MiB", hub.peak_mib(), 500)


def main(wanted: list[str]) -> int:
    """For some of it: `python -m benchmarks.hub large_job:public`."""
    results: list[bool] = []
    for case in (large_job, small_jobs):
        for form in ("full", "public"):
            if not wanted or f"{case.__name__}:{form}" in wanted:
                results += case(form)
    return int(not (results and all(results)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
