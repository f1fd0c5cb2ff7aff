"""What each command costs on a small and on a large input, start-up included.

`python -m benchmarks.commands [nodes] [logs] [recordings] [others]` prints a table. It has no bar,
but fails if a command does. Commands that watch a node last as long as they are told to watch.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks import measure
from benchmarks.scan import dead_job
from benchmarks.training_log import caught_tracebacks, nccl_channels, ordinary_output, rank_log
from gpuwhy.daemon.demo.simulation import simulate
from gpuwhy.daemon.demo.stories import find_story
from gpuwhy.daemon.recording import encode_recording, read_recording
from gpuwhy.model.settings import Settings
from tests.rig.node import H100, TRAINING, Node, append, executable, free_port, until

Row = Sequence[str]  # the command, and its cost on the small input and on the large one

RANK = (sys.executable, "-S", "-c", "import time; time.sleep(900)")
XID = "[ 9000.000000] NVRM: Xid (PCI:0000:1a:00): 79, pid=1, GPU has fallen off the bus.\n"


def timed(*words: object, env: dict[str, str] | None = None) -> str:
    """The CPU time includes that of the processes which the command waits for."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as said:
        command = [executable(), *map(str, words)]
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=said)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        said.seek(0)
        text = said.read()
        assert process.returncode in (0, 1) and b"Traceback" not in text, (words, text)
    return cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime)


def until_it_answers(*words: object, env: dict[str, str] | None = None) -> str:
    started, port = time.perf_counter(), free_port()
    command = [executable(), *map(str, words), "--listen", f"127.0.0.1:{port}"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=env, stdout=quiet, stderr=quiet) as process:
        try:
            measure.wait_for(port)
            return cost(time.perf_counter() - started, measure.cpu_seconds(process.pid))
        finally:
            process.terminate()


def cost(seconds: float, cpu_seconds: float) -> str:
    return f"{seconds:.1f} ({cpu_seconds:.1f})"


def config_in(folder: Path, **keys: object) -> Path:
    """Of its own, so that no command meets this machine's agent or state."""
    own = {"state_dir": str(folder / "state"), "listen": f"127.0.0.1:{free_port()}"}
    (path := folder / "config.yaml").write_text(json.dumps(own | keys))
    return path


def on_a_node(gpus: int, processes: int) -> dict[str, str]:
    """A job of Python ranks on each eight GPUs. Each other process is a job of its own."""
    with Node(H100, gpus) as node:
        for first in range(0, gpus, 8):
            node.job(range(first, first + 8), name=f"train{first}", command=RANK)
        for number in range(processes - gpus):
            node.add_process(number % gpus, node.spawn(["sleep", "900"], env={}).pid)
        node.load(range(gpus), TRAINING)
        agent = node.agent(interval="500ms", window="1s")

        def run(command: str, *more: str) -> str:
            options = ("--config", node.dir / "config.yaml")
            return timed(*command.split(), *more, *options, env=node.env)

        until("the agent has a history", lambda: history_seconds(agent) >= 3, 60)
        asking = ("doctor", "doctor --node", "top --once", "report", "mute xid_error --for 1s")
        costs = {f"`{command}`": run(command) for command in asking}
        append(node.kernel_log, XID)
        fault = until("the agent has the fault", agent.findings, 60)[0]
        costs["`clear ID`"] = run("clear", fault["id"])
        costs["`release`"] = run("release --for 1m")
        agent.process.terminate()
        agent.process.wait()
        shutil.rmtree(node.dir / "state")
        node.kernel_log.write_text("")
        for command in ("doctor", "top --once", "stacks"):
            costs[f"`{command}`, with no agent"] = run(command)
        rank = next(child.pid for child in node.children if child.args == RANK)
        costs["`profile JOB --for 2s`"] = run(f"profile {rank} --for 2s")
        start = until_it_answers("run", "--config", node.dir / "config.yaml", env=node.env)
        return costs | {"`run`, until it answers": start}


def history_seconds(agent) -> float:
    snapshots = read_recording(measure.get(agent.port, "/api/v1/recording")).snapshots
    return snapshots[-1].time - snapshots[0].time


def nodes(_: Path) -> Iterator[Row]:
    yield "**On a node**", "8 GPUs, 8 processes", "64 GPUs, 500 processes"
    small, large = on_a_node(8, 8), on_a_node(64, 500)
    yield from ((command, small[command], large[command]) for command in small)


def logs(folder: Path) -> Iterator[Row]:
    def written(log: bytes) -> Path:
        (path := folder / "job.log").write_bytes(log)
        return path

    def files(count: int) -> Path:
        (own := folder / str(count)).mkdir()
        for rank in range(count):
            (own / f"rank{rank}.log").write_bytes(rank_log(rank))
        return own

    sizes = 100_000, 50 << 20
    yield "**On a log**", "100 kB", "50 MiB"
    yield "`scan`, a healthy job", *(timed("scan", written(ordinary_output(n))) for n in sizes)
    yield "`scan`, NCCL's channels", *(timed("scan", written(nccl_channels(n))) for n in sizes)
    watch = ("watch", "--config", config_in(folder, logs={"kernel": None}), "--", "cat")
    yield "`watch -- cat`", *(timed(*watch, written(ordinary_output(n))) for n in sizes)
    yield "**On a log of trouble**", "100 kB", "10 MiB"
    caught = map(caught_tracebacks, (100_000, 10 << 20))
    yield "`scan`, caught tracebacks", *(timed("scan", written(log)) for log in caught)
    yield "**On a job's ranks**", "8", "4,096"
    yield "`scan`, a dead job", *(timed("scan", written(dead_job(n))) for n in (8, 4096))
    yield "`scan`, a file for each", *(timed("scan", files(n)) for n in (8, 4096))


def recordings(folder: Path) -> Iterator[Row]:
    def of_a_hang(snapshots: int) -> Path:
        times = range(1_800_000_000, 1_800_000_000 + snapshots)
        played = list(simulate(find_story("hang"), times, lead=snapshots / 2))
        (path := folder / "hang.gz").write_bytes(encode_recording(played, Settings()))
        return path

    yield "**On a recording of 8 GPUs**", "120 polls", "1,200 polls"
    yield "`replay`", *(timed("replay", of_a_hang(count)) for count in (120, 1200))


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def others(folder: Path) -> Iterator[Row]:
    yield "**With destinations**", "1", "8"
    with ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def config(count: int) -> Path:
            urls = (f"json://127.0.0.1:{server.server_port}/{n}" for n in range(count))
            return config_in(folder, notify=[{"url": url} for url in urls])

        yield "`check-config`", *(timed("check-config", config(n)) for n in (1, 8))
        yield (
            "`notify --test`",
            *(timed("notify", "--test", "--config", config(n)) for n in (1, 8)),
        )
        server.shutdown()
    yield "**With no input**", "", ""
    yield "`--help`", timed("--help"), ""
    yield "`assets`", timed("assets", folder / "assets"), ""
    yield "`install --dry-run`", timed("install", "--dry-run", "--root", folder), ""
    yield "`demo`, until it answers", until_it_answers("demo", "--config", config_in(folder)), ""


def main(wanted: Sequence[str]) -> None:
    groups = {group.__name__: group for group in (nodes, logs, recordings, others)}
    print("| Seconds (of CPU) | Small | Large |\n| --- | --- | --- |")
    for name in wanted or groups:
        with tempfile.TemporaryDirectory() as folder:
            for row in groups[name](Path(folder)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
