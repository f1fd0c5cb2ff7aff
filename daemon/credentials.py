"""The hub's credentials, from the files that its configuration names."""

import ssl
from base64 import b64encode
from functools import lru_cache

from gpuwhy.collectors.agents.http import Credentials
from gpuwhy.daemon.config.clients import Client
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.config.yaml_file import read_limited
from gpuwhy.daemon.outputs.web.tls import client_tls
from gpuwhy.encoding import decode_text
from gpuwhy.errors import UserError
from gpuwhy.text import printable

_LONGEST_SECRET = 8000  # characters


def load_credentials(config: Config) -> tuple[Credentials, Credentials]:
    """For Prometheus, and for the agents. Cheap while the files stay the same."""
    return _load("prometheus", config.prometheus), _load("agents", config.agents)


def _load(section: str, client: Client) -> Credentials:
    given = client.tls_config
    try:
        files = tuple((given[key], read_limited(given[key])) for key in given if "_file" in key)
        tls = _tls(tuple(given.items()), files) if given else None
        return Credentials(_authorization(client), tls, given.get("server_name"))
    except (UserError, ValueError) as error:
        raise UserError(f"{section}: {error}") from None


@lru_cache(maxsize=2)
def _tls(
    given: tuple[tuple[str, object], ...], files: tuple[tuple[str, bytes], ...]
) -> ssl.SSLContext:
    return client_tls(dict(given), dict(files).__getitem__)


def _authorization(client: Client) -> str:
    if basic := client.basic_auth:
        pair = f"{basic['username']}:{_secret(basic['password_file'])}"
        return f"Basic {b64encode(pair.encode()).decode()}"
    if token := client.authorization:
        return f"{token.get('type', 'Bearer')} {_secret(token['credentials_file'])}"
    return ""


def _secret(path: str) -> str:
    secret = decode_text(read_limited(path)).strip()
    if not (secret and secret.isprintable() and len(secret) <= _LONGEST_SECRET):
        raise UserError(
            f"{printable(path)}: expected one line, of 1 to {_LONGEST_SECRET} characters"
        )
    return secret
