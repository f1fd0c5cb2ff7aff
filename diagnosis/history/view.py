"""The recent past of the node, as rules see it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gpuwhy.diagnosis.history.failure_messages import FailureMessage
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.log_history import LogHistory
from gpuwhy.diagnosis.history.network import NetworkHistory
from gpuwhy.diagnosis.history.node_faults import NodeFault
from gpuwhy.diagnosis.history.pools import died_with, sharing_a_log
from gpuwhy.diagnosis.job.observations import HangLimits
from gpuwhy.model.findings import SEVERITIES, Culprit, Finding, Severity
from gpuwhy.model.gpus import Health
from gpuwhy.model.jobs import Worker
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import agreeing, capitalized, named, on_nodes

MAX_EVIDENCE = 16


@dataclass(frozen=True)
class Verdict:
    """What a rule concludes about one GPU."""

    gpu: GpuTrack
    severity: Severity
    cause: str
    summary: str  # follows the GPU's name: "is throttled by heat"
    evidence: tuple[str, ...]
    job_id: str | None = None  # by default, the job that is on it now
    advice: str = ""
    seen_in: Sequence[Sample] = ()  # the readings that show the trouble, oldest first
    lost_share: float = 0.0
    watts: float | None = None  # the power limit to advise
    harm: float = 1.0  # as a finding's, to which it adds


@dataclass(frozen=True)
class View:
    """What a rule is given."""

    snapshot: Snapshot
    window: float
    gpus: Sequence[GpuTrack]  # lost ones too
    by_index: Mapping[int, GpuTrack]
    tracks: Mapping[str, JobTrack]  # by job_id; ended ones too
    job_logs: Mapping[str, LogHistory]  # by job_id, or by file for a log with no job
    node_faults: Sequence[NodeFault]
    driver_state_since: float
    network: NetworkHistory = field(kw_only=True)
    limits: HangLimits = field(kw_only=True)
    kernel_messages: Sequence[
        FailureMessage
    ] = ()  # kills, hung tasks and outages, whichever job they hit
    stopped_at: Mapping[str, float] = field(default_factory=dict)  # from before a restart
    watched_since: float = -math.inf  # the agent's first readings

    @property
    def now(self) -> float:
        return self.snapshot.time

    def found_at_start(self, began: float, job: JobTrack | None) -> bool:
        """Whether a trouble first seen at `began` may be older than the agent's first readings.

        A rule needs up to a window, and one of the job's steps, to see it. A time well before the
        first readings is from the job's own records.
        """
        age = self.snapshot.wall_time - job.job.started if job and job.job.started else math.inf
        if self.now - age > self.watched_since:
            return False
        gap = (job.usual_gap if job else None) or 0
        return -self.window <= began - self.watched_since <= self.window + gap

    @property
    def jobs(self) -> list[JobTrack]:
        return [track for track in self.tracks.values() if track.running]

    def samples(self, gpu: GpuTrack, windows: float) -> list[Sample]:
        """Those of the last `windows`; none unless it was read throughout, and is now."""
        if gpu.gpu.reading is None:
            return []
        return gpu.samples.covering(self.now - windows * self.window, self.now)

    def health(self, gpu: GpuTrack, windows: float) -> list[Health]:
        """Its slow-tier values during the last `windows`; none unless it is being read."""
        if gpu.gpu.reading is None:
            return []
        return gpu.health.reaching(self.now - windows * self.window)

    def job_samples(self, job: JobTrack, windows: float) -> dict[GpuTrack, list[Sample]]:
        """The samples of each of the job's GPUs; none unless the job was seen throughout."""
        if not job.observed(windows * self.window):
            return {}
        samples = {gpu: self.samples(gpu, windows) for gpu in self.gpus_of(job)}
        return samples if all(samples.values()) else {}

    def network_moves(self, windows: float) -> bool:
        """Whether a read during the last `windows` found data, not keep-alives, crossing a port."""
        return self.network.moved_since(self.now - windows * self.window)

    def may_be_any_trials(self, job_log: LogHistory) -> bool:
        """Whether its errors are from a log that trials share, with nothing to tell whose."""
        job = self.tracks.get(job_log.job_id)
        if not (job and sharing_a_log(job, self.tracks)) or job_log.names_a_process(job):
            return False
        return died_with(job, self.tracks, job_log.first_error or self.now, self.window) is not job

    def gpus_of(self, job: JobTrack) -> list[GpuTrack]:
        return [self.by_index[index] for index in job.job.gpus if index in self.by_index]

    def jobs_on(self, gpu: GpuTrack) -> list[JobTrack]:
        """The likeliest to be using it first."""
        if self.by_index.get(gpu.index) is not gpu:
            return []
        return sorted(self._jobs_by_gpu.get(gpu.index, ()), key=_claim)

    @cached_property
    def _jobs_by_gpu(self) -> dict[int, list[JobTrack]]:
        found: dict[int, list[JobTrack]] = {}
        for track in self.jobs:
            for index in track.job.gpus:
                found.setdefault(index, []).append(track)
        return found

    def findings(
        self, code: str, verdicts: Iterable[Verdict | None], variant: str = ""
    ) -> Iterator[Finding]:
        """One finding for each job whose GPUs have verdicts, about the worst of them."""
        by_job: dict[str, list[Verdict]] = {}
        for verdict in filter(None, verdicts):
            job_id = verdict.job_id
            if job_id is None:
                job_id = next((track.job.job_id for track in self.jobs_on(verdict.gpu)), "")
            by_job.setdefault(job_id, []).append(verdict)
        for job_id, group in by_job.items():
            first = min(group, key=lambda verdict: SEVERITIES.index(verdict.severity))
            worst = [verdict for verdict in group if verdict.severity == first.severity]
            indexes = [verdict.gpu.index for verdict in worst]
            job = self.tracks.get(job_id)
            culprits = culprits_on(indexes, job)
            evidence = [f"GPU {v.gpu.index}: {line}" for v in worst for line in v.evidence]
            seen = [sample.time for v in worst for sample in (*v.seen_in[:1], *v.seen_in[-1:])]
            yield Finding(
                code,
                first.severity,
                capitalized(f"{gpus_and_ranks(culprits)} {agreeing(len(worst), first.summary)}"),
                tuple(evidence[:MAX_EVIDENCE]),
                first.cause,
                job_id,
                culprits,
                affected_gpus=job.job.gpus if job and job.running else tuple(indexes),
                advice=f"{first.advice} {self.renumbering(first.gpu)}".strip(),
                variant=variant,
                watts=first.watts,
                lost_share=max(verdict.lost_share for verdict in worst),
                harm=sum(verdict.harm for verdict in worst),
                began_at=min(seen, default=None),
                last_seen_at=max(seen, default=None),
                uuids=tuple(verdict.gpu.card.uuid for verdict in worst),
            )

    def renumbering(self, gpu: GpuTrack) -> str:
        """A reset of the wrong GPU would end a healthy job."""
        if gpu.gpu.lost or not any(other.gpu.lost for other in self.gpus):
            return ""
        return f"With a GPU missing, nvidia-smi may count differently: this one is {gpu.card.uuid}."


