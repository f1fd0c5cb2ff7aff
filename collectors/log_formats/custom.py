"""The operator's own patterns. RE2 runs them, so none can take more than linear time."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gpuwhy.collectors.log_formats.prefixes import without_colours
from gpuwhy.collectors.log_formats.progress import Count, Loss, ProgressLine
from gpuwhy.collectors.log_formats.rules import Message, Rule, one
from gpuwhy.model.events import Event, UserPattern

MIN_CONTAINS = 4
MAX_PATTERN_LENGTH = 1000
MAX_RANGE = 4096
MAX_STEP = 10**15
GROUPS = ("missing_ranks", "rank")
PROGRESS_GROUPS = ("step", "total", "loss")

_RANK_OR_RANGE = re.compile(r"(?<!\d)(\d{1,7})(?:-(\d{1,7}))?(?!\d)", re.ASCII)


def check_pattern(pattern: UserPattern) -> None:
    """Raise ValueError, with the reason, if `pattern` cannot be used."""
    if len(pattern.contains.strip()) < MIN_CONTAINS:
        raise ValueError(f"`contains` needs at least {MIN_CONTAINS} characters of the message")
    if not pattern.contains.isprintable():
        raise ValueError("`contains` must be printable text from one line")
    if max(len(pattern.contains), len(pattern.regex or "")) > MAX_PATTERN_LENGTH:
        raise ValueError(f"`contains` and `regex` may each hold {MAX_PATTERN_LENGTH} characters")
    captured = [] if pattern.regex is None else list(map(_text, _compile(pattern.regex).groupindex))
    *others, last = known = PROGRESS_GROUPS if pattern.kind == "progress" else GROUPS
    for name in captured:
        if name not in known:
            read = f"{', '.join(others)} and {last}"
            raise ValueError(f"`regex` captures {name!r}; only {read} are read")
    if pattern.kind == "progress" and not {"step", "loss"}.intersection(captured):
        raise ValueError("a progress pattern needs a `regex` that captures step or loss")


def read_custom_progress(pattern: UserPattern, text: str) -> ProgressLine | None:
    match = _compile(pattern.regex).search(without_colours(text).rstrip("\r\n").encode())
    if match is None:
        return None
    groups = {_text(name): _number(value) for name, value in match.groupdict().items()}
    step, total, loss = map(groups.get, PROGRESS_GROUPS)
    count = None
    if step is not None and 0 <= step < MAX_STEP:
        known_total = int(total) if total and 0 < total < MAX_STEP else None
        count = Count(f"pattern {pattern.name}", int(step), known_total, "training")
    return ProgressLine(count, None if loss is None else Loss("", loss))


def rule_for(pattern: UserPattern) -> Rule:
    regex = None if pattern.regex is None else _compile(pattern.regex)

    def read(message: Message) -> Iterator[Event]:
        groups: dict[str, bytes | None] = {}
        if regex is not None:
            match = regex.search(message.line.text.encode(errors="replace"))
            if match is None:
                return
            groups = {_text(name): value for name, value in match.groupdict().items()}
        incidents = message.context.incidents
        yield message.event(
            "stall" if pattern.kind == "stall" else "error",
            "custom",
            "custom",
            incident=incidents.new(),
            detail=pattern.name,
            missing_ranks=_ranks(groups.get("missing_ranks")),
            reporting_ranks=_ranks(groups.get("rank"))[:1] or one(message.rank),
        )

    return Rule((pattern.contains,), re.compile(re.escape(pattern.contains)), read, trouble=False)


@lru_cache(maxsize=256)
def _compile(regex: str) -> Any:
    import re2  # 1.5 MiB that most nodes never need

    options = re2.Options()
    options.log_errors = False
    options.max_mem = 1 << 20
    try:
        compiled = re2.compile(regex.encode(), options)
    except UnicodeError:
        raise ValueError("`regex` is not valid Unicode") from None
    except re2.error as error:
        raise ValueError(
            f"`regex` is not valid: {_text(error.args[0])!r} "
            "(the syntax is RE2's, without look-around or back-references)"
        ) from None
    return compiled


def _text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _number(captured: bytes | None) -> float | None:
    try:
        return float((captured or b"").replace(b",", b""))
    except ValueError:
        return None


def _ranks(captured: bytes | None) -> tuple[int, ...]:
    ranks: set[int] = set()
    for first, last in _RANK_OR_RANGE.findall(_text(captured or "")):
        ranks.update(range(int(first), int(last or first) + 1)[: max(1, MAX_RANGE - len(ranks))])
    return tuple(sorted(ranks))
