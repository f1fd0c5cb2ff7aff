"""Lists and opens globbed paths, without letting a folder's owner choose what is read."""

import errno
import fnmatch
import math
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

MAX_LINKS = 40
MAX_NAMES = 50_000  # matches in one folder

_WILDCARD = re.compile(r"[*?[]")

Identity = tuple[int, int]  # device and inode


class Refused(OSError):
    """The path is not one that may be followed. Nothing is wrong with the agent."""


class Descriptor:
    """Closes when dropped, so that a thread which was given up on leaks nothing."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]
        try:  # noqa: SIM105 - modules may be gone when the interpreter exits
            close(self.number)
        except OSError:
            pass

    @property
    def link(self) -> str:
        return f"/proc/self/fd/{self.number}"


class _Resolved(NamedTuple):
    handle: Descriptor
    status: os.stat_result
    folder: os.stat_result  # the one that it was found in
    strangers: set[int]  # users who own a link on the way, and may not read what it leads to


def identity_of(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


class Listing(NamedTuple):
    """What matches a glob in one folder."""

    identity: Identity | None  # None if there is no such folder
    files: tuple[str, ...] = ()
    folders: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each with the rest of the glob
    cut: bool = False


@dataclass(eq=False, slots=True)
class Folder:
    """A folder, and the part of a glob that is left to match in it."""

    pattern: str
    path: str
    parts: tuple[str, ...]
    first_pass: bool  # it is being listed for a glob that was never expanded before
    listed: bool = False  # so a file that is not known has appeared since
    has_files: bool = False
    identity: Identity | None = None
    children: dict[tuple[str, tuple[str, ...]], "Folder"] = field(default_factory=dict)
    looked: float = -math.inf
    refreshed: float = -math.inf
    _stamp: tuple[int, ...] = ()
    _confirmed: bool = False

    @staticmethod
    def root(pattern: str, first_pass: bool) -> "Folder":
        parts = os.path.abspath(os.path.expanduser(pattern)).split("/")[1:]
        if parts[-1] == "**":
            parts.append("*")
        fixed = next((n for n, part in enumerate(parts) if _WILDCARD.search(part)), len(parts) - 1)
        return Folder(pattern, "/" + "/".join(parts[:fixed]), tuple(parts[fixed:]), first_pass)

    def mount(self) -> int | str:
        return self.identity[0] if self.identity else os.path.dirname(self.path)

    def look(self, refresh: bool) -> Listing | None:
        """What matches here, or None if that is as it was. May block."""
        try:
            status = os.stat(self.path)
            stamp = (*identity_of(status), status.st_mtime_ns, status.st_ctime_ns)
            unchanged = stamp == self._stamp
            # Times are coarse: a second change can leave the stamp of the first. So list twice.
            if unchanged and self._confirmed and not refresh:
                return None
            listing = self._list(identity_of(status))
        except (FileNotFoundError, NotADirectoryError):
            self._stamp = ()
            return Listing(None)
        except OSError:
            self._stamp = ()
            raise
        self._stamp, self._confirmed = stamp, unchanged
        return listing

    def _list(self, identity: Identity) -> Listing:
        part, rest = self.parts[0], self.parts[1:]
        paths = self._matches(part, want_folders=bool(rest))
        cut, paths = len(paths) > MAX_NAMES, paths[:MAX_NAMES]
        if not rest:
            return Listing(identity, files=tuple(paths), cut=cut)
        if part == "**":
            deeper = ((path, self.parts) for path in paths)
            return Listing(identity, folders=((self.path, rest), *deeper), cut=cut)
        return Listing(identity, folders=tuple((path, rest) for path in paths), cut=cut)

    def _matches(self, part: str, want_folders: bool) -> list[str]:
        """Never follows a link: its target may be on a mount that blocks."""
        if not _WILDCARD.search(part):
            path = os.path.join(self.path, part)
            try:
                os.lstat(path)
            except FileNotFoundError:
                return []
            return [path]
        fits = re.compile(fnmatch.translate(part)).match

        def wanted(entry: os.DirEntry[str]) -> bool:
            hidden = entry.name.startswith(".") and not part.startswith(".")
            if hidden or not (fits(entry.name) or entry.name == part):
                return False
            if entry.is_dir(follow_symlinks=False):
                return want_folders
            return not want_folders or (part != "**" and entry.is_symlink())

        matches = islice(filter(wanted, _entries(self.path)), MAX_NAMES + 1)
        return [os.path.join(self.path, entry.name) for entry in matches]


def open_regular(path: str) -> Descriptor:
    located = locate(path)  # held, or its handle would close before its link is opened
    return Descriptor(os.open(located.handle.link, os.O_RDONLY | os.O_NONBLOCK))


def locate(path: str) -> _Resolved:
    """An O_PATH handle on the regular file at an absolute path. No FIFO or device is opened."""
    found = _resolve(path)
    if not stat.S_ISREG(found.status.st_mode):
        raise Refused(errno.EINVAL, "not a regular file")
    if found.strangers:
        raise Refused(errno.EPERM, "a link to a file that the link's owner may not read")
    if found.status.st_nlink > 1 and not _may_be_hard_linked(found.status, found.folder):
        raise Refused(errno.EPERM, "a hard link to another user's private file")
    return found


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """A folder's entries. Behind the link of a user who may not list it, only that user's own.

    Names are published when a file is skipped, so they must not be anyone's for the asking.
    """
    found = _resolve(folder)
    with os.scandir(found.handle.link) as listing:
        for entry in listing:
            with suppress(FileNotFoundError):
                if all(entry.stat(follow_symlinks=False).st_uid == u for u in found.strangers):
                    yield entry


def _resolve(path: str) -> _Resolved:
    """Each step is taken from a handle on the step before, so links can't be swapped meanwhile."""
    here, status = _step("/", None)
    remaining = path.split("/")[::-1]
    folders = [status]
    link_owners: list[int] = []
    while remaining:
        name = remaining.pop()
        if not name:
            continue
        folders.append(status)
        child, child_status = _step(name, here)
        if not stat.S_ISLNK(child_status.st_mode):
            here, status = child, child_status
            continue
        link_owners.append(child_status.st_uid)
        if len(link_owners) > MAX_LINKS:
            raise Refused(errno.ELOOP, "a loop of links")
        target = os.readlink("", dir_fd=child.number)
        remaining += target.split("/")[::-1]
        if target.startswith("/"):
            here, status = _step("/", None)
    strangers = {owner for owner in link_owners if not _may_read(owner, status, folders)}
    return _Resolved(here, status, folders[-1], strangers)


