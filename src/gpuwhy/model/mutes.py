"""An operator's word that a known fault is to page nobody for a while."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuwhy.model.findings import Finding


@dataclass(frozen=True, slots=True)
class Mute:
    """One finding code, on the whole node or on one job or GPU."""

    code: str
    until: float  # Unix time, so that it outlasts a reboot
    job_id: str = ""
    gpu: int | None = None


def _covers(mute: Mute, job_id: str) -> bool:
    """`slurm-41` covers each of that job's launches (`slurm-41-0a1b`) and steps (`slurm-41.0`)."""
    return mute.job_id in ("", job_id) or job_id.startswith((f"{mute.job_id}-", f"{mute.job_id}."))


def muted_until(finding: Finding, mutes: Sequence[Mute]) -> float | None:
    """A finding on several GPUs is muted only while each of them is."""
    apt = [m for m in mutes if m.code == finding.code and _covers(m, finding.job_id)]
    gpus: Sequence[int | None] = finding.gpus or [None]
    ends = [max((m.until for m in apt if m.gpu in (None, gpu)), default=0) for gpu in gpus]
    return min(ends) or None
