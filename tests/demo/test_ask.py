"""What the doctor makes of whatever listens at the agent's address."""

import json
import os
import socket
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gpuwhy.daemon.cli import local_agent
from gpuwhy.daemon.cli.commands import doctor
from gpuwhy.daemon.cli.doctor import ask
from gpuwhy.daemon.cli.doctor.ask import ask_agent
from gpuwhy.daemon.cli.doctor.page import page
from gpuwhy.daemon.cli.local_agent import Unusable
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.report import report
from gpuwhy.daemon.recording import encode_recording
from tests.demo.support import play, states
from tests.rig.node import H100, Node, free_port


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(self.server.code)
        self.end_headers()
        status = json.dumps(self.server.status).encode()
        self.wfile.write(status if self.path.endswith("status") else self.server.recording)

    def log_message(self, *_):
        pass


class Agent(HTTPServer):
    code = 200

    def has_seen(self, story, windows):
        *_, state = states(replace(s, simulated=False) for s in play(story, windows, step=10))
        about = {"hostname": os.uname().nodename, "interval_seconds": 1, "time": time.time()}
        self.status = report(state) | about
        self.recording = encode_recording(state.history, state.settings)
        return Address(*self.server_address)


@pytest.fixture
def agent():
    with Agent(("127.0.0.1", 0), Handler) as server:
        server.address = server.has_seen("communication", 4)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "", "0.0.0.0"])
def test_an_agent_is_reached_on_loopback(agent, host):
    examination = ask_agent(Address(host, agent.address.port))
    assert examination.found_something and examination.seconds == 120


def test_nothing_listens():
    assert ask_agent(Address("127.0.0.1", free_port())) is None


def test_an_address_of_another_machine_is_never_connected_to(monkeypatch):
    monkeypatch.setattr(ask, "_examine", lambda _: "connected")
    monkeypatch.setattr(local_agent.psutil, "net_if_addrs", dict)
    with pytest.raises(Unusable, match="not an address of this machine"):
        ask_agent(Address("192.0.2.1", 19473))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"simulated": True}, "simulated"),
        ({"hostname": "elsewhere"}, "another host name"),
        ({"version": "0.0"}, "another version"),
        ({"time": 0}, "stopped polling"),
        ({"findings": [{"code": 3}]}, "not a gpuwhy agent's"),
        ({"jobs": 7}, "not a gpuwhy agent's"),
    ],
)
def test_a_status_that_cannot_be_trusted_is_not_used(agent, change, says):
    agent.status |= change
    with pytest.raises(Unusable, match=says):
        ask_agent(agent.address)


@pytest.mark.parametrize(("code", "says"), [(401, "credentials"), (302, "status 302")])
def test_a_refusal_or_redirect_is_not_followed(agent, code, says):
    agent.code = code
    with pytest.raises(Unusable, match=says):
        ask_agent(agent.address)


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(ask, "PATIENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unusable, match="answer"):
        ask_agent(Address(*silent.getsockname()))


def test_text_from_an_agent_cannot_drive_the_terminal(agent):
    agent.status["jobs"][0]["name"] = agent.status["findings"][0]["summary"] = "\x1b[2Jodd"
    agent.status["unchecked"] = [{"subject": "\x1b[2Jodd", "reason": "\r"}]
    text = page(ask_agent(agent.address))
    assert text.count("?[2Jodd") == 3 and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(("story", "used"), [("hang", False), ("iommu", True)])
def test_an_agent_that_has_just_started_counts_only_if_it_found_something(agent, story, used):
    unchecked = {}
    assert bool(doctor._from_agent([agent.has_seen(story, 1)], unchecked)) == used
    assert list(unchecked.values()) == ["it has only 30 s, too little for some checks"]


def test_in_a_pod_the_agent_and_the_commands_go_by_the_node_s_name(monkeypatch):
    monkeypatch.setenv("GPUWHY_HOSTNAME", "gpu-7")
    with Node(H100, 1) as node:
        node.env["GPUWHY_HOSTNAME"] = "gpu-7"
        address = Address("127.0.0.1", node.agent().port)
        assert local_agent.ask_json(address, "/api/v1/status")["hostname"] == "gpu-7"
        monkeypatch.delenv("GPUWHY_HOSTNAME")
        with pytest.raises(Unusable, match="another host name"):
            local_agent.ask_json(address, "/api/v1/status")
