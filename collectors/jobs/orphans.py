"""Whether a rank had already lost its parent when the agent first saw it.

Linux does not record who forked a process, so this is inferred. A parent that exits later is
simply seen to change.
"""

from gpuwhy.collectors.jobs.processes import Process

# Names as /proc/PID/stat cuts them, at 15 characters.
_RUNTIMES = ("containerd-shim", "docker-containe", "conmon", "runc", "crun")
_INITS = frozenset({"catatonit", "docker-init", "dumb-init", "init", "pause", "s6-svscan", "tini"})
_LAUNCHERS = ("python", "pytest", "pt_", "torchrun", "mpi", "orte", "prte", "hydra", "slurm")
# No init system or container runtime sets these.
_SET_BY_LAUNCHERS = ("TORCHELASTIC_RUN_ID", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def is_orphan(process: Process, parent: Process | None) -> bool:
    if parent is None:
        return False
    # A child is born in its parent's session, and can leave it only to lead one of its own.
    if process.stat.session not in (process.pid, parent.stat.session):
        return True
    name = parent.stat.name
    if name.startswith(_RUNTIMES):
        return False
    needs_launcher = process.spawned or any(key in process.env for key in _SET_BY_LAUNCHERS)
    if name == "systemd":
        if "SYSTEMD_EXEC_PID" in process.env:  # from systemd 248
            return int(process.env["SYSTEMD_EXEC_PID"]) != process.own_pid
        return needs_launcher or "INVOCATION_ID" not in process.env
    if name.startswith(_LAUNCHERS) or parent.is_python:
        return False
    if parent.own_pid == 1 or name in _INITS:
        return needs_launcher or (
            process.stat.session == process.pid and not _first(process, parent)
        )
    return False


def _first(process: Process, parent: Process) -> bool:
    """Whether it is the command that a container's init was given."""
    return process.own_pid < 16 or process.stat.started - parent.stat.started < 100
