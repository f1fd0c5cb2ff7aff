"""Exit statuses from the kernel's proc connector, which reports them however soon a parent reaps.

It answers only in the host's PID, user and network namespaces. Before Linux 6.6, subscribing takes
CAP_NET_ADMIN; the socket goes on working once that is dropped.
"""

import ctypes
import errno
import os
import socket
import struct
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

_NETLINK_CONNECTOR, _NLMSG_DONE, _SO_ATTACH_FILTER = 11, 3, 26
_CN_IDX_PROC = _CN_VAL_PROC = _PROC_CN_MCAST_LISTEN = 1
_PROC_EVENT_EXIT = 0x80000000
_HOST_PID_NAMESPACE = 0xEFFFFFFC  # its inode, on every kernel
_REQUEST = struct.Struct("=IHHII IIIIHH I")  # nlmsghdr, cn_msg, and the operation
_KIND_AT, _PID_AT = 36, 52  # of a proc_event in its message
_PID_AND_STATUS = struct.Struct("=I4xI")
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06  # classic BPF
_INHERITED = "GPUWHY_CONNECTOR_FD"
_MAX_WATCHED = 250  # a jump has eight bits
_MESSAGE_BYTES, _QUEUE_BYTES = 256, 1 << 20


@dataclass(eq=False)
class Notice:
    """Is given one process's wait status, for as long as somebody holds it."""

    status: int | None = None


class Connector:
    """One subscription. The kernel filters it, so a node that forks a lot wakes nobody."""

    def __init__(self) -> None:
        """Raises OSError where the kernel refuses."""
        if os.stat("/proc/self/ns/pid").st_ino != _HOST_PID_NAMESPACE:
            raise OSError("its PIDs are the host's")
        self._notices: weakref.WeakValueDictionary[int, Notice] = weakref.WeakValueDictionary()
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        inherited = int(os.environ.pop(_INHERITED, 0)) or None
        self._socket = socket.socket(socket.AF_NETLINK, kind, _NETLINK_CONNECTOR, inherited)
        weakref.finalize(self, self._socket.close)
        self._socket.set_inheritable(False)
        if inherited:
            return
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _QUEUE_BYTES)
        self._admit_only(())
        self._socket.bind((0, _CN_IDX_PROC))
        header = (_REQUEST.size, _NLMSG_DONE, 0, 0, 0, _CN_IDX_PROC, _CN_VAL_PROC, 0, 0, 4, 0)
        self._socket.send(_REQUEST.pack(*header, _PROC_CN_MCAST_LISTEN))

    def for_exec(self) -> dict[str, str]:
        """The environment with which it outlasts an exec, after which it could not subscribe."""
        self._socket.set_inheritable(True)
        return {_INHERITED: str(self._socket.fileno())}

    def watch(self, pid: int) -> Notice:
        self.receive()  # what waits may be of an earlier process with this PID
        notice = self._notices.get(pid)
        if notice is None or notice.status is not None:
            notice = self._notices[pid] = Notice()
            with suppress(OSError):  # with no memory for a new filter, the old one stays
                self._admit_only(list(self._notices)[-_MAX_WATCHED:])
        return notice

    def receive(self) -> None:
        """Fills in the notices of the processes that have ended."""
        while True:
            try:
                message = self._socket.recv(_MESSAGE_BYTES)
            except OSError as error:
                if error.errno == errno.ENOBUFS:  # some were lost, and the rest still wait
                    continue
                return
            pid, status = _PID_AND_STATUS.unpack_from(message, _PID_AT)
            if notice := self._notices.get(pid):
                notice.status = status

    def _admit_only(self, pids: Sequence[int]) -> None:
        """The exits of these processes' main threads. BPF loads words in network order."""
        count = len(pids)
        program = [
            (_LOAD, 0, 0, _KIND_AT),
            (_JUMP_IF_EQUAL, 0, count + 1, socket.htonl(_PROC_EVENT_EXIT)),
            (_LOAD, 0, 0, _PID_AT),
            *((_JUMP_IF_EQUAL, count - at, 0, socket.htonl(pid)) for at, pid in enumerate(pids)),
            (_RETURN, 0, 0, 0),
            (_RETURN, 0, 0, _MESSAGE_BYTES),
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *one) for one in program))
        option = struct.pack("HP", len(program), ctypes.addressof(code))
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, option)


@cache
def subscribe() -> Connector | None:
    """The one of this process, which outlasts a reload. None where the kernel refuses."""
    try:
        return Connector()
    except OSError:
        return None
