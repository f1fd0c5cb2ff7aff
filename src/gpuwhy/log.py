"""The agent's own log, through structlog: readable on a terminal, JSON otherwise."""

import sys
from contextlib import suppress
from functools import cache

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor, WrappedLogger

from gpuwhy.colour import wants_colour

_hidden: set[str] = set()


def hide_events(*prefixes: str) -> None:
    """Leaves out the events that begin so, for a command that tells of them in its own way."""
    _hidden.update(prefixes)


class _StandardError:
    """Unlike structlog's own writers, it never raises: a full disk must cost only the line."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(line + "\n")
            sys.stderr.flush()

    warning = error = info


@cache
def _renderer(terminal: bool, colours: bool) -> Processor:
    if terminal:  # by `repr`, so that a job's text cannot drive the terminal
        return structlog.dev.ConsoleRenderer(colors=colours, sort_keys=False, repr_native_str=True)
    return structlog.processors.JSONRenderer()


def _render(logger: WrappedLogger, level: str, entry: EventDict) -> str:
    if entry["event"].startswith(tuple(_hidden)):
        raise structlog.DropEvent
    return str(_renderer(sys.stderr.isatty(), wants_colour(sys.stderr))(logger, level, entry))


structlog.configure(
    processors=[
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%Y-%m-%dT%H:%M:%S.%fZ"),
        _render,
    ],
    logger_factory=_StandardError,
)
log: FilteringBoundLogger = structlog.get_logger()
