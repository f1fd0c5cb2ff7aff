"""Each way in which a job can die: what to call it, whose problem it is, and what to do."""

from gpuwhy.diagnosis.rules.rule import Cause

# By reason: the cause, and what befell the rank or the job. A line's own subject fills the gap.
REASONS = {
    "": ("exception", "failed"),
    "in_thread": ("exception", "had a thread fail"),
    "wrapper": ("exception", "failed"),
    "crashed": ("crash", "crashed with {signal}"),
    "loader_crashed": ("crash", "had a data-loader worker crash"),
    "aborted": ("crash", "aborted with {signal}"),
    "bus_error": ("small_shm", "crashed with a bus error (SIGBUS)"),
    "small_shm": ("small_shm", "ran out of shared memory"),
    "killed": ("killed", "died of SIGKILL"),
    "loader_killed": ("host_memory", "had a data-loader worker killed by SIGKILL"),
    "host_memory": ("host_memory", "ran out of host memory"),
    "memory_limit": ("memory_limit", "ran out of host memory, at the memory limit of its cgroup"),
    "died": ("worker_died", "died unexpectedly"),
    "exited": ("unexplained_exit", "exited with {code}"),
    "peer_closed": ("peer_closed", "ended first, and the other ranks then failed"),
    "timeout": ("engine_stuck", "timed out"),
    "engine_stuck": ("engine_stuck", "hung until SGLang's watchdog timeout"),
    "xla_stuck": ("engine_stuck", "got stuck at an XLA rendezvous"),
    "hangup": ("hangup", "was ended by SIGHUP: its terminal or SSH session closed"),
    "terminated": ("terminated", "was ended from outside, by SIGTERM"),
    "interrupted": ("cancelled", "was interrupted by its user (Ctrl-C)"),
    "cancelled": ("cancelled", "was cancelled"),
    "time_limit": ("time_limit", "reached its time limit"),
    "preempted": ("preempted", "was preempted by the scheduler"),
    "requeued": ("preempted", "was stopped and requeued by the scheduler"),
    "node_failure": ("node_failure", "was ended by a node failure{on}"),
    "disk_full": ("disk_full", "could not write: the disk is full"),
    "quota": ("quota", "could not write: the disk quota is exceeded"),
    "write_failed": ("write_failed", "could not write a checkpoint"),
    "io_error": ("storage_unavailable", "got an I/O error from a file system"),
    "gpu_fault": ("gpu_fault", "hit a hardware fault of the GPU, not a bug in the job's code"),
    "port_error": ("adapter_fault", "timed out after an InfiniBand or RoCE port reported an error"),
    "nvls": ("nvswitch_setup", "could not set up NVLink SHARP (NVLS)"),
    "fabric": ("nvswitch_setup", "found the NVSwitch fabric not ready"),
    # Those of `job_error`.
    "out_of_memory": ("out_of_memory", "ran out of GPU memory"),
    "cuda_error": ("cuda_error", "failed in a CUDA call"),
    "nccl_error": ("nccl_error", "failed in an NCCL call"),
    "network_error": ("network_error", "lost a network connection between ranks"),
    "shared_memory": ("shared_memory", "could not create shared memory for NCCL"),
    "duplicate_gpu": ("duplicate_gpu", "chose a GPU that another rank has"),
    "mismatched_collective": (
        "mismatched_calls",
        "failed because ranks called different collectives",
    ),
}
# What only the kernel reports, of no job in particular: the cause, and a whole sentence.
KERNEL_REASONS = {
    "host_memory": ("host_memory", "The host ran out of memory, and the kernel killed {process}"),
    "memory_limit": (
        "memory_limit",
        "A cgroup ran out of host memory at its memory limit, and the kernel killed {process}",
    ),
    "segfault": ("crash", "{process} crashed with a segmentation fault (SIGSEGV)"),
    "disk_error": ("storage_unavailable", "The disk {subject} reported I/O errors"),
    "nfs": ("storage_unavailable", "The NFS server {subject} is not responding"),
    "lustre": ("storage_unavailable", "The Lustre target {subject} is not responding"),
    "lustre_evicted": ("storage_unavailable", "The Lustre target {subject} evicted this node"),
    "hung_on_storage": ("storage_unavailable", "A hung task, {process}, is blocked on storage"),
    "hung_in_driver": ("hung_in_driver", "A hung task, {process}, is blocked in the NVIDIA driver"),
    "hung_task": ("hung_task", "A hung task, {process}, is blocked in the kernel"),
    "link_down": ("adapter_fault", "The network link of {subject} (mlx5) went down"),
    "card_failed": ("adapter_fault", "The mlx5 network adapter at {subject} reported a fault"),
}

