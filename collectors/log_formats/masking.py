"""Makes a log's own words fit to show: short, printable, and without an obvious secret.

The mask is only a courtesy to an owner who pastes a report. It is small, so that it never hides a
cause. What keeps these words from other people is `diagnosis/private_text.py`.
"""

import re

from gpuwhy.text import printable

MAX_MESSAGE = 200
_READ = 1000  # well past what is shown, so that a secret is never cut before it is recognised

_NAME = (
    r"(?:_TOKEN|(?i:password|passwd|secret|signature|(?:api|access)[_-]?key"
    r"|(?:\b|access_|auth_|hf_)token))"
)
# The group is what stays.
_SECRETS = re.compile(
    "|".join(
        (
            r"(Bearer )[\w.~+/=-]{6,}",
            rf"""({_NAME}=)(?!None|True|False)(?:"[^"]*"?|'[^']*'?|[^\s,&)}}]+)""",
            rf"""({_NAME}["']: ?)(?:"[^"]*"?|'[^']*'?)""",
            r"(://[^\s/:@]*:)\S+(?=@)",
            r"()\b(?:hf_|sk-|gh[pousr]_|glpat-|xox[a-z]-|AKIA)(?=[\w-]*[A-Z])[\w-]{8,}",
        )
    ),
    re.ASCII,
)


def masked(text: str, limit: int = MAX_MESSAGE) -> str:
    text = " ".join(text[:_READ].split())
    return printable(_SECRETS.sub(lambda match: f"{match[match.lastindex or 0]}***", text), limit)
