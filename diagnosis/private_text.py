"""Keeps an exception's message out of a finding's summary and evidence.

The message can hold a person's data or a password, and no mask finds them all. So a rule marks it,
wherever in a sentence it goes, and the tracker then sets it apart. An output that knows nothing of
this shows the finding without it.
"""

import re
from dataclasses import replace

from gpuwhy.model.findings import Finding, PrivateText
from gpuwhy.text import printable

# ASCII's start and end of text, which `printable` lets no message hold.
_MARKED = re.compile("\x02([^\x02\x03]*)\x03")


def marked(message: str) -> str:
    """`: message`, to follow the name of what was raised. Empty without one."""
    return f"\x02: {printable(message)}\x03" if message else ""


def unmarked(text: str) -> str:
    """With the messages in it."""
    return _MARKED.sub(r"\1", text)


def set_apart(finding: Finding) -> Finding:
    lines = finding.summary, *finding.evidence
    if not any(map(_MARKED.search, lines)):
        return finding
    summary, *evidence = (_MARKED.sub("", line) for line in lines)
    private = PrivateText(unmarked(finding.summary), tuple(map(unmarked, finding.evidence)))
    return replace(finding, summary=summary, evidence=tuple(evidence), private=private)
