"""Where Python processes stand."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_PACKAGE = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")
_STANDARD = re.compile(
    r"^<(?!string>|stdin>|ipython)|/lib(?:64)?/python\d[\d.]*t?/|/usr/local/lib/python"
)
# Code that torch generates, and the launchers' console scripts.
_GENERATED = re.compile(r"/torchinductor_|/\.triton/|/bin/[\w-]+$")


@dataclass(frozen=True, slots=True)
class Frame:
    """One line of code on a stack."""

    file: str
    line: int
    function: str

    @property
    def package(self) -> str | None:
        """The installed package that it is in; `stdlib`; or None for the user's own code."""
        if installed := _PACKAGE.match(self.file):
            return installed[1]
        return "stdlib" if _STANDARD.search(self.file) or _GENERATED.search(self.file) else None

    @property
    def place(self) -> str:
        """`data.py:88`."""
        return f"{self.file.rpartition('/')[2]}:{self.line}"

    def __str__(self) -> str:
        return f"{self.place} (`{self.function}`)"


@dataclass(frozen=True, slots=True)
class StackGroup:
    """Processes of one job that stand on the same stack."""

    ranks: tuple[int, ...]
    pids: tuple[int, ...]
    waiting: bool  # for other ranks
    frames: tuple[Frame, ...]  # innermost first


def own_frame(frames: Sequence[Frame]) -> Frame | None:
    """The deepest frame of the user's own code. `frames` are innermost first.

    A job may be wholly a library's, such as a framework's command line; then that stands in.
    """
    own = (frame for frame in frames if frame.package is None)
    borrowed = (frame for frame in frames if frame.package not in ("stdlib", "torch"))
    return next(own, None) or next(borrowed, None)
