"""What the diagnosis concludes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from gpuwhy.model.breakdown import Breakdown
from gpuwhy.model.faults import Sign
from gpuwhy.model.jobs import Job
from gpuwhy.model.memory import HostMemory
from gpuwhy.model.outcome import Outcome, Retry
from gpuwhy.model.progress import Curve, Pace
from gpuwhy.model.ranks import JobReport, Source
from gpuwhy.model.saved import SavedJob
from gpuwhy.model.stacks import Frame, StackGroup, StackRequest
from gpuwhy.model.wait_graph import WaitGraph

FindingKey = tuple[str, str, str]
Severity = Literal["critical", "warning", "info"]
MAX_ACTIVE = 256  # findings at once
WHOLE_JOB = "whole job"  # the variant of the hub's verdict on a job that spans nodes
SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "info")  # worst first
Blame = Literal["job", "node", "network", "storage", "scheduler", "unknown"]  # who should act

RankState = Literal["computing", "spinning", "host_busy", "idle"]
RANK_STATES: tuple[RankState, ...] = ("computing", "spinning", "host_busy", "idle")


@dataclass(frozen=True, slots=True)
class Culprit:
    """A GPU or a rank that a finding points at."""

    gpu: int | None = None  # None for a rank on another node
    rank: int | None = None
    node: str = ""  # known only to the hub


@dataclass(frozen=True, slots=True)
class PrivateText:
    """A finding's words with the job's exception messages in them, for its owner and operators."""

    summary: str
    evidence: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that is wrong, with its evidence and cause."""

    code: str
    severity: Severity
    summary: str
    evidence: tuple[str, ...]
    cause: str  # a code in the catalogue, which holds its explanation and remedy
    job_id: str = ""
    culprits: tuple[Culprit, ...] = ()
    missing_ranks: tuple[int, ...] = ()  # culprits that a log names
    suspect_ranks: tuple[int, ...] = ()  # culprits that are inferred
    fatal: bool = False  # a stall that ended in a timeout, which ends the job
    affected_gpus: tuple[int, ...] = ()  # those whose time is being lost
    lost_share: float = 0.0  # of those GPUs' time that is really lost, where that is known
    harm: float = field(default=0.0, compare=False)  # how bad, only against itself at other times
    predates_slowdown: bool = False  # the job kept its usual pace under it, so it is no cause
    pids: tuple[int, ...] = ()  # the processes to look at, for the remedy's commands
    watts: float | None = None  # the power limit to advise, for the same
    advice: str = ""  # for this very case, shown before the cause's remedy
    retry: Retry | None = None  # likewise, in place of its cause's: read it by `catalogue.retry`
    variant: str = ""  # tells apart findings of one code and job, such as two Xids
    ended_by: str = ""  # of a death: the exception's type, `SIGKILL` or `exit code 3`
    location: Frame | None = None  # the deepest frame of the user's own code, on the culprit
    stacks: tuple[StackGroup, ...] = ()  # the culprit's first
    id: str = ""  # of this occurrence
    since: float = 0.0  # Unix time
    age_seconds: float = 0.0  # by the monotonic clock
    until: float | None = None  # Unix time, once cleared
    muted_until: float | None = None  # Unix time, while an operator has muted it
    ends_at: float | None = None  # monotonic: when a logged fault ends if no more is heard of it
    # Monotonic: the trouble's own start, and its last sign so far. `since` and `until` are later.
    began_at: float | None = field(default=None, compare=False)
    last_seen_at: float | None = field(default=None, compare=False)
    # It was there when gpuwhy first looked, so it began at some time before `began_at`.
    found_at_start: bool = field(default=False, compare=False)
    job_ended: bool = field(default=False, compare=False)  # so it is over, and only stays in view
    uuids: tuple[str, ...] = ()  # of the culprits' GPUs, which a restart may number afresh
    signs: tuple[Sign, ...] = ()  # of a hardware fault; first the one that gave it its code
    user: str = ""  # its job's owner, who may see all of it
    private: PrivateText | None = None
    node: str = ""  # the culprit's, at the hub; empty there if no one node is to blame
    wait_graph: WaitGraph | None = None  # where ranks wait for others

    def in_full(self) -> "Finding":
        """With its private text. Never log this, and send it only to the job's owner."""
        if not (text := self.private):
            return self
        return replace(self, summary=text.summary, evidence=text.evidence, private=None)

    @property
    def key(self) -> FindingKey:
        """What stays the same for as long as it is one finding."""
        if self.signs:  # a fault that turns out graver takes another code
            return "fault", "", self.variant
        return self.code, self.job_id, self.variant

    @property
    def fleet_key(self) -> tuple[str, ...]:
        """As `key`, where other nodes' findings, or other users' jobs, can have the same."""
        if self.variant == WHOLE_JOB:
            return *self.key, self.user
        return (*self.key, self.node) if self.node else self.key

    @property
    def lasts(self) -> bool:
        """It stays until it is mended or cleared, or the node reboots."""
        return any(sign.lasts for sign in self.signs)

    @property
    def gpus(self) -> list[int]:
        return sorted({c.gpu for c in self.culprits if c.gpu is not None})

    @property
    def ranks(self) -> list[int]:
        return sorted({c.rank for c in self.culprits if c.rank is not None})


