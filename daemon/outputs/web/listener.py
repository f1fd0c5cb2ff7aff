"""The listening socket."""

import errno
import socket

from gpuwhy.daemon.config.values import Address
from gpuwhy.errors import UserError

BACKLOG = 1024
_HINTS = {
    errno.EADDRINUSE: "; is gpuwhy running already? --listen picks another port",
    errno.EADDRNOTAVAIL: "; no interface of this machine has that address",
    errno.EACCES: "; ports below 1024 need privileges",
}


def from_here(address: Address) -> Address:
    """Where this machine reaches a listener at `address`. One on `::` takes IPv4 too."""
    return Address("127.0.0.1", address.port) if address.host in ("", "0.0.0.0", "::") else address


def listen(address: Address, inherited: int | None) -> socket.socket:
    try:
        listener = _bound(address) if inherited is None else socket.socket(fileno=inherited)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0] + _HINTS.get(error.errno or 0, "")
        raise UserError(f"cannot listen on {address}: {reason}") from None
    except UnicodeError:
        raise UserError(f"cannot listen on {address}: not a host name") from None
    listener.set_inheritable(False)
    listener.setblocking(False)
    return listener


def _bound(address: Address) -> socket.socket:
    if address.host:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    elif socket.has_dualstack_ipv6():
        family, place = socket.AF_INET6, ("::", address.port)
    else:
        family, place = socket.AF_INET, ("0.0.0.0", address.port)
    both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    return socket.create_server(place, family=family, backlog=BACKLOG, dualstack_ipv6=both)
