"""One hardware fault: which signs belong to it, and the finding that they make.

A sign is one symptom on one device, such as an Xid or a count of ECC errors.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from gpuwhy.diagnosis.catalogue import CAUSES
from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.view import MAX_EVIDENCE, View, culprits_on, gpus_and_ranks
from gpuwhy.model.events import RECOVERY_XID
from gpuwhy.model.faults import BLOCKED, GONE, RECOVERY, Sign
from gpuwhy.model.findings import SEVERITIES, Culprit, Finding
from gpuwhy.text import agreeing, capitalized, named

# Of signs that come together, the one that says most gives the finding its code.
FAULT_CODES = ("gpu_lost", "xid_error", "memory_errors", "gpu_missing", "gpu_needs_reset")
_CODES = (*FAULT_CODES, "driver_unresponsive")
_BLOCKING = (GONE, "Xid 79", "Xid 119", "Xid 120", "Xid 175")  # after which a call may never return
_ANNOUNCEMENTS = (RECOVERY, f"Xid {RECOVERY_XID}")  # they follow a fault, and do not name it
_REBOOT_CAUSES = {
    "xid_error": "xid_reboot",
    "memory_errors": "reboot_required",
    "gpu_needs_reset": "reboot_required",
}
_FOLLOW_ON_WINDOWS = 1.5  # a count is read, and a GPU is given up, half a window after its Xid
_FOLLOW_ON_LOG_SECONDS = 120  # a firmware timeout alone takes 45


def precedence(sign: Sign) -> tuple[int, bool, bool, bool, int]:
    """Lowest for the sign that best says what happened."""
    severity, code = SEVERITIES.index(sign.severity), _CODES.index(sign.code)
    return severity, sign.spreads, sign.name in _ANNOUNCEMENTS, _is_the_jobs(sign), code


class Fault:
    """The signs of one fault, in the order in which they came."""

    def __init__(self, first: Sign) -> None:
        self.signs = {first.key: first}
        self.variant = f"{first.name} at {first.device}, {first.began}"
        self._lead = first  # gives the alert its labels, which would page again if they changed

    @classmethod
    def restored(cls, finding: Finding) -> "Fault":
        fault = cls(finding.signs[0])
        fault.variant = finding.variant
        for sign in finding.signs:  # the finding's end allows for the time that the agent was down
            ends_at = None if sign.lasts else finding.ends_at or sign.ends_at
            fault.signs[sign.key] = replace(sign, ends_at=ends_at)
        return fault

    @property
    def best(self) -> Sign:
        return min(self.signs.values(), key=precedence)

    @property
    def origins(self) -> list[Sign]:
        """The signs that point at where the fault is, and not at its victims."""
        rank = precedence(self.best)[:2] if self.signs else None
        return [sign for sign in self.signs.values() if precedence(sign)[:2] == rank]

    @property
    def has_own_cause(self) -> bool:
        """Whether it is critical, and no other device's fault can account for it."""
        return any(s.severity == "critical" and not s.spreads for s in self.signs.values())

    def drop(self, unwanted: Callable[[Sign], bool]) -> None:
        self.signs = {key: sign for key, sign in self.signs.items() if not unwanted(sign)}

    def renew(self, sign: Sign) -> None:
        """Take in what a rule says now of a sign that it has."""
        old = self.signs[sign.key]
        if sign.code != old.code:  # lost, and since a restart not even counted
            return
        if old.logged and old.lasts and not sign.lasts:  # a mild line does not undo a fatal one
            return
        if old.severity == "critical":
            sign = replace(sign, job_id=old.job_id, ranks=old.ranks)
        gauges = old.gauges if sign.mark == old.mark or sign.name in _ANNOUNCEMENTS else {}
        self.signs[sign.key] = replace(sign, began=old.began, gauges=gauges)

    def explains(self, new: Sign, window: float) -> bool:
        """Whether a new sign is more of this fault."""
        best, critical = self.best, self.best.severity == "critical"
        near = [sign for sign in self.signs.values() if _is_near(sign, new, window)]
        if new.name == BLOCKED:
            return critical and any(s in near or s.name in _BLOCKING for s in self.signs.values())
        if best.name == BLOCKED:
            return new.severity == "critical"
        there = any(sign.device == new.device for sign in self.origins)
        if there and (critical or not (_is_the_jobs(new) or _is_the_jobs(best))):
            return True
        # The driver asks for a reboot through every GPU.
        if critical and new.spreads and new.needs_reboot:
            return True
        if not near:
            return False
        beside = any(sign.device == new.device for sign in near)
        if beside and new.name in _ANNOUNCEMENTS:
            return True
        if new.severity == "critical" and not new.spreads and self.has_own_cause:
            return not new.of_memory and any(sign.name == new.name for sign in near)
        if beside:
            return True
        same_job = any(sign.job_id == new.job_id for sign in near)
        if new.spreads and new.severity == "info" and not _is_the_jobs(best):
            return True
        if critical and (new.spreads or (_is_the_jobs(new) and same_job and new.job_id)):
            return True
        if new.severity == "critical":
            return best.spreads or (_is_the_jobs(best) and same_job and bool(new.job_id))
        if _is_the_jobs(new) and _is_the_jobs(best) and new.job_id:
            return same_job
        return same_job and not new.of_memory and any(sign.name == new.name for sign in near)

    def finding(
        self, view: View, gpus: Mapping[str, GpuTrack], fading: Collection[tuple[str, str]]
    ) -> Finding:
        """`fading` are the signs that are no longer read, and are about to end."""
        for key, sign in self.signs.items():
            if (gpu := gpus.get(sign.device)) and gpu.index != sign.gpu:
                self.signs[key] = replace(sign, gpu=gpu.index, uuid=gpu.card.uuid)
        best = self.best
        alike = {sign.device for sign in self.origins if sign.name == best.name}
        origins = [sign for sign in self.origins if sign.device in alike]
        lead = self._lead = self._choose_lead(fading)
        reboot = any(sign.needs_reboot for sign in self.signs.values())
        culprits = _culprits(origins)
        subject, count = _subject(origins, culprits)
        job, indexes = view.tracks.get(lead.job_id), [c.gpu for c in culprits if c.gpu is not None]
        advice = [best.advice, *(s.advice for s in origins if s.name not in _ANNOUNCEMENTS)]
        advice += [view.renumbering(gpus[best.device])] if best.device in gpus else []
        ends = [sign.ends_at for sign in self.signs.values() if sign.ends_at is not None]
        affected = job.job.gpus if job and job.running else tuple(dict.fromkeys(indexes))
        if any(sign.name == BLOCKED for sign in self.signs.values()):
            affected = tuple(gpu.index for gpu in view.gpus)
        return Finding(
            lead.code,
            best.severity,
            capitalized(f"{subject} {agreeing(count, best.summary)}"),
            _evidence(sorted(self.signs.values(), key=precedence)),
            _REBOOT_CAUSES.get(lead.code, lead.cause) if reboot else lead.cause,
            lead.job_id,
            culprits,
            affected_gpus=affected,
            advice=" ".join(filter(None, dict.fromkeys(advice))),
            variant=self.variant,
            ends_at=max(ends) if len(ends) == len(self.signs) else None,
            uuids=tuple(dict.fromkeys(sign.uuid for sign in origins if sign.uuid)),
            signs=tuple(sorted(self.signs.values(), key=lambda sign: sign.key != lead.key)),
        )

    def _choose_lead(self, fading: Collection[tuple[str, str]]) -> Sign:
        """The sign that labels the alert: the one that paged, for as long as it holds."""
        lead, best = self.signs.get(self._lead.key, self._lead), self.best
        if not lead.severity == best.severity == "critical":
            return best
        standing = [
            s for s in self.signs.values() if s.severity == "critical" and s.key not in fading
        ]
        return lead if lead.key in self.signs or not standing else min(standing, key=precedence)