_KERNEL_LOG = "`sudo dmesg -T | grep -i 'killed process'`"
_USE_LESS = (
    "Otherwise use fewer data-loader workers, look for a leak, and shard checkpoints rather than "
    "gathering them on one rank."
)

CAUSES = {
    "exception": Cause(
        "job",
        "The job raised an exception. Errors and timeouts on other ranks only follow from it.",
        "Fix the exception, then restart from the last checkpoint.",
    ),
    "crash": Cause(
        "job",
        "Native code crashed, by a segmentation fault or an abort: usually a bug in an extension, "
        "or libraries that were built for other versions.",
        "Run again with `PYTHONFAULTHANDLER=1` to get the line. Suspect the node only if different "
        "jobs crash on it.",
    ),
    "small_shm": Cause(
        "job",
        "Probably /dev/shm is too small: data loaders pass their batches through shared memory.",
        "Give the container more (`--shm-size=16g`, or an `emptyDir` of medium Memory on "
        "/dev/shm), or use fewer workers. If /dev/shm is not full, a memory-mapped file shrank or "
        "went away.",
    ),
    "killed": Cause(
        "unknown",
        "Something killed the process without logging why. Most often it is the kernel, when host "
        "memory (RAM, not GPU memory) has run out.",
        f"Look for the out-of-memory killer with {_KERNEL_LOG}. If it is not there, a person or "
        "the scheduler sent the signal.",
    ),
    "host_memory": Cause(
        "job",
        "The job probably ran out of memory on the host (RAM, not GPU memory): the node's own, or "
        "its share of it. The out-of-memory (OOM) killer then ends a process.",
        f"Ask for more (Slurm's `--mem`, the container's limit). {_USE_LESS}",
    ),
    "memory_limit": Cause(
        "job",
        "The job reached its limit of host memory (RAM, not GPU memory), and the kernel's "
        "out-of-memory (OOM) killer ended a process.",
        f"Raise the limit (Slurm's `--mem`, the container's). {_USE_LESS}",
    ),
    "worker_died": Cause(
        "unknown",
        "A worker process died without an error message: it was killed, or crashed in native code.",
        f"Read the end of that worker's own log, and {_KERNEL_LOG} on its node.",
    ),
    "unexplained_exit": Cause(
        "unknown",
        "A process failed, and these logs do not say why.",
        "Read the end of the job's output, and give `gpuwhy scan` the standard error of every "
        "rank at once.",
    ),
    "ended_first": Cause(
        "unknown",
        "A rank ended before the others, and no log that gpuwhy can read says why. It probably "
        "failed, unless it timed out waiting for another.",
        "Read the end of the job's output. Send it to a file (`2>&1 | tee train.log`), and gpuwhy "
        "names the exception and its line.",
    ),
    "vanished": Cause(
        "unknown",
        "The job's processes ended in the middle of training, without a word. Probably they were "
        "killed or crashed, unless the job stops early by design.",
        f"Ask the scheduler why (`sacct -X`, `kubectl describe pod`), and see {_KERNEL_LOG}.",
    ),
    "left_early": Cause(
        "job",
        "One rank ended without an error while the others still needed it. Usually it had fewer "
        "batches than they did, or it alone left the training loop.",
        "Give every rank the same number of batches (`drop_last=True`, or DDP's `join()`), and "
        "decide on stopping early together.",
    ),
    "engine_stuck": Cause(
        "unknown",
        "One device or worker was stuck, and the others waited for it.",
        "Look for an Xid (`sudo dmesg -T | grep Xid`), and for work that only some devices were "
        "given. If it happens again, run `gpuwhy doctor` while it waits.",
    ),
    "hangup": Cause(
        "job",
        "The job got a hang-up signal. `nohup` does not protect torchrun, which handles it itself.",
        "Start it under `tmux`, `setsid` or the scheduler, and resume from the last checkpoint.",
    ),
    "terminated": Cause(
        "unknown",
        "A person, the scheduler or a container runtime told the job to end. In a multi-node job, "
        "that can follow a failure on another node.",
        "Ask the scheduler why (`sacct -X`, `kubectl describe pod`), and give `gpuwhy scan` "
        "the logs of every node at once.",
    ),
    "cancelled": Cause(
        "scheduler",
        "Somebody ended the job on purpose. You can ignore the errors that follow.",
        "Nothing.",
    ),
    "time_limit": Cause(
        "scheduler",
        "The scheduler ended the job at its time limit (walltime). The errors that follow are not "
        "its cause.",
        "Ask for more time (`--time`), or save a checkpoint before the end (`--signal=USR1@300`) "
        "and resume from it.",
    ),
    "preempted": Cause(
        "scheduler",
        "The scheduler took the job's nodes back, as it does in a preemption. Nothing is wrong "
        "with the job.",
        "Resume from the last checkpoint; `--requeue` does so by itself.",
    ),
    "node_failure": Cause(
        "node",
        "One of the job's nodes stopped answering. It is not the job's code.",
        "See why with `sinfo -R`, and restart the job from its last checkpoint without that node.",
    ),
    "disk_full": Cause(
        "storage",
        "There is no space left on the file system. The last checkpoint may be incomplete.",
        "Free some space (see `df -h`, `df -i`), keep fewer checkpoints, and resume from the last "
        "complete one.",
    ),
    "quota": Cause(
        "storage",
        "The user or project is over its quota of space or files. The last checkpoint may be "
        "incomplete.",
        "See `quota -s` or `lfs quota -h`, free some space, and resume from the last complete "
        "checkpoint.",
    ),
    "write_failed": Cause(
        "storage",
        "Writing to storage failed part way: usually the disk is full, a quota is reached, or a "
        "network file system went away.",
        "Check `df -h` and your quota, delete the broken file, and resume from the one before it.",
    ),
    "storage_unavailable": Cause(
        "storage",
        "A file system is failing or not responding, and whatever uses it fails or hangs. It is "
        "not the job's code.",
        "Tell whoever runs the storage, with `sudo dmesg -T | grep -iE 'nfs|lustre|I/O error'`. "
        "Check the last checkpoint before resuming from it.",
    ),
    "hung_task": Cause(
        "unknown",
        "A process has waited in the kernel for minutes, and cannot be killed until that ends.",
        "Read its stack in `sudo dmesg -T`, under 'blocked for more than'.",
    ),
    "hung_in_driver": Cause(
        "node",
        "A process has waited in the GPU's driver for minutes. It is not the job's code.",
        "Look for an Xid (`sudo dmesg -T | grep Xid`), drain the node, and reboot it.",
    ),
    "adapter_fault": Cause(
        "network",
        "An InfiniBand or RoCE adapter or its link failed, which cuts the node's ranks off.",
        "Check the port (`ibstat`, `mlxlink`), its cable and its switch.",
    ),
    "gpu_fault": Cause(
        "node",
        "The GPU's memory or NVLink had an uncorrectable error, or the GPU was lost. It is not "
        "your code.",
        "Restart the job on another node. On this one, run `gpuwhy doctor`.",
    ),
    "nvswitch_setup": Cause(
        "node",
        "Fabric Manager or the NVSwitches are not working. It is not the job's code.",
        "End the node's jobs and run `sudo systemctl restart nvidia-fabricmanager`; if that does "
        "not help, reboot. Until then, `NCCL_NVLS_ENABLE=0` avoids an NVLS error.",
    ),
}
