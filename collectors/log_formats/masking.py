"""Makes a log's own words fit to show: short, printable, and without what looks like a secret."""

import re

from gpuwhy.text import printable

MAX_MESSAGE = 200
_READ = 1000  # well past what is shown, so that a secret is never cut before it is recognised

_NAME = (
    r"(?:token(?!iz|s\b)|secret|passw(?:or)?d|pwd|passphrase|credential|signature|authorization"
    r"|[_-]key|api ?key)"
)
# The group is what stays.
_SECRETS = re.compile(
    "|".join(
        (
            r"((?i:bearer|basic) )[\w.~+/=-]{8,}",
            rf"""((?i:{_NAME})[\w-]{{0,20}}["']? ?[:=] ?(?:(?i:bearer|basic|token) )?)"""
            r"""(?:"[^"]*"?|'[^']*'?|[^\s,&)}]+)""",
            rf"""(--[\w-]{{0,40}}(?i:{_NAME}|key)(?:['"], | ))\S+""",
            r"""((?i:password|token|secret|api key) (?:is )?)"""
            r"""(?:"[^"]+"|'[^']+'|(?=[^\s\d]*\d)\S{6,})""",
            r"(://)[^\s/@]+(?=@)",
            r"""(\?)\w{1,40}=[^\s"']+""",
            r"()\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|ASIA|AIza|eyJ)[\w.-]{8,}",
            r"()(?<![A-Za-z0-9+])(?=[A-Za-z+]*\d)(?=[0-9+]*[A-Za-z])[A-Za-z0-9+]{24,}",
        )
    ),
    re.ASCII,
)


def masked(text: str, limit: int = MAX_MESSAGE) -> str:
    text = " ".join(text[:_READ].split())
    return printable(_SECRETS.sub(lambda match: f"{match[match.lastindex or 0]}***", text), limit)
