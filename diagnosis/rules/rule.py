"""The shape of a rule file: it ends in its `RULES` and their `CAUSES`, by code."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass

from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.faults import Sign
from gpuwhy.model.findings import Blame, Finding, Severity

# Symptoms that several causes hide.
SLOWNESS = ("straggler", "communication_bound", "input_starved", "clocks_limited", "job_slowdown")
WAITING = (
    "straggler",
    "input_starved",
    "job_idle",
    "nvlink_unused",
    "communication_bound",
    "job_slowdown",
    "job_stuck",
)
HANGS = ("collective_hang", "job_stuck")  # findings' codes
RANKS_LEAVING = ("rank_exited", "rank_left")  # a hang's causes, as its job is being ended

# Steps that several remedies share.
GET_STACK = "See where the rank stands with `sudo gpuwhy stacks`"
RESET = "run `sudo gpuwhy release`, then `sudo nvidia-smi -r -i GPU`"
BUG_REPORT = "keep the output of `sudo nvidia-bug-report.sh` for the vendor"
LASTS = "Lasts until a reset, a reboot or `gpuwhy clear`."


@dataclass(frozen=True)
class Rule:
    """One finding code. Its docs and its alert are generated from this."""

    # Named for the code; its keywords are the thresholds. A rule about broken hardware gives
    # signs, and those of one fault become one finding.
    judge: Callable[..., Iterable[Finding | Sign]]
    _: KW_ONLY
    order: int  # in lists, among findings of one severity
    title: str
    severities: tuple[Severity, ...]  # that it can have, the usual one first
    raised_when: str
    quiet_when: str
    causes: tuple[str, ...]
    hides: tuple[str, ...] = ()  # its symptoms in the same job, unless they are more severe
    from_events: bool = False  # its rule says when it ends, so it does not linger
    standing: bool = False  # a risk or a stuck state of the node, not time that a job is losing
    # Whether a finding from before a restart still holds, where `judge` would need that past.
    still_holds: Callable[[View, Finding], bool] | None = None


@dataclass(frozen=True)
class Cause:
    """Why a finding happens and what to do. Written for a tired person on call."""

    blame: Blame
    explanation: str
    remedy: str
    risk: bool = False  # it has done no harm yet, so it hides no symptom
