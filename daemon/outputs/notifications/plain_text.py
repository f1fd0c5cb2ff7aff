"""Text from a job, made so that no chat or mail program acts on it.

How much must change depends on the service, which only the sender knows. So a message is written
with the job's text between two marks, and the sender renders it.
"""

import re

from gpuwhy.text import printable

_QUOTED = re.compile("\x0e([^\x0f]*)\x0f")  # ASCII's shift out and in, which are not printable
_AT = "\N{FULLWIDTH COMMERCIAL AT}"
_ANGLE = "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}"
# Apprise escapes what it can, but chats find markup in what it takes for plain text.
_LOOK_ALIKES = str.maketrans(
    {
        "@": _AT,
        "<": _ANGLE,
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "*": "\N{ASTERISK OPERATOR}",
        "~": "\N{TILDE OPERATOR}",
        "|": "\N{BROKEN BAR}",
        "#": "\N{FULLWIDTH NUMBER SIGN}",
        "`": "'",
    }
)
_ENTITY = re.compile(r"&(?=\w+;)")
_EMPHASIS = re.compile(r"(?<![^\W_])_")  # even alone: the next piece of text could close it
_MENTION = re.compile(r"(?<!\w)@(?=\w)")
_BRACKETED_MENTION = re.compile(r"<(?=[!@#])")
_SCHEME = re.compile(r":(?=//)|(?<=mailto):|(?<=\btel):", re.I)
_ENDINGS = "com|net|org|edu|gov|info|biz|xyz|app|dev|top|site|online|link|click|shop|cloud"
# The dot of a host name. Two letters are a country's, unless they end a source file's name.
_HOST = re.compile(
    rf"(?<=\bwww)\.|(?<=\w)\.(?=(?:{_ENDINGS}|(?!py|so|cu|cc|pt|sh)[a-z]{{2}})\b|[a-z]+/)", re.I
)


def quoted(text: str, limit: int = 400) -> str:
    """One line of a job's text, marked for `rendered`."""
    return f"\x0e{printable(text, limit)}\x0f"


def rendered(text: str, markup: bool) -> str:
    """What is to be sent. `markup`: the service may take `*` or `__` for formatting.

    Links and mentions are broken for every service: phones and mail programs find links in plain
    text, and a webhook may pass it on to a chat.
    """
    return _QUOTED.sub(lambda match: _harmless(match[1], markup), text)


def _harmless(text: str, markup: bool) -> str:
    if markup:
        text = text.translate(_LOOK_ALIKES).replace("](", "] (")
        text = _EMPHASIS.sub("\N{FULLWIDTH LOW LINE}", _ENTITY.sub("& ", text))
    text = _MENTION.sub(_AT, _BRACKETED_MENTION.sub(_ANGLE, text))
    return _HOST.sub("[.]", _SCHEME.sub("[:]", text))
