"""Snapshots in, findings out. Time is the snapshot's."""

from collections import Counter
from collections.abc import Callable, Sequence

from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.diagnosis.history.node import Memory
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.ledger import Ledger
from gpuwhy.diagnosis.rules.registry import RULES
from gpuwhy.model.findings import Diagnosis, Finding, JobStatus, Totals
from gpuwhy.model.settings import LINGER, Settings
from gpuwhy.model.snapshot import Snapshot

# In windows. Every sample is kept, but rules that judge whole windows need not run for each.
_JUDGE_EVERY = 0.1
_RANK_STATE_SPAN = 1 / 3


class Engine:
    def __init__(
        self,
        settings: Settings,
        on_error: Callable[[Exception], None] | None = None,
        restored: Sequence[Finding] = (),
    ) -> None:
        """With `on_error`, a rule that raises is reported to it, and the other rules go on."""
        self._settings, self._on_error = settings, on_error
        self._memory = Memory(settings)
        self._ledger = Ledger()
        self._gpu_seconds = dict.fromkeys(FINDINGS, 0.0)
        self._findings: tuple[Finding, ...] = ()
        self._jobs: tuple[JobStatus, ...] = ()
        self._previous: Snapshot | None = None

    def configure(self, settings: Settings) -> None:
        """Go on with new settings, keeping the past and the active findings."""
        self._settings = settings
        self._memory.configure(settings)

    def step(self, snapshot: Snapshot) -> Diagnosis:
        now, window = snapshot.time, self._settings.window
        view = self._memory.take(snapshot)
        self._count_gpu_seconds(now)
        raised: tuple[Finding, ...] = ()
        cleared: tuple[Finding, ...] = ()
        if self._is_due(snapshot):
            ended = {job_id for job_id, track in view.tracks.items() if not track.running}
            raised, cleared = self._ledger.update(
                now, snapshot.wall_time, self._judge(view), ended, LINGER * window
            )
            self._findings = self._ledger.active(now)
            self._jobs = tuple(t.status(_RANK_STATE_SPAN * window) for t in view.tracks.values())
        self._previous = snapshot
        recent = tuple(self._ledger.recent)
        return Diagnosis(self._findings, raised, cleared, recent, self._jobs, self._totals())

    def _is_due(self, snapshot: Snapshot) -> bool:
        previous = self._previous
        if previous is None or snapshot.events or _worker_pids(snapshot) != _worker_pids(previous):
            return True
        # On a fixed grid, so that a replay judges the same snapshots wherever it begins.
        period = _JUDGE_EVERY * self._settings.window
        return snapshot.time // period != previous.time // period

    def _judge(self, view: View) -> list[Finding]:
        findings: list[Finding] = []
        for code, rule in RULES.items():
            if code in self._settings.disable:
                continue
            try:
                findings += rule(view, **self._settings.thresholds.get(code, {}))
            except Exception as error:
                if self._on_error is None:
                    raise
                self._on_error(error)
        return findings

    def _count_gpu_seconds(self, now: float) -> None:
        if self._previous is None or not self._findings:
            return
        affected = {(f.code, gpu) for f in self._findings for gpu in f.affected_gpus}
        for code, gpus in Counter(code for code, _ in affected).items():
            self._gpu_seconds[code] += gpus * (now - self._previous.time)

    def _totals(self) -> Totals:
        memory, faults = self._memory, self._memory.node_faults
        uuids = {track.card.pci_bus_id: uuid for uuid, track in memory.gpus.items()}
        return Totals(
            dict(memory.stall_warnings),
            dict(memory.log_errors),
            {(uuids[bus], xid): n for (bus, xid), n in faults.xid_counts.items() if bus in uuids},
            {uuids[bus]: xid for bus, xid in faults.last_xid.items() if bus in uuids},
            dict(self._gpu_seconds),
        )


def _worker_pids(snapshot: Snapshot) -> list[int]:
    return [worker.pid for job in snapshot.jobs for worker in job.workers]
