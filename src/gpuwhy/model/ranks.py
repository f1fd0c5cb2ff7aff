"""What each rank of a job is doing, and who waits for whom."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpuwhy.model.collectives import Collective, Group, MismatchKind
from gpuwhy.model.jobs import Worker
from gpuwhy.model.outcome import Outcome
from gpuwhy.model.stacks import Frame, ProcessStack, own_frame

State = Literal[
    "computing", "on_host", "in_collective", "blocked", "stopped", "exiting", "exited", "unknown"
]
Source = Literal["records", "stacks", "gpu", "none"]  # the best first
# What could end a rank's wait, the most hopeful first.
Outlook = Literal[
    "working",  # whatever it waits for is at work
    "polling",  # it retries, or waits for another host or a person
    "deadline",  # it ends at a known time
    "unknown",
    "deadlock",  # nothing will
]
# What a job's wait comes down to. Where its roots are ranks, that is their outlook.
Root = (
    Outlook
    | Literal[
        "mismatch",  # members of a group made different calls
        "cycle",  # ranks wait for one another, in different groups
        "collective",  # every rank waits, and none is known to be missing
        "elsewhere",  # every rank that was heard from waits, and some were not heard from
        "unsettled",  # too early to say
        "moving",  # the job has not stopped
    ]
)

PAUSES: tuple[Root, ...] = ("deadline", "polling")
MAY_END: tuple[Root, ...] = ("working", *PAUSES)
_RENDEZVOUS = ("rendezvous", "init_process_group", "DistributedDataParallel")


@dataclass(frozen=True, slots=True)
class Resource:
    """What a rank waits on other than a collective: a lock, a file, a socket, a child or a time."""

    cause: str  # a code in the catalogue
    phrase: str  # follows the rank's name: "is blocked on a lock"
    outlook: Outlook = "unknown"
    seconds_left: float | None = None  # until its deadline
    holder: int | None = None  # the PID of another rank that has it
    child: ProcessStack | None = None  # the process that it waits for
    line: Frame | None = None  # in that process, where that says more than the rank's own
    chain: tuple[str, ...] = ()  # the threads and processes behind it, as evidence


@dataclass(frozen=True, slots=True, eq=False)
class RankStatus:
    """One rank at one moment. Its times are ages, so that no two nodes' clocks are compared."""

    worker: Worker  # its rank, PID and GPUs
    state: State
    source: Source = "none"
    seconds: float = 0.0  # since it last made progress
    seconds_on_line: float = 0.0  # for which its stack has been seen not to move
    collective: Collective | None = None  # its oldest open one, by PyTorch's records
    call: str = ""  # the collective that its stack is in, such as `barrier`
    resource: Resource | None = None
    stack: ProcessStack | None = None
    unsettled: bool = False  # it has only just begun to wait
    # From PyTorch's records. `groups` is None where they could not be read.
    groups: tuple[Group, ...] | None = None
    collectives: tuple[Collective, ...] = ()
    backward_passes: int | None = None
    # For most of the time after which a wait is a hang.
    spins: bool = False  # its GPU has only busy-waited
    busy: bool = False  # it has used its GPU, the CPU or a disk
    paused_seconds: float = 0.0  # the longest pause on its line that the job has come back from

    @property
    def rank(self) -> int | None:
        return self.worker.rank

    @property
    def node(self) -> str:
        return self.worker.node

    @property
    def frames(self) -> tuple[Frame, ...]:
        return self.stack.frames if self.stack else ()

    @property
    def location(self) -> Frame | None:
        return (self.resource and self.resource.line) or own_frame(self.frames)

    @property
    def outlook(self) -> Outlook:
        if self.state in ("computing", "on_host"):
            return "working"
        if self.state in ("stopped", "exiting", "exited"):
            return "deadlock"
        return self.resource.outlook if self.resource else "unknown"

    def group_of(self, call: Collective) -> Group | None:
        """Its own record of the group in which `call` was made, if it has used that."""
        return next((g for g in self.groups or () if (g.backend, g.name) == call.key[:2]), None)


@dataclass(frozen=True, slots=True)
class Background:
    """What has been seen of a job before this moment, as far as it makes a wait usual or not."""

    watched_seconds: float = 0.0
    unit_seconds: float = 0.0  # of a step or a backward pass; 0 if unknown
    paused_seconds: float = 0.0  # the longest in which no rank worked, that it has come back from
    stood_seconds: float | None = None  # if it was never seen to work: for at least this long
    computed: bool = False  # ever
    serves: bool = False  # it waits for requests by design
    awaits_task: bool = False  # so does one of its ranks, by its stack
    finished: bool = False  # by its output
    exit_statuses: frozenset[int | None] = frozenset()
    log_grows: bool = False
    network_moves: bool = False
    network_read: bool = False  # its data crosses a port that is, as plain Ethernet's are not
    traffic_known: bool = False  # its GPUs would show an exchange that still goes on
    found_running: bool = False  # when its agent started
    apart: bool = False  # they have gone on without one another, or none stands as a rank would
    uncounted: bool = False  # it may have more ranks on other nodes than its size says


