"""The wall clock: times of day for a person, and how far it has been set."""

import time
from dataclasses import dataclass

from gpuwhy.collectors.boot import boot_id
from gpuwhy.daemon.outputs.state import State

LEAST_STEP = 0.5  # seconds; less may be the time between reading one clock and the other


def moment(unix_time: float) -> str:
    """`25 Dec 02:14 UTC`, in this machine's time zone."""
    return time.strftime("%d %b %H:%M %Z", time.localtime(unix_time))


@dataclass(frozen=True, slots=True)
class Clock:
    """The wall clock beside the uptime, which nobody can set and which a suspend does not stop."""

    boot_id: str
    uptime: float
    wall_time: float

    @classmethod
    def now(cls, procfs: str) -> "Clock":
        return cls(boot_id(procfs), time.clock_gettime(time.CLOCK_BOOTTIME), time.time())

    @classmethod
    def of(cls, state: State) -> "Clock":
        suspended = round(time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic(), 2)
        now = state.snapshot
        return cls(boot_id(state.config.host.procfs), now.time + suspended, now.wall_time)

    @property
    def booted(self) -> float:
        """When this boot began, by the wall clock. It changes only when that is set."""
        return self.wall_time - self.uptime

    def is_in(self, boot: str) -> bool:
        return bool(boot) and boot == self.boot_id

    def step_since(self, boot: str, booted: float) -> float:
        """The seconds by which it has been set forward since it said that; 0 in another boot."""
        step = self.booted - booted
        return step if self.is_in(boot) and abs(step) > LEAST_STEP else 0
