"""Times of day, for a person."""

import time


def moment(unix_time: float) -> str:
    """`25 Dec 02:14 UTC`, in this machine's time zone."""
    return time.strftime("%d %b %H:%M %Z", time.localtime(unix_time))
