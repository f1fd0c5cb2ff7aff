"""The web configuration file, in the Prometheus exporter-toolkit's format."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.values import Reader
from gpuwhy.daemon.config.yaml_file import parse_yaml, read_limited, shown
from gpuwhy.daemon.outputs.web.tls import CIPHER_SUITES, CLIENT_AUTH_TYPES, Tls, build_tls
from gpuwhy.errors import UserError
from gpuwhy.text import printable

MAX_BCRYPT_COST = 14  # about a second a try
_BCRYPT = re.compile(r"\$2[aby]\$([0-9]{2})\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")
_HEADERS = (
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
)


@dataclass(frozen=True)
class WebConfig:
    """What the file asks for, with its certificates loaded."""

    tls: Tls | None = None
    users: Mapping[bytes, bytes] = field(default_factory=dict, repr=False)  # bcrypt hashes
    headers: Mapping[str, str] = field(default_factory=dict)
    stamps: Mapping[str, object] = field(default_factory=dict)  # of the files that it came from

    @property
    def guards(self) -> set[str]:
        in_use = {
            "TLS": self.tls,
            "client certificates": self.tls and self.tls.requires_certificate,
            "client_allowed_sans": self.tls and self.tls.allowed_names,
            "passwords": self.users,
        }
        return {name for name, used in in_use.items() if used}

    def is_outdated(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self.stamps.items())


def load_web_config(path: str | None) -> WebConfig:
    """The configuration at `path`, with its certificates loaded; without one, plain HTTP."""
    if path is None:
        return WebConfig()
    stamps = {path: _stamp(path)}

    def read_beside(name: str) -> bytes:
        file = os.path.join(os.path.dirname(path), name)
        stamps[file] = _stamp(file)
        return read_limited(file)

    def tls(value: object) -> Tls | None:
        given = values.section(_TLS)(value)
        given.pop("prefer_server_cipher_suites", None)  # Go ignores it too
        return build_tls(given, read_beside) if given else None

    source = printable(path)
    document = parse_yaml(read_limited(path), source)
    try:
        fields = values.section({"tls_server_config": tls, **_OTHER_SECTIONS})(document)
    except ValueError as error:
        raise UserError(f"{source}: {error}") from None
    headers = fields.get("http_server_config", {}).get("headers", {})
    return WebConfig(
        fields.get("tls_server_config"), fields.get("basic_auth_users", {}), headers, stamps
    )


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _refused(advice: str) -> Reader:
    def read(_: object) -> object:
        raise ValueError(f"not implemented, and too important to ignore; {advice}")

    return read


def _users(value: object) -> dict[bytes, bytes]:
    users = {}
    for name, hashed in values.mapping(value).items():
        if not isinstance(name, str) or ":" in name or not name.isprintable():
            raise ValueError("a user's name must be text without a colon; put a number in quotes")
        match = _BCRYPT.fullmatch(hashed.strip()) if isinstance(hashed, str) else None
        if not match:
            raise ValueError(f"{shown(name)}: expected a bcrypt hash, as from `htpasswd -nB USER`")
        if not 4 <= int(match[1]) <= MAX_BCRYPT_COST:
            raise ValueError(f"{shown(name)}: expected a bcrypt cost from 4 to {MAX_BCRYPT_COST}")
        users[name.encode()] = match[0].encode()
    return users


def _pem(value: object) -> bytes:
    if not isinstance(value, str):
        raise ValueError("expected PEM text")
    return value.encode(errors="replace")


def _header(value: object) -> str:
    text = str(value) if type(value) is int else values.text(value).strip()
    if not text or not text.isascii():
        raise ValueError(f"expected ASCII text, not {shown(value)}")
    return text


def _version(value: object) -> str:
    if value in ("TLS10", "TLS11"):
        raise ValueError(f"{value} is obsolete and not implemented; use TLS12 or TLS13")
    return values.one_of("version", ("TLS12", "TLS13"))(value)


def _client_auth(value: object) -> str:
    if value in ("RequestClientCert", "RequireAnyClientCert", "RequireClientCert"):
        raise ValueError(
            f"{value} accepts unverified certificates and is not implemented; "
            "use RequireAndVerifyClientCert"
        )
    return values.one_of("type", CLIENT_AUTH_TYPES)(value)


_TLS: dict[str, Reader] = {
    **dict.fromkeys(("cert", "key", "client_ca"), _pem),
    **dict.fromkeys(("cert_file", "key_file", "client_ca_file"), values.path),
    "client_auth_type": _client_auth,
    "client_allowed_sans": values.several(values.text),
    "min_version": _version,
    "max_version": _version,
    "cipher_suites": values.several(values.one_of("cipher suite", CIPHER_SUITES)),
    "prefer_server_cipher_suites": values.switch,
    "curve_preferences": _refused("remove it to use OpenSSL's curves"),
}
_OTHER_SECTIONS: dict[str, Reader] = {
    "http_server_config": values.section(
        {"http2": values.switch, "headers": values.section(dict.fromkeys(_HEADERS, _header))}
    ),
    "basic_auth_users": _users,
    "rate_limit": values.section(
        dict.fromkeys(("interval", "burst"), _refused("limit rates with a firewall or a proxy"))
    ),
}
