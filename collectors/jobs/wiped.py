"""The job and rank of a process whose launcher's variables were overwritten by its title."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gpuwhy.collectors.jobs.identity import LAUNCHERS, Identity, make_job_id, name_of
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import TICKS_PER_SECOND
from gpuwhy.collectors.jobs.torchrun import read_options

_SAME_LAUNCH_TICKS = 2 * TICKS_PER_SECOND
_IN_ORDER = ("torchrun", "accelerate", "deepspeed")  # they give a node consecutive ranks


def like_a_sibling(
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


def by_its_launcher(
    process: Process, parent: Process, children: Sequence[Process], boot: bytes | None
) -> Identity | None:
    """With every rank wiped, the children of one launcher are still one job."""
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
