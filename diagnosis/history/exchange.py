"""Why more GPUs are no faster: what a job exchanges, and how else it wastes the GPUs it has."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuwhy.diagnosis.history.activity import Classifier, nvlink_rate, power_ratio
from gpuwhy.diagnosis.history.exchange_route import busy_ports, route_of
from gpuwhy.diagnosis.history.gpu import GpuTrack, Sample
from gpuwhy.diagnosis.history.job import JobTrack
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.job.exchange import Effort, Route, covers, exposure
from gpuwhy.diagnosis.job.exchange_advice import USE_DDP, Training, advice
from gpuwhy.model.breakdown import Advice, Exchange
from gpuwhy.model.collectives import Traffic
from gpuwhy.model.gpus import Reading
from gpuwhy.model.stacks import ProcessStack
from gpuwhy.text import agreeing, capitalized, named

Samples = dict[GpuTrack, list[Sample]]

_DATA_PARALLEL = ("/torch/nn/parallel/data_parallel.py", "/torch/nn/parallel/parallel_apply.py")
_MOST_OVERHEAD = 4  # bytes on a link for each that the records account for
_BUSY_SM, _IDLE_TENSOR = 0.6, 0.01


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
    samples, traffic = _samples(view, job, span), _traffic(job)
    route, rate = _route(view, job, samples)
    if traffic:
        recorded = traffic.sent_bytes / traffic.seconds
        # Replayed CUDA graphs, and libraries that call NCCL themselves, leave no records.
        unrecorded = route.path == "nvlink" and (rate or 0) > _MOST_OVERHEAD * recorded
        whole = covers(traffic, job.unit_seconds) and not unrecorded
        traffic, rate = (traffic, recorded) if whole else (None, rate)
    if not rate and not on_host:
        return None
    efforts = [own for gpu in samples if (own := list(_efforts(gpu, samples[gpu])))]
    exposed = exposure(efforts, route, rate, _backend(job), waiting, on_host)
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
        rate,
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


def _traffic(job: JobTrack) -> Traffic | None:
    return next((one.traffic for one in job.records.values() if one.traffic), None)


def _backend(job: JobTrack) -> str | None:
    if traffic := _traffic(job):
        return traffic.backend
    # A job that calls NCCL itself may have a Gloo group on the side, so that alone proves nothing.
    groups = (group for one in job.records.values() for group in one.groups)
    return "nccl" if any(group.backend == "nccl" for group in groups) else None


def _route(view: View, job: JobTrack, samples: Samples) -> tuple[Route, float | None]:
    """With the bytes a second that the counters show on it, if that is more than a trickle."""
    readings = [sample.reading for own in samples.values() for sample in own]
    pcie, nvlink = mean(map(_both_ways, readings)) or 0, mean(map(nvlink_rate, readings))
    pcie *= pcie >= Classifier.moving_pcie_rate
    route = route_of(view, job, _backend(job), nvlink is not None and pcie > nvlink)
    if route.path == "nvlink":
        return route, nvlink if nvlink and nvlink >= Classifier.moving_nvlink_rate else None
    if route.path == "network" and route.capacity:
        return route, sum(port.rate for port in busy_ports(view))
    return route, pcie or None


def _both_ways(reading: Reading) -> float | None:
    """Over PCIe. Batches only come in and checkpoints only go out, but an exchange does both."""
    receive, transmit = reading.pcie_receive_rate, reading.pcie_transmit_rate
    return None if receive is None or transmit is None else min(receive, transmit)


def _efforts(gpu: GpuTrack, samples: Sequence[Sample]) -> Iterator[Effort]:
    for sample in samples:
        reading = sample.reading
        if reading.utilization is not None:
            yield Effort(
                reading.utilization,
                reading.sm_active,
                reading.memory_utilization,
                power_ratio(gpu.card, reading),
                sample.activity == "exchanging",
            )


def _memory_used(samples: Samples) -> float | None:
    shares = [
        sample.reading.memory_used_bytes / total
        for gpu, own in samples.items()
        for sample in own
        if (total := gpu.card.memory_total_bytes) and sample.reading.memory_used_bytes
    ]
    return max(shares, default=None)


def _library(job: JobTrack, stacks: Sequence[ProcessStack]) -> str:
    frames = [frame for stack in stacks for frame in stack.frames if frame.package]
    # On one GPU, nn.DataParallel only calls its module.
    if any(len(worker.gpus) > 1 for worker in job.job.workers) and any(
        frame.file.endswith(_DATA_PARALLEL) for frame in frames
    ):
        return "data_parallel"
    horovod = job.job.launcher == "horovodrun" or any(f.package == "horovod" for f in frames)
    return "horovod" if horovod else ""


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
    problem = (
        f"The GPU's cores are busy {sms:.0%} of the time, but its tensor cores are idle, as they "
        "are for matrix products in float32."
    )
    change = (
        'Try `torch.autocast("cuda", torch.bfloat16)`, or '
        '`torch.set_float32_matmul_precision("high")`.'
    )
    return Advice("idle_tensor_cores", problem, change)
