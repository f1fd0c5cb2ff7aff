"""Why more GPUs are no faster: what a job exchanges, and how else it wastes the GPUs it has."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuwhy.diagnosis.history.activity import Classifier, nvlink_rate, power_ratio
from gpuwhy.diagnosis.history.exchange_route import busy_ports, route_of
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job.exchange import Effort, Route, Waits, covers, exposure, working_memory
from gpuwhy.diagnosis.job.exchange_advice import USE_DDP, Training, advice
from gpuwhy.diagnosis.job.frames import in_data_parallel
from gpuwhy.diagnosis.job.lost_time import read_samples, share_of
from gpuwhy.model.breakdown import Advice, Exchange
from gpuwhy.model.collectives import Backend, Traffic
from gpuwhy.model.stacks import ProcessStack
from gpuwhy.text import agreeing, capitalized, named

Samples = dict[GpuTrack, list[Sample]]

_MOST_OVERHEAD = 10  # bytes on a link for each that the records account for
_LEAST_TENSOR = 256  # bytes; less is a loss or a flag
# On an H100, float32 products read 94%, 0% and 8%, and a ResNet-50 in bfloat16 88%, 11% and 54%.
_BUSY_SM, _IDLE_TENSOR, _BUSY_DRAM = 0.6, 0.01, 0.5


class Links(NamedTuple):
    """The mean bytes a second on a job's GPUs' links. A trickle counts as 0."""

    pcie: float
    nvlink: float | None


def exchange_of(
    view: View,
    job: JobTrack,
    span: float,
    stacks: Sequence[ProcessStack],
    waiting: float,
    on_host: float,
) -> Exchange | None:
    """Over the last `span` seconds. None for a job that is not seen to exchange anything.

    `waiting` is the share of a step in which ranks wait for a late one, and `on_host` the least
    share that a rank's `stacks` spend in a collective call.
    """
    if job.job.size < 2 and len(job.job.gpus) < 2:
        return None
    samples = _samples(view, job, span)
    links = _links(samples)
    traffic = next((one.traffic for one in job.records.values() if one.traffic), None)
    backend = _backend(job, traffic, links, bool(on_host) and any(s.gloo_waits for s in stacks))
    route = route_of(view, job, backend, links.nvlink is not None and links.pcie > links.nvlink)
    rate = _counted(view, route, links)
    if traffic and _is_whole(job, traffic, backend, rate if route.path == "nvlink" else 0):
        rate = traffic.sent_rate
    else:
        traffic = None
    if not rate and not on_host:
        return None
    efforts = [own for gpu in samples if (own := list(_efforts(job, gpu, samples[gpu])))]
    waits = Waits(waiting, on_host, _blocked(job, stacks))
    exposed = exposure(efforts, route, rate, backend, waits)
    training = Training(
        job.unit_time,
        job.passes.timing.seconds,
        traffic,
        _memory_used(samples),
        _library(job, stacks),
        job.serves,
    )
    return Exchange(
        route.path,
        exposed.share,
        exposed.on_gpu,
        advice(training, route, rate, exposed),
        training.step_bytes,
        rate or None,
        route.capacity,
        exposed.estimated,
        route.words,
        route.reason,
    )


def remarks_on(
    view: View, job: JobTrack, span: float, stacks: Sequence[ProcessStack]
) -> list[Advice]:
    """What else the job could change to get more from its GPUs, the most useful first."""
    remarks = (
        _crowded_gpu(view, job),
        _data_parallel(job, stacks),
        _idle_tensor_cores(view, _samples(view, job, span)),
    )
    return list(filter(None, remarks))


def _samples(view: View, job: JobTrack, span: float) -> Samples:
    return {gpu: own for gpu in view.gpus_of(job) if (own := gpu.samples.since(view.now - span))}


def _links(samples: Samples) -> Links:
    readings = [sample.reading for own in samples.values() for sample in own]
    # Batches only come in and checkpoints only go out, but an exchange does both.
    received = mean(reading.pcie_receive_rate for reading in readings) or 0
    pcie = min(received, mean(reading.pcie_transmit_rate for reading in readings) or 0)
    nvlink = mean(map(nvlink_rate, readings))
    return Links(
        pcie * (pcie >= Classifier.moving_pcie_rate),
        nvlink and nvlink * (nvlink >= Classifier.moving_nvlink_rate),
    )


def _backend(job: JobTrack, traffic: Traffic | None, links: Links, in_gloo: bool) -> Backend | None:
    """A job that calls NCCL itself may have a Gloo group on the side, for next to nothing."""
    if traffic:
        bookkeeping = traffic.passed_bytes < _LEAST_TENSOR or "float" not in traffic.dtype
        aside = _falls_short(traffic, links.pcie) or (bookkeeping and links.nvlink)
        if traffic.backend == "nccl" or not aside:
            return traffic.backend
    if any(group.backend == "nccl" for one in job.records.values() for group in one.groups):
        return "nccl"
    return "gloo" if in_gloo and not traffic and not links.nvlink else None


def _is_whole(job: JobTrack, traffic: Traffic, backend: Backend | None, nvlink: float) -> bool:
    """Whether the records hold whole steps, and the job's main exchange."""
    main = traffic.backend == backend and not _falls_short(traffic, nvlink)
    return main and covers(traffic, job.unit_seconds)


