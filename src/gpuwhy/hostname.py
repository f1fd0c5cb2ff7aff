"""The name by which people know this machine."""

import os


def own_hostname() -> str:
    """A pod has a host name of its own, so the chart passes the node's."""
    return os.environ.get("GPUWHY_HOSTNAME") or os.uname().nodename
