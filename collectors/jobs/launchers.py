"""Which job a process belongs to, and as which rank.

A job_id depends on nothing but the process and its relatives, so it is the same whenever the
agent starts and in whatever order the ranks reach their GPUs.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from gpuwhy.collectors.digest import digest
from gpuwhy.collectors.jobs import torchrun
from gpuwhy.collectors.jobs.children import Children, PoolTest
from gpuwhy.collectors.jobs.environment import (
    HOROVOD,
    LIGHTNING,
    TORCH,
    RankVariables,
    integer,
    is_step,
    place,
    rank_variables,
)
from gpuwhy.collectors.jobs.identity import (
    LAUNCHERS,
    Identity,
    make_job_id,
    name_of,
    scheduler_or_runtime,
)
from gpuwhy.collectors.jobs.inherited import (
    identify_by_launcher,
    identify_by_sibling,
    restore_environment,
)
from gpuwhy.collectors.jobs.orphans import is_orphan
from gpuwhy.collectors.jobs.processes import Process, ProcessTable
from gpuwhy.collectors.jobs.procfs import TICKS_PER_SECOND, link, read

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MAX_NESTING = 4


class Identifier:
    """Works out the identity of a process from its environment and its relatives."""

    def __init__(
        self, table: ProcessTable, known: Mapping[int, Identity], is_pool_worker: PoolTest | None
    ) -> None:
        """`known` holds what the PIDs that are already on a GPU were found to be."""
        self._table, self._known = table, known
        self._boot = read(f"{table.procfs}/sys/kernel/random/boot_id")
        self._children = Children(table, self._boot, is_pool_worker)

    def end_poll(self) -> None:
        self._children.end_poll()

    def unseen_id(self, pid: int) -> str:
        return f"proc-{digest(self._boot, pid)}"

    def identify(self, process: Process, nesting: int = 0) -> Identity:
        parent, children = self._table.parent(process), self._children
        if process.listed_variables is None:
            return self._by_ancestors(process)
        restore_environment(self._table, process)
        in_ray = process.is_ray_worker and process.live_variables is not None
        if parent and nesting < _MAX_NESTING and not in_ray and not is_orphan(process, parent):
            lost = process.environ_overwritten and not process.live_variables
            if lost and (identity := self._by_relatives(process, parent)):
                return identity
            if children.started_by_lightning(process, parent):
                return children.lightning(process, parent, self.identify(parent, nesting + 1))
            if process.spawned or process.is_part_of(parent) or process.is_joblib_worker:
                head = self.identify(parent, nesting + 1)
                return children.trial(process, parent, head) or children.spawn(
                    process, parent, head
                )
        scheme = rank_variables(process.env)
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

    def _by_relatives(self, process: Process, parent: Process) -> Identity | None:
        def intact(peer: Process) -> Identity | None:
            return self._known.get(peer.pid) or (
                None if peer.environ_overwritten else self.identify(peer)
            )

        children = self._table.children(parent)
        if identity := identify_by_sibling(process, parent, children, intact):
            return identity
        identity = identify_by_launcher(process, parent, children, self._boot)
        return identity and replace(
            identity, launcher=self._outermost_launcher(process) or identity.launcher
        )

    def _launched(self, process: Process, scheme: RankVariables) -> Identity:
        env = process.env
        top, parent = process, None
        for ancestor in self._table.ancestors(process):
            if place(ancestor.env, scheme) != place(env, scheme):
                parent = ancestor
                break
            top = ancestor
        orphaned = is_orphan(top, parent)
        size = integer(env, scheme.size)
        if size == 1:  # a sweep starts many of these, with the same variables
            job_id = make_job_id(env, "proc", self._boot, process.key)
        else:
            job_id = self._shared_id(process, scheme, None if orphaned else parent)
        launcher = scheme.launcher
        if scheme is TORCH and "TORCHELASTIC_RUN_ID" not in env:
            inner = rank_variables({key: value for key, value in env.items() if key != "RANK"})
            launcher = (
                inner.launcher
                if inner and inner is not LIGHTNING
                else scheduler_or_runtime(process)
            )
        launcher = "ray" if process.is_ray_worker else self._outermost_launcher(top) or launcher
        rank = None if scheme is LIGHTNING and integer(env, "NODE_RANK") else int(env[scheme.rank])
        return Identity(job_id, launcher, name_of(process), top.stat, rank, size, orphaned)

    def _shared_id(self, process: Process, scheme: RankVariables, parent: Process | None) -> str:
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
        orphaned = process.spawned and is_orphan(process, parent)
        return Identity(
            job_id, launcher, name_of(process), process.stat, orphaned=orphaned, is_rank=orphaned
        )

    def _by_ancestors(self, process: Process) -> Identity:
        """With no environment to read, the children of one launcher are still one job."""
        root, launcher = process, scheduler_or_runtime(process)
        parent = self._table.parent(process)
        if parent and process.spawned and not is_orphan(process, parent):
            root, launcher = parent, "spawn"
        elif parent and LAUNCHERS.get(parent.program):
            root, launcher = parent, self._outermost_launcher(process) or LAUNCHERS[parent.program]
        job_id = make_job_id({}, "proc", self._boot, root.key)
        name = root.name if process.spawned else process.name
        return Identity(job_id, launcher, name, process.stat, is_rank=root is not process)

    def _outermost_launcher(self, top: Process) -> str | None:
        found = None
        for ancestor in self._table.ancestors(top):
            launcher = LAUNCHERS.get(ancestor.program)
            if launcher is None:
                break
            if found is None or launcher in ("accelerate", "deepspeed", "horovodrun"):
                found = launcher
        return found
