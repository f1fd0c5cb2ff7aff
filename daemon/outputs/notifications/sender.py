"""The short-lived child process that sends one message. Only this module imports Apprise.

It reads its order from standard input, so that no command line holds a URL, and prints why it
failed, in words of its own: Apprise's can quote the URL.
"""

import io
import json
import logging
import os
import re
import signal
import sys
from contextlib import suppress
from typing import Any

import apprise

from gpuwhy.encoding import decode_text
from gpuwhy.hostname import own_hostname

_MOST_BYTES = 8192  # of a url_file
_REASONS = {
    r"CERTIFICATE_VERIFY": "its TLS certificate is not trusted",
    r"\(53[045],|[Aa]uthentication": "the mail server refused the login",
    r"Name or service not known|name resolution|NameResolution": "its host name is unknown",
    r"Connection refused": "the connection was refused",
    r"timed out": "it did not answer in time",
}
_TYPES = {"critical": "failure", "warning": "warning", "info": "info"}


class Failure(Exception):
    """Why nothing was sent, fit to be shown to anyone."""


def _url_in(path: str) -> str:
    try:
        with open(path, "rb") as file:
            lines = [line.strip() for line in decode_text(file.read(_MOST_BYTES)).splitlines()]
        (url,) = (line for line in lines if line and not line.startswith("#"))
    except OSError as error:
        raise Failure(f"its url_file can't be read: {error.strerror}") from None
    except ValueError:
        raise Failure("its url_file must hold one URL, on one line") from None
    return url


def service_for(url: str, incident: str) -> apprise.NotifyBase:
    # Without these, a long message is refused for ever, and an incident's end pages anew.
    defaults = {"overflow": "truncate"}
    if url.lower().startswith("pagerduty:"):
        defaults |= {"action": "map", "dedup": incident}
    for name, value in defaults.items():
        if not re.search(rf"[?&]{name}=", url):
            url += f"{'&' if '?' in url else '?'}{name}={value}"
    asset = apprise.AppriseAsset(
        app_id="gpuwhy", app_desc="gpuwhy", image_url_mask="", image_url_logo="", async_mode=False
    )
    service = apprise.Apprise.instantiate(url, asset=asset)
    if service is None:
        raise Failure("Apprise does not understand its URL")
    return service


def _send(order: dict[str, Any]) -> None:
    message = order["message"]
    incident = f"{own_hostname()}-{message['incident'] or message['id']}" if message else ""
    service = service_for(order["url"] or _url_in(order["url_file"]), incident)
    if not message:
        return
    logger, said = logging.getLogger("apprise"), io.StringIO()
    logger.addHandler(logging.StreamHandler(said))
    logger.setLevel(logging.DEBUG)
    kind = "success" if message["kind"] == "ended" else _TYPES[message["severity"]]
    if apprise.Apprise(service).notify(message["body"], message["title"], kind, "text"):
        return
    # Its account of the payload holds the job's words, which are no reason.
    text = "\n".join(line for line in said.getvalue().splitlines() if "ayload" not in line)
    if status := re.search(r"error=([1-5]\d\d)\b", text):
        raise Failure(f"it answered with status {status[1]}")
    known = (reason for pattern, reason in _REASONS.items() if re.search(pattern, text))
    raise Failure(next(known, "it could not be reached, or did not accept the message"))


def main() -> int:
    order = json.load(sys.stdin)
    signal.alarm(order["seconds"])  # it may outlive the agent
    try:
        _send(order)
    except Failure as failure:
        print(failure)
        return 1
    if order["receipt"] is not None:
        with suppress(OSError):
            os.pwrite(order["receipt"], " ".join(order["ids"]).encode() + b"\n", 0)
    return 0


if __name__ == "__main__":
    sys.exit(main())
