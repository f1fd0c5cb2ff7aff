"""Everything known about the node at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.events import Event
from gpuwhy.model.faults import ClearRequest
from gpuwhy.model.fleet import Fleet
from gpuwhy.model.gpus import Counters, Driver, Gpu
from gpuwhy.model.host import Host
from gpuwhy.model.jobs import Job, JobFile, JobLog, UnusedGpu
from gpuwhy.model.memory import HostMemory
from gpuwhy.model.mutes import Mute
from gpuwhy.model.network import Port
from gpuwhy.model.pressure import Pressure
from gpuwhy.model.progress import StoredLoss
from gpuwhy.model.stacks import JobStacks


@dataclass(frozen=True, slots=True)
class Unchecked:
    """Something that could not be looked at, and why."""

    subject: str
    reason: str
    job_id: str = ""  # if it is about one job, whose owner may then read it
    collector: str = ""  # that says so


@dataclass(frozen=True, slots=True)
class CollectorStatus:
    """How a collector, an output or the diagnosis itself is doing."""

    name: str
    up: bool
    problem: str = ""
    last_success: float | None = None  # Unix time
    duration_seconds: float = 0.0
    dropped: Mapping[str, int] = field(default_factory=dict)  # cumulative, by the limit passed


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What the collectors have read, joined."""

    # `Meta` limits what a recording may hold, where a rule's work grows with it or it is a date.
    time: Annotated[float, Meta(ge=-1e11, le=1e11)]  # monotonic: the only clock that rules see
    wall_time: Annotated[float, Meta(ge=0, le=1e11)]  # Unix time, for display
    driver: Driver = field(default_factory=Driver)
    gpus: Annotated[tuple[Gpu, ...], Meta(max_length=256)] = ()
    counters: Mapping[str, Counters] = field(default_factory=dict)  # by uuid
    jobs: Annotated[tuple[Job, ...], Meta(max_length=4096)] = ()
    logs: Mapping[str, JobLog] = field(default_factory=dict)  # by job_id
    events: tuple[Event, ...] = ()  # new since the previous snapshot
    host: Host | None = None
    collectors: tuple[CollectorStatus, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    simulated: bool = False
    ports: tuple[Port, ...] = ()
    # The latest of each, by job_id. None where stacks are turned off.
    stacks: Mapping[str, JobStacks] | None = None
    profiles: Mapping[str, JobStacks] = field(default_factory=dict)
    # By job_id, for each of its workers that has loaded PyTorch.
    records: Mapping[str, tuple[TorchRecords, ...]] = field(default_factory=dict)
    job_files: tuple[JobFile, ...] = ()
    pressure: Mapping[str, Pressure] = field(default_factory=dict)  # by job_id
    memory: Mapping[str, HostMemory] = field(default_factory=dict)  # by job_id
    release_requested: bool = False  # an operator wants NVML let go of
    mutes: tuple[Mute, ...] = ()  # in force
    clear_requests: tuple[ClearRequest, ...] = ()
    losses: Mapping[str, StoredLoss] = field(default_factory=dict)  # of jobs that print none
    unused: tuple[UnusedGpu, ...] = ()
    fleet: Fleet | None = None  # all that the hub reads, and nothing that an agent does
    after_gap: bool = False  # in a recording, which leaves out the time before this one
