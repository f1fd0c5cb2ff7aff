"""What the scheduler calls a job, by which its alerts can be routed."""

import re

from gpuwhy.collectors.jobs.containers import find_log
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.model.jobs import JobLabels

# The kubelet names each container's log POD_NAMESPACE_CONTAINER-ID.log. Only root can write there.
_POD_LOG = re.compile(r"/([a-z\d.-]+)_([a-z\d-]+)_([a-z\d-]+)-[0-9a-f]{64}\.log$")


def read_labels(process: Process) -> JobLabels:
    env, container = process.env, process.container
    log = None
    if container and container.runtime == "kubernetes":
        log = find_log(process.folder.rpartition("/")[0], container)
    pod = log and _POD_LOG.search(log[1])
    account, partition = env.get("SLURM_JOB_ACCOUNT", ""), env.get("SLURM_JOB_PARTITION", "")
    return JobLabels(account, partition, *(pod.groups() if pod else ()))