def _step(name: str, folder: Descriptor | None) -> tuple[Descriptor, os.stat_result]:
    def opened(flags: int) -> Descriptor:
        flags |= os.O_PATH | os.O_NOFOLLOW
        return Descriptor(os.open(name, flags, dir_fd=folder.number if folder else None))

    try:
        found = opened(os.O_DIRECTORY)  # without this flag an automount is not triggered
    except NotADirectoryError:
        found = opened(0)
    return found, os.fstat(found.number)


def _trusted(user: int) -> bool:
    return user in (0, os.geteuid())


def _may_read(user: int, file: os.stat_result, folders: list[os.stat_result]) -> bool:
    """Groups and ACLs are not consulted, so this errs towards no."""
    if _trusted(user) or file.st_uid == user:
        return True
    reachable = all(one.st_uid == user or one.st_mode & stat.S_IXOTH for one in folders)
    return reachable and bool(file.st_mode & stat.S_IROTH)


def _may_be_hard_linked(file: os.stat_result, folder: os.stat_result) -> bool:
    """A hard link has no owner, so everyone who could have made it must be able to read it."""
    if file.st_mode & stat.S_IROTH:
        return True
    shared = folder.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return not shared and (_trusted(folder.st_uid) or folder.st_uid == file.st_uid)
