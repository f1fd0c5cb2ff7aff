"""Whether a job from before the agent's restart may still be running."""

from collections.abc import Collection

from gpuwhy.collectors.jobs.procfs import read_stat
from gpuwhy.daemon.outputs.state import State


def may_yet_be_listed(state: State, pids: Collection[int]) -> bool:
    """For a job that the diagnosis does not have. Once its processes are gone, it has ended.

    The driver must agree, since /proc may hide them from the agent.
    """
    snapshot = state.snapshot
    if not state.diagnosis.warming_up:
        return False
    if not pids or snapshot.driver.state != "ok":
        return True
    for gpu in snapshot.gpus:
        if gpu.processes is None or any(process.pid in pids for process in gpu.processes):
            return True
    stats = (read_stat(state.config.host.procfs, pid) for pid in pids)
    return any(stat and not stat.dead for stat in stats)
