"""A job's exchange in words, and the one change that would shorten it."""

from dataclasses import dataclass

from gpuwhy.diagnosis.job.exchange import Exposure, Route, rounds_in
from gpuwhy.model.breakdown import Advice
from gpuwhy.model.collectives import Traffic
from gpuwhy.model.progress import UnitTime
from gpuwhy.text import byte_rate, byte_size, exact_time

USE_DDP = "Use DistributedDataParallel, with a process for each GPU (torchrun)."
_ACCUMULATION = {
    "torch": ", all but the last under `model.no_sync()`",
    "horovod": ", with Horovod's `backward_passes_per_step`",
}
_ROOMY = 0.6  # of a GPU's memory: up to here, a much larger batch fits
_SLIGHT = 0.01  # of a step


@dataclass(frozen=True)
class Training:
    """What is known of how a job trains."""

    step: UnitTime | None
    pass_seconds: float | None
    traffic: Traffic | None
    memory_used: float | None  # of its fullest GPU
    library: str = ""  # that it exchanges through, if known: torch, horovod or data_parallel
    serves: bool = False

    @property
    def step_bytes(self) -> float | None:
        """With no step time, a round of calls is taken for a step."""
        step, traffic = self.step, self.traffic
        if step and traffic:
            return rounds_in(step.seconds, traffic) * traffic.passed_bytes
        return traffic.passed_bytes if traffic and traffic.repeats else None

    @property
    def passes_a_round(self) -> int | None:
        """Backward passes from one exchange to the next."""
        if not (self.traffic and self.traffic.repeats and self.pass_seconds):
            return None
        return max(round(self.traffic.seconds / self.pass_seconds), 1)

    @property
    def passes_a_step(self) -> int:
        return (
            round(self.step.seconds / self.pass_seconds) if self.step and self.pass_seconds else 1
        )


def advice(training: Training, route: Route, rate: float, exposure: Exposure) -> Advice:
    share = f"{'about ' * exposure.estimated}{exposure.share:.0%}"
    cost = f"which keeps the GPUs from computing for {share} of the time"
    if exposure.share < _SLIGHT:
        cost = "which costs next to no time"
    problem = f"{_volume(training, rate)} {route.words}{_pace(training, route, rate)}, {cost}."
    return Advice(route.cause, problem, _change(training, route))


def _volume(training: Training, rate: float) -> str:
    step, traffic = training.step, training.traffic
    unit = step.unit if step else "step"
    if traffic and (size := training.step_bytes) is not None:
        kind = f"{traffic.dtype} by {traffic.operation}"
        return f"Each rank exchanges {byte_size(size)} a {unit}, mostly {kind},"
    if step and rate:
        return f"Each GPU sends about {byte_size(rate * step.seconds)} a {unit}"
    return "The GPUs exchange data"


def _pace(training: Training, route: Route, rate: float) -> str:
    """The rate is of what leaves a rank, and an all-reduce sends up to twice its tensor."""
    if rate < 1e5:
        return ""
    most = f"; {route.link} can carry {byte_rate(route.capacity)}" if route.capacity else ""
    sent = ""
    if (step := training.step) and training.traffic:
        sent = f"for that it sends {byte_size(rate * step.seconds)} in {exact_time(step.seconds)}, "
    return f" ({sent}a mean of {byte_rate(rate)}{most})"


def _change(training: Training, route: Route) -> str:
    traffic = training.traffic
    operation = traffic.operation if traffic else "all_reduce"
    if training.library == "data_parallel":
        return USE_DDP
    if route.remedy:
        return route.remedy
    if training.serves or operation in ("all_to_all", "send"):
        # These carry activations, which grow with the batch.
        return "Split the model over fewer GPUs, or over those with the fastest links between them."
    if operation == "all_reduce" and training.passes_a_round == 1 and training.passes_a_step > 1:
        return (
            f"Each of a step's {training.passes_a_step} backward passes exchanges gradients. If "
            "they accumulate, run all but the last under `model.no_sync()`."
        )
    if training.memory_used is not None and training.memory_used <= _ROOMY:
        return (
            f"Give each GPU a larger batch: its memory is {training.memory_used:.0%} full, and "
            "the bytes in a step stay the same."
        )
    if operation in ("all_gather", "reduce_scatter"):
        return (
            "Shard less: keep the parameters gathered for the backward pass (FSDP's "
            "`reshard_after_forward=False`, ZeRO stage 2), or shard within a node only."
        )
    return _fewer_gradients(training)


def _fewer_gradients(training: Training) -> str:
    traffic = training.traffic
    if traffic and (traffic.operation, traffic.dtype) == ("all_reduce", "float32"):
        return (
            "Halve the bytes by sending gradients in 16 bits: `model.register_comm_hook(None, "
            "default_hooks.fp16_compress_hook)`, or `bf16_compress_hook` from Ampere on."
        )
    if (passes := training.passes_a_round or 1) > 1:
        return f"Exchange less often: accumulate gradients over more than {passes} backward passes."
    how = _ACCUMULATION.get(training.library, "")
    return f"Exchange less often: accumulate gradients over several backward passes{how}."
