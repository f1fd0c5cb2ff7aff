"""Sends what Apprise addresses to `https://HOST/PATH` to `/HOST/PATH` on a port of loopback.

Most of its plugins have their service's address built in. Senders load this through PYTHONPATH.
"""

import os
import socket

import requests

_request, _getaddrinfo = requests.Session.request, socket.getaddrinfo


def request(session, method, url, **options):
    session.trust_env = False  # no proxy
    url = f"http://127.0.0.1:{os.environ['LOOPBACK_PORT']}/{url.partition('://')[2]}"
    return _request(session, method, url, **options)


def getaddrinfo(host, *arguments, **options):
    assert host == "127.0.0.1", host
    return _getaddrinfo(host, *arguments, **options)


if __name__ == "sitecustomize":
    requests.Session.request, socket.getaddrinfo = request, getaddrinfo
