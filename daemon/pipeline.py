"""The one step from a snapshot to published state, shared by run, doctor, demo and replay."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from gpuwhy.daemon.outputs.state import (
    FULL_HISTORY,
    MAX_SNAPSHOTS,
    THINNED_HISTORY,
    THINNED_SPACING,
    State,
)
from gpuwhy.daemon.recording.fleet import in_trouble
from gpuwhy.daemon.recording.format import MAX_WEIGHT, weight
from gpuwhy.daemon.recording.onsets import Onsets
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.diagnosis.fleet.engine import FleetEngine
from gpuwhy.errors import internal_error
from gpuwhy.model.faults import Sign
from gpuwhy.model.findings import Diagnosis, Finding
from gpuwhy.model.fleet import Fleet
from gpuwhy.model.mutes import Mute, muted_until
from gpuwhy.model.saved import SavedJob
from gpuwhy.model.settings import AFTERMATH, Settings
from gpuwhy.model.snapshot import CollectorStatus, Snapshot, Unchecked

FLEET_HISTORY_WEIGHT = MAX_WEIGHT // 2  # which leaves a recording room for what follows a finding


def _with_mutes(diagnosis: Diagnosis, mutes: Sequence[Mute]) -> Diagnosis:
    def marked(findings: Sequence[Finding]) -> tuple[Finding, ...]:
        return tuple(replace(one, muted_until=muted_until(one, mutes)) for one in findings)

    if not mutes and not any(finding.muted_until for finding in diagnosis.findings):
        return diagnosis
    return replace(diagnosis, findings=marked(diagnosis.findings), raised=marked(diagnosis.raised))


class Pipeline:
    """Diagnoses each snapshot, and keeps the recent ones for recordings."""

    def __init__(
        self,
        settings: Settings,
        restored: Sequence[Finding] = (),
        ended_signs: Sequence[Sign] = (),
        saved_jobs: Sequence[SavedJob] = (),
    ) -> None:
        """From before a restart: the open findings, the signs that had been ended, and the jobs."""
        self._errors: list[Exception] = []
        self._engine = Engine(settings, self._errors.append, restored, ended_signs, saved_jobs)
        self._hub = FleetEngine(settings, self._errors.append, restored)
        self.diagnosis = Diagnosis(saved_jobs=tuple(saved_jobs))
        self._failures: dict[str, tuple[float, str]] = {}  # each part's last: until when, and what
        self._settings = settings
        self._recent: deque[Snapshot] = deque()
        self._older: deque[Snapshot] = deque()
        self._onsets = Onsets()
        self._fleet: Fleet | None = None  # the last that was remembered
        self._weights: dict[float, int] = {}  # of the hub's snapshots, by their time

    def configure(self, settings: Settings) -> None:
        if settings != self._settings:
            self._engine.configure(settings)
            self._hub.configure(settings)
            self._settings = settings

    def step(self, snapshot: Snapshot, failing_outputs: Sequence[CollectorStatus] = ()) -> State:
        try:
            self.diagnosis = (self._hub if snapshot.fleet else self._engine).step(snapshot)
        except Exception as error:  # a bug in the diagnosis must not take the readings with it
            self._errors.append(error)
            self.diagnosis = replace(self.diagnosis, raised=(), cleared=())
        if snapshot.fleet:  # whose findings come with their agents' mutes
            self._remember_fleet(snapshot, snapshot.fleet)
        else:
            self.diagnosis = _with_mutes(self.diagnosis, snapshot.mutes)
            dropped = self._remember(replace(snapshot, counters={}))
            self._onsets.take(dropped, self.diagnosis, self._settings.window)
        if self._errors:  # a rule may fail only now and then
            until = snapshot.time + AFTERMATH * self._settings.window
            self._failures["diagnosis"] = until, internal_error(self._errors[0])
            self._errors.clear()
        self._failures |= {
            output.name: (snapshot.time, output.problem) for output in failing_outputs
        }
        history = (*self._older, *self._recent)
        return State(
            self._with_failures(snapshot),
            self.diagnosis,
            self._settings,
            history,
            with_onsets=self._onsets.with_history(history),
        )

    def _with_failures(self, snapshot: Snapshot) -> Snapshot:
        """A diagnosis or output that fails is shown, logged and alerted on as a collector is."""
        if not self._failures:
            return snapshot
        statuses = {status.name: status for status in snapshot.collectors}
        unchecked = list(snapshot.unchecked)
        for name, (until, problem) in self._failures.items():
            status = statuses.setdefault(name, CollectorStatus(name, True))
            if snapshot.time <= until:
                statuses[name] = replace(status, up=False, problem=problem)
                subject = "some findings" if name == "diagnosis" else name
                unchecked.append(Unchecked(subject, problem, collector=name))
        return replace(snapshot, collectors=tuple(statuses.values()), unchecked=tuple(unchecked))

    def _remember(self, snapshot: Snapshot) -> list[Snapshot]:
        """Returns those that have grown too old."""
        window, recent, older = self._settings.window, self._recent, self._older
        recent.append(snapshot)
        while recent[0].time < snapshot.time - FULL_HISTORY * window or len(recent) > MAX_SNAPSHOTS:
            aged = recent.popleft()
            if aged.events or not older or aged.time - older[-1].time >= THINNED_SPACING * window:
                older.append(aged)
        dropped, oldest = [], snapshot.time - THINNED_HISTORY * window
        while older and (older[0].time < oldest or len(older) > MAX_SNAPSHOTS):
            dropped.append(older.popleft())
        return dropped

    def _remember_fleet(self, snapshot: Snapshot, fleet: Fleet) -> None:
        """One for each round of requests; and of a large job's trouble, only the last few."""
        if fleet is self._fleet and not (self.diagnosis.raised or self.diagnosis.cleared):
            return
        self._fleet, kept = fleet, replace(snapshot, fleet=in_trouble(fleet, self.diagnosis))
        self._remember(kept)
        weights = self._weights | {kept.time: weight(kept)}
        self._weights = {one.time: weights[one.time] for one in (*self._older, *self._recent)}
        total = sum(self._weights.values())
        while total > FLEET_HISTORY_WEIGHT and (self._older or len(self._recent) > 1):
            total -= self._weights[(self._older or self._recent).popleft().time]
