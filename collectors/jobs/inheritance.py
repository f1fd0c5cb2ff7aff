"""Mends an environment that misleads: one that a title has wiped, or one inherited from `--pty`."""

import re
from collections.abc import Mapping

from gpuwhy.collectors.jobs.environment import RANK_VARIABLES
from gpuwhy.collectors.jobs.processes import SHELLS, Process, ProcessTable
from gpuwhy.collectors.jobs.procfs import link, read

_TORCH_VARIABLES = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT"}
_STEP_TITLE = re.compile(rb"slurmstepd:[ \0]\[(\d{1,10})\.(\d{1,10})?")


def mend_environment(table: ProcessTable, process: Process) -> None:
    if process.is_ray_worker and process.live_variables is not None:
        process.listed_variables = _of_ray_worker(process.live_variables, table.parent(process))
    elif process.wiped and not process.env:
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
        if not parent.wiped:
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
