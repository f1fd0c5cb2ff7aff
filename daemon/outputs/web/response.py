"""An answer, and the headers that go with every one."""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus

HTML = "text/html; charset=utf-8"
_TEXT = "text/plain; charset=utf-8"
_WORTH_COMPRESSING = 1024
_GZIP = re.compile(rb"(?:^|,)\s*gzip\s*(?:,|$|;(?!\s*q=0(?:\.0*)?\s*(?:,|$)))", re.IGNORECASE)
_ALWAYS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "deny",
}


@dataclass(frozen=True)
class Response:
    body: bytes
    content_type: str = _TEXT
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)

    def encoded(self, accept_encoding: bytes) -> "Response":
        wanted = len(self.body) >= _WORTH_COMPRESSING and _GZIP.search(accept_encoding)
        return self._gzipped if wanted and "gzip" not in self.content_type else self

    def head(self, configured: Mapping[str, str]) -> dict[str, str]:
        content = {"Content-Type": self.content_type, "Content-Length": str(len(self.body))}
        return {**content, **_ALWAYS, **configured, **self.headers}

    @cached_property
    def _gzipped(self) -> "Response":
        packer = zlib.compressobj(level=1, wbits=zlib.MAX_WBITS + 16)
        headers = {**self.headers, "Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
        body = packer.compress(self.body) + packer.flush()
        return Response(body, self.content_type, self.status, headers)


def as_json(document: object) -> Response:
    return Response(json.dumps(document, separators=(",", ":")).encode(), "application/json")


def failure(status: int, reason: str, headers: Mapping[str, str] | None = None) -> Response:
    text = f"{status} {HTTPStatus(status).phrase}: {reason}\n"
    return Response(text.encode(), status=status, headers=headers or {})
