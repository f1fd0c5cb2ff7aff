"""Which job a process belongs to, and as which rank.

A job_id depends on nothing but the process and its relatives, so it is the same whenever the
agent starts and in whatever order the ranks reach their GPUs.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from gpuwhy.collectors.digest import digest
from gpuwhy.collectors.jobs import torchrun
from gpuwhy.collectors.jobs.identity import (
    LAUNCHERS,
    Identity,
    make_job_id,
    name_of,
    scheduler_or_runtime,
)
from gpuwhy.collectors.jobs.inheritance import mend_environment
from gpuwhy.collectors.jobs.orphans import adopted
from gpuwhy.collectors.jobs.processes import Process, ProcessTable
from gpuwhy.collectors.jobs.procfs import TICKS_PER_SECOND, link, read
from gpuwhy.collectors.jobs.schemes import (
    HOROVOD,
    LIGHTNING,
    TORCH,
    Scheme,
    integer,
    is_step,
    place,
    scheme_of,
)
from gpuwhy.collectors.jobs.wiped import by_its_launcher, like_a_sibling

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MAX_NESTING = 4
_SIBLINGS_READ = 8
_LOKY = "popen_loky_posix"  # the module that joblib's workers run

PoolTest = Callable[[int, int], bool]  # given a PID and its parent's


class Identifier:
    """Works out the identity of a process from its environment and its relatives."""

    def __init__(
        self, table: ProcessTable, known: Mapping[int, Identity], is_pool_worker: PoolTest | None
    ) -> None:
        """`known` holds what the PIDs that are already on a GPU were found to be."""
        self._table, self._known, self._is_pool_worker = table, known, is_pool_worker
        self._boot = read(f"{table.procfs}/sys/kernel/random/boot_id")
        self._siblings_of: dict[tuple[int, str], list[Process]] = {}

    def end_poll(self) -> None:
        self._siblings_of.clear()

    def unseen_id(self, pid: int) -> str:
        return f"proc-{digest(self._boot, pid)}"

    def identify(self, process: Process, nesting: int = 0) -> Identity:
        parent = self._table.parent(process)
        if process.listed_variables is None:
            return self._by_ancestors(process)
        mend_environment(self._table, process)
        in_ray = process.is_ray_worker and process.live_variables is not None
        if parent and nesting < _MAX_NESTING and not in_ray and not adopted(process, parent):
            if (
                process.wiped
                and not process.live_variables
                and (identity := self._wiped(process, parent))
            ):
                return identity
            if self._started_by_lightning(process, parent):
                return self._lightning(process, parent, self.identify(parent, nesting + 1))
            if process.spawned or process.is_part_of(parent) or process.program.endswith(_LOKY):
                head = self.identify(parent, nesting + 1)
                return self._trial(process, parent, head) or self._spawn(process, parent, head)
        scheme = scheme_of(process.env)
        return self._launched(process, scheme) if scheme else self._alone(process, parent)

    def waiting_torchrun(self, process: Process, gpus: int) -> Identity | None:
        """A torchrun that has run no worker, as it waits for other nodes, stands for its job."""
        if LAUNCHERS[process.program] != "torchrun" or process.stat.reaped_ticks > TICKS_PER_SECOND:
            return None
        options = torchrun.read_options(process)
        nodes = torchrun.fewest_nodes(options) or 1
        if nodes < 2 or self._table.children(process):
            return None
        job_id = make_job_id(process.env, "torch", process.uid, *torchrun.rendezvous(options))
        size = nodes * torchrun.workers_a_node(options, gpus)
        return Identity(job_id, "torchrun", name_of(process), process.stat, None, size)

    def _wiped(self, process: Process, parent: Process) -> Identity | None:
        def intact(peer: Process) -> Identity | None:
            return self._known.get(peer.pid) or (None if peer.wiped else self.identify(peer))

        children = self._table.children(parent)
        if identity := like_a_sibling(process, parent, children, intact):
            return identity
        identity = by_its_launcher(process, parent, children, self._boot)
        return identity and replace(
            identity, launcher=self._typed_launcher(process) or identity.launcher
        )

    def _launched(self, process: Process, scheme: Scheme) -> Identity:
        env = process.env
        top, parent = process, None
        for ancestor in self._table.ancestors(process):
            if place(ancestor.env, scheme) != place(env, scheme):
                parent = ancestor
                break
            top = ancestor
        orphaned = adopted(top, parent)
        size = integer(env, scheme.size)
        if size == 1:  # a sweep starts many of these, with the same variables
            job_id = make_job_id(env, "proc", self._boot, process.key)
        else:
            job_id = self._shared_id(process, scheme, None if orphaned else parent)
        launcher = scheme.launcher
        if scheme is TORCH and "TORCHELASTIC_RUN_ID" not in env:
            inner = scheme_of({key: value for key, value in env.items() if key != "RANK"})
            launcher = (
                inner.launcher
                if inner and inner is not LIGHTNING
                else scheduler_or_runtime(process)
            )
        launcher = "ray" if process.is_ray_worker else self._typed_launcher(top) or launcher
        rank = None if scheme is LIGHTNING and integer(env, "NODE_RANK") else int(env[scheme.rank])
        return Identity(job_id, launcher, name_of(process), top.stat, rank, size, orphaned)

    def _shared_id(self, process: Process, scheme: Scheme, parent: Process | None) -> str:
        env, uid = process.env, process.uid
        local = (self._boot, parent and parent.key)
        if scheme in (TORCH, LIGHTNING) and ("MASTER_PORT" in env or "TORCHELASTIC_RUN_ID" in env):
            return self._torch_id(process, parent)
        if scheme is HOROVOD and (port := env.get("HOROVOD_GLOO_RENDEZVOUS_PORT")):
            return make_job_id(env, "horovod", uid, env.get("HOROVOD_GLOO_RENDEZVOUS_ADDR"), port)
        if scheme.launcher != "slurm" and (
            world := env.get("PMIX_NAMESPACE") or env.get("OMPI_MCA_ess_base_jobid")
        ):
            return make_job_id(env, "mpi", uid, world)
        if is_step(env):
            return f"slurm-{env['SLURM_JOB_ID']}.{env['SLURM_STEP_ID']}"
        return make_job_id(env, "mpi" if scheme.launcher == "mpirun" else "proc", uid, local)

    def _torch_id(self, process: Process, parent: Process | None) -> str:
        env = process.env
        run, address = env.get("TORCHELASTIC_RUN_ID", ""), env.get("MASTER_ADDR", "")
        if _UUID.fullmatch(run):  # --standalone; it outlasts restarts, which change the port
            return make_job_id(env, "torch", process.uid, run)
        rendezvous = (process.uid, run, address, env.get("MASTER_PORT"))
        here = env.get("LOCAL_WORLD_SIZE") or env.get("LOCAL_SIZE")
        loopback = address.startswith(("127.", "localhost", "::1"))
        if not (here == env.get("WORLD_SIZE") if here else loopback):
            return make_job_id(env, "torch", *rendezvous)
        # On one node, every default run meets at 127.0.0.1:29500, so tell the runs apart.
        folder, attempt, _ = env.get("TORCHELASTIC_ERROR_FILE", "").rpartition("/attempt_")
        if attempt:  # torchrun makes it anew, with a random name
            return make_job_id(env, "torch", process.uid, self._boot, folder)
        launcher = parent.key if parent and parent.program in LAUNCHERS else None
        network = link(f"{process.folder}/ns/net") if loopback else None
        return make_job_id(env, "torch", *rendezvous, self._boot, network, launcher)

    def _alone(self, process: Process, parent: Process | None) -> Identity:
        env = process.env
        job_id = make_job_id(env, "proc", self._boot, process.key)
        launcher = "spawn" if process.spawned else scheduler_or_runtime(process)
        if "MASTER_PORT" in env:
            if "NODE_RANK" in env and (integer(env, "WORLD_SIZE") or 0) > 1:
                job_id = self._torch_id(process, None)  # it will start this node's other ranks
            elif parent and parent.is_python and "MASTER_PORT" not in parent.env:
                job_id = make_job_id(env, "proc", self._boot, parent.key, env["MASTER_PORT"])
        orphaned = process.spawned and adopted(process, parent)
        return Identity(
            job_id, launcher, name_of(process), process.stat, orphaned=orphaned, is_rank=orphaned
        )

    def _by_ancestors(self, process: Process) -> Identity:
        """With no environment to read, the children of one launcher are still one job."""
        root, launcher = process, scheduler_or_runtime(process)
        parent = self._table.parent(process)
        if parent and process.spawned and not adopted(process, parent):
            root, launcher = parent, "spawn"
        elif parent and LAUNCHERS.get(parent.program):
            root, launcher = parent, self._typed_launcher(process) or LAUNCHERS[parent.program]
        job_id = make_job_id({}, "proc", self._boot, root.key)
        name = root.program if process.spawned else process.program
        return Identity(job_id, launcher, name, process.stat, is_rank=root is not process)

    def _typed_launcher(self, top: Process) -> str | None:
        found = None
        for ancestor in self._table.ancestors(top):
            launcher = LAUNCHERS.get(ancestor.program)
            if launcher is None:
                break
            if found is None or launcher in ("accelerate", "deepspeed", "horovodrun"):
                found = launcher
        return found

    def _started_by_lightning(self, process: Process, parent: Process) -> bool:
        """Lightning's first process is a rank itself, and starts local ranks 1 and up."""
        env = process.env
        return (
            (integer(env, "LOCAL_RANK") or 0) > 0
            and "TORCHELASTIC_RUN_ID" not in env
            and (parent.is_python or scheme_of(env) is LIGHTNING)  # not a script around one rank
            and env.get("RANK") == parent.env.get("RANK")
            and parent.env.get("LOCAL_RANK", "0") == "0"
            and all(peer.env["LOCAL_RANK"] != "0" for peer in self._siblings(parent, "lightning"))
        )

    def _lightning(self, process: Process, parent: Process, head: Identity) -> Identity:
        env = process.env
        peers = (process, *self._siblings(parent, "lightning"))
        local = 1 + max(int(peer.env["LOCAL_RANK"]) for peer in peers)
        first = (integer(env, "NODE_RANK") or 0) * local
        rank, size = first + int(env["LOCAL_RANK"]), integer(env, "WORLD_SIZE")
        return Identity(
            head.job_id, "lightning", head.name, process.stat, rank, size, False, parent.pid, first
        )

    def _trial(self, process: Process, parent: Process, head: Identity) -> Identity | None:
        """A pool's worker is a job of its own, unless it serves a rank or meets its siblings."""
        if (head.world_size or 0) > 1 or head.head is not None or process.title:
            return None
        if not process.program.endswith(_LOKY) and not (
            self._is_pool_worker and self._is_pool_worker(process.pid, parent.pid)
        ):
            return None
        port = _own(process, parent, "MASTER_PORT")
        others = (each for each in self._table.children(parent) if each is not process)
        size = _own(process, parent, "WORLD_SIZE")
        if (
            size > 1
            if size
            else port and any(_own(p, parent, "MASTER_PORT") == port for p in others)
        ):
            return None
        job_id = make_job_id(process.env, "proc", self._boot, process.key)
        return Identity(job_id, "pool", head.name, process.stat, is_rank=False)

    def _spawn(self, process: Process, parent: Process, head: Identity) -> Identity:
        """mp.spawn passes the rank through a pipe, but starts its processes in order."""
        kind = (
            "fork"
            if process.forked_from(parent) and not (process.spawned or process.title)
            else "spawn"
        )
        siblings = self._siblings(parent, kind)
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
                "spawn": lambda child: (
                    child.spawned or bool(child.title) or child.program.endswith(_LOKY)
                ),
                "fork": lambda child: child.forked_from(parent),
            }[kind]
            self._siblings_of[parent.pid, kind] = list(filter(alike, self._table.children(parent)))
        return self._siblings_of[parent.pid, kind]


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
