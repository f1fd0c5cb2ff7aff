"""The terminal: one frame for a pipe, or the whole screen until the user quits."""

import locale
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.control import Control
from rich.segment import Segment, SegmentLines

from gpuwhy.colour import wants_colour
from gpuwhy.daemon.cli.top.frame import frame, in_ascii
from gpuwhy.daemon.cli.top.layout import Line
from gpuwhy.daemon.cli.top.view import View

_TICK_SECONDS = 0.2  # how soon a new status or a new size is seen
_KEYS = 0  # standard input


def is_interactive() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM", "dumb") not in ("dumb", "unknown", "")


def print_once(view: View) -> None:
    console = _console()
    with console.capture() as captured:
        console.print(SegmentLines(_encodable(frame(console, view)), new_lines=True))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def show(latest: Callable[[], View | None]) -> None:
    """Until q, or a signal."""
    console = _console()
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP):
        signal.signal(number, lambda number, _: received.append(number))
    while True:
        with _whole_screen(console):
            _follow(console, latest, received)
        if not received or received.pop() != signal.SIGTSTP:
            return
        os.kill(os.getpid(), signal.SIGSTOP)  # Ctrl-Z: the shell gets its terminal back


def _follow(console: Console, latest: Callable[[], View | None], received: list[int]) -> None:
    keys, drawn = [_KEYS] * os.isatty(_KEYS), None
    while not received:
        view, (width, height) = latest(), os.get_terminal_size()
        console.size = width, height = width or 80, height or 24
        news = view and (view.status["time"], view.from_agent, view.live or int(view.age / 2))
        if drawn != (drawn := (news, width, height)):
            shown = frame(console, view, height) if view else [[Segment("gpuwhy top: starting")]]
            _draw(console, _encodable(shown))
        if not keys:
            time.sleep(_TICK_SECONDS)
        elif select.select(keys, [], [], _TICK_SECONDS)[0]:
            typed = os.read(_KEYS, 64)
            if b"q" in typed or typed in (b"Q", b""):
                return


def _draw(console: Console, shown: list[Line]) -> None:
    """Over the last frame, in one write, so that nothing flickers."""
    with console:
        console.control(Control.home())
        console.update_screen_lines(Segment.set_shape(shown, *console.size))


@contextmanager
def _whole_screen(console: Console) -> Iterator[None]:
    modes = termios.tcgetattr(_KEYS) if os.isatty(_KEYS) else None
    try:
        if modes:
            tty.setcbreak(_KEYS, termios.TCSANOW)
        with console.screen():
            yield
    except OSError:  # the terminal has gone, as when SSH drops
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        if modes:
            with suppress(termios.error):
                termios.tcsetattr(_KEYS, termios.TCSAFLUSH, modes)


def _console() -> Console:
    colours = wants_colour(sys.stdout)
    return Console(force_terminal=is_interactive(), color_system="standard" if colours else None)


def _encodable(shown: list[Line]) -> list[Line]:
    """Python writes UTF-8 in the C locale too, so the locale is asked as well."""
    encodings = sys.stdout.encoding, locale.nl_langinfo(locale.CODESET)
    return shown if all("utf" in name.lower() for name in encodings) else list(map(in_ascii, shown))
