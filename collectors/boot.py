"""Which boot this is. Monotonic times mean nothing in another."""

from functools import cache
from pathlib import Path


@cache
def boot_id(procfs: str = "/proc") -> str:
    try:
        return Path(procfs, "sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return "" if procfs == "/proc" else boot_id()
