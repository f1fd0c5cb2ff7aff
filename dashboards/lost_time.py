"""GPU-hours lost, as all three dashboards show them."""

from gpuwhy.dashboards.findings import FINDING, STANDING
from gpuwhy.dashboards.panels import Panel, Size, number
from gpuwhy.dashboards.tables import Column, table

COUNTED = f'code!~"{STANDING}"'
WHAT_COUNTS = (
    "All of a hang counts, and of a slowdown what the job's usual pace would have saved. "
    "Lasting faults, such as a link that is down, are left out."
)


def counter(nodes: str) -> str:
    return f"gpuwhy_finding_lost_gpu_seconds_total{{{nodes}, {COUNTED}}}"


def total(hours: str, known: str, limit: str = "") -> Panel:
    """With nothing lost, it is 0 if `known` has data, and else unknown."""
    return number(
        "GPU-hours lost",
        f"In the time range. {WHAT_COUNTS} {limit}".strip(),
        f"sum({hours}) or 0 * count({known})",
    ).decimals(2)


def by_cause(hours: str, size: Size = (12, 8), limit: str = "") -> Panel:
    return table(
        "GPU-hours lost by cause",
        f"GPU time lost to each kind of finding in the time range. {WHAT_COUNTS} {limit}".strip(),
        FINDING,
        Column("GPU-hours", expr=hours, decimals=2, bar=True),
        sort="GPU-hours",
        descending=True,
        absent="None recorded",
        size=size,
    )
