"""Reads one clean line: which rules it meets, and whether it is trouble or ordinary output."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from operator import itemgetter

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from gpuwhy.collectors.log_formats import (
    crashes,
    exits,
    faults,
    horovod,
    kernel,
    kernel_host,
    nccl,
    patterns,
    runtimes,
    schedulers,
    startup,
    timeouts,
    torchrun,
    tracebacks,
)
from gpuwhy.collectors.log_formats.custom import rule_for
from gpuwhy.collectors.log_formats.framing import CRI_PIECE_ANCHORS
from gpuwhy.collectors.log_formats.prefixes import (
    Line,
    retagged_lines,
    without_colours,
    without_mpi_tags,
)
from gpuwhy.collectors.log_formats.rules import MAX_PREFIX, Context, Message, Rule
from gpuwhy.model.events import Event, UserPattern

MAX_MESSAGES_PER_LINE = 64
# Past this many anchors the search loses its SIMD prefilter and takes ten times as long.
MAX_ANCHORS = 64
DENSE_ANCHORS = 32

_FORMATS = (horovod, timeouts, startup, faults, nccl, torchrun, kernel, patterns)
_FAILURE_FORMATS = (tracebacks, crashes, exits, runtimes, schedulers, kernel_host)


class Search:
    """Finds the anchors of many rules in one pass."""

    def __init__(self, rules: Sequence[Rule], extra: Sequence[str] = ()) -> None:
        """With no rules it only tells where lines match, which can be done far faster."""
        self.anchors = list(dict.fromkeys([*(a for rule in rules for a in rule.anchors), *extra]))
        self._rules = [[rule for rule in rules if one in rule.anchors] for one in self.anchors]
        self.find = BytesAhoCorasick(
            [anchor.encode() for anchor in self.anchors],
            matchkind=MatchKind.Standard if rules else MatchKind.LeftmostLongest,
            implementation=Implementation.ContiguousNFA,
        ).find_matches_as_indexes

    def rules(self, text: bytes) -> Sequence[Rule]:
        found = self.find(text, overlapping=True)
        if len(found) == 1:
            return self._rules[found[0][0]]
        anchors = sorted(set(map(itemgetter(0), found)))
        return list(dict.fromkeys(rule for index in anchors for rule in self._rules[index]))


_RULES = [rule for module in (*_FORMATS, *_FAILURE_FORMATS) for rule in module.rules]
BUILT_IN = Search(_RULES, CRI_PIECE_ANCHORS)  # for single lines
_LEADING = Search([rule for rule in _RULES if not rule.follows], CRI_PIECE_ANCHORS).anchors
_ANCHORS = [one for one in _LEADING if not any(other in one for other in set(_LEADING) - {one})]
# For whole blocks, where several fast passes beat one slow one.
PASSES = [
    Search((), _ANCHORS[at : at + MAX_ANCHORS]) for at in range(0, len(_ANCHORS), MAX_ANCHORS)
]


def built_in_anchors(lines: bytes) -> list[int]:
    """Where `lines` may hold a message. A flood of near misses is dismissed as a whole."""
    found = [match for search in PASSES for match in search.find(lines)]
    if len(found) >= DENSE_ANCHORS:
        text = without_mpi_tags(without_colours(lines.decode(errors="replace"))).replace("\r", "\n")
        # Unwrapping such lines could still bring the halves of a message together.
        wrapped = any(mark in text for mark in ('":', *CRI_PIECE_ANCHORS))
        if not wrapped and not any(
            rule.regex.search(text) for rule in BUILT_IN.rules(text.encode())
        ):
            found = []
    rejoined = [start for start, text in retagged_lines(lines) if BUILT_IN.find(text.encode())]
    return [start for _, start, _ in found] + rejoined


@lru_cache(maxsize=4)
def custom_rules(own: tuple[UserPattern, ...]) -> tuple[Search, list[Rule]]:
    rules = [rule_for(pattern) for pattern in own]
    # In a JSON record, quotes and the like are escaped: there, the longest plain run must do.
    return Search((), [_longest_plain_run(pattern.contains) for pattern in own]), rules


def _longest_plain_run(text: str) -> str:
    plain = "".join(c if c.isascii() and c not in '"\\<>&' else "\n" for c in text)
    longest = max(plain.split("\n"), key=len)
    return longest if len(longest) >= 3 else text


def read_line(context: Context, line: Line, custom: Sequence[Rule]) -> tuple[list[Event], bool]:
    """The events in `line`, and whether it is a stall, a fault or part of one."""
    if event := horovod.read_row(context, line) or nccl.read_last_error(context, line):
        return [event], True
    text = line.text
    matches = [
        (match.start(), -match.end(), index, match, rule)
        for index, rule in enumerate(BUILT_IN.rules(text.encode(errors="replace")))
        for match in islice(rule.regex.finditer(text), MAX_MESSAGES_PER_LINE)
    ]
    events: list[Event] = []
    trouble, read_to, prefix_start = False, 0, 0
    for start, _, _, match, rule in sorted(matches):
        if start < read_to:
            continue  # quoted inside the previous message
        prefix = text[max(prefix_start, start - MAX_PREFIX) : start]
        found = list(rule.read(Message(context, line, match, prefix)))
        events += found
        trouble |= rule.trouble
        read_to = match.end()
        if found:
            prefix_start = read_to
    for rule in custom:
        if own := rule.regex.search(text):
            prefix = text[max(0, own.start() - MAX_PREFIX) : own.start()]
            found = list(rule.read(Message(context, line, own, prefix)))
            events += found
            trouble |= bool(found)
    raised = tracebacks.read_exception(context, line, events)
    if raised := raised or crashes.read_what(context, line, events):
        return [*events, raised], True
    return events, trouble
