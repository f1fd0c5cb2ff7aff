"""What a job's own output tells its owner, for comparison. It shares no code with the agent."""

import re

TIMED_OUT = re.compile(r"Watchdog caught collective operation timeout|Timed out waiting \d+ms")
_EXCEPTION = re.compile(r"^(?:\[rank(\d+)\]: )?(?:\w+\.)*(\w+Error): ", re.MULTILINE)
_ROOT_CAUSE = re.compile(r"Root Cause .*?rank\s*: (\d+).*?exitcode\s*: (-?\d+)", re.DOTALL)
_ANALYSED = re.compile(r"missing ranks: \{([\d, ]+)\}|Culprit rank (\d+)")
_RANK = re.compile(r"\[rank ?(\d+)\]", re.IGNORECASE)


def so_far(text: str, line: int | None) -> str:
    """The first error in the text, or else what kind of lines it holds."""
    said = []
    if TIMED_OUT.search(text):
        said.append("a timeout")
    elif (error := _EXCEPTION.search(text)) and error[2] != "ChildFailedError":
        said.append(f"`{error[2]}`" + (f" on rank {error[1]}" if error[1] else ""))
    if said and _names(text, line):
        said.append("the line")
    if root := _ROOT_CAUSE.search(text):
        said.append(f"torchrun blames rank {root[1]} (exit {root[2]})")
    if said:
        return ", ".join(said)
    # A step or two were under way at the cue.
    if len(steps := re.findall(r"^step .*", text, re.MULTILINE)) > 4:
        return "`loss nan`" if "nan" in steps[-1] else "more steps"
    return "its heartbeat" if "monitor:" in text else "nothing"


def at_timeout(text: str, line: int | None) -> str | None:
    """Which ranks report PyTorch's timeout, and whether the output then has the fault's line."""
    reports = [row for row in text.splitlines() if TIMED_OUT.search(row)]
    if not reports:
        return None
    ranks = sorted({found[1] for row in reports if (found := _RANK.search(row))})
    who = f"rank{'s' * (len(ranks) > 1)} {', '.join(ranks)}" if ranks else "a rank"
    return f"{who} timed out" + ("; has the line" if _names(text, line) else "")


def by_analyser(text: str, line: int | None) -> str:
    """Which ranks `torchfrtrace` blames, and whether it prints the fault's line."""
    if "Traceback (most recent call last)" in text:
        return "crashes"
    blamed = {
        int(n) for found in _ANALYSED.findall(text) for n in re.findall(r"\d+", " ".join(found))
    }
    who = f"rank{'s' * (len(blamed) > 1)} {', '.join(map(str, sorted(blamed)))}"
    return f"blames {who if blamed else 'no rank'}" + "; has the line" * _names(text, line)


def _names(text: str, line: int | None) -> bool:
    return bool(line and re.search(rf'train\.py(", line |:){line}\b', text))
