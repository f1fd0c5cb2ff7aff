"""How the commands ask the agent on this machine."""

import http.client
import ssl
from contextlib import closing

from gpuwhy.daemon.config.values import Address

JOBS_ROUTE = "/api/v1/jobs"
MOST_BYTES = 64 << 20  # of an answer, which may be a whole recording
UNANSWERED = (OSError, http.client.HTTPException)
# In place of a password: asks a guarded agent to go by the user that owns this socket.
AS_LOCAL_USER = "Local-User"


def get(address: Address, path: str, tls: bool, seconds: float, most: int) -> tuple[int, bytes]:
    """The status, and at most `most` bytes. It knows no proxies and follows no redirects."""
    connection = http.client.HTTPConnection(*address, timeout=seconds)
    if tls:
        # Nothing secret is sent, and the certificate need not name the local address.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(*address, timeout=seconds, context=context)
    with closing(connection):
        connection.request("GET", path, headers={"Authorization": AS_LOCAL_USER})
        response = connection.getresponse()
        return response.status, response.read(most)
