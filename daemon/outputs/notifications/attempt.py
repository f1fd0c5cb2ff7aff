"""Learns why a message failed, and whether the receiver has it all the same.

Apprise says only that it failed. Its log says why, and Python's audit events say how far the
request got. The reasons here are in words of our own: Apprise's can quote the URL.
"""

import logging
import re
import sys
from typing import Any, Literal

Arrival = Literal["no", "maybe", "yes"]

_SILENCE = r"timed out"
_HANG_UP = r"RemoteDisconnected|unexpectedly closed"
_LASTING = {
    r"CERTIFICATE_VERIFY": "its TLS certificate is not trusted",
    r"\(53[045],|[Aa]uthentication": "the mail server refused the login",
    r"Name or service not known": "its host name is unknown",
}
_REASONS = {
    **_LASTING,
    r"name resolution|NameResolution": "its host name is unknown",
    r"Connection refused": "the connection was refused",
    _SILENCE: "it did not answer in time",
    _HANG_UP: "it closed the connection without an answer",
}
_GATEWAY_TIMEOUT = "504"  # a proxy passed the request on, and got no answer
_TRY_LATER = ("408", "425", "429")


class Attempt(logging.Handler):
    """Follows the latest try. An audit hook can't be removed, so a process makes only one."""

    def __init__(self) -> None:
        super().__init__()
        self.begin()
        logger = logging.getLogger("apprise")
        logger.addHandler(self)
        logger.setLevel(logging.DEBUG)
        sys.addaudithook(self._audit)

    def begin(self, *words: str) -> None:
        """A request that holds one of `words` is the message itself, and not a login."""
        self._words = [word.encode() for word in words]
        self._log = ""
        self._written: Arrival = "no"

    def emit(self, record: logging.LogRecord) -> None:
        # A payload, and a response that repeats it, hold the job's words, which are no reason.
        if not re.search("ayload|Response Details", text := record.getMessage()):
            self._log += f"{text}\n"

    def ran_out_of_time(self) -> None:
        self._log += f"{_SILENCE}\n"

    def reason(self) -> str:
        if status := self._status():
            return f"it answered with status {status}"
        known = (reason for pattern, reason in _REASONS.items() if re.search(pattern, self._log))
        return next(known, "it could not be reached, or did not accept the message")

    def is_hopeless(self) -> bool:
        """Whether another try would fail in the same way."""
        if status := self._status():
            return status < "500" and status not in _TRY_LATER
        return any(re.search(pattern, self._log) for pattern in _LASTING)

    def arrival(self) -> Arrival:
        """Whether the receiver has the message that failed."""
        if status := self._status():
            return "maybe" if status == _GATEWAY_TIMEOUT else "no"
        if re.search(_SILENCE, self._log):
            return self._written
        return "maybe" if self._written != "no" and re.search(_HANG_UP, self._log) else "no"

    def _status(self) -> str:
        status = re.search(r"error=([1-5]\d\d)\b", self._log)
        return status[1] if status else ""

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("smtplib.send", "http.client.send") or self._written == "yes":
            return
        if not isinstance(data := arguments[1], bytes) or data.startswith(b"CONNECT "):
            return
        if event == "http.client.send":
            self._written = "yes" if any(word in data for word in self._words) else "maybe"
        elif data.endswith(b"\r\n.\r\n"):  # the end of a mail
            self._written = "yes"
