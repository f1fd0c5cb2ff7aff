"""What is remembered of one job and its ranks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from gpuwhy.diagnosis.history.activity import Activity, Classifier, is_asleep, nvlink_rate
from gpuwhy.diagnosis.history.advances import Advances
from gpuwhy.diagnosis.history.curve import extended
from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.memory import MemoryHistory
from gpuwhy.diagnosis.history.numbering import Numbering
from gpuwhy.diagnosis.history.passes import PassHistory
from gpuwhy.diagnosis.history.pauses import Pauses
from gpuwhy.diagnosis.history.profiles import ProfileHistory
from gpuwhy.diagnosis.history.progress import ProgressHistory
from gpuwhy.diagnosis.history.series import Series, share
from gpuwhy.diagnosis.history.stacks import StackHistory
from gpuwhy.diagnosis.history.throughput import ThroughputHistory
from gpuwhy.diagnosis.history.timing import is_pause, unit_time
from gpuwhy.model.breakdown import Breakdown
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.findings import RankState
from gpuwhy.model.jobs import Job, JobLog, Worker
from gpuwhy.model.outcome import Finish
from gpuwhy.model.pressure import Pressure
from gpuwhy.model.progress import AT_THE_TOTAL, Curve, Pace, Progress, Slowdown, Stage, UnitTime
from gpuwhy.model.ranks import JobAnalysis
from gpuwhy.model.saved import SavedJob
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import duration

WORKING: tuple[RankState, ...] = ("computing", "host_busy")
_SAVING_RATE = 2e7  # bytes a second


class AllWorking(NamedTuple):
    """A job's pace at a time when every one of its ranks computed."""

    time: float
    steps_made: int
    step_seconds: float


