"""From a job's GPU processes to its workers: one a rank, each on the GPUs that it works on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpuwhy.collectors.jobs.activity import Activity
from gpuwhy.collectors.jobs.exits import ExitStatus
from gpuwhy.collectors.jobs.identity import Identity
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.model.jobs import Worker

_BARE_CONTEXT_BYTES = 1280 << 20  # a context that holds nothing takes 300 MiB to 1 GiB


@dataclass(eq=False)
class Member:
    """A process of a job: one that NVML lists, or a rank that has no GPU yet."""

    process: Process
    identity: Identity
    activity: Activity
    exit_status: ExitStatus
    ancestors: tuple[int, ...]
    orphaned: bool
    memory: Mapping[int, int | None] = field(default_factory=dict)  # by GPU; empty until it has one

    @property
    def largest(self) -> int:
        return max((size or 0 for size in self.memory.values()), default=0)


@dataclass(eq=False)
class _Candidate:
    """A process that may be a worker, with the processes that only assist it."""

    member: Member
    rank: int | None
    helpers: list[Member] = field(default_factory=list)
    starters: list[Member] = field(default_factory=list)  # only their memory is counted


def build_workers(members: Sequence[Member]) -> tuple[tuple[Worker, ...], int | None]:
    """The workers by rank, and the size of the world."""
    candidates = {
        member.process.pid: _Candidate(member, member.identity.rank) for member in members
    }
    for identity in (member.identity for member in members):
        if identity.head_rank is not None and (head := candidates.get(identity.head or 0)):
            head.rank = identity.head_rank
    starting = {
        pid: candidates.pop(pid) for pid, c in list(candidates.items()) if not c.member.memory
    }
    if len(candidates) > 1:
        _classify_heads(candidates)
        _merge_subprocesses(candidates)
    placed = sorted(candidates.values(), key=_by_rank)
    gpus = dict(zip(placed, _working_gpus([each.member for each in placed]), strict=True))
    taken = {each.rank for each in placed} - {None}
    for pid, each in starting.items():
        identity = each.member.identity
        is_loader = identity.head_rank is None and identity.head in candidates
        if each.rank not in taken and not is_loader:
            candidates[pid] = each
    ordered = sorted(candidates.values(), key=_by_rank)
    workers = tuple(_worker(each, gpus.get(each, ())) for each in ordered)
    sizes = (each.member.identity.world_size or 0 for each in ordered)
    return workers, max(sizes) or None


def _by_rank(each: _Candidate) -> tuple[bool, int | None, int]:
    return each.rank is None, each.rank, each.member.process.pid


def memory_held(processes: Iterable[Mapping[int, int | None]]) -> int | None:
    sizes = [size for memory in processes for size in memory.values()]
    return None if None in sizes else sum(size or 0 for size in sizes)


def _classify_heads(candidates: dict[int, _Candidate]) -> None:
    """Decide what a process is when both it and the processes it started are on GPUs."""
    children_of: dict[int, list[_Candidate]] = {}
    for each in candidates.values():
        if (head_pid := each.member.identity.head) in candidates and head_pid is not None:
            children_of.setdefault(head_pid, []).append(each)
    # The youngest head first, so that a rank's own children are classified before the rank is.
    for pid in sorted(children_of, key=lambda pid: -len(candidates[pid].member.ancestors)):
        head = candidates.get(pid)
        children = [each for each in children_of[pid] if each.member.process.pid in candidates]
        if head is None or not children or children[0].member.identity.head_rank is not None:
            continue
        theirs = {gpu for each in children for gpu in each.member.memory}
        apart = bool(head.member.memory.keys() - theirs)
        largest = max(each.member.largest for each in children)
        if len(theirs) == 1 and head.member.largest >= largest * (2 if apart else 1):
            # Data loaders that use CUDA.
            head.helpers += [candidates.pop(each.member.process.pid).member for each in children]
        elif apart and head.member.largest * 2 >= largest and head.rank is None:
            # It drives a GPU of its own, and started a process for each other one.
            head.rank = 0
            for each in children:
                each.rank = (each.rank or 0) + 1
        else:
            # It only touched CUDA before it started the ranks.
            children[0].starters.append(candidates.pop(pid).member)


def _merge_subprocesses(candidates: dict[int, _Candidate]) -> None:
    """A program that a rank runs inherits the rank's variables."""
    for pid, each in list(candidates.items()):
        for ancestor in reversed(each.member.ancestors):
            if ancestor in candidates and candidates[ancestor].rank == each.rank:
                candidates[ancestor].helpers.append(candidates.pop(pid).member)
                break


def _working_gpus(members: Sequence[Member]) -> list[tuple[int, ...]]:
    """Each member's GPUs without stray contexts, which most often land on the first GPU."""
    if all(len(member.memory) == 1 for member in members):
        return [tuple(member.memory) for member in members]
    held = [_without_bare_context(member.memory) for member in members]
    sizes: dict[int, list[int]] = {}
    for memory in held:
        for gpu, size in memory.items():
            sizes.setdefault(gpu, []).append(size)
    second_largest = {gpu: sorted(each)[-2] for gpu, each in sizes.items() if len(each) > 1}

    result = []
    for position, memory in enumerate(held):
        gpus = sorted(memory)
        own = [g for g in gpus if g not in second_largest or memory[g] > 1.5 * second_largest[g]]
        if not own and len(gpus) == len(members) and len(set(memory.values())) == 1:
            own = [gpus[position]]  # every rank is on every GPU, and memory does not tell
        fewest = min(len(sizes[gpu]) for gpu in gpus)
        shared = [gpu for gpu in gpus if len(sizes[gpu]) == fewest]
        most = max(memory[gpu] for gpu in shared)
        result.append(tuple(own or [gpu for gpu in shared if memory[gpu] * 2 >= most]))
    return result


def _without_bare_context(memory: Mapping[int, int | None]) -> dict[int, int]:
    sizes = {gpu: size or 0 for gpu, size in memory.items()}
    first = min(sizes)
    if 0 < sizes[first] <= min(_BARE_CONTEXT_BYTES, max(sizes.values()) // 2):
        del sizes[first]
    return sizes


def _worker(candidate: _Candidate, gpus: tuple[int, ...]) -> Worker:
    member, activity = candidate.member, candidate.member.activity
    children, io_rate = activity.children_cpu_cores, activity.io_rate
    for helper in (each.activity for each in candidate.helpers):
        if children is not None:
            children += (helper.cpu_cores or 0) + (helper.children_cpu_cores or 0)
        if io_rate is not None:
            io_rate += helper.io_rate or 0
    return Worker(
        pid=member.process.pid,
        rank=candidate.rank,
        gpus=gpus,
        gpu_memory_bytes=memory_held(
            m.memory for m in (member, *candidate.helpers, *candidate.starters)
        ),
        cpu_cores=activity.cpu_cores,
        children_cpu_cores=children,
        io_rate=io_rate,
        in_disk_wait=any(each.activity.in_disk_wait for each in (member, *candidate.helpers)),
        orphaned=member.orphaned,
    )
