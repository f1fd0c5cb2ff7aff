"""What a rank and its GPU look like while they do one thing.

Training, waiting and spinning follow measurements of an H100; the rest are estimates.
"""

from dataclasses import dataclass, replace

from gpuwhy.daemon.demo import stacks
from gpuwhy.model.stacks import ProcessStack


@dataclass(frozen=True, kw_only=True)
class Load:
    """The typical readings of a rank and its GPU in one activity."""

    utilization: float = 0
    memory_utilization: float = 0
    sm_active: float = 0
    power: float  # of the limit
    clock: float = 1  # of the boost clock
    celsius: float
    reasons: frozenset[str] = frozenset()
    pcie_rate: float = 3e4  # bytes a second, each way
    link_rate: float = 0  # the same, on each NVLink
    cpu_cores: float = 0
    loader_cores: float = 0
    step_seconds: float | None = None  # at the default window; None prints no steps
    profile: tuple[ProcessStack, ...] = stacks.IN_A_STEP  # where it is seen while it makes steps
    stacks: tuple[ProcessStack, ...] = ()  # where it has stopped; without any, none is read
    loader_stack: ProcessStack | None = None  # of a data-loader worker
    call: str = ""  # the collective that it waits in, by PyTorch's records


UNUSED = Load(power=0.10, clock=0.17, celsius=33, reasons=frozenset({"gpu_idle"}))
ASLEEP = Load(power=0.17, celsius=38)
POLLING_ON_CPU = replace(ASLEEP, cpu_cores=0.2)
SPINNING = Load(utilization=1, sm_active=0.015, power=0.172, celsius=40, pcie_rate=7e7, cpu_cores=2)
TRAINING = Load(
    utilization=0.98,
    memory_utilization=0.7,
    sm_active=0.9,
    power=0.8,
    celsius=64,
    pcie_rate=5e7,
    link_rate=1e9,
    cpu_cores=1.1,
    loader_cores=2.5,
    step_seconds=0.6,
)
EVALUATING = replace(
    TRAINING,
    utilization=0.9,
    memory_utilization=0.5,
    power=0.65,
    link_rate=0,
    step_seconds=None,
    stacks=(stacks.IN_EVALUATE,),
)
# A million steps take 4.5 days on one V100, and 5.5 on eight.
ONE_V100 = replace(TRAINING, link_rate=0, step_seconds=0.3888)
TRAINING_OVER_PCIE = replace(
    ONE_V100, memory_utilization=0.48, power=0.68, celsius=59, pcie_rate=1.35e9, step_seconds=0.4752
)
ONE_3080 = replace(TRAINING, link_rate=0, step_seconds=2)
EXCHANGING = replace(
    ONE_3080, memory_utilization=0.17, power=0.46, celsius=55, pcie_rate=8.8e8, step_seconds=4
)
WAITING_IN_HOROVOD = replace(POLLING_ON_CPU, stacks=(stacks.IN_HOROVOD,))
WAITING_IN_BACKWARD = replace(SPINNING, stacks=(stacks.IN_BACKWARD,))
LOADER_LOCKED = replace(ASLEEP, stacks=(stacks.IN_LOADER,), loader_stack=stacks.LOCKED_WORKER)
RECEIVING = replace(SPINNING, stacks=(stacks.IN_RECEIVE,), call="recv")
AVERAGING_LOSS = replace(SPINNING, stacks=(stacks.IN_LOSS,), call="all_reduce")
SKIPPING_A_BATCH = replace(SPINNING, stacks=(stacks.IN_SKIP,), call="barrier")
LOGGING_EACH_STEP = replace(
    TRAINING,
    utilization=0.57,
    memory_utilization=0.4,
    sm_active=0.52,
    power=0.55,
    celsius=55,
    link_rate=6e8,
    loader_cores=1.4,
    step_seconds=1.05,
    profile=stacks.IN_A_SLOW_STEP,
)
LIQUID_COOLED = replace(TRAINING, power=0.95, celsius=52, pcie_rate=1.2e9)
OVERHEATED = replace(
    LIQUID_COOLED,
    memory_utilization=0.1,
    power=0.19,
    clock=0.14,
    celsius=48,
    reasons=frozenset({"sw_thermal"}),
    pcie_rate=1.7e8,
)
HELD_BACK = replace(
    LIQUID_COOLED, memory_utilization=0.1, power=0.3, celsius=40, pcie_rate=1.7e8, step_seconds=4.2
)
