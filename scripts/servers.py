"""Real Prometheus, Alertmanager and a webhook on loopback, for `make stack` and the tests."""

import json
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar

import yaml

from gpuwhy.errors import UserError

ROOT = Path(__file__).resolve().parent.parent
_UNPACKED = ROOT / ".tools/prometheus"  # by fetch_tools.sh
_ALIASES = {"alertmanager": ("prometheus-alertmanager",)}
_START_SECONDS = 60
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Json = dict[str, Any]
S = TypeVar("S", bound="Server")


def find(name: str) -> str | None:
    """The path of prometheus, promtool, alertmanager or amtool."""
    for folder in (None, str(_UNPACKED / "usr/bin")):
        for alias in (name, *_ALIASES.get(name, ())):
            if path := shutil.which(alias, path=folder):
                return path
    return None


def free_port() -> int:
    """Left in TIME_WAIT: a server can bind it, but for a minute Linux hands it to nobody else."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        with socket.create_connection(probe.getsockname()):
            probe.accept()[0].close()
        return int(probe.getsockname()[1])


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class Server:
    """Runs inside a `with` block. Its configuration, data and log are kept in `folder`."""

    name: str
    own_flags: tuple[str, ...]  # {data} is the folder for its data

    def __init__(self, folder: Path, config: Json, flags: Sequence[str] = ()) -> None:
        self.folder, self.config, self.flags = folder.resolve(), config, flags
        self.log = self.folder / f"{self.name}.log"
        self.data = self.folder / f"{self.name}-data"
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"

    def __enter__(self: S) -> S:
        if (program := find(self.name)) is None:
            raise UserError(f"{self.name} is not on PATH, and `make tools` has not fetched it")
        self.folder.mkdir(parents=True, exist_ok=True)
        file = self.folder / f"{self.name}.yml"
        file.write_text(yaml.safe_dump(self.config))
        command = [
            program,
            f"--config.file={file}",
            f"--web.listen-address={self.address}",
            f"--web.external-url={self.url}",
            *(flag.format(data=self.data) for flag in self.own_flags),
            *self.flags,
        ]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                cwd=_UNPACKED if _UNPACKED.is_dir() else self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            self._wait_until_ready()
        except BaseException:
            stop(self.process)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        stop(self.process)

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.get("/-/ready")
                return
            except OSError:
                time.sleep(0.1)
        last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"{self.name} did not start: {last}")

    def get(self, path: str, **parameters: object) -> str:
        query = f"?{urllib.parse.urlencode(parameters, doseq=True)}" if parameters else ""
        with _DIRECT.open(f"{self.url}{path}{query}", timeout=30) as reply:
            return str(reply.read().decode())


class Prometheus(Server):
    """Blocks that are put in `data` before the start are served too."""

    name = "prometheus"
    own_flags = ("--storage.tsdb.path={data}",)

    def api(self, path: str, **parameters: object) -> Any:
        """The `data` of /api/v1/PATH."""
        return json.loads(self.get(f"/api/v1/{path}", **parameters))["data"]

    def query(self, expression: str, **parameters: object) -> list[Json]:
        return list(self.api("query", query=expression, **parameters)["result"])


class Alertmanager(Server):
    name = "alertmanager"
    own_flags = ("--storage.path={data}", "--cluster.listen-address=")


class Webhook:
    """Receives Alertmanager's notifications inside a `with` block, and hands each one on."""

    def __init__(self, receive: Callable[[Json], None]) -> None:
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                receive(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response_only(204)  # which logs nothing
                self.end_headers()

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"

    def __enter__(self) -> "Webhook":
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