class JobTrack:
    """A job, and what its ranks have been doing."""

    def __init__(self, now: float, job: Job, found_running: bool = False) -> None:
        self.job = job
        self.found_running = found_running  # when the agent started, so its past is unknown
        self.made_steps_before = False  # its log was followed
        self.replaces_saved_run = False  # another run had its id before the agent restarted
        self.run = 0  # rises when all its processes are new, and at each new trial in the same ones
        self.log: JobLog | None = None
        self.progress = ProgressHistory()
        self.passes = PassHistory()
        self._throughput = ThroughputHistory()
        self._utilization: float | None = None  # of its GPUs
        self._poll_seconds = 0.0
        self._rested_at = now  # when it last had gone a while without work
        self.made_backward_pass = False  # ever, by PyTorch's count
        self.curve = Curve()
        self.stage: Stage | None = None
        self.stage_since = now
        self._stage_read: Stage | None = None  # perhaps of an earlier run with the same id
        self.pressure: Series[Pressure] = Series()
        self.memory = MemoryHistory()
        self.running = True
        self.first_seen = self.last_seen = self.last_progress = now
        self.last_computed: float | None = None
        self.last_gpu_use = now
        self.used_nvlink = False
        self.stderr_in_view: set[int] = set()  # pids; kept as the job falls apart
        self.departed: dict[int, Worker] = {}  # by rank: those that ended before the rest
        self.analysis = JobAnalysis()  # the latest
        self.pausing_at = float("-inf")  # when that last found a root whose wait may end
        # The last that named the ranks being waited for, and its time. A timeout ends them all.
        self.last_wait: tuple[float, JobAnalysis] | None = None
        self.numbering = Numbering()
        self.apart = False  # its ranks have been seen to go on without one another
        self.all_working: AllWorking | None = None  # the latest such moment
        self.stacks = StackHistory()
        self.profiles = ProfileHistory()
        self.advances = Advances()
        self.records: Mapping[int, TorchRecords] = {}  # the latest, by pid
        self.drained_at: dict[int, float] = {}  # by pid: when a queued collective last finished
        self.pauses = Pauses(now)
        self.interruptions: Series[float] = Series()  # when steps were overdue, or one rank saved
        self._overdue = False  # its next step or backward pass
        self._progress_bytes: int | None = None  # kept while the log is out of view
        self._states: Series[Mapping[int, RankState]] = Series()

    @property
    def all_ranks_local(self) -> bool:
        here = len(self.job.workers) + len(self.departed)
        return here >= self.job.size and not self.numbering.least_size

    @property
    def ended_at(self) -> float:
        """When its last process went, or else when it was last seen."""
        times = {each.pid: each.time for each in self.job.exits}
        return max((times.get(w.pid, self.last_seen) for w in self.job.workers), default=0.0)

    @property
    def exited_well(self) -> bool:
        """Every one of its processes on this node, with 0."""
        ended = {each.pid for each in self.job.exits}
        all_in = all(worker.pid in ended for worker in (*self.job.workers, *self.departed.values()))
        return all_in and {each.status for each in self.job.exits} == {0}

    @property
    def last_advance(self) -> float | None:
        """When it was last seen to print progress, or any of its ranks to make a backward pass."""
        times = (self.progress.last_advance, self.passes.last_advance)
        return max((time for time in times if time is not None), default=None)

    @property
    def usual_gap(self) -> float | None:
        """Between two advances."""
        return min(
            filter(None, (self.progress.usual_gap, self.passes.timing.usual_gap)), default=None
        )

    @property
    def unit_time(self) -> UnitTime | None:
        """What a step has taken of late, or else a backward pass."""
        return unit_time(self.progress.timing, self.passes.timing, self._poll_seconds)

    @property
    def unit_seconds(self) -> float:
        return self.unit_time.seconds if self.unit_time else 0.0

    @property
    def slowdown(self) -> Slowdown | None:
        """Of its steps; or of its backward passes, if it had printed too few steps to judge by."""
        passes = self.passes.slowdown
        if passes and self.progress.timing.knew_usual_by(passes.since):
            passes = None
        return None if self._throughput.is_awaited else self.progress.slowdown or passes

    def accept_pace(self) -> None:
        """Ends the present slowdown, and takes the present pace for the usual one."""
        self.progress.timing.accept_pace()
        self.passes.timing.accept_pace()

    @property
    def breakdown(self) -> Breakdown | None:
        return self.profiles.latest and self.profiles.latest.breakdown

    @property
    def seen_working(self) -> bool:
        """Since the agent started."""
        computed = self.last_computed is not None and self.last_computed >= self.first_seen
        return computed or self.last_advance is not None

    def time_since(self, time: float, window: float) -> str:
        """In words. What dates from the agent's start may be much older."""
        unseen = self.found_running and time <= self.first_seen + window
        return "at least " * unseen + duration(self.last_seen - time)

    @property
    def has_computed(self) -> bool:
        """As it was seen to, or by the traces of its time before the agent."""
        traces = self.made_steps_before or self.stacks.ran_backward
        seen = self.last_computed is not None or self.made_backward_pass
        return seen or (self.found_running and traces)

    @property
    def serves(self) -> bool:
        """It waits for requests by design: known by what it runs, or by what it does."""
        answers = self.job.listens or self.stacks.seen_serving
        return self.job.on_demand or (answers and not self._is_known_to_train)

    @property
    def _is_known_to_train(self) -> bool:
        return self.stacks.seen_training or self.made_backward_pass or self.unit_time is not None

    @property
    def training_seconds(self) -> float:
        """Since its last rest. A job of which nothing else is known is taken to train."""
        only_infers = not self._is_known_to_train and (self.serves or self.passes.total == 0)
        over = not self.running or self.stage not in (None, "mid_training")
        return 0.0 if only_infers or over else self.last_seen - self._rested_at

    def logged_finish(self, window: float) -> Finish | None:
        """What its output shows. A "done" after which it went on computing does not count."""
        if self.stage == "own_word" or (self.stage == "early_word" and self._spoke_itself(window)):
            went_on = (self.last_computed or 0) > self.stage_since + 2 * window
            return None if went_on else "own_word"
        return "last_step" if self.stage in AT_THE_TOTAL else None

    def _spoke_itself(self, window: float) -> bool:
        """A batch script says "finished" only once the job has gone, and whatever became of it."""
        return self.running or self.exited_well or self.ended_at > self.stage_since + window / 6

    def state_of(self, worker: Worker) -> RankState | None:
        return (self._states.last or {}).get(worker.pid)

    def worker(self, rank: int) -> Worker | None:
        return next((w for w in self.job.workers if w.rank == rank), self.departed.get(rank))

    def update(
        self,
        now: float,
        job: Job,
        log: JobLog | None,
        gpus: Mapping[int, GpuTrack],
        shared_gpus: Mapping[int, bool],
        classifier: Classifier,
        keep: float,
    ) -> None:
        """`shared_gpus` hold more than one job. Each is true if a process on it is awake."""
        ranks = {worker.rank for worker in job.workers}
        # One without a GPU may turn out to be another rank, or none. It has left only if it ended.
        ended = {each.pid for each in job.exits}
        pids = {worker.pid for worker in job.workers}
        sure = (w for w in self.job.workers if (w.gpus or w.pid in ended) and w.pid not in pids)
        known = self.departed | {w.rank: w for w in sure if w.rank is not None}
        # An elastic job that restarts with fewer ranks does not wait for the rest.
        world = job.world_size or float("inf")
        self.departed = {r: worker for r, worker in known.items() if r not in ranks and r < world}
        if pids.isdisjoint(w.pid for w in self.job.workers):
            self.run, self.stage, self.curve = self.run + 1, None, Curve()
            self.advances, self.drained_at = Advances(), {}
            self.progress.begin_run()
            self.passes.begin_run()
            self.memory = MemoryHistory()
            self.apart, self.all_working = False, None
        if log and log.progress_bytes != self._progress_bytes:
            self.last_progress, self._progress_bytes = now, log.progress_bytes
        if log and log != self.log:
            self.stderr_in_view = pids & {*self.stderr_in_view, *log.stderr_of}
        self._poll_seconds, self._utilization = now - self.last_seen, _utilization(job, gpus)
        self.job, self.log, self.running, self.last_seen = job, log, True, now

        for track in (gpus.get(index) for index in job.gpus):
            # A GPU that can't be read may be in use.
            if track is None or track.activity != "idle":
                self.last_gpu_use = now
            if track and track.gpu.reading and not self.used_nvlink:
                rate = nvlink_rate(track.gpu.reading) or 0
                self.used_nvlink = rate >= classifier.moving_nvlink_rate
        states = _rank_states(job, gpus, shared_gpus, classifier, self._overdue)
        if "computing" in states.values():
            self.last_computed = now
        self._states.append(now, states, keep)

    def read_log(self, now: float, log: JobLog | None, window: float) -> None:
        """Also once it has ended, as its last lines may be read after that."""
        self.progress.update(now, log.progress if log else None, window)
        if log and log.stage != self._stage_read:
            self.stage, self._stage_read, self.stage_since = log.stage, log.stage, now
        elif self._stage_read is None and self.progress.timing.last_arrival == now:
            self.stage = None  # it has trained on since the end that was saved

    def follow(self, snapshot: Snapshot, window: float, keep: float) -> None:
        """After its ranks' states and its progress have been updated."""
        self.stacks.update(snapshot, self.job.job_id)
        now, passes, before = snapshot.time, self.passes, self.records
        self.records = {one.pid: one for one in snapshot.records.get(self.job.job_id, ())}
        if self.analysis.waiters:
            self.drained_at |= dict.fromkeys(_drained(before, self.records), now)
        passes.update(now, {worker.pid for worker in self.job.workers}, self.records, window)
        self.made_backward_pass |= bool(passes.total)
        if passes.risen:
            self.last_progress = now
        self._follow_pace(now, window)
        worked = max(self.last_computed or -math.inf, self.last_advance or -math.inf)
        if now - worked > window + (self.usual_gap or 0):
            self._rested_at = now
        stepped = self.progress.last_advance == now
        self.pauses.update(now, self._watched(), stepped, passes.risen, self.stacks, window)
        rates = sorted(w.io_rate or 0 for w in self.job.workers)
        one_saves = len(rates) > 1 and rates[-1] >= max(_SAVING_RATE, 10 * rates[-2])
        usual_gap, last_advance, printed = self.usual_gap, self.last_advance, self.progress.latest
        self._overdue = is_pause(now - (last_advance or now), usual_gap, window)
        self.advances.update(now, last_advance == now, self.last_computed == now, usual_gap, window)
        self.advances.count(now, "backward pass", passes.total, keep)
        self.advances.count(now, "step", printed.steps_made if printed else None, keep)
        if one_saves or self._overdue:
            self.interruptions.append(now, now, keep)

    def _follow_pace(self, now: float, window: float) -> None:
        """Longer steps are no slowdown in a new trial, or while the job's throughput holds."""
        progress, passes = self.progress, self.passes
        # The last trial's figures stay, so they are given up only once another trains.
        trains = passes.risen or progress.timing.last_arrival == now
        if trains and progress.trial_ended_at not in (None, now):
            self.run, self._throughput = self.run + 1, ThroughputHistory()
            progress.begin_trial()
            passes.begin_trial()
        latest = progress.latest or Progress()
        self._throughput.update(now, latest.throughput, self._utilization, window)
        stepped_for = (latest.step or 0) * (progress.usual_step_seconds or 0)
        age = max(now - self.first_seen, stepped_for)
        self._throughput.review((progress.timing, passes.timing), now, age, window)

    def _watched(self) -> dict[int, RankState | None]:
        """The ranks that would be seen to move, each with its state if its GPU gives one."""
        states, steps = self._states.last or {}, self.progress.timing.last_arrival is not None
        return {
            w.pid: states.get(w.pid)
            for w in self.job.workers
            if w.pid in states or w.pid in self.passes.counts or steps or not w.gpus
        }

    def pace(self) -> Pace | None:
        pace, total = self.progress.pace(), self.passes.total
        if not total:
            return pace
        seconds = self.passes.timing.seconds
        return replace(pace or Pace(), backward_passes=total, backward_pass_seconds=seconds)

    def draw(self, now: float) -> None:
        if pace := self.pace():
            self.curve = extended(self.curve, now, pace)

    def save(self) -> SavedJob:
        finished = None if self.stage == "mid_training" else self.stage
        return SavedJob(
            self.job.job_id,
            self.job.user,
            tuple([worker.pid for worker in self.job.workers]),
            self.progress.save(),
            self.passes.timing.save(),
            self.pauses.save(),
            self.pauses.has_moved,
            self.curve,
            self.last_computed,
            made_steps=self.made_steps_before,
            made_backward_pass=self.made_backward_pass or self.stacks.ran_backward,
            seen_training=self.stacks.seen_training,
            seen_serving=self.stacks.seen_serving,
            used_nvlink=self.used_nvlink,
            finished=finished,
            finished_at=self.stage_since if finished else 0.0,
            memory=self.memory.save(),
        )

    def restore(self, saved: SavedJob) -> None:
        """Goes on from what was saved under its id, if that was of this same run."""
        pids = {worker.pid for worker in self.job.workers}
        if saved.user != self.job.user or pids.isdisjoint(saved.pids):
            self.replaces_saved_run = True
            return
        self.found_running = True
        self.progress.restore(self.first_seen, saved.progress)
        self.passes.restore(self.first_seen, saved.passes)
        self.pauses.restore(saved.pauses, saved.has_moved)
        self.curve = replace(saved.curve, shown_at=None)
        self.memory = MemoryHistory(saved.memory)
        self.last_computed, self.used_nvlink = saved.last_computed, saved.used_nvlink
        self.made_steps_before, self.made_backward_pass = saved.made_steps, saved.made_backward_pass
        self.stacks.seen_training = saved.seen_training
        self.stacks.seen_serving = saved.seen_serving
        if saved.finished:
            self.stage, self.stage_since = saved.finished, saved.finished_at

    def observed(self, seconds: float) -> bool:
        """Whether its ranks' states are known throughout the last `seconds`."""
        states = self._states.covering(self.last_seen - seconds, self.last_seen)
        return share(states, bool) > 0.9

    def share(self, worker: Worker, seconds: float, *states: RankState) -> float:
        """Of the last `seconds` in which the job was seen, the share spent in `states`."""
        recent = self.recent_states(seconds)
        pid = worker.pid  # rules ask this more than anything else, so it is spelt out
        return sum([sample.get(pid) in states for sample in recent]) / (len(recent) or 1)

    def spins(self, worker: Worker, seconds: float) -> bool:
        """For at least half of the last `seconds`."""
        return self.share(worker, seconds, "spinning") >= 0.5

    def recent_states(self, seconds: float) -> list[Mapping[int, RankState]]:
        """By pid, in each poll of the last `seconds` in which the job was seen."""
        return self._states.since(self.last_seen - seconds)