@dataclass(frozen=True, slots=True)
class Check:
    """One point of the host's or a job's set-up."""

    name: str
    status: Literal["fine", "problem", "unknown"]
    detail: str
    job_id: str = ""  # if it is of one job's set-up


@dataclass(frozen=True, slots=True)
class Totals:
    """Counts since the agent started."""

    stall_warnings: Mapping[str, int] = field(default_factory=dict)  # by library
    log_errors: Mapping[str, int] = field(default_factory=dict)  # by library
    xids: Mapping[tuple[str, int], int] = field(default_factory=dict)  # by uuid and Xid
    last_xid: Mapping[str, int] = field(default_factory=dict)  # by uuid
    gpu_seconds: Mapping[str, float] = field(default_factory=dict)  # by finding code
    lost_gpu_seconds: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Wait:
    """The ranks that a job has stopped for, be it a hang or only a pause."""

    ranks: tuple[int, ...]
    working: bool
    location: Frame | None
    seconds: float  # for which the job has been seen to stand


@dataclass(frozen=True, slots=True)
class JobStatus:
    """A running job, or one that ended a short while ago."""

    job: Job  # with every rank that it has had on this node
    running: bool
    states: Mapping[int, RankState]  # by pid, where known; a process that has ended is idle
    log_files: tuple[str, ...] = ()  # empty when its output is not in view
    pace: Pace | None = None  # None unless it prints steps or a loss, or makes backward passes
    waiting: frozenset[int] = frozenset()  # the pids that wait for other ranks, spinning or asleep
    waits_for: Wait | None = None
    idle_since_start: bool = False  # of the agent, so it may have hung before
    outcome: Outcome = field(default_factory=Outcome)
    curve: Curve = field(default_factory=Curve)
    late_seconds: Mapping[int, float] = field(default_factory=dict)  # at collectives, by pid
    stalled_at: Wait | None = None  # where it stands idle, with no rank here waiting for another
    source: Source = "gpu"  # the best that a verdict on it can rest on
    source_remedy: str = ""  # what would give a better one
    breakdown: Breakdown | None = None  # of its latest profile
    unprofiled: str = ""  # why it has none, as a clause: "it has not yet run steadily for a minute"
    host_memory: HostMemory | None = None
    memory_seconds_left: float | None = None  # while `memory_growth` stands
    training_seconds: float = 0.0  # for how long it has been seen to train, without a rest
    maybe_stuck: str = ""  # why that is not known, as a clause
    report: JobReport | None = None  # on an agent: what the hub joins with the other nodes'
    parts: "tuple[JobStatus, ...]" = ()  # at the hub, if it spans nodes: each one's, with `states`


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What the engine concludes from one snapshot."""

    findings: tuple[Finding, ...] = ()  # active, worst first
    raised: tuple[Finding, ...] = ()  # by this step; also those that became more severe
    cleared: tuple[Finding, ...] = ()  # by this step
    recent: tuple[Finding, ...] = ()  # cleared earlier, newest first
    jobs: tuple[JobStatus, ...] = ()
    totals: Totals = field(default_factory=Totals)
    warming_up: bool = False  # too soon after the start for no finding to mean that all is well
    stack_requests: tuple[StackRequest, ...] = ()
    unjudged_events: bool = False  # a warning waits for a longer look at its job
    ended_signs: tuple[Sign, ...] = ()  # cleared or mended, and not to be raised again
    saved_jobs: tuple[SavedJob, ...] = ()  # for a restart
    # At the hub: the instances of agents, each with a job for which the hub speaks in its place.
    judged: tuple[tuple[str, str], ...] = ()
    # On a node: each `collective_hang` that holds now. None lingers, and no cause hides one.
    hangs: tuple[Finding, ...] = ()

    @property
    def jobs_on_record(self) -> tuple[JobStatus, ...]:
        """Those that go into history and messages: they have had a GPU, or else an incident."""
        troubled = {finding.job_id for finding in (*self.findings, *self.recent)}
        return tuple(one for one in self.jobs if one.job.had_gpu or one.job.job_id in troubled)


NO_DIAGNOSIS = Diagnosis()  # before the first
