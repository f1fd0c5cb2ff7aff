"""From a TLS section to a TLS context, and the check of a client's certificate."""

import ipaddress
import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gpuwhy.daemon.config.yaml_file import MAX_BYTES
from gpuwhy.libc import memory_file

_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_PEM_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----(?:[ -,.-~\s]|-(?!-))*-----END \1-----")
CLIENT_AUTH_TYPES = ("NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert")
# Go's names, and OpenSSL's. Neither Go nor Python lets TLS 1.3's suites be chosen.
CIPHER_SUITES = {
    f"TLS_ECDHE_{signature}_WITH_{go}": f"ECDHE-{signature}-{openssl}"
    for signature in ("ECDSA", "RSA")
    for go, openssl in (
        ("AES_128_GCM_SHA256", "AES128-GCM-SHA256"),
        ("AES_256_GCM_SHA384", "AES256-GCM-SHA384"),
        ("CHACHA20_POLY1305_SHA256", "CHACHA20-POLY1305"),
        ("AES_128_CBC_SHA", "AES128-SHA"),
        ("AES_256_CBC_SHA", "AES256-SHA"),
    )
} | dict.fromkeys(
    ("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"), ""
)

Given = Mapping[str, Any]


@dataclass(frozen=True)
class Tls:
    """The server's side of TLS, and which clients it admits."""

    context: ssl.SSLContext
    requires_certificate: bool
    allowed_names: frozenset[str]

    def admits(self, certificate: Given | None) -> bool:
        """`certificate` has passed the handshake, which lets a client offer none."""
        if not certificate:
            return not self.requires_certificate
        return not self.allowed_names or any(
            (str(ipaddress.ip_address(name.strip())) if kind == "IP Address" else name)
            in self.allowed_names
            for kind, name in certificate.get("subjectAltName", ())
            if kind in ("DNS", "email", "IP Address", "URI")
        )


def build_tls(given: Given, read: Callable[[str], bytes]) -> Tls:
    """Raises ValueError with the reason. `read` returns the file that a setting names."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    _choose_protocol(context, given)
    _load_identity(context, _pem(given, "cert", read), _pem(given, "key", read))

    policy = given.get("client_auth_type", "NoClientCert")
    required = policy == "RequireAndVerifyClientCert"
    if policy != "NoClientCert":
        _trust_clients(context, _pem(given, "client_ca", read))
    elif "client_ca" in given or "client_ca_file" in given:
        raise ValueError("a client CA needs client_auth_type: RequireAndVerifyClientCert")
    if "client_allowed_sans" in given and not required:
        raise ValueError("client_allowed_sans needs client_auth_type: RequireAndVerifyClientCert")
    return Tls(context, required, frozenset(given.get("client_allowed_sans", ())))


def client_tls(given: Given, read: Callable[[str], bytes]) -> ssl.SSLContext:
    """From a client's `tls_config`. Otherwise as `build_tls`."""
    authorities = _pem(given, "ca", read).decode() if "ca_file" in given else None
    try:
        context = ssl.create_default_context(cadata=authorities)
    except ssl.SSLError as error:
        raise ValueError(f"the CA is unusable: {_reason(error)}") from None
    # As in Go: an intermediate CA will do, and so will a certificate without key identifiers.
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN | ssl.VERIFY_X509_TRUSTED_FIRST
    if given.get("insecure_skip_verify"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if "cert_file" in given:
        _load_identity(context, _pem(given, "cert", read), _pem(given, "key", read))
    return context


def _choose_protocol(context: ssl.SSLContext, given: Given) -> None:
    context.minimum_version = _VERSIONS[given.get("min_version", "TLS12")]
    context.maximum_version = _VERSIONS[given.get("max_version", "TLS13")]
    if suites := given.get("cipher_suites"):
        if names := ":".join(filter(None, map(CIPHER_SUITES.get, suites))):
            try:
                context.set_ciphers(names)
            except ssl.SSLError:
                raise ValueError("cipher_suites: this system's OpenSSL has none of them") from None
        else:
            context.minimum_version = ssl.TLSVersion.TLSv1_3
    if context.minimum_version > context.maximum_version:
        raise ValueError("max_version is below what min_version or cipher_suites allows")


def _pem(given: Given, key: str, read: Callable[[str], bytes]) -> bytes:
    """The PEM blocks under `key` or `key_file`, whichever encoding an editor saved them in."""
    if (key in given) == (f"{key}_file" in given):
        raise ValueError(f"give exactly one of {key}_file and {key}")
    name, data = (key, given[key]) if key in given else (f"{key}_file", read(given[f"{key}_file"]))
    if len(data) > MAX_BYTES:
        raise ValueError(f"{name}: larger than the limit of {MAX_BYTES // 1024} KiB")
    wanted = "PRIVATE KEY" if key == "key" else "CERTIFICATE"
    blocks = _PEM_BLOCK.finditer(data.replace(b"\0", b""))
    if not (found := [block[0] for block in blocks if block[1].decode().endswith(wanted)]):
        raise ValueError(f"{name}: holds no {wanted.lower()} in PEM format")
    return b"\n".join(found) + b"\n"


def _load_identity(context: ssl.SSLContext, chain: bytes, key: bytes) -> None:
    def refuse_passphrase() -> str:  # without this, OpenSSL would wait at a prompt
        raise ValueError("the key is encrypted; give one without a passphrase")

    try:
        with memory_file("tls") as file:  # ssl reads these only from a path
            file.write(chain + key)
            file.flush()
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=refuse_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise ValueError("the key does not belong to the certificate") from None
        raise ValueError(f"the certificate or key is unusable: {_reason(error)}") from None
    except OSError as error:
        raise ValueError(f"cannot load the certificate: {error.strerror}") from None


def _trust_clients(context: ssl.SSLContext, authorities: bytes) -> None:
    # Optional in the handshake, so that /healthz needs none. `admits` guards the other routes.
    context.verify_mode = ssl.CERT_OPTIONAL
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate CA will do
    try:
        context.load_verify_locations(cadata=authorities.decode())
    except ssl.SSLError as error:
        raise ValueError(f"the client CA is unusable: {_reason(error)}") from None


def _reason(error: ssl.SSLError) -> str:
    return (error.reason or "damaged PEM text").lower().replace("_", " ")
