"""The ranks and trials that a script starts itself: by Lightning, mp.spawn or a process pool."""

from collections.abc import Callable
from dataclasses import replace

from gpuwhy.collectors.jobs.environment import LIGHTNING, integer, rank_variables
from gpuwhy.collectors.jobs.identity import Identity, make_job_id
from gpuwhy.collectors.jobs.processes import Process, ProcessTable

_SIBLINGS_READ = 8

PoolTest = Callable[[int, int], bool]  # given a PID and its parent's


class Children:
    """Identifies a child, given its parent and `head`, which is the parent's identity."""

    def __init__(
        self, table: ProcessTable, boot: bytes | None, is_pool_worker: PoolTest | None
    ) -> None:
        self._table, self._boot, self._is_pool_worker = table, boot, is_pool_worker
        self._siblings_of: dict[tuple[int, str], list[Process]] = {}

    def end_poll(self) -> None:
        self._siblings_of.clear()

    def started_by_lightning(self, process: Process, parent: Process) -> bool:
        """Lightning's first process is a rank itself, and starts local ranks 1 and up."""
        env = process.env
        return (
            (integer(env, "LOCAL_RANK") or 0) > 0
            and "TORCHELASTIC_RUN_ID" not in env
            # Not a script around one rank.
            and (parent.is_python or rank_variables(env) is LIGHTNING)
            and env.get("RANK") == parent.env.get("RANK")
            and parent.env.get("LOCAL_RANK", "0") == "0"
            and all(peer.env["LOCAL_RANK"] != "0" for peer in self._siblings(parent, "lightning"))
        )

    def lightning(self, process: Process, parent: Process, head: Identity) -> Identity:
        env = process.env
        peers = (process, *self._siblings(parent, "lightning"))
        local = 1 + max(int(peer.env["LOCAL_RANK"]) for peer in peers)
        first = (integer(env, "NODE_RANK") or 0) * local
        rank, size = first + int(env["LOCAL_RANK"]), integer(env, "WORLD_SIZE")
        return Identity(
            head.job_id, "lightning", head.name, process.stat, rank, size, False, parent.pid, first
        )

    def trial(self, process: Process, parent: Process, head: Identity) -> Identity | None:
        """A pool's worker is a job of its own, unless it serves a rank or meets its siblings."""
        if (head.world_size or 0) > 1 or head.head is not None or process.title:
            return None
        in_pool = process.is_joblib_worker or (
            self._is_pool_worker and self._is_pool_worker(process.pid, parent.pid)
        )
        if not in_pool or self._meets_siblings(process, parent):
            return None
        job_id = make_job_id(process.env, "proc", self._boot, process.key)
        return Identity(job_id, "pool", head.name, process.stat, is_rank=False)

    def _meets_siblings(self, process: Process, parent: Process) -> bool:
        if size := _own(process, parent, "WORLD_SIZE"):
            return size > 1
        port = _own(process, parent, "MASTER_PORT")
        others = (each for each in self._table.children(parent) if each is not process)
        return bool(port) and any(_own(each, parent, "MASTER_PORT") == port for each in others)

    def spawn(self, process: Process, parent: Process, head: Identity) -> Identity:
        """mp.spawn passes the rank through a pipe, but starts its processes in order."""
        siblings = self._siblings(parent, "spawn" if _runs_afresh(process) else "fork")
        if place := _place_by_script(process, parent, siblings):
            return Identity(head.job_id, "spawn", head.name, process.stat, *place, head=parent.pid)
        if len(siblings) < 2 or process not in siblings:
            return replace(head, top=process.stat, head=parent.pid, head_rank=None)
        # A parent that has a rank stands for its node, as under srun with one task a node.
        node = integer(process.env, "NODE_RANK") or 0 if head.rank is None else head.rank
        return Identity(
            head.job_id,
            "spawn",
            head.name,
            process.stat,
            node * len(siblings) + siblings.index(process),
            head.world_size and head.world_size * len(siblings),
            head=parent.pid,
        )

    def _siblings(self, parent: Process, kind: str) -> list[Process]:
        """The children that `parent` started in one way, the oldest first."""
        if (parent.pid, kind) not in self._siblings_of:
            alike = {
                "lightning": lambda child: "LOCAL_RANK" in child.env and _own_rank(child, parent),
                "spawn": _runs_afresh,
                "fork": lambda child: child.forked_from(parent),
            }[kind]
            self._siblings_of[parent.pid, kind] = list(filter(alike, self._table.children(parent)))
        return self._siblings_of[parent.pid, kind]


def _runs_afresh(child: Process) -> bool:
    return child.spawned or child.is_joblib_worker or bool(child.title)


def _own(child: Process, parent: Process, name: str) -> int | None:
    """A number that it has put in `os.environ` itself."""
    value = integer(child.live_env, name)
    return None if value is None or value == integer(parent.live_env, name) else value


def _place_by_script(
    process: Process, parent: Process, siblings: list[Process]
) -> tuple[int, int | None] | None:
    """Its rank and the world's size, where the script has set RANK in it or in a sibling."""
    if process not in siblings:
        return None
    for peer in (process, *siblings[:_SIBLINGS_READ]):
        if (theirs := _own(peer, parent, "RANK")) is not None:
            rank = theirs + siblings.index(process) - siblings.index(peer)
            size = integer(peer.live_env, "WORLD_SIZE")
            return (rank, size) if 0 <= rank < (size or rank + 1) and size != 1 else None
    return None


def _own_rank(child: Process, parent: Process) -> bool:
    return child.env["LOCAL_RANK"] != parent.env.get("LOCAL_RANK")
