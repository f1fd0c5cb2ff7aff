"""The agent's own log: readable on a terminal, JSON otherwise."""

import json
import sys
from contextlib import suppress
from datetime import datetime, timezone
from functools import partialmethod

from gpuwhy.colour import wants_colour

_COLOURS = {"info": 32, "warning": 33, "error": 31}


class Log:
    """Writes each event, with its fields, as one line of standard error."""

    hidden: tuple[str, ...] = ()  # events that begin so are left out

    def write(self, level: str, event: str, /, **fields: object) -> None:
        if event.startswith(self.hidden):
            return
        now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        line = json.dumps(fields | {"event": event, "level": level, "timestamp": now}, default=repr)
        if sys.stderr.isatty():
            pairs = " ".join(f"{key}={value!r}" for key, value in fields.items())
            line = f"{now} [{level:9}] {event:30} {pairs}"
            if wants_colour(sys.stderr):
                line = line.replace(level, f"\x1b[{_COLOURS[level]};1m{level}\x1b[0m", 1)
        with suppress(OSError):  # a full disk, or a reader that has gone, costs only the line
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    info = partialmethod(write, "info")
    warning = partialmethod(write, "warning")
    error = partialmethod(write, "error")


log = Log()
