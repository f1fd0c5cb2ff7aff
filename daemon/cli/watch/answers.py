"""What the diagnosis tells `watch`, through a pipe."""

import os
import select
from typing import Literal

Word = Literal["ready", "refused", "stopping", "stopped"]
STOPPED_ON_HANG = os.EX_TEMPFAIL  # `watch`'s exit status after "stopping": 75, "try again"


def send(pipe: int, word: Word) -> None:
    os.write(pipe, f"{word}\n".encode())


class Answers:
    """The reading end. The diagnosis is given `pipe`."""

    def __init__(self) -> None:
        self._source, self.pipe = os.pipe()
        self._heard: set[str] = set()

    def has(self, word: Word, seconds: float = 0) -> bool:
        """It waits so long for the next word, whichever that is."""
        if select.select([self._source], [], [], seconds)[0]:
            self._heard.update(os.read(self._source, select.PIPE_BUF).decode().split())
        return word in self._heard
