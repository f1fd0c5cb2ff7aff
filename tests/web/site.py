"""The real server on loopback, over a simulated node, and clients for it."""

import base64
import http.client
import json
import socket
import ssl
from contextlib import closing
from dataclasses import replace

import bcrypt
import trustme

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.demo.simulation import simulate
from gpuwhy.daemon.demo.stories import find_story
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.metrics.output import MetricsOutput
from gpuwhy.daemon.outputs.recorder import RecorderOutput
from gpuwhy.daemon.outputs.web.routes import WebOutput
from gpuwhy.daemon.outputs.web.server import WebServer
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.model.settings import Settings

PATIENCE = 30
START = 1_800_000_000
SCRAPE = b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n"


def playing(story, seconds=180, step=5, edit=lambda snapshot: snapshot, **options):
    """Each state in `seconds` of a story whose trouble begins after a minute."""
    pipeline = Pipeline(Settings())
    times = range(START, START + seconds + 1, step)
    for snapshot in simulate(find_story(story), times, **{"lead": 60, **options}):
        yield pipeline.step(edit(snapshot))


def played(*arguments, **options):
    """The last of them."""
    *_, state = playing(*arguments, **options)
    return state


def kept(folder, states):
    """The states as a real node's, each given to the recorder and the store in `folder`."""
    outputs, config = (RecorderOutput(), IncidentOutput()), Config(state_dir=folder)
    for state in states:
        real = replace(state, config=config, snapshot=replace(state.snapshot, simulated=False))
        for output in outputs:
            output.publish(real)
        yield real


def store_copies(folder, count, **changes):
    """Older copies of the store's newest incident, an hour apart. Returns their ids."""
    newest = queries.incidents(folder / store.FILE)[0]
    copies = [
        newest
        | {key: newest[key] - n * 3600 for key in ("since", "raised", "last_seen", "until")}
        | {"id": f"{n:010x}", "recording": None, **changes}
        for n in range(1, count + 1)
    ]
    with store.opened(folder / store.FILE) as database:
        store.save(database, copies, [])
    return [copy["id"] for copy in copies]


def with_dcgm(state):
    config = state.config
    return replace(state, config=replace(config, dcgm=replace(config.dcgm, enabled=True)))


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def hashed(password, cost=4):
    return bcrypt.hashpw(password.encode()[:72], bcrypt.gensalt(cost)).decode()


def save(path, document):
    """In one step, as the server may look at any moment."""
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps(document))
    draft.replace(path)
    return str(path)


def is_closed(sock):
    """Whether the server has closed it. Reads and discards what has arrived."""
    sock.setblocking(False)
    try:
        while sock.recv(2**20):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


class Certificates:
    """A CA, and the server's certificate from it, as files in `folder`."""

    def __init__(self, folder):
        self.folder, self.ca = folder, trustme.CA()
        self.ca.cert_pem.write_to_path(folder / "ca.pem")
        self.write("server", "127.0.0.1")
        self.server = {"cert_file": "server.pem", "key_file": "server.key"}
        self.mutual = self.server | {
            "client_ca_file": "ca.pem",
            "client_auth_type": "RequireAndVerifyClientCert",
        }

    def write(self, stem, name, ca=None):
        issued = (ca or self.ca).issue_cert(name)
        files = self.folder / f"{stem}.pem", self.folder / f"{stem}.key"
        issued.cert_chain_pems[0].write_to_path(files[0])
        issued.private_key_pem.write_to_path(files[1])
        return {"cert_file": str(files[0]), "key_file": str(files[1])}

    def client(self, name=None, ca=None, **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.ca.configure_trust(context)
        if name:
            (ca or self.ca).issue_cert(name, **options).configure_cert(context)
        return context


class Site:
    def __init__(self, state, web_config_file=None):
        self.outputs = WebOutput(metrics := MetricsOutput()), metrics
        self.publish(state)
        self.server = WebServer(Address("127.0.0.1", 0), web_config_file)
        self.server.start(self.outputs[0])
        self.port = int(self.server.url.rpartition(":")[2])
        self.refused = self.outputs[1].refused
        self._sockets = []

    def publish(self, state):
        for output in self.outputs:
            output.publish(state)

    def close(self):
        self.server.close()
        for sock in self._sockets:
            sock.close()

    def connection(self, tls=None, source="127.0.0.1"):
        options = {"timeout": PATIENCE, "source_address": (source, 0)}
        if tls:
            return http.client.HTTPSConnection("127.0.0.1", self.port, context=tls, **options)
        return http.client.HTTPConnection("127.0.0.1", self.port, **options)

    def get(self, path="/metrics", headers=None, method="GET", body=None, **options):
        with closing(self.connection(**options)) as connection:
            return ask(connection, path, headers, method, body)

    def json(self, path):
        return json.loads(self.get(path).body)

    def socket(self, data=b"", source="127.0.0.1"):
        sock = socket.create_connection(("127.0.0.1", self.port), PATIENCE, (source, 0))
        self._sockets.append(sock)
        sock.sendall(data)
        return sock

    def raw(self, data):
        """All that comes back for `data`, until the server closes."""
        with self.socket(data) as sock:
            return b"".join(iter(lambda: sock.recv(2**20), b""))


def ask(connection, path="/metrics", headers=None, method="GET", body=None):
    connection.request(method, path, body, headers or {})
    reply = connection.getresponse()
    reply.body = reply.read()
    return reply
