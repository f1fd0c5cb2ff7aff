"""The catalogue's job metrics. Each series carries `job_id`."""

from dataclasses import astuple

from gpuwhy.daemon.outputs.metrics.metric import Metric, Value
from gpuwhy.model.findings import RANK_STATES, JobStatus
from gpuwhy.model.progress import Pace
from gpuwhy.text import printable


def _ranks(status: JobStatus) -> dict[tuple[int | None, int | None], Value]:
    return {
        (worker.rank, gpu): 1 for worker in status.job.workers for gpu in worker.gpus or (None,)
    }


def _states(status: JobStatus) -> dict[tuple[int | None, str], Value]:
    """Workers with no rank share their series, so several of those can be 1."""
    known = [worker for worker in status.job.workers if worker.pid in status.states]
    held = {(worker.rank, status.states[worker.pid]) for worker in known}
    return {(w.rank, state): (w.rank, state) in held for w in known for state in RANK_STATES}


def _memory(status: JobStatus) -> Value:
    known = [w.gpu_memory_bytes for w in status.job.workers if w.gpu_memory_bytes is not None]
    return sum(known) if known and status.running else None


def _pace(status: JobStatus) -> Pace:
    return status.pace if status.pace and status.running else Pace()


def _lateness(status: JobStatus) -> dict[int, Value]:
    ranked = ((w.rank, w.pid) for w in status.job.workers if w.rank is not None)
    return {rank: status.late_seconds[pid] for rank, pid in ranked if pid in status.late_seconds}


JOBS: tuple[Metric[JobStatus], ...] = (
    Metric(
        "job_info",
        "A job on this node's GPUs. Always 1.",
        lambda status: {(status.job.user, status.job.launcher): 1},
        ("user", "launcher"),
    ),
    Metric(
        "job_owner_info",
        "Whose job it is, for routing alerts. Labels that don't apply are empty. Always 1.",
        lambda s: {(s.job.user, printable(s.job.name, 63), *astuple(s.job.labels)): 1},
        ("user", "job_name", "account", "partition", "pod", "namespace", "container"),
    ),
    Metric("job_running", "1 while it runs, then 0 for 5 minutes.", lambda s: s.running),
    Metric(
        "job_stalled",
        "1 while a rank here has made no progress for longer than is usual. It may only pause.",
        lambda status: bool(status.report and status.report.stalled),
    ),
    Metric("job_ranks", "The job's ranks on all nodes, as far as known.", lambda s: s.job.size),
    Metric("job_log_in_view", "Whether its output is being read.", lambda s: bool(s.log_files)),
    Metric("job_gpu_memory_bytes", "GPU memory that it holds on this node.", _memory),
    Metric(
        "job_host_memory_bytes",
        "RAM that its ranks and their children hold on this node, without the page cache.",
        lambda status: status.host_memory.used_bytes if status.host_memory else None,
    ),
    Metric(
        "job_host_memory_free_bytes",
        "How much more it can take, below its cgroup's limit and of the node's available memory.",
        lambda status: status.host_memory.free_bytes if status.host_memory else None,
    ),
    Metric(
        "job_memory_left_seconds",
        "Until its host or GPU memory runs out. Only while it has `memory_growth`.",
        lambda status: status.memory_seconds_left,
    ),
    Metric("job_cpu_seconds_total", "CPU time on this node.", lambda s: s.job.cpu_seconds),
    Metric("job_step", "The last training step that it printed.", lambda s: _pace(s).step),
    Metric("job_step_seconds", "The recent time a step.", lambda s: _pace(s).step_seconds),
    Metric(
        "job_loss", "The last loss that it printed; NaN if not finite.", lambda s: _pace(s).loss
    ),
    Metric(
        "job_backward_passes_total",
        "Backward passes of the rank that has made most here, by PyTorch's count. A step may hold "
        "several.",
        lambda status: _pace(status).backward_passes,
    ),
    Metric(
        "rank_info",
        "A rank and its GPU. The rank is empty where the launcher gives none, and the GPU "
        "until it has one. Always 1.",
        _ranks,
        ("rank", "gpu"),
    ),
    Metric(
        "rank_state",
        "1 for what the rank is doing: computing, spinning (its GPU looks busy but only waits), "
        "host_busy or idle (or ended). With an empty rank, 1 for what any worker without a rank is "
        "doing.",
        _states,
        ("rank", "state"),
    ),
    Metric(
        "rank_waiting",
        "A rank that is waiting for others in a job that makes no progress. Always 1.",
        lambda status: {w.rank: 1 for w in status.job.workers if w.pid in status.waiting},
        ("rank",),
    ),
    Metric(
        "rank_late_seconds",
        "How long after its group's first rank on this node it has joined recent collectives.",
        _lateness,
        ("rank",),
    ),
)
