"""Every finding and cause, with its texts and traits, read from `rules/*/findings.yaml`."""

import pkgutil
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal

import msgspec
import yaml
from msgspec.structs import replace

from gpuwhy.model.faults import UNCLEARABLE
from gpuwhy.model.findings import Blame, Finding, Severity
from gpuwhy.model.outcome import Retry

SUBJECTS = ("waits", "failures", "performance", "hardware", "host")
_WORD = re.compile(r"\w[\w.-]*", re.ASCII)  # that a shell leaves as it is
_RETRY: dict[Blame, Retry] = {
    "job": "no",
    "node": "elsewhere",
    "network": "elsewhere",
    "storage": "no",
    "scheduler": "same",
    "unknown": "same",
}

# Code that treats several findings alike asks for a trait, and keeps no list of their codes.
FindingTrait = Literal[
    "hang",  # the job has stopped, and no log says so
    "collective_wait",  # ranks wait in a collective
    "job_wide",  # one node's trouble can raise it on the job's other nodes, so the hub picks one
    "of_the_hub",  # no agent raises it
    "stops_steps",  # the job takes no steps, so its last step time is out of date
    "death",  # it may report a job's death, which a GPU's fault can then explain
    "can_end_job",  # a job's report may give it as the reason why the job ended
    "bad_end",  # a later GPU fault in the same job takes over its notification
    "breaks_gpu",  # when critical, no job on the GPU survives it
    "slowness",  # a symptom of a slow GPU
    "wait_symptom",  # a symptom of ranks that wait for a stuck or dead one
    "slows_node",  # it shows which node holds a slow job back
    "steady_cost",  # unlike heat, it costs from its first moment all that it ever will
]
CauseTrait = Literal[
    "from_stack",  # read from a process's stack
    "blockage",  # what a process that has stopped is blocked on
    "rank_leaving",  # what a hang looks like while its job is being ended
    "gpu_fault_symptom",  # a GPU's fault can end a job this way, as it cannot by a KeyError
    "from_outside",  # someone ended the job, as they would one that hangs
    "on_purpose",  # its own people ended it, which is no failure
    "echo",  # the ranks failed only because another did, perhaps on another node
    "second_hand",  # it may only follow from what happened on another node, which knows better
    "mistake",  # a common exception, known by its words
    "gpu_setup",  # one of those, which can also come as an error of CUDA or NCCL
]


class FindingKind(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One finding code. Its docs and its alert are generated from this."""

    title: str
    order: int  # in lists, among findings of one severity
    severities: tuple[Severity, ...]  # that it can have, the usual one first
    raised_when: str
    quiet_when: str
    causes: tuple[str, ...]  # codes; in the file, a trait stands for all that have it
    hides: tuple[str, ...] = ()  # likewise: its symptoms in the same job, unless more severe
    traits: tuple[FindingTrait, ...] = ()
    from_events: bool = False  # its rule says when it ends, so it does not linger
    standing: bool = False  # a risk or a stuck state of the node, not time that a job is losing


class Cause(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Why a finding happens and what to do. Written for a tired person on call."""

    blame: Blame
    explanation: str
    remedy: str
    traits: tuple[CauseTrait, ...] = ()
    retry: Retry | None = None  # where it is not what its blame suggests
    risk: bool = False  # it has done no harm yet, so it hides no symptom


class _Subject(msgspec.Struct, forbid_unknown_fields=True):
    findings: dict[str, FindingKind]
    causes: dict[str, Cause]


def _read(subject: str) -> _Subject:
    text = pkgutil.get_data(__package__, f"rules/{subject}/findings.yaml") or b""
    return msgspec.convert(yaml.load(text, yaml.CSafeLoader), _Subject)


def _expand(names: Sequence[str], table: Mapping[str, FindingKind | Cause]) -> tuple[str, ...]:
    """The codes that these codes and traits stand for."""
    codes: list[str] = []
    for name in names:
        found = [code for code, entry in table.items() if name == code or name in entry.traits]
        if not found:
            raise ValueError(f"findings.yaml: {name} is neither a code nor a trait in use")
        codes += found
    return tuple(dict.fromkeys(codes))


def _load() -> tuple[dict[str, FindingKind], dict[str, Cause]]:
    subjects = list(map(_read, SUBJECTS))
    causes = {code: cause for one in subjects for code, cause in one.causes.items()}
    entries = [entry for one in subjects for entry in one.findings.items()]
    kinds = dict(sorted(entries, key=lambda entry: entry[1].order))
    return {
        code: replace(kind, causes=_expand(kind.causes, causes), hides=_expand(kind.hides, kinds))
        for code, kind in kinds.items()
    }, causes


FINDINGS, CAUSES = _load()


@cache
def findings_with(trait: FindingTrait) -> tuple[str, ...]:
    return _expand([trait], FINDINGS)


@cache
def causes_with(trait: CauseTrait) -> tuple[str, ...]:
    return _expand([trait], CAUSES)


def filled_remedy(cause: str, gpus: str, job: str, pids: Sequence[int], watts: str) -> str:
    """The cause's remedy with what is known in its commands. `job` brings its own space."""
    text = CAUSES[cause].remedy.replace("gpuwhy stacks`", f"gpuwhy stacks{job}`")
    if pids:
        text = text.replace("--pid PID", f"--pid {pids[0]}")
        text = text.replace(" PID`", f" {' '.join(map(str, pids))}`")
    else:
        text = text.replace(" PID`", "` with the PID that `gpuwhy doctor` shows")
    return text.replace("-i GPU", f"-i {gpus or 'GPU'}").replace("WATTS", watts or "WATTS")


def retry(finding: Finding) -> Retry:
    """Whether running the job again can help."""
    return finding.retry or usual_retry(finding.cause)


def usual_retry(cause: str) -> Retry:
    return CAUSES[cause].retry or _RETRY[CAUSES[cause].blame]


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
