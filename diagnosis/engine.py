"""Snapshots in, findings out. Time is the snapshot's."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.hardware.open_faults import OpenFaults, absorb_link_findings
from gpuwhy.diagnosis.history.node import NodeHistory
from gpuwhy.diagnosis.history.profiling import follow_profiles
from gpuwhy.diagnosis.history.reports import analyse_jobs
from gpuwhy.diagnosis.history.status import job_status
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.outcome.decide import decide_outcomes
from gpuwhy.diagnosis.outcome.root_cause import is_undecided
from gpuwhy.diagnosis.rules.performance.slowdown import with_step_time
from gpuwhy.diagnosis.rules.registry import STILL_HOLDS, rules
from gpuwhy.diagnosis.rules.waits.stall import is_too_new_to_judge
from gpuwhy.diagnosis.timing import timed, with_job_end
from gpuwhy.diagnosis.tracker import FindingTracker
from gpuwhy.diagnosis.without_gpu import is_our_business
from gpuwhy.model.faults import Sign
from gpuwhy.model.findings import Diagnosis, Finding, JobStatus, Totals
from gpuwhy.model.outcome import Outcome
from gpuwhy.model.saved import SavedJob
from gpuwhy.model.settings import JUDGE_EVERY, LINGER, WARM_UP, Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import StackRequest

_RANK_STATE_SPAN = 1 / 3  # windows


class Engine:
    """Runs the rules over the history, and keeps track of what they find."""

    def __init__(
        self,
        settings: Settings,
        on_error: Callable[[Exception], None] | None = None,
        restored: Sequence[Finding] = (),
        ended_signs: Sequence[Sign] = (),
        saved_jobs: Sequence[SavedJob] = (),
    ) -> None:
        """With `on_error`, a rule that raises is reported to it, and the other rules go on.

        `restored` are the findings that were open before a restart, `ended_signs` those that had
        been cleared or mended, and `saved_jobs` what had been learnt of the jobs.
        """
        self._settings, self._on_error = settings, on_error
        self._rules = rules()
        self._tracker = FindingTracker()
        self._history = NodeHistory(settings, saved_jobs)
        self._restored = [finding for finding in restored if self._is_known(finding)]
        for old in self._restored:
            if "hang" in FINDINGS[old.code].traits and old.began_at is not None:
                self._history.stopped_at[old.job_id] = old.began_at
        self._faults = OpenFaults()
        self._faults.restore(self._restored, ended_signs)
        self._started: float | None = None
        self._gpu_seconds = dict.fromkeys(FINDINGS, 0.0)
        self._lost_gpu_seconds = dict.fromkeys(FINDINGS, 0.0)
        self._requests: tuple[StackRequest, ...] = ()
        self._findings: tuple[Finding, ...] = ()
        self._hangs: tuple[Finding, ...] = ()
        self._jobs: tuple[JobStatus, ...] = ()
        self._has_read = self._unjudged = False
        self._previous: Snapshot | None = None

    def configure(self, settings: Settings) -> None:
        """Go on with new settings, keeping the past and the active findings."""
        self._settings = settings
        self._history.configure(settings)

    def step(self, snapshot: Snapshot) -> Diagnosis:
        now, window = snapshot.time, self._settings.window
        due = self._is_due(snapshot)
        view = self._history.take(snapshot, due)
        if self._started is None:
            self._started = now
            self._tracker.restore(now, self._restored)
        first_reading = snapshot.driver.state == "ok" and not self._has_read
        self._has_read |= first_reading
        if snapshot.driver.state == "starting" or first_reading:
            self._started = now  # the rules' spans begin with the first readings, however late
        view = replace(view, watched_since=self._started)
        warming_up = now - self._started < WARM_UP * window
        self._count_gpu_seconds(now)
        raised: tuple[Finding, ...] = ()
        cleared: tuple[Finding, ...] = ()
        if due:
            requests = self._analyse(view)
            self._decide(view)
            reported = self._run_rules(view)
            for request in (one for one in reported if isinstance(one, StackRequest)):
                view.tracks[request.job_id].profiles.want(now, window)
                requests.append(request)
            self._requests = tuple({r: None for r in requests if r.due <= now})
            ended = {job_id for job_id, track in view.tracks.items() if not track.running}
            self._tracker.review_restored(lambda old: _still_holds(view, old, warming_up))
            if not warming_up:
                self._tracker.confirm_restored(now)
            judged = self._judge(view, reported)
            self._hangs = tuple(one for one in judged if one.code == "collective_hang")
            raised, cleared = self._tracker.update(
                now, snapshot.wall_time, judged, ended, LINGER * window
            )
            self._findings = tuple(with_job_end(view, one) for one in self._tracker.active(now))
            span = _RANK_STATE_SPAN * window
            self._jobs = tuple(job_status(view, one, span) for one in view.tracks.values())
            self._unjudged = _has_unjudged_events(view)
        self._previous = snapshot
        recent = tuple(self._tracker.recent)
        return Diagnosis(
            self._findings,
            raised,
            cleared,
            recent,
            self._jobs,
            self._totals(),
            warming_up,
            self._requests,
            self._unjudged,
            ended_signs=self._faults.ended,
            saved_jobs=self._history.saved_jobs,
            hangs=self._hangs,
        )

    def outcome_of_log(self, job_id: str) -> Outcome:
        """Of a job of which only events have been seen."""
        return self._history.job_logs[job_id].outcome

    def _is_known(self, finding: Finding) -> bool:
        enabled = finding.code in FINDINGS and finding.code not in self._settings.disable
        known = all(sign.code in FINDINGS and sign.cause in CAUSES for sign in finding.signs)
        return enabled and known and finding.cause in CAUSES

    def _is_due(self, snapshot: Snapshot) -> bool:
        previous = self._previous
        if previous is None or snapshot.events or _worker_pids(snapshot) != _worker_pids(previous):
            return True
        if snapshot.clear_requests:
            return True
        # On a fixed grid, so that a replay judges the same snapshots wherever it begins.
        period = JUDGE_EVERY * self._settings.window
        return snapshot.time // period != previous.time // period

    def _analyse(self, view: View) -> list[StackRequest]:
        """A bug here must not take the findings about hardware and logs with it."""
        try:
            return analyse_jobs(view) + follow_profiles(view)
        except Exception as error:
            if self._on_error is None:
                raise
            self._on_error(error)
            return []

    def _decide(self, view: View) -> None:
        try:
            decide_outcomes(view)
        except Exception as error:
            if self._on_error is None:
                raise
            self._on_error(error)

    def _run_rules(self, view: View) -> list[Finding | Sign | StackRequest]:
        """One that is disabled still asks for its profiles, as other rules read those too."""
        reported: list[Finding | Sign | StackRequest] = []
        for code, rule in self._rules.items():
            disabled = code in self._settings.disable
            thresholds = self._settings.thresholds.get(code, {}) if rule.__kwdefaults__ else {}
            try:
                given = rule(view, **thresholds)
                reported += (one for one in given if not disabled or isinstance(one, StackRequest))
            except Exception as error:
                if self._on_error is None:
                    raise
                if not disabled:
                    self._on_error(error)
        return reported

    def _judge(
        self, view: View, reported: Sequence[Finding | Sign | StackRequest]
    ) -> list[Finding]:
        signs = [one for one in reported if isinstance(one, Sign)]
        faults = self._faults.update(view, signs, self._tracker.findings, self._settings.disable)
        findings = [f for f in reported if isinstance(f, Finding) and is_our_business(view, f)]
        active = self._tracker.findings
        explained = (
            with_step_time(view, one, active) if _explains_a_slowdown(one) else one
            for one in absorb_link_findings(view, findings, faults)
        )
        return [_with_owner(view, timed(view, one), active) for one in explained]

    def _count_gpu_seconds(self, now: float) -> None:
        if self._previous is None or not self._findings:
            return
        affected: dict[tuple[str, int], float] = {}  # with the share of its time that is lost
        for finding in sorted(self._findings, key=lambda finding: finding.lost_share):
            affected |= {(finding.code, gpu): finding.lost_share for gpu in finding.affected_gpus}
        for (code, _), lost_share in affected.items():
            self._gpu_seconds[code] += now - self._previous.time
            self._lost_gpu_seconds[code] += lost_share * (now - self._previous.time)

    def _totals(self) -> Totals:
        history, faults = self._history, self._history.node_faults
        uuids = {track.card.pci_bus_id: uuid for uuid, track in history.gpus.items()}
        return Totals(
            dict(history.stall_warnings),
            dict(history.log_errors),
            {(uuids[bus], xid): n for (bus, xid), n in faults.xid_counts.items() if bus in uuids},
            {uuids[bus]: xid for bus, xid in faults.last_xid.items() if bus in uuids},
            dict(self._gpu_seconds),
            dict(self._lost_gpu_seconds),
        )


def _with_owner(view: View, finding: Finding, active: Sequence[Finding]) -> Finding:
    """A finding can outlast what is known of its job, so it keeps the owner that it had."""
    if not finding.job_id:
        return finding
    if track := view.tracks.get(finding.job_id):
        return replace(finding, user=track.job.user)
    same = (old for old in active if (old.key, old.job_id) == (finding.key, finding.job_id))
    return replace(finding, user=next((old.user for old in same), ""))


def _explains_a_slowdown(finding: Finding) -> bool:
    return "job_slowdown" in FINDINGS[finding.code].hides and not CAUSES[finding.cause].risk


def _still_holds(view: View, restored: Finding, warming_up: bool) -> bool:
    still_holds = STILL_HOLDS.get(restored.code)
    if restored.ends_at is not None:
        return view.now < restored.ends_at and (not still_holds or still_holds(view, restored))
    job = view.tracks.get(restored.job_id)
    if job and job.replaces_saved_run and not restored.uuids:
        return False
    return warming_up or bool(still_holds and still_holds(view, restored))


def _has_unjudged_events(view: View) -> bool:
    return any(is_too_new_to_judge(view, job) for job in view.jobs) or any(
        is_undecided(view, job_log.messages, view.tracks.get(job_log.job_id))
        for job_log in view.job_logs.values()
        if any(message.is_fatal for message in job_log.messages.all)
    )


def _worker_pids(snapshot: Snapshot) -> list[int]:
    return [worker.pid for job in snapshot.jobs for worker in job.workers]
