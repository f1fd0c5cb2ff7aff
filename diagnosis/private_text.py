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
# A resource's own phrase can name a file, a host or a program.
_PHRASES = {
    "rank_working": "is working",
    "endless_loop": "is busy in a loop",
    "rank_stopped": "is stopped",
    "rank_at_prompt": "is stopped in a debugger or at a prompt",
    "rank_sleeping": "sleeps or retries",
    "rank_left": "has left its loop and is exiting",
    "stuck_kernel": "waits for a GPU kernel that does not return",
    "blocked_in_loader": "waits for its data loader",
    "blocked_on_lock": "is blocked on a lock or a queue",
    "blocked_on_file": "is blocked on a file",
    "blocked_on_socket": "is blocked on a socket",
    "blocked_on_process": "waits for a subprocess or a pipe",
}


def public_phrase(cause: str) -> str:
    return _PHRASES.get(cause, "makes no progress")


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
