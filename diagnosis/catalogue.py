"""Every finding and cause, gathered from the files in `rules/`."""

import importlib
import pkgutil
import re
from collections.abc import Sequence

from gpuwhy.diagnosis import rules
from gpuwhy.diagnosis.rules.rule import Cause, Rule
from gpuwhy.model.faults import UNCLEARABLE
from gpuwhy.model.findings import Finding

_WORD = re.compile(r"\w[\w.-]*", re.ASCII)  # that a shell leaves as it is
_FILES = [
    vars(importlib.import_module(module.name))
    for module in pkgutil.iter_modules(rules.__path__, f"{rules.__name__}.")
]
_RULES: list[Rule] = [rule for file in _FILES for rule in file.get("RULES", ())]

FINDINGS = {rule.judge.__name__: rule for rule in sorted(_RULES, key=lambda rule: rule.order)}
CAUSES: dict[str, Cause] = {
    code: cause for file in _FILES for code, cause in file.get("CAUSES", {}).items()
}


def filled_remedy(cause: str, gpus: str, job: str, pids: Sequence[int], watts: str) -> str:
    """The cause's remedy with what is known in its commands. `job` brings its own space."""
    text = CAUSES[cause].remedy.replace("gpuwhy stacks`", f"gpuwhy stacks{job}`")
    if pids:
        text = text.replace("--pid PID", f"--pid {pids[0]}")
        text = text.replace(" PID`", f" {' '.join(map(str, pids))}`")
    else:
        text = text.replace(" PID`", "` with the PID that `gpuwhy doctor` shows")
    return text.replace("-i GPU", f"-i {gpus or 'GPU'}").replace("WATTS", watts or "WATTS")


def remedy(finding: Finding) -> str:
    """What to do, with the finding's own GPU, job and process in the commands."""
    job = f" {finding.job_id}" if _WORD.fullmatch(finding.job_id) else ""
    gpus, watts = ",".join(map(str, finding.gpus)), f"{finding.watts:.0f}" if finding.watts else ""
    text = filled_remedy(finding.cause, gpus, job, finding.pids, watts)
    # One that came from a log alone has no start, and is open nowhere.
    if finding.since and any(sign.lasts and sign.name not in UNCLEARABLE for sign in finding.signs):
        text += (
            " If this finding is still there after the repair, run `sudo gpuwhy clear "
            f"{finding.id}`."
        )
    return f"{finding.advice} {text}".strip()
