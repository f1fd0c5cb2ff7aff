import copy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from gpuwhy.daemon.cli import main
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import CALLER, Caller
from gpuwhy.daemon.outputs.web.jobs import _answer
from gpuwhy.model.fleet import Fleet
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from tests.diagnosis.scene import WINDOW
from tests.fleet.scene import Cluster


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")

    def run(*words):
        status, (out, err) = main(list(map(str, words))), capsys.readouterr()
        return SimpleNamespace(
            status=status, out=out, raw=out + err, text=" ".join((out + err).split())
        )

    return run


@pytest.fixture(scope="session")
def warmed_up():
    return Cluster().run(4)


@pytest.fixture
def hub(command, warmed_up):
    """The hub's own answers about a simulated `cluster`. A test may `edit` them, or give `raw`."""

    def answer(query):
        cluster = hub.cluster
        fleet = Fleet(tuple(cluster.nodes.values()), current=hub.current)
        now = Snapshot(cluster.time, 1.7e9 + cluster.time, fleet=fleet)
        CALLER.set(hub.caller)
        found = json.loads(_answer(State(now, cluster.diagnosis, Settings(WINDOW), ()), query).body)
        return hub.edit(json.dumps(found | {"age_seconds": hub.age})).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hub.logins.append(self.headers["Authorization"])
            status, body = hub.raw or (200, answer(dict(parse_qsl(urlsplit(self.path).query))))
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        hub = SimpleNamespace(caller=Caller(operator=True), current=True, age=0)
        hub.cluster = copy.deepcopy(warmed_up)
        hub.edit, hub.raw, hub.logins = str, None, []
        hub.url = f"http://127.0.0.1:{server.server_port}"
        hub.job = hub.cluster.diagnosis.jobs[0].job.job_id
        hub.ask = lambda *words: command(*words, "--hub", hub.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        server.shutdown()
