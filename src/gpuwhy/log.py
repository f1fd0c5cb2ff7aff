"""The agent's own log: readable on a terminal, JSON otherwise."""

import sys
from contextlib import suppress
from typing import cast

import structlog
from structlog.typing import FilteringBoundLogger, Processor

from gpuwhy.colour import wants_colour

log = cast(FilteringBoundLogger, structlog.get_logger())


class _Stderr:
    """A full disk, or a reader that has gone, costs the line and not the agent."""

    def msg(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    info = warning = error = msg


def configure_logging() -> None:
    renderer: Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(colors=wants_colour(sys.stderr), sort_keys=False)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            renderer,
        ],
        logger_factory=_Stderr,
    )
