import os
import socket

import pytest

from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.web.server import WebServer
from gpuwhy.errors import UserError
from tests.rig.agent import until
from tests.web.site import SCRAPE, is_closed

LOOPBACK = Address("127.0.0.1", 0)


def test_a_busy_port_is_one_clear_line(site):
    with pytest.raises(UserError, match=rf"cannot listen on 127.0.0.1:{site.port}: .*in use"):
        WebServer(Address("127.0.0.1", site.port), None)


def test_a_malformed_host_is_one_clear_line():
    with pytest.raises(UserError, match=r"cannot listen on a\.\.b:0: not a host name"):
        WebServer(Address("a..b", 0), None)


def test_closing_is_safe_before_start_and_twice():
    server = WebServer(LOOPBACK, None)
    server.close()
    server.close()
    assert server.fileno() == -1


def test_closing_ends_connections_and_frees_the_port(site):
    idle = site.socket()
    site.get()
    site.server.close()
    until("the connection ends", lambda: is_closed(idle))
    WebServer(Address("127.0.0.1", site.port), None).close()


def test_a_duplicate_keeps_the_port_and_its_waiting_clients(site):
    duplicate = os.dup(site.server.fileno())
    site.server.close()
    waiting = site.socket(SCRAPE)
    heir = WebServer(LOOPBACK, None, inherited=duplicate)
    heir.start(site.outputs[0])
    try:
        assert heir.url == site.server.url
        assert waiting.recv(15, socket.MSG_WAITALL) == b"HTTP/1.1 200 OK"
    finally:
        heir.close()
