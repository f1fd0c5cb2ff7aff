"""What can be set about TLS, and the check of a client's certificate."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # OpenSSL weighs 5 MiB, so it is loaded only where TLS is configured
    import ssl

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
    context: "ssl.SSLContext"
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
