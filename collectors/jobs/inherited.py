"""What a process's relatives say of it, where its own environment misleads.

A process title overwrites the environment, and `srun --pty` and Ray pass on another's rank.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gpuwhy.collectors.jobs.environment import RANK_VARIABLES
from gpuwhy.collectors.jobs.identity import LAUNCHERS, Identity, make_job_id, name_of
from gpuwhy.collectors.jobs.processes import SHELLS, Process, ProcessTable
from gpuwhy.collectors.jobs.procfs import TICKS_PER_SECOND, link, read
from gpuwhy.collectors.jobs.torchrun import read_options

_TORCH_VARIABLES = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT"}
_STEP_TITLE = re.compile(rb"slurmstepd:[ \0]\[(\d{1,10})\.(\d{1,10})?")
_SAME_LAUNCH_TICKS = 2 * TICKS_PER_SECOND
_IN_ORDER = ("torchrun", "accelerate", "deepspeed")  # they give a node consecutive ranks


def restore_environment(table: ProcessTable, process: Process) -> None:
    if process.is_ray_worker and process.live_variables is not None:
        process.listed_variables = _of_ray_worker(process.live_variables, table.parent(process))
    elif process.environ_overwritten and not process.env:
        process.listed_variables = process.live_variables or _inherited(table, process)
    if "SLURM_PTY_PORT" in process.env and _in_nested_step(table, process):
        process.listed_variables = {k: v for k, v in process.env.items() if k != "SLURM_PTY_PORT"}


def _of_ray_worker(env: Mapping[str, str], raylet: Process | None) -> Mapping[str, str]:
    """Only a rank that Ray Train or the actor set is its own: the raylet may be srun's task."""
    inherited = raylet.env if raylet else {}
    own = "MASTER_PORT" in env and env["MASTER_PORT"] != inherited.get("MASTER_PORT")
    dropped = RANK_VARIABLES - (_TORCH_VARIABLES if own else set())
    return {name: value for name, value in env.items() if name not in dropped}


def _inherited(table: ProcessTable, process: Process) -> Mapping[str, str]:
    """What the nearest intact ancestor has, without its rank unless it stands for the process."""
    same_rank = True
    for parent in table.ancestors(process):
        if parent.program == "slurmstepd":
            found = _STEP_TITLE.match(read(f"{parent.folder}/cmdline") or b"")
            ids = zip(
                ("SLURM_JOB_ID", "SLURM_STEP_ID"), found.groups() if found else (), strict=False
            )
            return {name: value.decode() for name, value in ids if value}
        same_rank = same_rank and (parent.program in SHELLS or process.is_part_of(parent))
        if not parent.environ_overwritten:
            return {k: v for k, v in parent.env.items() if same_rank or k not in RANK_VARIABLES}
        process = parent
    return {}


def _in_nested_step(table: ProcessTable, process: Process) -> bool:
    """An srun typed in the shell of `srun --pty` passes on its variable, but not its terminal."""
    task, under_slurm = process, False
    for parent in table.ancestors(process):
        if parent.env.get("SLURM_STEP_ID") != process.env.get("SLURM_STEP_ID"):
            under_slurm = parent.program == "slurmstepd"
            break
        task = parent
    # Otherwise it may be in a tmux that the shell started.
    is_task = under_slurm or task is process
    return is_task and not (link(f"{task.folder}/fd/0") or "").startswith("/dev/pts/")


def identify_by_sibling(
    process: Process,
    parent: Process,
    children: Sequence[Process],
    identify: Callable[[Process], Identity | None],
) -> Identity | None:
    """From a rank with the same parent that is intact, or was when it was first seen."""

    def distance(child: Process) -> int:
        return abs(child.stat.started - process.stat.started)

    launcher = parent.program in LAUNCHERS
    peers = [child for child in children if launcher or distance(child) <= _SAME_LAUNCH_TICKS]
    pids = [peer.pid for peer in peers]
    for peer in sorted(peers, key=distance):
        theirs = identify(peer) if peer.uid == process.uid else None
        if not theirs or theirs.head or theirs.top.pid != peer.pid or not theirs.is_rank:
            continue
        rank = None
        ordered = theirs.launcher in _IN_ORDER or theirs.world_size == len(peers)
        if theirs.rank is not None and ordered and process.pid in pids:
            rank = theirs.rank + pids.index(process.pid) - pids.index(peer.pid)
        if theirs.world_size != 1 and (rank is None or 0 <= rank < (theirs.world_size or 0)):
            return replace(theirs, top=process.stat, rank=rank)
    return None


def identify_by_launcher(
    process: Process, parent: Process, children: Sequence[Process], boot: bytes | None
) -> Identity | None:
    """With every rank's variables overwritten, the children of one launcher are still one job."""
    launcher, env = LAUNCHERS.get(parent.program), process.env
    if launcher is None:
        return None
    job_id = make_job_id(env, "proc", boot, parent.key)
    if launcher == "slurm" and "SLURM_STEP_ID" in env:
        job_id = f"slurm-{env['SLURM_JOB_ID']}.{env['SLURM_STEP_ID']}"
    identity = Identity(job_id, launcher, name_of(process), process.stat)
    pids = [child.pid for child in children]
    if launcher == "torchrun" and process.pid in pids and read_options(parent)["nnodes"] == "1":
        return replace(identity, rank=pids.index(process.pid), world_size=len(pids))
    return identity
