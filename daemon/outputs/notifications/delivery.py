"""Starts the sender, and learns how it did.

A message can come twice only if its sender is killed, or the connection breaks, between the
receiver's taking it and saying so. One that is taken and never answered is not sent again.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuwhy.daemon.config.destinations import Destination
from gpuwhy.daemon.outputs.notifications.order import MESSAGE_SECONDS, Order, Outcome
from gpuwhy.daemon.outputs.notifications.outbox import Message
from gpuwhy.decoding import decode, encode
from gpuwhy.libc import memory_file

_SENDER = "gpuwhy.daemon.outputs.notifications.sender"
_RECEIPTS = "receipts"


class Receipt:
    """A file in which a sender notes the ids that it has delivered, and which it keeps locked.

    So a sender that outlives the agent finishes its work, and the next agent does not repeat it.
    """

    def __init__(self, state_dir: Path, destination: Destination) -> None:
        """Raises BlockingIOError while an earlier agent's sender is at work."""
        self.descriptor: int | None = None  # a full disk must not stop the messages
        with suppress(OSError):
            (state_dir / _RECEIPTS).mkdir(mode=0o700, exist_ok=True)
            path = state_dir / _RECEIPTS / destination.key
            self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if self.descriptor is not None:
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise
        except OSError:  # a network mount without locks
            pass

    def delivered(self) -> list[str]:
        content = b"" if self.descriptor is None else os.pread(self.descriptor, 1 << 16, 0)
        return content.partition(b"\n")[0].decode(errors="replace").split()

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)


class Delivery:
    """One try at one destination. Without messages, it only checks the URL."""

    def __init__(
        self,
        destination: Destination,
        node: str = "",
        messages: Sequence[Message] = (),
        digest: Message | None = None,
        receipt: int | None = None,
    ) -> None:
        self.ids = [message.id for message in messages]
        order = Order(destination.url, destination.url_file, node, tuple(messages), digest, receipt)
        # In memory: unlike a pipe, it never blocks, and is whole if the agent dies meanwhile.
        with memory_file("order") as given:
            given.write(json.dumps(encode(order)).encode())
            given.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-Bm" if sys.dont_write_bytecode else "-m", _SENDER],
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/",  # so that no file of the user's is taken for a module
                pass_fds=() if receipt is None else (receipt,),
                start_new_session=True,
            )

    def is_done(self) -> bool:
        return self._process.poll() is not None

    def outcome(self) -> Outcome:
        """Waits for the end."""
        said, status = self._process.communicate()[0], self._process.returncode
        if status == -signal.SIGALRM:
            return Outcome(problem=f"its URL could not be read within {MESSAGE_SECONDS} s")
        if status:
            return Outcome(problem=f"the sender ended with status {status}")
        return decode(Outcome, json.loads(said.splitlines()[-1]), limited=False)
