"""What a job was started with: its settings, its limits, and its scheduler's labels."""

import os
import re

from gpuwhy.collectors.jobs.containers import find_log
from gpuwhy.collectors.jobs.environment import NCCL_SETTINGS
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import read
from gpuwhy.model.jobs import JobLabels, JobSetup

_MEMLOCK = re.compile(rb"^Max locked memory +(\d+|unlimited)", re.MULTILINE)
# The kubelet names each container's log POD_NAMESPACE_CONTAINER-ID.log. Only root can write there.
_POD_LOG = re.compile(r"/([a-z\d.-]+)_([a-z\d-]+)_([a-z\d-]+)-[0-9a-f]{64}\.log$")


def read_setup(process: Process) -> JobSetup:
    env = process.listed_variables
    settings = None if env is None else {name: env[name] for name in NCCL_SETTINGS if name in env}
    return JobSetup(settings, _shm_bytes(process), _memlock_bytes(process))


def _memlock_bytes(process: Process) -> int | None:
    found = _MEMLOCK.search(read(f"{process.folder}/limits") or b"")
    if found is None:
        return None
    return -1 if found[1] == b"unlimited" else int(found[1])


def _shm_bytes(process: Process) -> int | None:
    # Any other kind of file system could keep statvfs waiting.
    mounts = read(f"{process.folder}/mounts", 1 << 20) or b""
    if not mounts.rpartition(b" /dev/shm ")[2].startswith(b"tmpfs "):
        return None
    try:
        status = os.statvfs(f"{process.folder}/root/dev/shm")
    except OSError:
        return None
    return status.f_blocks * status.f_frsize or None


def read_labels(process: Process) -> JobLabels:
    env, container = process.env, process.container
    log = None
    if container and container.runtime == "kubernetes":
        log = find_log(process.folder.rpartition("/")[0], container)
    pod = log and _POD_LOG.search(log[1])
    account, partition = env.get("SLURM_JOB_ACCOUNT", ""), env.get("SLURM_JOB_PARTITION", "")
    return JobLabels(account, partition, *(pod.groups() if pod else ()))