def _is_the_jobs(sign: Sign) -> bool:
    return CAUSES[sign.cause].blame == "job"


def _is_near(old: Sign, new: Sign, window: float) -> bool:
    then, now = old.log_seconds, new.log_seconds  # the lines of an old log are all read at once
    apart = then is not None and now is not None and abs(now - then) > _FOLLOW_ON_LOG_SECONDS
    return not apart and new.began - old.began <= _FOLLOW_ON_WINDOWS * window


def _culprits(signs: Sequence[Sign]) -> tuple[Culprit, ...]:
    ranks: dict[int, tuple[int, ...]] = {}
    for sign in signs:
        if sign.gpu is not None:
            ranks.setdefault(sign.gpu, sign.ranks)
    return tuple(Culprit(gpu, rank) for gpu in sorted(ranks) for rank in ranks[gpu] or (None,))


def _subject(signs: Sequence[Sign], culprits: Sequence[Culprit]) -> tuple[str, int]:
    """The devices' names, and how many they are."""
    if signs[0].name == BLOCKED:
        return "the NVIDIA driver", 1
    numbered = {sign.device for sign in signs if sign.gpu is not None}
    others = list(dict.fromkeys(s.device for s in signs if s.device not in numbered))
    names = [gpus_and_ranks(culprits)] if culprits else []
    if others:
        noun = "NVSwitch" if all(sign.name.startswith("SXid") for sign in signs) else "GPU"
        noun += "" if len(others) == 1 else "s" if noun == "GPU" else "es"
        names.append(f"the {noun}{_at(others)}")
    return " and ".join(names), len(numbered) + len(others)


def _at(addresses: Sequence[str]) -> str:
    shown = ", ".join(filter(None, addresses[:4])) + ", …" * (len(addresses) > 4)
    return shown and f" at {shown}"


def _evidence(signs: Sequence[Sign]) -> tuple[str, ...]:
    """A line that several GPUs share is given once."""
    lines: dict[tuple[str, str], list[int]] = {}
    for sign in signs:
        for line in sign.evidence:
            gpus = lines.setdefault((line, sign.device if sign.gpu is None else ""), [])
            gpus += [] if sign.gpu is None else [sign.gpu]
    places = ((named("GPU", gpus) if gpus else at, line) for (line, at), gpus in lines.items())
    return tuple(f"{place}: {line}" if place else line for place, line in places)[:MAX_EVIDENCE]


def placed(view: View, sign: Sign, gpu: GpuTrack | None, job_id: str | None = None) -> Sign:
    """`sign` with its GPU, and the job that it hit: by default, the one that is on it now."""
    if gpu is None:
        return sign
    if job_id is None:
        job_id = next((track.job.job_id for track in view.jobs_on(gpu)), "")
    culprits = culprits_on([gpu.index], view.tracks.get(job_id))
    ranks = tuple(culprit.rank for culprit in culprits if culprit.rank is not None)
    return replace(sign, gpu=gpu.index, uuid=gpu.card.uuid, job_id=job_id, ranks=ranks)
