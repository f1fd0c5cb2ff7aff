"""`--stop-on-hang`: ends the watched command once its hang has paged for long enough.

Where each task has a `watch`, each ends only its own command. The first whose time is up says so in
the folder that they share, and those whose ranks wait for others follow it.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpuwhy.daemon.cli.watch.answers import STOPPED_ON_HANG, Word
from gpuwhy.daemon.cli.watch.at_work import WorkInProgress
from gpuwhy.daemon.cli.watch.blocking import Disk
from gpuwhy.daemon.cli.watch.claims import Claims, wait_for
from gpuwhy.daemon.cli.watch.evidence import save_evidence
from gpuwhy.daemon.cli.watch.hang_timer import HangTimer, PagedHang
from gpuwhy.daemon.cli.watch.process_tree import DYING_SECONDS, ProcessTree
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.catalogue import causes_with, retry
from gpuwhy.diagnosis.tracker import new_id
from gpuwhy.errors import internal_error
from gpuwhy.model.findings import Finding, JobStatus, PrivateText
from gpuwhy.text import duration, named

_GRACE_SECONDS = 30  # as Slurm and Kubernetes give; or one window, if that is less
_SAVING_SECONDS = 30  # for the evidence
_FRESH = 4  # windows for which other tasks follow a stop
_STOPPING, _STOPPED = "stopping", "stopped"  # claims
_NOT_OURS = (
    "--stop-on-hang can't stop this job, as it sees only its output. Put `watch` inside `srun` or "
    "`docker run`, around the command that starts the ranks"
)


class Stopper:
    """Counts a hang's time, and then saves its evidence and ends the command."""

    def __init__(
        self,
        seconds: float,
        tree: ProcessTree,
        claims: Claims | None,
        folder: Path,
        say: Callable[[str], None],
        answer: Callable[[Word], None],
    ) -> None:
        """`folder` is for evidence. It can `say` a thing to the user, and `answer` `watch`."""
        self._seconds, self._tree, self._claims, self._folder = seconds, tree, claims, folder
        self._say, self._answer = say, answer
        self._timer, self._work = HangTimer(), WorkInProgress(claims)
        self._plans: dict[str, str] = {}  # by job_id: what has been said of each hang
        self._hangs: list[PagedHang] = []
        self._state: State | None = None
        self._shared: dict[str, bool] = {}  # by latest job: whether it has ranks in other tasks
        self._warning = (
            f"`gpuwhy watch` will stop the job in {duration(seconds)}, unless it goes on by then."
        )

    def follow(self, state: State) -> State:
        """Returns the state to send, in which a hang's page says what will happen."""
        running = [
            status.job for status in state.diagnosis.jobs if status.running and status.report
        ]
        self._tree.remember(worker.pid for job in running for worker in job.workers)
        ours = {job.job_id: [w for w in job.workers if w.pid in self._tree] for job in running}
        if running:
            self._shared = {job.job_id: len(ours[job.job_id]) < job.size for job in running}
        own = {job_id for job_id, workers in ours.items() if workers}
        self._work.follow(state, own, {job_id for job_id in own if self._shared[job_id]})
        hangs = [one for one in self._timer.follow(state) if one.hang.job_id in own]
        self._hangs, self._state = hangs, state
        self._plans = {one.hang.job_id: self._plan(one) for one in hangs}
        pages = {one.page.id: self._plans[one.hang.job_id] for one in hangs}
        findings = tuple(
            replace(f, advice=f"{pages[f.id]} {f.advice}".strip()) if f.id in pages else f
            for f in state.diagnosis.findings
        )
        return replace(state, diagnosis=replace(state.diagnosis, findings=findings))

    def _plan(self, paged: PagedHang) -> str:
        """Says it if it is new. The count begins again for as long as the job is spared."""
        plan, job_id = self._warning, paged.hang.job_id
        if why := self._work.spares(paged.hang):
            plan = f"`gpuwhy watch` will not stop the job while {why}."
            self._timer.restart(job_id)
        if plan != self._plans.get(job_id):
            self._say(plan)
        return plan

    def notes(self) -> set[str]:
        """On a page that it can do nothing about."""
        if self._shared or not self._state:  # it has seen ranks
            return set()
        waits = (f for f in self._state.diagnosis.findings if f.code == "collective_stall")
        return {_NOT_OURS for one in waits if one.severity == "critical" and not one.fatal}

    def stop_if_due(self, job_id: str, failed: bool = False) -> Finding | None:
        """Returns the job's death, if it has stopped it. The command may have `failed` already."""
        if not (state := self._state):
            return None
        paged, lasts = next(iter(self._hangs), None), _FRESH * state.settings.window
        counted = (one for one in self._hangs if self._plans[one.hang.job_id] == self._warning)
        due = next(
            (one for one in counted if state.snapshot.time - one.since >= self._seconds), None
        )
        if due and not failed:
            paged = due
            leads = not self._claims or self._claims.take(_STOPPING, lasts)
        elif self._claims and self._is_hit(state, failed) and self._claims.has(_STOPPING, lasts):
            leads = False
            if paged and paged.hang.cause in causes_with("rank_leaving"):
                paged = None  # the stop itself has caused it
        else:
            return None
        self._answer("stopping")
        death = self._stop(state, paged, leads) if paged else self._stop_too(state, job_id)
        grace = min(_GRACE_SECONDS, state.settings.window)
        if left := self._tree.end(grace):
            note = f"{named('PID', left)} outlived SIGKILL, and may still hold a GPU"
            death = replace(death, evidence=(note, *death.evidence))
            self._say(note)
        if (claims := self._claims) and leads:
            claims.take(_STOPPED, lasts)
        elif claims:  # or this task's exit could make the scheduler kill the one that knows why
            wait_for(lambda: claims.has(_STOPPED, lasts), grace + DYING_SECONDS)
        self._answer("stopped")
        return death

    def _is_hit(self, state: State, failed: bool) -> bool:
        """By the end of another task's ranks. Tasks that each have a job of their own are not."""

        def waits(status: JobStatus) -> bool:
            hung = any(one.hang.job_id == status.job.job_id for one in self._hangs)
            return self._shared.get(status.job.job_id, False) and bool(hung or status.waiting)

        if failed:
            return not self._shared or any(self._shared.values())
        return any(map(waits, state.diagnosis.jobs))

    def _stop(self, state: State, paged: PagedHang, leads: bool) -> Finding:
        page = paged.page
        self._say(f"stopping the job, as its hang has paged for {duration(self._seconds)}")
        lines = [f"`watch` exits with {STOPPED_ON_HANG}, so that it can be restarted"]
        if leads or (paged.hang.culprits and any(pid in self._tree for pid in paged.hang.pids)):
            lines.append(self._saved(paged, state))
            self._say(lines[-1])

        def told(finding: Finding) -> PrivateText:
            return PrivateText(f"Stopped by --stop-on-hang. {finding.summary}", tuple(lines))

        return replace(
            _death(state, page.job_id, told(page), page.cause),
            private=told(page.in_full()) if page.private else None,
            culprits=page.culprits,
            location=page.location,
            advice=page.advice,
            retry=retry(page),
        )

    def _stop_too(self, state: State, job_id: str) -> Finding:
        summary = "Stopped by --stop-on-hang, for a hang that another task has reported"
        self._say("stopping this task, as another has stopped the job for a hang")
        text = PrivateText(summary, (f"`watch` exits with {STOPPED_ON_HANG}",))
        return _death(state, job_id, text, "remote_rank")

    def _saved(self, paged: PagedHang, state: State) -> str:
        """A full disk or a dead mount is no reason to go on paying for the hang."""
        try:
            folder = Disk(_SAVING_SECONDS).call(lambda: save_evidence(self._folder, paged, state))
            return f"its stacks and evidence are in {folder}"
        except Exception as error:
            why = getattr(error, "strerror", None) or internal_error(error)
            return f"its evidence could not all be saved in {self._folder}: {why}"


def _death(state: State, job_id: str, text: PrivateText, cause: str) -> Finding:
    """It has the hang's cause, so that its blame and its remedy are the page's."""
    death = Finding("job_failed", "critical", text.summary, text.evidence, cause, job_id)
    now = state.snapshot.wall_time
    return replace(
        death, variant="stopped", ended_by="stopped by watch", id=new_id(death, now), since=now
    )
