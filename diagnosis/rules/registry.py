"""Finds each finding's rule: the function in these packages that is named for its code.

A rule only reads the `View` that it is given, and its keywords are its thresholds. One about broken
hardware gives signs, and those of one fault become one finding. One that needs a profile of a slow
job yields a request for it.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from gpuwhy.diagnosis.catalogue import FINDINGS, findings_with
from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.faults import Sign
from gpuwhy.model.findings import Finding
from gpuwhy.model.stacks import StackRequest

Rule = Callable[..., Iterable[Finding | Sign | StackRequest]]
Check = Callable[[View, Finding], bool]

STILL_HOLDS: dict[str, Check] = {}  # by code; complete once `rules` has been called


def still_holds(*codes: str) -> Callable[[Check], Check]:
    """Marks the check of whether a finding from before the agent's restart is still true.

    A rule needs one if it cannot raise its finding again without the history that was lost.
    """

    def register(check: Check) -> Check:
        STILL_HOLDS.update(dict.fromkeys(codes, check))
        return check

    return register


@cache
def rules() -> Mapping[str, Rule]:
    """Every rule of the agent by its code, in the catalogue's order."""
    package = importlib.import_module(__package__)
    found = {
        name: value
        for module in pkgutil.walk_packages(package.__path__, f"{__package__}.")
        for name, value in vars(importlib.import_module(module.name)).items()
        if name in FINDINGS and callable(value)
    }
    return {code: found[code] for code in FINDINGS if code not in findings_with("of_the_hub")}
