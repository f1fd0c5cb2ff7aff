"""Why a job's stacks or PyTorch's records could not be read, and what would give them."""

from collections.abc import Collection, Iterable

from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.ranks import Source
from gpuwhy.model.stacks import JobStacks, ProcessStack

_RIGHTS = "that takes root, or CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, which the service has"
_UNREAD = {
    "not_python": "it is not Python; `gdb -p {pid} -batch -ex bt` gives its native stack",
    "no_permission": f"no permission to read its stack; {_RIGHTS}",
    "too_new": "its Python is too new for this py-spy; upgrade py-spy where gpuwhy is installed",
    "no_py_spy": "py-spy is not installed; install gpuwhy with its dependencies",
    "namespace": "the agent is in another PID namespace; run it in the host's",
    "free_threaded": "py-spy cannot read free-threaded Python 3.13; it can read 3.14's",
    "replaced": "its Python library was replaced or deleted after it started, so py-spy cannot "
    "read it until the job is restarted",
    "many_threads": "it has too many threads, or too deep stacks, for py-spy to read within "
    "gpuwhy's limits",
    "timed_out": "py-spy ran out of time: the process has too many threads or too deep stacks, or "
    "the machine is overloaded",
    "failed": "py-spy could not read it; try `gpuwhy stacks {pid}` again in a moment",
}
_UNRECORDED = {
    "ring_off": "PyTorch {version} is not recording its collectives; start the job with "
    "`TORCH_FR_BUFFER_SIZE=2000`, or under `gpuwhy watch`",
    "unknown_layout": "gpuwhy cannot read the records of this build of PyTorch {version}; a later "
    "gpuwhy, or a later PyTorch from PyPI, may help",
    "no_permission": f"no permission to read PyTorch's records; {_RIGHTS}",
    "torn": "PyTorch's records changed while they were read; try again in a moment",
    "blocking_wait": "PyTorch does not record when a collective ends; start the job without "
    "`TORCH_NCCL_BLOCKING_WAIT`",
}


def unread_remedy(stack: ProcessStack) -> str:
    return _UNREAD[stack.unread].format(pid=stack.pid)


def unrecorded_remedy(records: Iterable[TorchRecords]) -> str:
    """Empty where they were read, or the job has no PyTorch."""
    one = next((one for one in records if one.unrecorded), None)
    return " ".join(_UNRECORDED[one.unrecorded].format(version=one.version).split()) if one else ""


def best_source(
    records: Collection[TorchRecords], stacks_enabled: bool, sample: JobStacks | None
) -> tuple[Source, str]:
    """What a verdict on a job can rest on, and what would give more. `sample` is its latest."""
    if not stacks_enabled:
        return "gpu", "turn on `stacks.enabled`"
    workers = [s for s in sample.processes if s.pid == s.worker] if sample else []
    unread = unread_remedy(workers[0]) if workers and all(s.unread for s in workers) else ""
    if records and not any(one.unrecorded for one in records):
        return "records", unread
    if unread or any(one.unrecorded == "no_permission" for one in records):
        return "gpu", unread or unrecorded_remedy(records)
    return "stacks", unrecorded_remedy(records)
