"""Which of two exceptions, one raised while the other was handled, explains a job's death."""

from dataclasses import replace

from gpuwhy.collectors.log_formats.exceptions import WRAPPER
from gpuwhy.collectors.log_formats.traceback_state import Raised, Traceback
from gpuwhy.model.events import Event
from gpuwhy.model.stacks import own_frame

_NO_NEWS = ("StopIteration", "Empty")  # raised and caught in the ordinary course of things
# How code learns that an optional thing is not there.
_NOT_THERE = (
    "KeyError",
    "AttributeError",
    "ImportError",
    "ModuleNotFoundError",
    "FileNotFoundError",
)
_MOST_LINES_TO_HANDLER = 10  # a longer `try` guards more than one thing
# What a handler raises by accident; and, as when it clears up, for want of what had failed.
_SLIPS = ("ZeroDivisionError", "IndexError", "KeyError", "TypeError")
_LEFT_UNSET = ("NameError", "UnboundLocalError", "AttributeError")
_CATCH_ALLS = ("RuntimeError", "Exception")


def joined(raised: Raised, later: Event, traceback: Traceback) -> Event:
    """One event for a chain, about the exception that explains the rest."""
    earlier, plain = raised.event, ("", "in_thread")
    vague = (*plain, WRAPPER, "peer_closed", "timeout", "died")
    superseded = (
        earlier.detail == WRAPPER
        or earlier.exception in _NO_NEWS
        or (earlier.detail in vague and later.detail not in vague)
        or (earlier.detail in plain and later.detail not in plain and not _in_own_code(earlier))
    )
    outer = not superseded and {earlier.detail, later.detail} <= set(plain) and bool(later.message)
    outer &= _is_reworded(raised, later, traceback) or _was_expected(raised, later, traceback)
    main, other = (later, earlier) if superseded or outer else (earlier, later)
    places = [place for place in (main.location, other.location) if place]
    if outer and raised.named_as_cause and _in_own_code(earlier):
        places.reverse()  # the job has said where it went wrong
    differs = (other.exception, other.message) != (main.exception, main.message)
    also = other.exception if differs and not superseded and later.detail != WRAPPER else ""
    ranks = later.reporting_ranks or earlier.reporting_ranks
    return replace(
        main,
        incident=earlier.incident,
        reporting_ranks=ranks if earlier.detail == WRAPPER else main.reporting_ranks or ranks,
        fatal=later.fatal,
        location=own_frame(places),
        raised_as="" if outer else also,
        raised_from=also if outer else "",
        chained_message=other.message if also else "",
    )


def _is_reworded(earlier: Raised, later: Event, traceback: Traceback) -> bool:
    """Whether a library caught an exception of its own making, and raised another on purpose."""
    says_as_much = later.mistake or not earlier.event.mistake
    return bool(says_as_much) and not _in_own_code(earlier.event) and _by_handler(traceback)


def _was_expected(earlier: Raised, later: Event, traceback: Traceback) -> bool:
    """Whether the job only looked for something, and the later one is more than a wrapper."""
    inner, caught, handler = earlier.event, earlier.caught_in, traceback.handler
    if not (caught and handler and inner.exception in _NOT_THERE and inner.location == caught):
        return False
    if not 0 < handler.line - caught.line <= _MOST_LINES_TO_HANDLER:
        return False
    if later.exception in _LEFT_UNSET:
        return False
    if later.mistake or later.exception in _SLIPS or not _by_handler(traceback):
        return True
    names_it = inner.message.strip("'") in later.message
    return not inner.mistake and (names_it or later.exception not in _CATCH_ALLS)


def _by_handler(traceback: Traceback) -> bool:
    return traceback.handler is not None and traceback.handler == traceback.frames[0]


def _in_own_code(event: Event) -> bool:
    return event.location is not None and event.location.package is None
