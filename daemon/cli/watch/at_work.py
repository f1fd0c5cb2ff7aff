"""The work that `--stop-on-hang` would destroy, and for which it waits.

A long evaluation pages like a hang. To end it would lose the run, and each retry at the same place.
Work that can't be seen counts too: a task hears of other nodes only through a shared folder.
"""

import math
from collections.abc import Collection

from gpuwhy.daemon.cli.watch.claims import Claims
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.job.graph import analyse
from gpuwhy.model.collectives import world_size
from gpuwhy.model.findings import Finding
from gpuwhy.model.ranks import JobAnalysis, JobReport

_WORKING = "working"  # a claim
_LASTS = 4  # windows


class WorkInProgress:
    """Knows which of the command's ranks work, and agrees with the other tasks on theirs."""

    def __init__(self, claims: Claims | None) -> None:
        self._claims, self._claimed_at, self._window = claims, -math.inf, 0.0
        self._reports: dict[str, JobReport] = {}  # by job_id
        self._unsized: set[str] = set()  # jobs whose launcher does not tell of other nodes

    def follow(self, state: State, own: Collection[str], shared: Collection[str]) -> None:
        """The command runs the jobs `own`, of which the `shared` have ranks in other tasks."""
        reports = (status.report for status in state.diagnosis.jobs)
        self._reports = {one.job_id: one for one in reports if one and one.job_id in own}
        jobs = (status.job for status in state.diagnosis.jobs)
        self._unsized = {job.job_id for job in jobs if job.may_have_unknown_ranks}
        now, self._window = state.snapshot.time, state.settings.window
        works = any(_works(one) for one in self._reports.values() if one.job_id in shared)
        if self._claims and works and now - self._claimed_at >= self._window:
            self._claimed_at = now  # seldom, as a thousand tasks may share the folder
            self._claims.take(_WORKING, _LASTS * self._window)

    def spares(self, hang: Finding) -> str:
        """Why it is not to be stopped now, as a clause; empty if nothing speaks against it."""
        others = (one for one in self._reports.values() if one.job_id != hang.job_id)
        if any(_works(one) and one.background.computed for one in others):
            return "another job of this command works"
        report = self._reports[hang.job_id]
        if _has_timed_out(report):
            return ""
        found = analyse([report])
        unproven = not _is_proven(found)
        if hang.cause == "rank_overdue" or (unproven and self._another_task_works()):
            return "the rank that the others wait for works, until their collective's timeout"
        unsized = hang.job_id in self._unsized and not _is_sized_by_records(report)
        heard = self._claims and self._claims.all_came()
        if unproven and (found.unheard or unsized) and not heard:
            return (
                "a rank on another node may be working, which it can see only if the tasks of one "
                "`srun` or `mpirun` share a state folder"
            )
        return ""

    def _another_task_works(self) -> bool:
        return bool(self._claims and self._claims.has(_WORKING, _LASTS * self._window))


def _works(report: JobReport) -> bool:
    """A server is busy even between requests."""
    return not report.background.serves and any(r.outlook == "working" for r in report.ranks)


def _is_proven(found: JobAnalysis) -> bool:
    """By what is on this node alone, so that no work elsewhere could end the wait."""
    if found.root == "deadlock":  # a rank in an unknown state may be asleep in a collective
        return any(r.outlook == "deadlock" and r.state != "unknown" for r in found.culprits)
    return found.root in ("mismatch", "cycle")


def _is_sized_by_records(report: JobReport) -> bool:
    return any(world_size(rank.groups or ()) for rank in report.ranks)


def _has_timed_out(report: JobReport) -> bool:
    """The timeout is its owner's own word on how long a wait may take."""
    return any(r.seconds > (r.collective.timeout or math.inf) for r in report.ranks if r.collective)