def _falls_short(traffic: Traffic, counted: float) -> bool:
    """Replayed CUDA graphs, and libraries that call NCCL themselves, leave no records."""
    return counted > _MOST_OVERHEAD * traffic.sent_rate


def _counted(view: View, route: Route, links: Links) -> float:
    if route.path == "network" and route.capacity:
        return sum(port.rate for port in busy_ports(view))
    return links.nvlink or 0 if route.path == "nvlink" else links.pcie


def _blocked(job: JobTrack, stacks: Sequence[ProcessStack]) -> float:
    """The least share, over ranks, in which the host does no work of its own."""
    ranks = (read_samples(stacks, worker.pid) for worker in job.job.workers)
    return 1 - max((share_of(samples, "host") for samples in ranks), default=0)


def _efforts(job: JobTrack, gpu: GpuTrack, samples: Sequence[Sample]) -> Iterator[Effort]:
    past = gpu.samples.since(job.first_seen)
    computing, exchanging = (
        [one.reading.memory_utilization or 0 for one in past if one.activity == activity]
        for activity in ("computing", "exchanging")
    )
    working = working_memory(computing, exchanging)
    for reading in (sample.reading for sample in samples):
        used = reading.utilization if reading.mean_utilization is None else reading.mean_utilization
        if used is not None:
            memory = reading.memory_utilization and reading.memory_utilization / working
            yield Effort(used, reading.sm_active, memory, power_ratio(gpu.card, reading))


def _memory_used(samples: Samples) -> float | None:
    shares = [
        sample.reading.memory_used_bytes / total
        for gpu, own in samples.items()
        for sample in own
        if (total := gpu.card.memory_total_bytes) and sample.reading.memory_used_bytes
    ]
    return max(shares, default=None)


def _library(job: JobTrack, stacks: Sequence[ProcessStack]) -> str:
    if job.job.size < 2:
        # On one GPU, nn.DataParallel only calls its module.
        several = len(job.job.gpus) > 1 and any(map(in_data_parallel, stacks))
        return "data_parallel" if several else ""
    packages = {frame.package for stack in stacks for frame in stack.frames}
    if job.job.launcher == "horovodrun" or "horovod" in packages:
        return "horovod"
    return "torch" if job.records or job.job.launcher == "torchrun" else ""


def _data_parallel(job: JobTrack, stacks: Sequence[ProcessStack]) -> Advice | None:
    if _library(job, stacks) != "data_parallel":
        return None
    problem = (
        f"It uses nn.DataParallel: one Python process drives {named('GPU', job.job.gpus)}, and "
        "copies the model to each in every step."
    )
    return Advice("data_parallel", problem, USE_DDP)


def _crowded_gpu(view: View, job: JobTrack) -> Advice | None:
    places = {w.rank: w.gpus[0] for w in job.job.workers if w.rank is not None and len(w.gpus) == 1}
    ranks = Counter(places.values())
    crowded = [view.by_index[i] for i, count in ranks.items() if count > 1 and i in view.by_index]
    crowded = [gpu for gpu in crowded if not gpu.card.mig]
    models = {gpu.card.model for gpu in crowded}
    empty = [
        gpu.index
        for gpu in view.gpus
        if gpu.card.model in models
        and gpu.activity == "idle"
        and not (gpu.gpu.processes or view.jobs_on(gpu))
    ]
    if not empty:
        return None
    indexes = [gpu.index for gpu in crowded]
    who = (rank for rank, index in places.items() if index in indexes)
    problem = (
        f"{capitalized(named('rank', who))} take turns on {named('GPU', indexes)}, while "
        f"{named('GPU', empty)} {agreeing(len(empty), 'is empty')}."
    )
    change = (
        "Give each rank its own GPU: call `torch.cuda.set_device` with LOCAL_RANK, and see that "
        "CUDA_VISIBLE_DEVICES lists one for each."
    )
    return Advice("crowded_gpu", problem, change)


def _idle_tensor_cores(view: View, samples: Samples) -> Advice | None:
    readings = [sample.reading for own in samples.values() for sample in own]
    sms = mean(reading.sm_active for reading in readings)
    tensor = mean(reading.tensor_active for reading in readings)
    shared = any(len(view.jobs_on(gpu)) > 1 for gpu in samples)
    if shared or sms is None or tensor is None or sms < _BUSY_SM or tensor > _IDLE_TENSOR:
        return None
    if (mean(reading.dram_active for reading in readings) or 0) > _BUSY_DRAM:
        return None  # its kernels wait for memory, not for arithmetic
    problem = (
        f"The GPU's cores are busy {sms:.0%} of the time, but its tensor cores are idle, as they "
        "are for matrix products in float32."
    )
    change = (
        'Try `torch.autocast("cuda", torch.bfloat16)`, or '
        '`torch.set_float32_matmul_precision("high")`.'
    )
    return Advice("idle_tensor_cores", problem, change)
