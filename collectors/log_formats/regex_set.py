"""Tells which of many regexes is the first to match a text, without trying each."""

import re
from collections.abc import Sequence
from functools import cache

_compiled = cache(re.compile)


class RegexSet:
    """RE2 rules out most of them in one pass, and Python's `re` decides on the rest."""

    def __init__(self, regexes: Sequence[str]) -> None:
        import re2  # most agents never need it

        options = re2.Options()
        options.log_errors = False
        self._regexes, self._set = regexes, re2.Set.SearchSet(options)
        self._in_set: list[int] = []
        self._left_out: list[int] = []  # RE2 has no look-arounds and no back-references
        for index, regex in enumerate(regexes):
            try:
                self._set.Add(regex)
                self._in_set.append(index)
            except re2.error:
                self._left_out.append(index)
        self._set.Compile()

    def first_match(self, text: str) -> int | None:
        """The index of that regex."""
        possible: Sequence[int] = range(len(self._regexes))
        if text.isascii() and text.isprintable():  # on other text the two differ, as in `\w`
            found = [self._in_set[at] for at in self._set.Match(text) or ()]
            possible = sorted(found + self._left_out)
        return next((at for at in possible if _compiled(self._regexes[at]).search(text)), None)
