"""The shape of every output."""

from typing import Protocol

from gpuwhy.daemon.outputs.state import State


class OutputError(Exception):
    """Trouble that is no bug, such as a full disk. Raise it for as long as the trouble lasts."""


class Output(Protocol):
    """Given every state in order, in a thread of its own. It may have `close()` and `counts`."""

    def publish(self, state: State) -> None: ...
