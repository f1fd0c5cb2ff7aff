"""The running service from outside: does it answer, and how does Prometheus reach it?"""

import ipaddress
import socket
import time

from gpuwhy.daemon.cli.install.services import Service
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.web import client
from gpuwhy.daemon.outputs.web.config import WebConfig
from gpuwhy.daemon.outputs.web.listener import from_here
from gpuwhy.errors import UserError


def await_answer(listen: Address, web: WebConfig, seconds: float = 15) -> str:
    """Its URL, once its health check passes. That route needs no credentials."""
    local = from_here(listen)
    url = f"{'https' if web.tls else 'http'}://{local}"
    deadline = time.monotonic() + seconds
    while True:
        try:
            status, _ = client.get(local, "/healthz", tls=bool(web.tls), seconds=5, most=0)
            if status == 200:
                return url
            problem = f"status {status}"
        except client.UNANSWERED as error:
            problem = str(error)
        if time.monotonic() > deadline:
            raise UserError(f"{url}/healthz does not answer: {problem}")
        time.sleep(0.25)


def advice(service: Service, listen: Address, web: WebConfig) -> str:
    host = listen.host if from_here(listen) == listen else socket.gethostname()
    lines = [
        "Add this to prometheus.yml:",
        "",
        "scrape_configs:",
        f"  - job_name: {service.name}",
        "    scrape_interval: 10s",
        "    static_configs:",
        f'      - targets: ["{Address(host, listen.port)}"]',
    ]
    if web.tls:
        lines += ["    scheme: https", "    tls_config:", "      ca_file: ca.crt"]
        if web.tls.requires_certificate:
            lines += ["      cert_file: prometheus.crt", "      key_file: prometheus.key"]
    if web.users:
        lines += ["    basic_auth:", "      username: USER", "      password_file: gpuwhy.password"]
    lines += ["", "`gpuwhy assets DIR` writes out the alert rules and dashboards."]
    if _is_loopback(listen.host):
        lines.append(f"Only this machine can connect. For others, listen on :{listen.port}.")
    elif not (web.users or (web.tls and web.tls.requires_certificate)):
        lines.append("Anyone who can reach the port sees users' and jobs' names: see docs/http.md.")
    return "\n".join(lines)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
