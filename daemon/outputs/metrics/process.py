"""The agent's own cost, under the names that every Prometheus client uses."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import psutil

from gpuwhy.daemon.outputs.metrics.exposition import Family, kind_of

PROCESS_METRICS: dict[str, tuple[str, Callable[[psutil.Process], float]]] = {
    "process_cpu_seconds_total": ("CPU time used.", lambda own: sum(own.cpu_times()[:2])),
    "process_resident_memory_bytes": ("Resident memory.", lambda own: own.memory_info().rss),
    "process_open_fds": ("Open file descriptors.", lambda own: own.num_fds()),
    "process_max_fds": ("Their limit.", lambda own: own.rlimit(psutil.RLIMIT_NOFILE)[0]),
    "process_start_time_seconds": ("When it started.", lambda own: own.create_time()),
}
_OWN = psutil.Process()


def process_families() -> Iterator[Family]:
    for name, (help, read) in PROCESS_METRICS.items():
        # Out of descriptors, /proc can't be read; the scrape must go on.
        with suppress(OSError, psutil.Error):
            yield Family(name, kind_of(name), help, [("", read(_OWN))])
