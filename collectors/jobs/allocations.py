"""The GPUs that Slurm or Kubernetes has given to a job, whether or not it has a process on them.

Neither is asked. Slurm names them in the environment of each task that `slurmstepd` starts, and the
kubelet in its device manager's checkpoint. An allocation with no process on this node leaves no
such trace, and neither does Kubernetes' Dynamic Resource Allocation.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from gpuwhy.collectors.jobs.containers import CGROUP_BYTES
from gpuwhy.collectors.jobs.identity import name_of
from gpuwhy.collectors.jobs.processes import Process, ProcessTable, user_name
from gpuwhy.collectors.jobs.procfs import read
from gpuwhy.collectors.jobs.setup import read_labels
from gpuwhy.model.gpus import Card
from gpuwhy.model.jobs import Holder
from gpuwhy.text import printable

# It does not move with the kubelet's `--root-dir`.
CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
_CHECKPOINT_BYTES = 4 << 20
_STEP_DAEMON = "slurmstepd"
_STEP = re.compile(rb"slurmstepd: \[(\d{1,10})\.(\w+)")
_POD = re.compile(rb"[/-]pod([0-9a-f_-]{36})")  # systemd's names have `_` for `-`
_SETTLED_SECONDS = 5  # a younger process may yet run another program, or be moved to its cgroup


class _Entry(msgspec.Struct):
    pod: str = msgspec.field(name="PodUID")
    container: str = msgspec.field(name="ContainerName")
    devices: dict[str, list[str]] = msgspec.field(name="DeviceIDs")  # by NUMA node


class _Entries(msgspec.Struct):
    entries: list[_Entry] | None = msgspec.field(name="PodDeviceEntries")


class _Checkpoint(msgspec.Struct):
    data: _Entries = msgspec.field(name="Data")


class _Kind(NamedTuple):
    """All that is remembered of a process, so that an old one costs nothing."""

    runs_a_step: bool
    pod: str  # its UID
    container: str  # its id


class Allocations:
    """Finds each GPU's holder."""

    def __init__(self, procfs: str) -> None:
        self._table = ProcessTable(procfs)
        self._kinds: dict[int, _Kind] = {}

    def read(self, cards: Sequence[Card]) -> dict[int, Holder]:
        """By the GPU's index. A part of a GPU, as with MIG or time-slicing, is not listed."""
        try:
            kinds = self._survey()
            found = dict(self._of_kubernetes(kinds, cards))
            if not any(card.mig for card in cards):  # Slurm then numbers instances, not GPUs
                found.update(self._of_slurm(kinds))
            return found
        finally:
            self._table.end_poll(keep_tree=True)

    def _survey(self) -> dict[int, _Kind]:
        known, self._kinds, young = self._kinds, {}, dict[int, _Kind]()
        for pid in self._table.pids():
            if pid in known:
                self._kinds[pid] = known[pid]
            elif process := self._table.get(pid):
                (self._kinds if process.age() >= _SETTLED_SECONDS else young)[pid] = _kind(process)
        return self._kinds | young

    def _of_slurm(self, kinds: dict[int, _Kind]) -> Iterator[tuple[int, Holder]]:
        for daemon in (self._table.get(pid) for pid, kind in kinds.items() if kind.runs_a_step):
            if not (daemon and (step := _STEP.match(read(f"{daemon.folder}/cmdline") or b""))):
                continue
            # A step inherits the other variable from its batch script, which may run elsewhere.
            variable = "SLURM_STEP_GPUS" if step[2].isdigit() else "SLURM_JOB_GPUS"
            for task in self._table.children(daemon):
                if task.env.get("SLURM_JOB_ID") == step[1].decode() and variable in task.env:
                    holder = _holder(f"slurm-{step[1].decode()}", task)
                    yield from ((int(gpu), holder) for gpu in task.env[variable].split(","))

    def _of_kubernetes(
        self, kinds: dict[int, _Kind], cards: Sequence[Card]
    ) -> Iterator[tuple[int, Holder]]:
        """The checkpoint keeps pods that have ended, so a container must also have a process."""
        indexes = {card.uuid: card.index for card in cards}
        indexes |= {f"nvidia{card.minor_number}": card.index for card in cards}  # as on GKE
        given: dict[str, dict[str, list[int]]] = {}
        for entry in self._entries() if any(kind.pod for kind in kinds.values()) else ():
            ids = (name for names in entry.devices.values() for name in names)
            if gpus := [indexes[name] for name in ids if name in indexes]:
                given.setdefault(entry.pod, {})[entry.container] = gpus
        seen = set()
        for pid, kind in sorted(kinds.items()):
            if kind.pod in given and kind.container not in seen and (one := self._table.get(pid)):
                seen.add(kind.container)
                holder = _holder(f"kubernetes-{kind.container[:10]}", one)
                yield from (
                    (gpu, holder) for gpu in given[kind.pod].get(holder.labels.container, ())
                )

    def _entries(self) -> list[_Entry]:
        text = read(f"{self._table.procfs}/1/root{CHECKPOINT}", _CHECKPOINT_BYTES)
        try:
            return msgspec.json.decode(text or b"", type=_Checkpoint).data.entries or []
        except (msgspec.MsgspecError, UnicodeError):
            return []


def _kind(process: Process) -> _Kind:
    container = process.container
    if container and container.runtime == "kubernetes":
        pod = _POD.search(read(f"{process.folder}/cgroup", CGROUP_BYTES) or b"")
        return _Kind(False, pod[1].decode().replace("_", "-") if pod else "", container.id)
    # Anyone can give a process that name.
    return _Kind(process.stat.name == _STEP_DAEMON and process.uid == 0, "", "")


def _holder(job_id: str, process: Process) -> Holder:
    user = printable(user_name(process.uid), 64)
    return Holder(job_id, user, name_of(process), read_labels(process))
