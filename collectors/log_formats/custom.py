"""The operator's own patterns. RE2 runs them, so none can take more than linear time."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gpuwhy.collectors.log_formats.rules import Message, Rule, one
from gpuwhy.model.events import Event, UserPattern

MIN_CONTAINS = 4
MAX_PATTERN_LENGTH = 1000
MAX_RANGE = 4096
GROUPS = ("missing_ranks", "rank")

_RANK_OR_RANGE = re.compile(r"(?<!\d)(\d{1,7})(?:-(\d{1,7}))?(?!\d)", re.ASCII)


def check_pattern(pattern: UserPattern) -> None:
    """Raise ValueError, with the reason, if `pattern` cannot be used."""
    if len(pattern.contains.strip()) < MIN_CONTAINS:
        raise ValueError(f"`contains` needs at least {MIN_CONTAINS} characters of the message")
    if not pattern.contains.isprintable():
        raise ValueError("`contains` must be printable text from one line")
    if max(len(pattern.contains), len(pattern.regex or "")) > MAX_PATTERN_LENGTH:
        raise ValueError(f"`contains` and `regex` may each hold {MAX_PATTERN_LENGTH} characters")
    if pattern.regex is not None:
        _compile(pattern.regex)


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
            pattern.kind,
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
    for name in map(_text, compiled.groupindex):
        if name not in GROUPS:
            raise ValueError(f"`regex` captures {name!r}; only missing_ranks and rank are read")
    return compiled


def _text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _ranks(captured: bytes | None) -> tuple[int, ...]:
    ranks: set[int] = set()
    for first, last in _RANK_OR_RANGE.findall(_text(captured or "")):
        ranks.update(range(int(first), int(last or first) + 1)[: max(1, MAX_RANGE - len(ranks))])
    return tuple(sorted(ranks))
