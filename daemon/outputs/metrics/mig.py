"""The catalogue's metrics of MIG instances. Each series carries its GPU's labels and its own."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuwhy.daemon.outputs.metrics.metric import LabelValues, Metric, label_values
from gpuwhy.model.mig import MigInstance
from gpuwhy.model.snapshot import Snapshot

IDENTITY = ("gpu", "uuid", "gpu_instance", "profile")


class MigValues(NamedTuple):
    """An instance, and the jobs on it."""

    instance: MigInstance
    job_ids: list[str]


def subjects(snapshot: Snapshot) -> Iterator[tuple[LabelValues, MigValues]]:
    for gpu in snapshot.gpus:
        for instance in gpu.instances:
            pids = set(instance.pids or ())
            jobs = [job.job_id for job in snapshot.jobs if any(w.pid in pids for w in job.workers)]
            labels = label_values((gpu.card.index, gpu.card.uuid, instance.id, instance.profile))
            yield labels, MigValues(instance, jobs)


def _field(name: str, help: str, field: str) -> Metric[MigValues]:
    return Metric(name, help, lambda values: getattr(values.instance, field))


INSTANCES: tuple[Metric[MigValues], ...] = (
    Metric(
        "mig_info",
        "A MIG instance, once for each of its compute instances. Always 1.",
        lambda values: dict.fromkeys(values.instance.uuids, 1),
        ("mig_uuid",),
    ),
    Metric(
        "mig_job_info",
        "A job on the instance. Always 1.",
        lambda values: dict.fromkeys(values.job_ids, 1),
        ("job_id",),
    ),
    Metric(
        "mig_processes",
        "Compute processes on it.",
        lambda values: None if values.instance.pids is None else len(values.instance.pids),
    ),
    _field("mig_memory_total_bytes", "Its memory.", "memory_total_bytes"),
    _field("mig_memory_used_bytes", "Its memory that is in use.", "memory_used_bytes"),
    _field("mig_sm_active_ratio", "Share of its SMs at work. From Hopper on.", "sm_active"),
    _field("mig_tensor_active_ratio", "Share of its tensor cycles in use.", "tensor_active"),
    _field("mig_dram_active_ratio", "Share of its memory bandwidth in use.", "dram_active"),
)