@dataclass(frozen=True, slots=True)
class JobReport:
    """What one node knows of a job."""

    job_id: str
    user: str
    size: int  # ranks on all nodes
    ranks: tuple[RankStatus, ...]  # those on this node, the ones that have exited too
    stalled: bool = False  # some rank here has made no progress for longer than is usual
    background: Background = field(default_factory=Background)


@dataclass(frozen=True, slots=True)
class Mismatch:
    """Members of one group that made different calls at the same sequence number."""

    kind: MismatchKind
    # Each call with the ranks that made it. The odd ones come first.
    sides: tuple[tuple[Collective, tuple[RankStatus, ...]], ...]
    culprits: tuple[RankStatus, ...]  # all of them, where nothing says which is wrong

    @property
    def open(self) -> bool:
        return any(call.open for call, _ in self.sides)

    def line_of(self, side: int) -> Frame | None:
        """Of that side's call. DDP's own have none, but a rank that still waits in one shows it."""
        call, ranks = self.sides[side]
        inside = (rank for rank in ranks if rank.collective and rank.collective.key == call.key)
        shown = (rank.location for rank in inside if rank.call in ("", call.operation))
        return call.location or next(filter(None, shown), None)


@dataclass(frozen=True, slots=True)
class JobAnalysis:
    """The wait-for graph of a job, and what it comes down to."""

    reports: tuple[JobReport, ...] = ()
    background: Background = field(default_factory=Background)  # of all those together
    ranks: tuple[RankStatus, ...] = ()
    root: Root = "moving"
    culprits: tuple[RankStatus, ...] = ()  # the graph's roots; or all that stand, if none waits
    waiters: tuple[RankStatus, ...] = ()  # for other ranks
    # By rank, the ranks that it is known to wait for.
    waits_for: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    cycle: tuple[int, ...] = ()
    mismatch: Mismatch | None = None  # also one that the job has gone on from
    unheard: int = 0  # how many ranks no report speaks of
    independent: bool = False  # its processes share no group, so none waits for another
    outcome: Outcome = field(default_factory=Outcome)  # from `diagnosis/outcome/decide.py`

    @property
    def job_id(self) -> str:
        return self.reports[0].job_id

    @property
    def size(self) -> int:
        return len(self.ranks) + self.unheard

    @property
    def spans_nodes(self) -> bool:
        return bool(self.unheard) or len(self.reports) > 1

    @property
    def alive(self) -> list[RankStatus]:
        return [rank for rank in self.ranks if rank.state != "exited"]

    @property
    def gpus(self) -> tuple[int, ...]:
        return tuple(sorted({gpu for rank in self.alive for gpu in rank.worker.gpus}))

    @property
    def source(self) -> Source:
        """What the verdict rests on."""
        if any(rank.collective for rank in self.waiters):
            return "records"
        alive = self.alive
        return "stacks" if alive and all(rank.frames for rank in alive) else "gpu"

    @property
    def seconds(self) -> float:
        """For how long the job has stood."""
        ranks = [r for r in self.waiters if r.collective] or self.waiters or self.culprits
        return min((rank.seconds for rank in ranks if rank.state != "exited"), default=0.0)

    @property
    def location(self) -> Frame | None:
        """The first culprit's line. For one that made the wrong call, that is where it made it."""
        if self.root == "mismatch" and self.mismatch:
            return self.mismatch.line_of(0)
        for first in self.culprits[:1]:
            call = first.collective if first.state == "in_collective" else None
            return (call and call.location) or first.location
        return None

    def pauses(self, window: float) -> bool:
        """Its wait may end. Until its stacks are in, the root of any wait seems to be working."""
        read = any(rank.source == "stacks" for rank in self.culprits)
        return self.root in MAY_END and (read or self.seconds > window)

    @property
    def in_rendezvous(self) -> bool:
        """Some rank waits for the others to start."""
        return any(rank.call in _RENDEZVOUS for rank in self.ranks)

    @property
    def timeout_seconds(self) -> float | None:
        """The shortest timeout of the collectives that wait, after which PyTorch ends the job."""
        calls = (rank.collective for rank in self.waiters)
        return min((call.timeout for call in calls if call and call.timeout), default=None)
