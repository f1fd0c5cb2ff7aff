"""What the hub's store and its page's routes cost with 1,250 nodes and a full store.

In seconds of CPU. A route that the page asks for fails above 1 s.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.fleet.large import LargeHub
from tests.web.site import Site

INCIDENTS, JOBS, UNUSED, BAR_SECONDS = 50_000, 30_000, 20_000, 1.0
FLEETS = {"one job of 9,960 ranks": (1245, 5), "9,960 small jobs": (5, 1245)}
ROUTES = (
    "fleet",
    "fleet?q=dgx1249",
    "incidents?last=6&ended=true",
    "incidents?code=xid_error&node=dgx0007",
    "report?lists=false&since={week}",
    "report?lists=false",
    "report",
    "report?job=4711",
    "report?job=last",
    "report?search=&last=8&ended=true",
    "report?search=nothing&last=8&ended=true",
)


def timed(name: str, work: Callable[[], object]) -> float:
    started = time.process_time()
    result = work()
    seconds = time.process_time() - started
    size = f", {len(result.body) >> 10} KiB" if hasattr(result, "body") else ""
    assert getattr(result, "status", 200) == 200
    print(f"  {name}: {seconds:.2f} s{size}", flush=True)
    return seconds


def measure(hub: LargeHub) -> float:
    for name, hung in (("first", False), ("healthy", False), ("hung", True), ("still hung", True)):
        state = hub.judged(hub.nodes(hung))
        timed(
            f"keeping a round with every node's report, {name}", partial(hub.output.publish, state)
        )
    timed("writing everything", hub.output.close)
    count = hub.fill(INCIDENTS, JOBS, UNUSED)["incident_count"]
    print(f"  {count} incidents, {hub.path.stat().st_size >> 20} MiB")
    site, week = Site(state), state.snapshot.wall_time - 7 * 86400
    try:
        return max(timed(r, partial(site.get, f"/api/v1/{r.format(week=week)}")) for r in ROUTES)
    finally:
        site.close()


def main() -> int:
    slowest = 0.0
    for name, shape in FLEETS.items():
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            slowest = max(slowest, measure(LargeHub(Path(folder), *shape, time.time())))
    return int(slowest > BAR_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
