"""The files that one job writes to."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuwhy.collectors.jobs.containers import find_log
from gpuwhy.collectors.jobs.processes import Process, ProcessTable
from gpuwhy.collectors.jobs.procfs import TICKS_PER_SECOND, link, read
from gpuwhy.collectors.jobs.streams import Route, Sink, Tracer
from gpuwhy.model.jobs import JobFile

MAX_OUTPUTS = 128  # of one job
_STDERR = 2
_EARLIER_TICKS = 60 * TICKS_PER_SECOND
_PLACEHOLDER = re.compile("%[%hp]")


class JobOutputs(NamedTuple):
    """The files that a job was found to write to."""

    outputs: tuple[JobFile, ...] = ()
    missing: str = ""  # why some worker's standard error is in no file
    direct: bool = False  # no other process is involved, so only the workers can change it
    dropped: int = 0


def stream_targets(workers: Sequence[Process]) -> list[str | None]:
    """Cheap to take, and changes when a worker redirects its output."""
    return [link(f"{worker.folder}/fd/{stream}") for worker in workers for stream in (1, _STDERR)]


def discover(
    table: ProcessTable, tracer: Tracer, workers: Sequence[Process], job_id: str, started: float
) -> JobOutputs:
    outputs: dict[object, JobFile] = {}
    stderr_of: dict[object, list[int]] = {}
    lost: list[str] = []
    direct = True
    for worker in workers:
        if worker.listed_variables is None or worker.uid is None:
            lost.append("")
            continue
        blank = JobFile(job_id, "descriptor", "", "", worker.pid, worker.uid, started)
        for stream in (_STDERR, 1):
            route = tracer.trace(worker, stream)
            direct = direct and not route.passed
            keys: list[object] = []
            for sink in route.sinks:
                keys.append(key := _identity(sink))
                if key not in outputs:
                    outputs[key] = _held(table, blank, worker, sink)
            dead_end = route.dead_end
            if _reaches_runtime(table, worker, route):
                dead_end = "to the container runtime, whose log file was not found"
                if log := outputs.get(worker.container) or _container_log(table, blank, worker):
                    outputs[worker.container] = log
                    keys.append(worker.container)
            if stream == _STDERR:
                lost += [] if keys else [dead_end]
                for each in dict.fromkeys(keys):
                    stderr_of.setdefault(each, []).append(worker.pid)
        for sink in tracer.srun_messages(worker):
            if _identity(sink) not in outputs:
                outputs[_identity(sink)] = _held(table, blank, worker, sink)
        if debug_file := _nccl_debug_file(blank, worker):
            outputs.setdefault(debug_file.name, debug_file)
    kept = [
        replace(output, stderr_of=tuple(stderr_of.get(key, ())))
        for key, output in list(outputs.items())[:MAX_OUTPUTS]
    ]
    return JobOutputs(tuple(kept), _why(lost, len(workers)), direct, len(outputs) - len(kept))


def _identity(sink: Sink) -> object:
    return sink.name, sink.info.mount, sink.info.inode


def _why(lost: list[str], workers: int) -> str:
    if not lost:
        return ""
    if not lost[0]:
        return "reading another user's descriptors needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    whose = "its standard error"
    if len(lost) < workers:
        whose = f"the standard error of {len(lost)} of its {workers} processes"
    return f"{whose} goes {lost[0]}; send it to a file, or add its log to logs.paths"


def _held(table: ProcessTable, blank: JobFile, worker: Process, sink: Sink) -> JobFile:
    holder = sink.holder
    # A script that has been running for a while may have written an earlier run to the same file.
    older = (
        process
        for process in (holder, *table.ancestors(holder))
        if process.stat.started < worker.stat.started - _EARLIER_TICKS
    )
    inherited = any(p is holder or sink.name in stream_targets([p]) for p in older)
    return replace(
        blank,
        path=f"{holder.folder}/fd/{sink.descriptor}",
        name=sink.name,
        pid=holder.pid,
        appending=inherited or bool(sink.info.flags & os.O_APPEND),
    )


def _reaches_runtime(table: ProcessTable, worker: Process, route: Route) -> bool:
    """A runtime logs the streams of a container's first process, not those of `docker exec`."""
    if worker.container is None or not route.passed:
        return False
    first = worker
    for ancestor in table.ancestors(worker):
        if ancestor.container != worker.container:
            inside = (c for c in table.children(ancestor) if c.container == worker.container)
            first = next(inside, first)
            break
        first = ancestor
    return not route.passed.isdisjoint({*stream_targets([first])} - {"/dev/null"})


def _container_log(table: ProcessTable, blank: JobFile, worker: Process) -> JobFile | None:
    found = worker.container and find_log(table.procfs, worker.container)
    if not found:
        return None
    root, path = found
    return replace(blank, kind="container", path=root + path, name=path, appending=True)


def _nccl_debug_file(blank: JobFile, worker: Process) -> JobFile | None:
    """It is named whether or not it exists: NCCL creates it at its first message."""
    pattern = worker.env.get("NCCL_DEBUG_FILE")
    if not pattern or (pattern.startswith("/dev/") and not pattern.startswith("/dev/shm/")):
        return None
    values = {"%%": "%", "%h": host_name(worker).partition(".")[0], "%p": str(worker.own_pid)}
    path = _PLACEHOLDER.sub(lambda found: values[found[0]], pattern)
    if path.startswith("/"):
        return replace(blank, kind="named", path=f"{worker.folder}/root{path}", name=path)
    name = os.path.normpath(os.path.join(link(f"{worker.folder}/cwd") or "", path))
    return replace(blank, kind="named", path=f"{worker.folder}/cwd/{path}", name=name)


def host_name(worker: Process) -> str:
    """Another UTS namespace cannot be asked, but runtimes tell their containers the name."""
    if link(f"{worker.folder}/ns/uts") in (None, link("/proc/self/ns/uts")):
        return os.uname().nodename
    host = (read(f"{os.path.dirname(worker.folder)}/1/root/etc/hostname") or b"").decode("latin-1")
    return worker.env.get("HOSTNAME") or host.strip() or os.uname().nodename
