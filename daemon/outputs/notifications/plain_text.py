"""Text from a job, made so that no chat or mail program acts on it."""

import re

from gpuwhy.text import printable

# Apprise escapes what it can, but chats find mentions, links and markup in plain text too.
_LOOK_ALIKES = str.maketrans(
    {
        "@": "\N{FULLWIDTH COMMERCIAL AT}",
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "*": "\N{ASTERISK OPERATOR}",
        "~": "\N{TILDE OPERATOR}",
        "|": "\N{BROKEN BAR}",
        "#": "\N{FULLWIDTH NUMBER SIGN}",
        "`": "'",
    }
)
_ENTITY = re.compile(r"&(?=\w+;)")
_EMPHASIS = re.compile(r"(?<![^\W_])_(?=.*_(?![^\W_]))")
_SCHEME = re.compile(r":(?=//)|(?<=mailto):|(?<=\btel):", re.I)
_ENDINGS = "com|net|org|edu|gov|info|biz|xyz|app|dev|top|site|online|link|click|shop|cloud"
# The dot of a host name. Two letters are a country's, unless they end a source file's name.
_HOST = re.compile(
    rf"(?<=\bwww)\.|(?<=\w)\.(?=(?:{_ENDINGS}|(?!py|so|cu|cc|pt|sh)[a-z]{{2}})\b|[a-z]+/)", re.I
)


def plain(text: str, limit: int = 400) -> str:
    """One line that mentions nobody, links nowhere and has no markup."""
    text = printable(text, limit).translate(_LOOK_ALIKES).replace("](", "] (")
    text = _EMPHASIS.sub("\N{FULLWIDTH LOW LINE}", _ENTITY.sub("& ", text))
    return _HOST.sub("[.]", _SCHEME.sub("[:]", text))
