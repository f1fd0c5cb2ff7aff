"""The output behind the API and the status page: the loop writes it, and HTTP only reads it."""

import time

from gpuwhy.daemon.outputs.state import State


class WebOutput:
    """Holds the latest state, and when it came."""

    state: State
    published_at: float  # by the monotonic clock

    def publish(self, state: State) -> None:
        self.state, self.published_at = state, time.monotonic()
