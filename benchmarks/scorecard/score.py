"""Judges what was seen, and writes it as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from benchmarks.scorecard import own_output
from benchmarks.scorecard.cases import CASES, Case

FAULTS = ("Fault", "Seen as", "Rank", "Line", "Seconds")
FAULTS += ("Its output by then", "At the timeout", "Flight Recorder's analyser")


@dataclass
class Observation:
    """One play of a case. Times count from the cue; `printed` ones are places in the output."""

    case: str
    gpu: str
    window: float
    timeout: float
    line: int | None
    sightings: list[dict] = field(default_factory=list)  # each change of each finding
    watched: float = 0
    output: str = ""
    printed_before: int = 0
    printed_by_then: int = 0
    ended: bool = False
    dumped_after: float | None = None  # when the last rank's Flight Recorder had been dumped
    among: int = 1  # jobs that played on the GPU at once
    analysis: str = ""  # what PyTorch's analyser printed of those dumps

    def note(self, after: float, findings: list[dict], printed: int) -> None:
        known = [_gist(one) for one in self.sightings]
        self.sightings += [
            {**one, "after": after, "printed": printed}
            for one in findings
            if _gist(one) not in known
        ]


def _gist(finding: dict) -> tuple:
    return tuple(finding[key] for key in ("id", "code", "severity", "ranks", "location"))


def _right_rank(case: Case, finding: dict) -> bool:
    return not case.ranks or finding["ranks"] == list(case.ranks)


def _right_line(case: Case, seen: Observation, finding: dict) -> bool:
    place = finding["location"] or {"file": "", "line": None}
    return seen.line is None or (Path(place["file"]).name, place["line"]) == (
        case.script,
        seen.line,
    )


def _expected(case: Case, seen: Observation) -> list[dict]:
    return [one for one in seen.sightings if one["code"] in case.codes and one["after"] >= 0]


def answer(case: Case, seen: Observation) -> dict | None:
    """The first finding with the right code, rank and line."""
    right = (one for one in _expected(case, seen) if _right_rank(case, one))
    return next((one for one in right if _right_line(case, seen, one)), None)


def untrue(case: Case, seen: Observation) -> list[str]:
    """Findings that should not have been raised, or that named another rank, at any time."""
    expected, wrong = _expected(case, seen), set()
    for one in seen.sightings:
        if one in expected:
            if one["ranks"] and not _right_rank(case, one):
                wrong.add(f"`{one['code']}` on rank {', '.join(map(str, one['ranks']))}")
        elif one["severity"] == "critical" or one["code"] not in case.true_warnings:
            wrong.add(f"`{one['code']}`" + (" before the cue" if one["after"] < 0 else ""))
    return sorted(wrong)


def holds(seen: Observation) -> bool:
    case = CASES[seen.case]
    return not untrue(case, seen) and (not case.codes or answer(case, seen) is not None)


def fault_row(case: Case, seen: Observation) -> tuple[str, ...]:
    expected = _expected(case, seen)
    # Short of the whole answer, the nearest that it came.
    ranked = [one for one in expected if _right_rank(case, one)]
    best = answer(case, seen) or next(iter(ranked or expected), None)
    also = "".join(f"; **also {wrong}**" for wrong in untrue(case, seen))
    then = best["printed"] if best else seen.printed_by_then
    own = own_output.so_far(seen.output[seen.printed_before : then], seen.line)
    late = own_output.at_timeout(seen.output[seen.printed_before :], seen.line)
    late = f"{seen.timeout:g} s: {late}" if late else "has ended" if seen.ended else "no timeout"
    said = own_output.by_analyser(seen.analysis, seen.line)
    theirs = (
        own,
        late,
        "no dump" if seen.dumped_after is None else f"{seen.dumped_after:.0f} s: {said}",
    )
    if best is None:
        return case.story, f"**missed**{also}", "", "", f"over {seen.watched:.0f}", *theirs
    rank = _verdict(bool(case.ranks), _right_rank(case, best), best["ranks"])
    line = _verdict(seen.line is not None, _right_line(case, seen, best), best["location"])
    return case.story, f"`{best['code']}`{also}", rank, line, f"{best['after']:.0f}", *theirs


def _verdict(exists: bool, right: bool, named: object) -> str:
    if not exists:
        return "n/a"
    return "right" if right else "**wrong**" if named else "**none**"


def healthy_row(case: Case, seen: Observation) -> tuple[str, ...]:
    if wrong := untrue(case, seen):
        return case.story, f"**false alarm:** {', '.join(wrong)}"
    told = sorted({f"`{one['code']}`" for one in seen.sightings})
    return case.story, f"a true warning, {', '.join(told)}" if told else "nothing"


def scorecard(observations: Sequence[Observation]) -> str:
    """Markdown: the faults and the healthy jobs of each setting, then the totals."""
    order = list(CASES)

    def setting(seen: Observation) -> tuple:
        return not CASES[seen.case].codes, -seen.window, seen.gpu

    blocks = []
    in_order = sorted(observations, key=lambda seen: (setting(seen), order.index(seen.case)))
    for (healthy, window, gpu), group in groupby(in_order, setting):
        title = f"{gpu}, `diagnosis.window` at {-window:g} s:"
        row, head = (healthy_row, ("Healthy job", "Raised")) if healthy else (fault_row, FAULTS)
        blocks.append(title)
        blocks.append(_table(head, *(row(CASES[seen.case], seen) for seen in group)))
    return "\n\n".join([*blocks, " ".join(_totals(observations))]) + "\n"


def _totals(observations: Sequence[Observation]) -> Iterator[str]:
    if faults := [seen for seen in observations if CASES[seen.case].codes]:
        found = sum(bool(_expected(CASES[seen.case], seen)) for seen in faults)
        yield f"Faults seen: {found} of {len(faults)}; wholly right: {sum(map(holds, faults))}."
    if healthy := [seen for seen in observations if not CASES[seen.case].codes]:
        yield f"Healthy jobs with no false alarm: {sum(map(holds, healthy))} of {len(healthy)}."
    if (most := max((seen.among for seen in observations), default=1)) > 1:
        yield f"Up to {most} jobs played at once."


def _table(head: Sequence[str], *rows: Sequence[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
