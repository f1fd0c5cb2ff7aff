"""The NVML collector: connects to the driver, and keeps reconnecting."""

import time

from gpuwhy.collectors.nvml import binding
from gpuwhy.collectors.nvml.binding import DriverError
from gpuwhy.collectors.nvml.inventory import Inventory
from gpuwhy.collectors.nvml.session import DevicesChanged, Session
from gpuwhy.collectors.protocol import Context, Poll, Readings
from gpuwhy.model.events import Event
from gpuwhy.model.gpus import Driver, DriverState, Gpu
from gpuwhy.model.snapshot import Snapshot, Unchecked

_FIRST_RETRY_SECONDS = 1.0
_MAX_ROUNDS_BETWEEN_SEARCHES = 8


class NvmlCollector:
    """Reads the GPUs through NVML. Any call may block for as long as the driver does."""

    def __init__(self, slow_interval: float, graphics: bool) -> None:
        """`graphics` asks for the engine's activity, which only dcgm-exporter's names show."""
        self._slow_interval, self._graphics = slow_interval, graphics
        self._inventory = Inventory()
        self._session: Session | None = None
        self._events: list[Event] = []
        self._clock_offset = 0.0
        self._failure = Driver()
        self._retry_at = -float("inf")
        self._retry_seconds = 0.0
        self._search_at: float | None = None
        self._search_rounds = 1
        self._profiled: set[int] = set()

    def poll(self, context: Context) -> Poll:
        if context.snapshot.release_requested:
            self.close()
            reason = "released on request, for a reset or a driver upgrade"
            unchecked = (Unchecked("GPUs", reason),)
            return Poll(_unread(context.snapshot, "released"), unchecked=unchecked)
        now = context.now
        self._clock_offset = now - time.monotonic()
        self._profiled = {gpu for job in context.profiled_jobs for gpu in job.gpus}
        devices = self._try_to_read() if now >= self._retry_at else None
        events, self._events = tuple(self._events), []
        if devices and self._session:
            return Poll(devices, events, unchecked=self._session.unchecked)
        gpus = tuple(known.unread for known in self._inventory.gpus.values())
        readings = {"driver": self._failure, "gpus": gpus}
        return Poll(readings, events, problem=self._failure.problem, has_data=False)

    def close(self) -> None:
        """Let go of the driver. The next poll connects again."""
        session, self._session = self._session, None
        self._retry_at, self._search_at = -float("inf"), None
        if session:
            self._events += session.xids.drain()
            session.close()

    def _clock(self) -> float:
        """The caller's clock, kept running: a reading taken after a blocked call is later."""
        return time.monotonic() + self._clock_offset

    def _try_to_read(self) -> Readings | None:
        try:
            devices = self._read()
        except DriverError as error:
            self._fail(str(error), error.code == binding.VERSION_MISMATCH)
        except DevicesChanged:
            self._fail("the list of GPUs keeps changing")
        else:
            if devices["gpus"]:
                self._retry_seconds = 0.0
                return devices
            self._fail("the NVIDIA driver reports no GPU")
        return None

    def _read(self) -> Readings:
        if self._session and not self._search_is_due(self._session):
            self._events += self._session.xids.drain()
            try:
                return self._session.read(self._profiled)
            except (DevicesChanged, DriverError):
                pass  # a new connection mends it, or says what is wrong
        self.close()
        self._session = Session(self._inventory, self._clock, self._slow_interval, self._graphics)
        return self._session.read()

    def _search_is_due(self, session: Session) -> bool:
        """NVML looks for GPUs only when it starts, so restart it now and then while one is lost."""
        if not session.recovered and not any(known.lost for known in self._inventory.gpus.values()):
            self._search_rounds = 1
            return False
        soonest = self._clock() + self._slow_interval * (
            1 if session.recovered else self._search_rounds
        )
        self._search_at = soonest if self._search_at is None else min(self._search_at, soonest)
        if self._clock() < self._search_at:
            return False
        self._search_rounds = min(2 * self._search_rounds, _MAX_ROUNDS_BETWEEN_SEARCHES)
        return True

    def _fail(self, problem: str, version_mismatch: bool = False) -> None:
        self.close()
        self._failure = Driver(
            "unavailable",
            problem=problem,
            version_mismatch=version_mismatch,
            library_replaced=binding.library_replaced(),
        )
        doubled = max(2 * self._retry_seconds, _FIRST_RETRY_SECONDS)
        self._retry_seconds = min(doubled, self._slow_interval)
        self._retry_at = self._clock() + self._retry_seconds


def stale_gpus(last: Snapshot, trouble: str) -> Readings:
    return _unread(last, "unresponsive", f"NVML: {trouble}")


def _unread(last: Snapshot, state: DriverState, problem: str = "") -> Readings:
    """The GPUs that are known, without their stale readings."""
    lost_counts = state != "released"  # a lost GPU is what a release is often for
    return {
        "driver": Driver(state, last.driver.version, last.driver.cuda_version, problem),
        "gpus": tuple(Gpu(gpu.card, lost=gpu.lost and lost_counts) for gpu in last.gpus),
    }
