"""Takes in snapshots, and keeps as much of the past as the rules need."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.diagnosis.history.activity import Classifier, is_asleep
from gpuwhy.diagnosis.history.failure_messages import FailureMessages
from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory, as_lost_peer
from gpuwhy.diagnosis.history.memory import GrowthLimits
from gpuwhy.diagnosis.history.network import NetworkHistory
from gpuwhy.diagnosis.history.node_faults import NODE_FAULT_CODES, NodeFaults
from gpuwhy.diagnosis.history.pools import died_with
from gpuwhy.diagnosis.history.stalls import follow_stall, note_who_waits
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job.observations import HangLimits
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import Job
from gpuwhy.model.saved import SavedJob
from gpuwhy.model.settings import AFTERMATH, Settings
from gpuwhy.model.snapshot import Snapshot

MAX_ENDED_JOBS = 128
MAX_JOB_LOGS = 2048
_LONGEST_DEFAULT_SPAN = 3  # windows
_XID_BURST_SECONDS = 10  # within which NVML and the kernel log both report an Xid


class NodeHistory:
    """The recent past of every GPU, job and log on the node."""

    def __init__(self, settings: Settings, saved_jobs: Iterable[SavedJob] = ()) -> None:
        self.configure(settings)
        self.gpus: dict[str, GpuTrack] = {}  # by uuid
        self.jobs: dict[str, JobTrack] = {}
        self.network = NetworkHistory()
        self.node_faults = NodeFaults()
        self.kernel_messages = FailureMessages()
        self.stall_warnings: Counter[str] = Counter()  # by library
        self.log_errors: Counter[str] = Counter()
        self.stopped_at: dict[str, float] = {}  # by job_id, as known before the agent restarted
        self.job_logs: dict[str, LogHistory] = {}
        self.saved_jobs = tuple(saved_jobs)  # for the next restart
        self._unclaimed = {saved.job_id: saved for saved in self.saved_jobs}  # not yet seen again
        self._driver_state = ("", 0.0)

    def configure(self, settings: Settings) -> None:
        self._window = settings.window
        self._classifier = Classifier(**settings.thresholds.get("activity", {}))
        self._limits = HangLimits(**settings.thresholds.get("collective_hang", {}))
        growth = GrowthLimits(**settings.thresholds.get("memory_growth", {}))
        self._growth_limits = None if "memory_growth" in settings.disable else growth
        spans = [thresholds.get("windows", 0) for thresholds in settings.thresholds.values()]
        self._keep = max([_LONGEST_DEFAULT_SPAN, *spans]) * settings.window

    def take(self, snapshot: Snapshot, to_judge: bool = True) -> View:
        """Logs with no job can be thousands, so they are aged only when rules are to run."""
        now = snapshot.time
        if snapshot.driver.state != self._driver_state[0]:
            self._driver_state = (snapshot.driver.state, now)
        known, self.gpus = self.gpus, {}
        for gpu in snapshot.gpus:
            track = self.gpus[gpu.card.uuid] = known.get(gpu.card.uuid) or GpuTrack(gpu)
            track.update(now, gpu, self._classifier, self._window, self._keep)
        # When a GPU drops out of the count, another one inherits its index.
        lost_first = sorted(self.gpus.values(), key=lambda track: not track.gpu.lost)
        by_index = {track.index: track for track in lost_first}

        for job_track in self.jobs.values():
            job_track.running = False
        holders = Counter(index for job in snapshot.jobs for index in job.gpus)
        shared = {index: False for index, jobs in holders.items() if jobs > 1}
        for worker in (w for job in snapshot.jobs for w in job.workers if not is_asleep(w)):
            shared.update((index, True) for index in worker.gpus if index in shared)
        just_started = now - self._driver_state[1] < self._window
        for job in snapshot.jobs:
            job_track = self.jobs.get(job.job_id) or JobTrack(now, job, just_started)
            self.jobs[job.job_id] = job_track
            if saved := self._unclaimed.pop(job.job_id, None):
                job_track.restore(saved)
            log = snapshot.logs.get(job.job_id)
            job_log = self.job_logs.get(job.job_id)
            logged = job_log.least_size if job_log and job.may_have_unknown_ranks else 0
            ranked = self._ranked(job_track.numbering.checked(job, snapshot.records, logged))
            job_track.update(now, ranked, log, by_index, shared, self._classifier, self._keep)
            if pressure := snapshot.pressure.get(job.job_id):
                job_track.pressure.append(now, pressure, self._keep)
        for job_id, job_track in self.jobs.items():
            job_track.progress.take_stored(snapshot.losses.get(job_id))
            job_track.read_log(now, snapshot.logs.get(job_id), self._window)
        self.network.update(now, snapshot.ports, self._classifier.moving_network_rate, self._keep)
        self._hand_over_errors()
        for event in snapshot.events:
            self._take_event(now, event)
        for job in snapshot.jobs:
            job_track = self.jobs[job.job_id]
            job_track.follow(snapshot, self._window, self._keep)
            at_work = job_track.has_computed or job_track.seen_working  # before that, it loads
            limits = self._growth_limits if at_work else None
            job_track.memory.update(snapshot, job, job_track.pace, limits, self._window)
        self._note_ends()
        self._forget(now, to_judge)
        self._save(now, to_judge)
        return View(
            snapshot,
            self._window,
            list(self.gpus.values()),
            by_index,
            self.jobs,
            self.job_logs,
            list(self.node_faults.recent.values()),
            self._driver_state[1],
            network=self.network,
            limits=self._limits,
            kernel_messages=self.kernel_messages.all,
            stopped_at=self.stopped_at,
        )

    def _save(self, now: float, to_judge: bool) -> None:
        """At once for a line that is said once, as a restart does not read it again."""
        tracks = self.jobs.values()
        if not (to_judge or any(now in (t.stage_since, t.progress.diverged_since) for t in tracks)):
            return
        for track in tracks:
            track.draw(now)
        state, since = self._driver_state
        if state == "ok" and now - since > AFTERMATH * self._window:
            self._unclaimed.clear()
        self.saved_jobs = (*[t.save() for t in tracks if t.running], *self._unclaimed.values())

    def _ranked(self, job: Job) -> Job:
        """Where the launcher gives no ranks, NCCL's own log may."""
        job_log = self.job_logs.get(job.job_id)
        if not job_log or not job_log.ranks_heard or any(w.rank is not None for w in job.workers):
            return job
        workers = tuple(replace(w, rank=job_log.rank_of(w.pid)) for w in job.workers)
        return replace(job, workers=workers) if len(workers) > 1 else job

    def _take_event(self, now: float, event: Event) -> None:
        if event.code in NODE_FAULT_CODES:
            if event.detail != "other_device":
                job_id = "" if event.past else self._job_at(now, event)
                self.node_faults.add(now, event, job_id, _XID_BURST_SECONDS)
            return
        if event.code == "made_steps":
            if track := self.jobs.get(event.job_id):
                track.made_steps_before = True
            return
        if event.library == "kernel" and not event.job_id:
            self.kernel_messages.add(now, event)
            return
        job_id = event.job_id or self._only_job_without_a_log()
        if event.kind in ("error", "failure") and event.pid is None:
            died = died_with(self.jobs.get(job_id), self.jobs, now, self._window)
            job_id = died.job.job_id if died else job_id
        key = job_id or event.file
        if key not in self.job_logs:
            if len(self.job_logs) >= MAX_JOB_LOGS:
                del self.job_logs[min(self.job_logs, key=lambda k: self.job_logs[k].last_entry)]
            self.job_logs[key] = LogHistory(job_id, "" if job_id else event.file)
        job_log = self.job_logs[key]
        stalled = job_log.stall is not None
        if event.code == "dump_signal" and not stalled and self._has_just_advanced(now, job_id):
            event = as_lost_peer(event)
        if job_log.add(now, event):
            counts = self.stall_warnings if event.kind == "stall" else self.log_errors
            counts[event.library] += 1
        if job_log.stall and not stalled and job_id in self.jobs:
            note_who_waits(job_log.stall, self.jobs[job_id])

    def _hand_over_errors(self) -> None:
        """A trial prints its last words before its exit shows that they were its own."""
        for track in self.jobs.values():
            job_log = self.job_logs.get(track.job.job_id) if track.job.is_trial else None
            if not job_log or job_log.first_error is None or job_log.names_a_process(track):
                continue
            died = died_with(track, self.jobs, job_log.first_error, self._window)
            theirs = died and self.job_logs.get(died.job.job_id)
            if died and not (theirs and theirs.first_error is not None):
                job_log.job_id = died.job.job_id
                self.job_logs[job_log.job_id] = self.job_logs.pop(track.job.job_id)

    def _has_just_advanced(self, now: float, job_id: str) -> bool:
        """If so, none of its ranks can have waited long enough to time out."""
        job = self.jobs.get(job_id)
        if job is None or job.last_advance is None:
            return False
        return now - job.last_advance < (job.usual_gap or 0) + self._window

    def _job_at(self, now: float, event: Event) -> str:
        """The job that a GPU's fault hit. It has often died of it by now."""
        indexes = {t.index for t in self.gpus.values() if t.card.pci_bus_id == event.pci_bus_id}
        hit = [
            track
            for track in self.jobs.values()
            if indexes.intersection(track.job.gpus) and track.last_seen >= now - self._window
        ]
        by_pid = [t for t in hit if any(worker.pid == event.pid for worker in t.job.workers)]
        return max(by_pid or hit, key=lambda t: (t.last_seen, t.job.size)).job.job_id if hit else ""

    def _only_job_without_a_log(self) -> str:
        """Whose a configured log is, if it can be only one job's."""
        running = (t for t in self.jobs.values() if t.running and t.job.had_gpu)
        several_ranks = [t for t in running if t.job.size > 1]
        alone = len(several_ranks) == 1 and several_ranks[0].log is None
        return several_ranks[0].job.job_id if alone else ""

    def _note_ends(self) -> None:
        for job_id, track in self.jobs.items():
            if self.kernel_messages.all:  # it may have logged nothing itself
                self.job_logs.setdefault(job_id, LogHistory(job_id, ""))
            if job_log := self.job_logs.get(job_id):
                if job_log.faults and track.stage not in (None, "mid_training"):
                    job_log.forget_teardown()
                job_log.note_end(track, self.kernel_messages, self._window)

    def _forget(self, now: float, jobless_too: bool) -> None:
        horizon = now - AFTERMATH * self._window
        self.node_faults.forget(horizon)
        self.kernel_messages.forget(horizon)
        for key, job_log in list(self.job_logs.items()):
            if not (job_log.job_id or jobless_too):
                continue
            job_log.messages.follow(self.jobs.get(job_log.job_id), now, self._window)
            if not (job_log.logged_its_end and job_log.messages.all):  # one story, forgotten whole
                job_log.forget_faults(horizon)
            job_log.forget_survived("out_of_memory")
            follow_stall(job_log, self.jobs.get(job_log.job_id), now, self._window)
            if key not in self.jobs and not job_log.stall and job_log.last_entry < horizon:
                del self.job_logs[key]
        ended = [track for track in self.jobs.values() if not track.running]
        # Those with something to say are the last to go.
        ended.sort(key=lambda track: (self._troubled(track), track.last_seen), reverse=True)
        for position, track in enumerate(ended):
            expired = track.last_seen < horizon and not self._troubled(track)
            if expired or position >= MAX_ENDED_JOBS:
                del self.jobs[track.job.job_id]

    def _troubled(self, track: JobTrack) -> bool:
        job_log = self.job_logs.get(track.job.job_id)
        return job_log is not None and bool(job_log.stall or job_log.faults or job_log.messages.all)
