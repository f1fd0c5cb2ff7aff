"""Yama's `ptrace_scope`, which may keep a user's own stacks closed.

At 1, a process may read only its descendants. `watch` is the job's ancestor, but py-spy is not. A
process can name another, whose descendants may then read it. That outlasts exec, but not fork.
"""

import ctypes
from pathlib import Path

_PR_SET_PTRACER = 0x59616D61
_prctl = ctypes.CDLL(None).prctl


def let_read(reader: int) -> None:
    """In the job's first process. It fails harmlessly on a kernel without Yama."""
    _prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (reader, 0, 0, 0)))


def what_opens_stacks(procfs: str, is_root: bool, only_first_process: bool) -> str:
    """Empty if they are open."""
    try:
        scope = int(Path(procfs, "sys/kernel/yama/ptrace_scope").read_text())
    except (OSError, ValueError):
        return ""
    if scope == 0 or (scope < 3 and is_root) or (scope == 1 and only_first_process):
        return ""
    closed = f"kernel.yama.ptrace_scope is {scope}, so findings can't name a line of this job."
    if scope == 3:
        return f"{closed} Only a reboot with a lower setting opens its stacks."
    setting = f"{closed} To open its stacks, run `sudo sysctl kernel.yama.ptrace_scope=0`"
    if scope == 2:
        return f"{setting}."
    line = f"import ctypes; ctypes.CDLL(None).prctl({_PR_SET_PTRACER:#x}, ctypes.c_long(-1))"
    return f"{setting}; or, without root, begin your script with `{line}`."