def _claim(track: JobTrack) -> tuple[bool, int, bool, float]:
    job = track.job
    return all(w.orphaned for w in job.workers), -job.size, job.on_demand, track.first_seen


def culprits_on(indexes: Iterable[int], job: JobTrack | None) -> tuple[Culprit, ...]:
    """These GPUs, each with the job's ranks on it."""
    workers = job.job.workers if job else ()
    return tuple(
        Culprit(index, rank)
        for index in sorted(set(indexes))
        for rank in dict.fromkeys([w.rank for w in workers if index in w.gpus] or [None])
    )


def culprits_named(ranks: Iterable[int], job: JobTrack | None, alone: bool) -> tuple[Culprit, ...]:
    """These ranks, with their GPUs. With none, and `alone`, the process of a job that has one."""
    workers = {w.rank: w for w in (*job.departed.values(), *job.job.workers)} if job else {}
    culprits = [
        culprit
        for rank in ranks
        for culprit in (culprits_of([workers[rank]]) if rank in workers else [Culprit(None, rank)])
    ]
    if not culprits and alone and job and job.job.size == 1:
        return culprits_of(job.job.workers)
    return tuple(culprits)


def culprits_of(workers: Iterable[Worker]) -> tuple[Culprit, ...]:
    pairs = (Culprit(gpu, w.rank, w.node) for w in workers for gpu in w.gpus or (None,))
    return tuple(dict.fromkeys(pairs))


def gpus_and_ranks(culprits: Sequence[Culprit]) -> str:
    gpus = named("GPU", (c.gpu for c in culprits if c.gpu is not None))
    ranks = [c.rank for c in culprits if c.rank is not None]
    return f"{gpus} ({named('rank', ranks)})" if ranks else gpus


def ranks_and_gpus(culprits: Sequence[Culprit]) -> str:
    """`rank 5 (GPU 1)`, or as much of it as is known."""
    ranks = [c.rank for c in culprits if c.rank is not None]
    gpus = [c.gpu for c in culprits if c.gpu is not None]
    nodes = on_nodes(c.node for c in culprits)
    if not ranks:
        return f"the process on {named('GPU', gpus)}{nodes}"
    return named("rank", ranks) + (f" ({named('GPU', gpus)})" if gpus else "") + nodes
