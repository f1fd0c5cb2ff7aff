"""Keeps hold of one file, by device and inode, whatever happens to its name."""

import errno
import os
from contextlib import suppress
from dataclasses import replace

from gpuwhy.collectors.jobs.access import open_output
from gpuwhy.collectors.logs.opening import Descriptor, Identity, identity_of, open_regular
from gpuwhy.model.jobs import JobFile

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESTALE)


class Handle:
    __slots__ = ("descriptor", "identity", "output", "path")

    def __init__(self, identity: Identity) -> None:
        self.identity = identity
        self.descriptor: Descriptor | None = None
        self.path: str | None = None  # where a glob found it, or where it has moved since
        self.output: JobFile | None = None  # the way back to a job's file after a restart

    def look(self) -> os.stat_result | None:
        """The file's status, or None if it is out of reach. Updates `path` after a rename."""
        if self.path is not None:
            if status := self._status_at(self.path):
                return status
            self.path = self._new_path(self.path)
            if self.path is not None:
                return self._status_at(self.path)
        if self.descriptor is None:
            self.descriptor = self._reopened_output()
        try:
            return os.fstat(self.descriptor.number) if self.descriptor else None
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            self.descriptor = None
            return None

    def opened(self) -> Descriptor | None:
        """None if the file has moved since `look`; the next look finds it."""
        if self.descriptor is None and self.path is not None:
            with suppress(FileNotFoundError):
                self.descriptor = self._if_same(open_regular(self.path))
        return self.descriptor

    def close(self) -> None:
        self.descriptor = None

    def _if_same(self, descriptor: Descriptor) -> Descriptor | None:
        return descriptor if identity_of(os.fstat(descriptor.number)) == self.identity else None

    def _status_at(self, path: str) -> os.stat_result | None:
        try:
            status = os.stat(path)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            return None
        return status if identity_of(status) == self.identity else None

    def _new_path(self, old: str) -> str | None:
        if self.descriptor is not None:
            candidates = [os.readlink(self.descriptor.link)]
        else:
            try:
                with os.scandir(os.path.dirname(os.path.realpath(old))) as entries:
                    candidates = [one.path for one in entries if one.inode() == self.identity[1]]
            except OSError:
                return None
        for path in candidates:
            # NFS renames a deleted file to .nfsXXXX for as long as it is open.
            if not os.path.basename(path).startswith(".nfs") and self._status_at(path):
                return path
        return None

    def _reopened_output(self) -> Descriptor | None:
        """Through the process if it still runs; else by name, if the job's user owns the file."""
        output = self.output
        if output is None:
            return None
        pid = os.getpid()
        by_name = replace(output, kind="named", pid=pid, path=f"/proc/{pid}/root{output.name}")
        for way in (output, by_name):
            with suppress(OSError):
                if descriptor := self._if_same(Descriptor(open_output(way))):
                    return descriptor
        return None