def _drained(before: Mapping[int, TorchRecords], now: Mapping[int, TorchRecords]) -> Iterator[int]:
    """The pids whose oldest open collective has finished, with more queued behind it.

    A backward pass queues all of its at once, so on a slow network the last is old when it starts.
    """
    for pid, records in now.items():
        old, call = before.get(pid), records.oldest_open
        if old and call and (first := old.oldest_open) and first.key != call.key:
            yield from (pid for one in old.collectives if one.open and one.key == call.key)


def _rank_states(
    job: Job,
    gpus: Mapping[int, GpuTrack],
    shared_gpus: Mapping[int, bool],
    classifier: Classifier,
    overdue: bool,
) -> dict[int, RankState]:
    sharing: dict[tuple[int, ...], list[Worker]] = {}
    for worker in job.workers:
        sharing.setdefault(worker.gpus, []).append(worker)
    states: dict[int, RankState] = {}
    for indexes, workers in sharing.items():
        activities = [_activity(gpus[i], overdue) if i in gpus else None for i in indexes]
        for worker in workers:
            neighbours = [other for other in workers if other is not worker]
            if worker.orphaned and is_asleep(worker) and all(i in shared_gpus for i in indexes):
                states[worker.pid] = "idle"  # what its GPU does is the next job's work
            elif overdue and is_asleep(worker) and indexes and all(map(shared_gpus.get, indexes)):
                # It has stopped launching kernels, so they are the other job's.
                states[worker.pid] = classifier.rank_state(worker, ["idle"], ()) or "idle"
            elif state := classifier.rank_state(worker, activities, neighbours):
                states[worker.pid] = state
    return states


def _utilization(job: Job, gpus: Mapping[int, GpuTrack]) -> float | None:
    readings = (gpus[index].gpu.reading for index in job.gpus if index in gpus)
    known = [one.utilization for one in readings if one and one.utilization is not None]
    return sum(known) / len(known) if known else None


def _activity(gpu: GpuTrack, overdue: bool) -> Activity | None:
    """An endless kernel may fill every SM, but a trainer's real work touches memory."""
    reading = gpu.gpu.reading
    memoryless = reading and reading.memory_utilization == 0 and reading.utilization == 1
    return "spinning" if overdue and memoryless and gpu.activity == "computing" else gpu.activity
