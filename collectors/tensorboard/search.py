"""Finds the event files that one job writes. Any of this may block, as on a dead mount.

PyTorch's and TensorFlow's writers put the time, the host and the PID in a file's name, and
PyTorch's holds no descriptor, so theirs are searched for. tensorboardX gives no PID, but keeps its
file open.
"""

import heapq
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise

from gpuwhy.collectors.jobs.access import list_folder, open_output
from gpuwhy.collectors.jobs.job_files import host_name
from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import (
    MAX_DESCRIPTORS,
    is_file,
    link,
    numbers,
    read,
    read_descriptor_info,
)
from gpuwhy.collectors.logs.opening import Descriptor
from gpuwhy.model.jobs import JobFile

MAX_FOLDERS = 128
MAX_ENTRIES = 32768  # in all of them
MAX_DEPTH = 6
_ENTRIES_A_FOLDER = 2048
_PLACES = 32  # that a job's arguments and descriptors name
_WRITERS = 16
_ARGUMENT_BYTES = 32 << 10
_SLACK_SECONDS = 2  # a name holds whole seconds

_NAME = re.compile(r"\.out\.tfevents\.(\d{10})\.(.+)", re.ASCII)
_LIKELY = re.compile(r"run|log|board|tb|out|exp|result|summar|version|work|save|c(?:hec)?kp|train")
_NEVER = ("__pycache__", "node_modules", "site-packages")


def find(job_id: str, workers: Sequence[Process], others: Sequence[Process]) -> list[JobFile]:
    """Oldest first. `others` are the workers of the node's other jobs."""
    workers = [worker for worker in workers if worker.uid is not None][:_WRITERS]
    if not workers:
        return []
    found, places = {}, _named_places(workers[0])
    for worker in workers:
        for number, target in _written_files(worker):
            places.append(os.path.dirname(target))
            if _NAME.search(os.path.basename(target)):
                path = f"{worker.folder}/fd/{number}"
                found[target] = replace(
                    _named(job_id, worker, target), kind="descriptor", path=path
                )
    for name in _search(job_id, workers[0], list(dict.fromkeys(places))[:_PLACES]):
        writer = next((worker for worker in workers if _may_have_written(worker, name)), None)
        twins = (other for other in others if _may_have_written(other, name))
        if writer and not any(_can_open(_named(job_id, twin, name)) for twin in twins):
            found[name] = _named(job_id, writer, name)
    return sorted(found.values(), key=created)


def created(file: JobFile) -> tuple[int, int, str]:
    """In order of time. Within a second, a process numbers its files."""
    parts = _NAME.search(os.path.basename(file.name))
    return (int(parts[1]), len(parts[2]), parts[2]) if parts else (0, 0, "")


def _named(job_id: str, worker: Process, name: str) -> JobFile:
    path, started = f"{worker.folder}/root{name}", time.time() - worker.age()
    return JobFile(job_id, "named", path, name, worker.pid, worker.uid or 0, started)


def _may_have_written(worker: Process, name: str) -> bool:
    """Jobs in two containers can have one PID and one host name."""
    parts = _NAME.search(os.path.basename(name))
    if not parts or f".{worker.own_pid}." not in parts[2]:
        return False
    since_its_start = int(parts[1]) >= time.time() - worker.age() - _SLACK_SECONDS
    return since_its_start and parts[2].startswith(f"{host_name(worker)}.{worker.own_pid}.")


def _can_open(file: JobFile) -> bool:
    with suppress(OSError):
        return bool(Descriptor(open_output(file)))
    return False


def _written_files(worker: Process) -> Iterator[tuple[int, str]]:
    for number in sorted(numbers(f"{worker.folder}/fd"))[:MAX_DESCRIPTORS]:
        if is_file(target := link(f"{worker.folder}/fd/{number}") or ""):
            info = read_descriptor_info(f"{worker.folder}/fdinfo/{number}")
            if info and info.writable:
                yield number, target


def _named_places(worker: Process) -> list[str]:
    """Its working folder, and each argument that may be a folder, those that say so first."""
    folder = link(f"{worker.folder}/cwd") or "/"
    words = os.fsdecode(read(f"{worker.folder}/cmdline", _ARGUMENT_BYTES) or b"").split("\0")
    values = {}
    for before, word in pairwise(words):
        value = word.rpartition("=")[2]
        if value and not re.fullmatch(r"-.*|[\d.e-]+", value):
            values[value] = not re.search(r"dir|path|folder|out|log|save", before + word)
    ranked = sorted(values, key=values.__getitem__)[: _PLACES // 2]
    return [folder, *(os.path.normpath(os.path.join(folder, value)) for value in ranked)]


def _search(job_id: str, worker: Process, places: Sequence[str]) -> Iterator[str]:
    """Folders that have changed since the job began come first, then those with likely names."""
    blank = _named(job_id, worker, "")
    queue = [(0, 0, 0.0, place) for place in sorted(places)]
    seen, folders, entries = {*places, "/dev", "/proc", "/sys"}, 0, 0
    while queue and folders < MAX_FOLDERS and entries < MAX_ENTRIES:
        _, depth, _, folder = heapq.heappop(queue)
        with suppress(OSError), list_folder(replace(blank, path=blank.path + folder)) as listing:
            folders += 1
            for entry in islice(listing, _ENTRIES_A_FOLDER):
                entries, path = entries + 1, os.path.join(folder, entry.name)
                if _NAME.search(entry.name):
                    yield path
                elif depth < MAX_DEPTH and path not in seen and (rank := _rank(entry, blank)):
                    seen.add(path)
                    heapq.heappush(queue, (rank[0], depth + 1, rank[1], path))


def _rank(entry: os.DirEntry[str], job: JobFile) -> tuple[int, float] | None:
    """None for what is not worth a look. A link is followed only if its name is likely."""
    likely = _LIKELY.search(entry.name.lower())
    if entry.name.startswith(".") or entry.name in _NEVER:
        return None
    if entry.is_symlink():
        return (2, 0.0) if likely else None
    if not entry.is_dir(follow_symlinks=False):
        return None
    changed = entry.stat(follow_symlinks=False).st_mtime
    return 1 if changed >= job.job_started - _SLACK_SECONDS else 2 if likely else 3, -changed
