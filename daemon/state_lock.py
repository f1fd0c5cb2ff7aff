"""One agent to a state folder: two would overwrite each other's files, and send each page twice.

The lock is a `flock` on a file that may be empty, so it needs no room on the disk, and ends with
the process however that ends. Children do not inherit it.
"""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from threading import Event, Lock, Thread

from gpuwhy.errors import UserError
from gpuwhy.log import log

FILE = "agent.lock"
_INHERITED = "GPUWHY_LOCK_FD"
_PATIENCE_SECONDS = 2  # for a folder that does not answer
_RETRY_SECONDS = 10


class StateLock:
    """Raises UserError if another agent has the folder, and for no other trouble.

    A folder that can't be written, or does not answer, is locked as soon as it can be.
    """

    def __init__(self, folder: Path, held: "StateLock | None" = None) -> None:
        """`held` is this agent's own lock so far, which may be this folder's by another name."""
        self._folder, self._refusal = folder, ""
        self._descriptor: int | None = None
        self._tried, self._released, self._turn = Event(), False, Lock()
        inherited = os.environ.pop(_INHERITED, None)
        own = int(inherited) if inherited else held._duplicate() if held else None
        if own is not None:
            os.set_inheritable(own, False)
        Thread(target=self._take, args=(own,), name="lock", daemon=True).start()
        self._tried.wait(_PATIENCE_SECONDS)
        self._tried.set()  # a refusal that comes later is logged
        if self._refusal:
            self.release()
            raise UserError(self._refusal)

    def release(self) -> None:
        with self._turn:
            self._released, descriptor, self._descriptor = True, self._descriptor, None
        if descriptor is not None:  # closing a file on a dead mount may block
            Thread(target=os.close, args=(descriptor,), name="unlock", daemon=True).start()

    def for_exec(self) -> dict[str, str]:
        """The environment with which this process keeps the lock through an exec."""
        if self._descriptor is None:
            return {}
        os.set_inheritable(self._descriptor, True)
        return {_INHERITED: str(self._descriptor)}

    def _duplicate(self) -> int | None:
        return None if self._descriptor is None else os.dup(self._descriptor)

    def _take(self, own: int | None) -> None:
        while not self._released:
            try:
                descriptor = _locked(self._folder, own)
            except UserError as error:
                if self._tried.is_set() and not self._refusal:
                    log.error("state folder shared", problem=str(error))
                self._refusal = str(error)
            except OSError:
                pass  # the outputs say what is wrong with the folder
            else:
                with self._turn:
                    self._descriptor = descriptor
                if self._released:
                    self.release()
            if own is not None:
                os.close(own)
            own = None
            self._tried.set()
            if self._descriptor is not None:
                return
            time.sleep(_RETRY_SECONDS)


def _locked(folder: Path, own: int | None) -> int:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(folder / FILE, flags, 0o600), "r+b", buffering=0) as file:
        if own is not None and os.path.sameopenfile(own, file.fileno()):
            return os.dup(own)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = file.read(20).strip()
            who = f" (PID {pid.decode()})" if pid.isdigit() else ""
            raise UserError(
                f"another agent{who} is using the state folder {folder}; "
                "stop it, or give this one a state_dir of its own"
            ) from None
        with suppress(OSError):  # a full disk
            file.truncate(0)
            file.write(b"%d\n" % os.getpid())
        return os.dup(file.fileno())
