"""The way into /proc under a given root: psutil, and single reads for what it does not give.

psutil leaves the session and stack address out of `stat`, reads every process for each
`children()`, decodes a whole environment with its secrets, and calls stat on each open file, which
blocks on a dead mount. It shows our own network namespace, and its limits need CAP_SYS_RESOURCE.
"""

import os
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

import psutil

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
MAX_DESCRIPTORS = 4096  # that are looked at in one process
_PAGE = 4096
_FORKED_WITHOUT_EXEC = 0x40  # the kernel's PF_FORKNOEXEC
# psutil raises the last three where a kernel or a sandbox leaves a file of /proc out, or empty.
UNREADABLE = (psutil.Error, OSError, ValueError, AttributeError, RuntimeError)


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that are used."""

    pid: int
    name: str
    state: str
    parent: int
    session: int
    own_ticks: int
    reaped_ticks: int  # of the children that it has waited for
    threads: int
    started: int  # ticks since boot
    image: int  # the address of its stack: fork keeps it, exec changes it, 0 is unknown
    minor_faults: int
    forked: bool  # and has not run another program since

    @property
    def dead(self) -> bool:
        # A zombie whose other threads have not ended still holds its GPU memory.
        return self.state in "ZX" and self.threads <= 1


class DescriptorInfo(NamedTuple):
    """The fields of /proc/PID/fdinfo/N that are used."""

    flags: int
    position: int | None
    mount: int | None
    inode: int | None  # from Linux 5.14
    terminal: int | None  # for the master side of /dev/pts/N, N

    @property
    def writable(self) -> bool:
        return self.flags & os.O_ACCMODE in (os.O_WRONLY, os.O_RDWR)


def psutil_process(procfs: str, pid: int) -> psutil.Process:
    """psutil has one root for everyone, but a process keeps the root that it was made under."""
    usual, psutil.PROCFS_PATH = psutil.PROCFS_PATH, procfs
    try:
        return psutil.Process(pid)
    finally:
        psutil.PROCFS_PATH = usual


def read(path: str, limit: int = _PAGE, folder: int | None = None) -> bytes | None:
    """The first `limit` bytes of a file, or None if it is gone or out of bounds."""
    try:
        descriptor = os.open(path, os.O_RDONLY, dir_fd=folder)
        try:
            data = os.read(descriptor, min(limit, _PAGE))
            # A long file of /proc comes in pieces of up to a page.
            while _PAGE < limit > len(data) and (more := os.read(descriptor, limit - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)
    except OSError:
        return None


def link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def is_file(target: str) -> bool:
    """Whether the target of a descriptor's link may be a stored file."""
    special = target.startswith(("/dev/", "/proc/", "/sys/", "/memfd:"))
    return target.startswith("/dev/shm/") or (target.startswith("/") and not special)


def names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def numbers(folder: str) -> list[int]:
    """The processes of /proc, or the descriptors of /proc/PID/fd."""
    return [int(name) for name in names(folder) if name.isdecimal()]


def field(text: bytes | None, name: bytes) -> list[bytes]:
    """The words after `name:` at the start of a line."""
    _, found, rest = (b"\n" + (text or b"")).partition(b"\n" + name + b":")
    return rest.partition(b"\n")[0].split() if found else []


def number(text: bytes | None, name: bytes, base: int = 10) -> int | None:
    try:
        return int(field(text, name)[0], base)
    except (IndexError, ValueError):
        return None


def read_stat(procfs: str, pid: int) -> Stat | None:
    # The name is the process's own choice, and may hold spaces and brackets.
    head, _, tail = (read(f"{procfs}/{pid}/stat") or b"").rpartition(b") ")
    words = tail.split(None, 26)
    try:
        return Stat(
            pid,
            head.partition(b"(")[2].decode(errors="replace"),
            words[0].decode(),
            int(words[1]),
            int(words[3]),
            int(words[11]) + int(words[12]),
            int(words[13]) + int(words[14]),
            int(words[17]),
            int(words[19]),
            int(words[25]),
            int(words[7]),
            bool(int(words[6]) & _FORKED_WITHOUT_EXEC),
        )
    except (IndexError, ValueError):
        return None


def running_pid(wanted: str, procfs: str) -> int:
    """0 unless `wanted` is the PID of a process."""
    pid = int(wanted) if wanted.isdecimal() and len(wanted) < 10 else 0
    return pid if pid and read_stat(procfs, pid) else 0


def held_sockets(process_folder: str) -> set[str]:
    """As the links of descriptors name them."""
    held = sorted(numbers(f"{process_folder}/fd"))[:MAX_DESCRIPTORS]
    targets = (link(f"{process_folder}/fd/{descriptor}") or "" for descriptor in held)
    return {target for target in targets if target.startswith("socket:")}


def listening_sockets(process_folder: str) -> dict[str, int]:
    """The port of each TCP listener in a process's network namespace, by its link's name."""
    found = {}
    for table in ("tcp", "tcp6"):
        # Listeners come first in the kernel's tables, so the connections need not be read.
        for row in takewhile(lambda row: row[3] == "0A", _socket_rows(process_folder, table)):
            found[f"socket:[{row[9]}]"] = int(row[1][-4:], 16)
    return found


def listener_on(process_folder: str, port: int) -> tuple[str, int] | None:
    """The link's name and the user of a socket that listens on that TCP port."""
    for table in ("tcp", "tcp6"):
        for row in takewhile(lambda row: row[3] == "0A", _socket_rows(process_folder, table)):
            if int(row[1][-4:], 16) == port:
                return f"socket:[{row[9]}]", int(row[7])
    return None


def remote_ports(process_folder: str, sockets: Container[str]) -> set[int]:
    """The ports that these sockets are connected to."""
    rows = (row for table in ("tcp", "tcp6") for row in _socket_rows(process_folder, table))
    return {int(row[2][-4:], 16) for row in rows if f"socket:[{row[9]}]" in sockets}


def _socket_rows(process_folder: str, table: str) -> Iterator[list[str]]:
    with suppress(OSError), open(f"{process_folder}/net/{table}", encoding="ascii") as lines:
        yield from map(str.split, islice(lines, 1, None))


def read_descriptor_info(path: str, folder: int | None = None) -> DescriptorInfo | None:
    text = read(path, folder=folder)
    flags = number(text, b"flags", 8)
    if flags is None:
        return None
    return DescriptorInfo(
        flags, *(number(text, name) for name in (b"pos", b"mnt_id", b"ino", b"tty-index"))
    )
