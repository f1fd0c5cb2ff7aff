"""Every finding and cause, gathered from the files in `rules/`."""

import importlib
import pkgutil

from gpuwhy.diagnosis import rules
from gpuwhy.diagnosis.rules.rule import Cause, Rule
from gpuwhy.model.faults import UNCLEARABLE
from gpuwhy.model.findings import Finding

_FILES = [
    vars(importlib.import_module(module.name))
    for module in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}.")
]
_RULES: list[Rule] = [rule for file in _FILES for rule in file.get("RULES", ())]

FINDINGS = {rule.judge.__name__: rule for rule in sorted(_RULES, key=lambda rule: rule.order)}
CAUSES: dict[str, Cause] = {
    code: cause for file in _FILES for code, cause in file.get("CAUSES", {}).items()
}


def remedy(finding: Finding) -> str:
    """What to do, with the finding's own GPU and process in the commands."""
    text = CAUSES[finding.cause].remedy
    if finding.gpus:
        text = text.replace("-i GPU", "-i " + ",".join(map(str, finding.gpus)))
    if finding.pids:
        text = text.replace("--pid PID", f"--pid {finding.pids[0]}")
        for command in ("kill", "kill -CONT"):
            text = text.replace(f"{command} PID", " ".join([command, *map(str, finding.pids)]))
    # One that came from a log alone has no start, and is open nowhere.
    if finding.since and any(sign.lasts and sign.name not in UNCLEARABLE for sign in finding.signs):
        text += f" If this finding outlasts the repair, run `sudo gpuwhy clear {finding.id}`."
    return f"{finding.advice} {text}".strip()
