"""Opening a job's output without lending the job the agent's privileges.

The agent can read any file, and a job chooses its own descriptors, links and variables. So a
file is first pinned with O_PATH, which opens nothing. Every check is made on the pinned file, and
that same file is then opened, whatever has happened to its name in between.

Before Linux 5.14 the kernel can't prove which file a descriptor's flags belong to, so there a file
that the user writes but does not own is read only if everyone may read it.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from gpuwhy.collectors.jobs.containers import CGROUP_BYTES, parse_container
from gpuwhy.collectors.jobs.procfs import field, read, read_descriptor_info
from gpuwhy.model.jobs import JobFile

_BEHIND_ROOT = re.compile(r"(.*?)/(1|self)/root(/.*)")
_MAX_LINKS = 40
_STATUS_BYTES = 64 << 10
_LISTABLE = os.R_OK | os.X_OK
_CLOCK_SLACK_SECONDS = 60  # a file server stamps files by its own clock


def open_output(output: JobFile) -> int:
    """A read-only, non-blocking descriptor. Raises OSError, with the reason in `strerror`."""
    with ExitStack() as pins:
        pin = {"descriptor": _pin_descriptor, "named": _pin_named, "container": _pin_container}
        pinned = pin[output.kind](output, pins)
        status = os.fstat(pinned)
        if not stat.S_ISREG(status.st_mode):
            raise _refusal("not a regular file")
        # /proc/kmsg and trace_pipe pass for regular files, but reading them takes data away.
        if status.st_blocks == 0 and os.fstatvfs(pinned).f_blocks == 0:
            raise _refusal("not a stored file")
        return os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)


@contextmanager
def list_folder(named: JobFile) -> Iterator[Iterator[os.DirEntry[str]]]:
    """The entries of a folder that its mode lets the job list. Raises OSError otherwise."""
    with ExitStack() as pins:
        process, pinned = _pin_as_seen(named, pins, True)
        status = os.fstat(pinned)
        identity = read("status", _STATUS_BYTES, process)
        groups = (*field(identity, b"Gid")[-1:], *field(identity, b"Groups"))
        shift = 6 if status.st_uid == named.uid else 3 if b"%d" % status.st_gid in groups else 0
        if named.uid != 0 and status.st_mode >> shift & _LISTABLE != _LISTABLE:
            raise _refusal("the job's user may not list it")
        yield pins.enter_context(os.scandir(f"/proc/self/fd/{pinned}"))


def _refusal(reason: str) -> OSError:
    return OSError(errno.EPERM, reason)


def _pin(pins: ExitStack, path: str, folder: int | None = None, flags: int = 0) -> int:
    pinned = os.open(path, os.O_PATH | flags, dir_fd=folder)
    pins.callback(os.close, pinned)
    return pinned


def _pin_descriptor(output: JobFile, pins: ExitStack) -> int:
    """A file that is open for writing, and either the job's user holds it or owns it."""
    folder, _, number = output.path.rpartition("/fd/")
    process = _pin(pins, folder)

    def held_by_user() -> bool:
        # The kernel gives this folder to root when the process is set-uid or set-gid.
        return os.stat("fd", dir_fd=process).st_uid == output.uid

    held_before = held_by_user()
    pinned = _pin(pins, f"fd/{number}", process)
    theirs = read_descriptor_info(f"fdinfo/{number}", process)
    if theirs is None or not theirs.writable:
        raise _refusal("the job does not have it open for writing")
    status = os.fstat(pinned)
    if theirs.inode is not None:
        ours = read_descriptor_info(f"/proc/self/fdinfo/{pinned}")
        if ours is None or (ours.mount, ours.inode) != (theirs.mount, theirs.inode):
            raise _refusal("the descriptor changed while it was being opened")
    if status.st_uid == output.uid:
        return pinned
    if not (held_before and held_by_user()):
        raise _refusal("the job neither writes nor owns it")
    # Without the inode, the flags may be those of another file, swapped in for the moment.
    if theirs.inode is None and not status.st_mode & stat.S_IROTH:
        raise _refusal("it is another user's, and this kernel cannot prove that the job writes it")
    return pinned


def _pin_as_seen(named: JobFile, pins: ExitStack, follow_last: bool) -> tuple[int, int]:
    """The process, and what a name means to it."""
    procfs, _, rest = named.path.partition(f"/{named.pid}/")
    start, _, path = rest.partition("/")
    process = _pin(pins, f"{procfs}/{named.pid}")
    root = _pin(pins, "root", process)
    return process, _walk(pins, root, _pin(pins, start, process), path, follow_last)


def _pin_named(output: JobFile, pins: ExitStack) -> int:
    """A file that the job's user owns, written during the job, as the process sees the name."""
    _, pinned = _pin_as_seen(output, pins, False)
    status = os.fstat(pinned)
    if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1):
        raise _refusal("it is a link")
    if status.st_uid != output.uid:
        raise _refusal("the job's user does not own it")
    if status.st_mtime < output.job_started - _CLOCK_SLACK_SECONDS:
        raise OSError(errno.ENOENT, "the job has not written to it")
    return pinned


def _pin_container(output: JobFile, pins: ExitStack) -> int:
    """The log that the runtime keeps for the very container that the process is in."""
    parts = _BEHIND_ROOT.fullmatch(output.path)
    if parts is None:
        raise _refusal("not the log of the job's container")
    procfs, viewer, path = parts.groups()
    container = parse_container(read(f"{procfs}/{output.pid}/cgroup", CGROUP_BYTES))
    if container is None or not path.endswith(container.log_suffix):
        raise _refusal("not the log of the job's container")
    root = _pin(pins, f"{procfs}/{viewer}/root")
    pinned = _walk(pins, root, root, path, True)
    if os.fstat(pinned).st_uid not in (0, os.geteuid()):
        raise _refusal("the container runtime does not own it")
    return pinned


def _walk(pins: ExitStack, root: int, start: int, path: str, follow_last: bool) -> int:
    """Look `path` up with `root` as `/`. The kernel would follow links into the agent's own."""
    here, links = start, 0
    parts = path.split("/")[::-1]
    with ExitStack() as step:
        while parts:
            part = parts.pop()
            if part in ("", ".") or (part == ".." and os.path.sameopenfile(here, root)):
                continue
            with ExitStack() as attempt:
                found = _pin(attempt, part, here, os.O_NOFOLLOW)
                if stat.S_ISLNK(os.fstat(found).st_mode) and (parts or follow_last):
                    links += 1
                    if links > _MAX_LINKS:
                        raise OSError(errno.ELOOP, "too many symbolic links")
                    target = os.readlink("", dir_fd=found)
                    parts += target.split("/")[::-1]
                    here = root if target.startswith("/") else here
                else:
                    step.close()  # a path of any depth holds two descriptors at most
                    step.enter_context(attempt.pop_all())
                    here = found
        pins.enter_context(step.pop_all())
    return here
