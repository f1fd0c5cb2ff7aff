"""What the demo can play. Times are in windows, so a story keeps its shape at any window."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from random import Random

from gpuwhy.daemon.demo import hardware, loads
from gpuwhy.daemon.demo.hardware import Machine
from gpuwhy.daemon.demo.loads import Load
from gpuwhy.errors import UserError
from gpuwhy.text import printable


@dataclass(frozen=True)
class Scene:
    """A running job at one moment."""

    load: Load
    exceptions: Mapping[int, Load] = field(default_factory=dict)  # by rank
    horovod_waited: float = 0  # windows for which the others have waited for `exceptions`


@dataclass(frozen=True, kw_only=True)
class Story:
    """A simulated incident: a machine, a job, and what goes wrong."""

    name: str
    title: str
    seen: str  # by the people it happened to
    machine: Machine
    launcher: str = "torchrun"
    ranks: int
    stages: int = 1  # of its pipeline, each with as many ranks
    nccl_settings: Mapping[str, str] = field(default_factory=dict)
    iommu_translates: bool = False  # until the trouble ends
    # A scene of None is a node without a job.
    before: Scene | None = None
    trouble: Callable[[float, Random], Scene | None]  # by the windows since it began
    after: Scene | None = None
    ending: str = ""  # what ends the trouble
    lead: float = 0  # windows before the trouble
    told: float  # windows into the trouble by which its finding stands
    finding: str
    steps: int = 100_000  # that the job is to make
    gradient_bytes: float = 0  # that each rank passes to an all-reduce in a pass; 0 if unrecorded
    accumulation: int = 1  # backward passes in a step
    alone: tuple[Load, int] | None = None  # the same script on one GPU, and its `steps` there

    @property
    def job_id(self) -> str:
        return f"demo-{self.name}"

    @property
    def on_one_gpu(self) -> "Story | None":
        """The run that people compared this one with."""
        if not self.alone:
            return None
        load, steps = self.alone
        return replace(
            self,
            name=f"{self.name}-1gpu",
            ranks=1,
            nccl_settings={},
            trouble=lambda *_: Scene(load),
            steps=steps,
            gradient_bytes=0,
            alone=None,
        )


_NO_STACKS = "On this node `stacks.enabled` has been turned off, so the GPUs alone must tell."
_TRAINING = Scene(loads.TRAINING)
_LAST_STAGE = dict.fromkeys((4, 5, 7), loads.AVERAGING_LOSS) | {6: loads.SKIPPING_A_BATCH}
_SHORT_WAIT, _SHORT_RUN = 1.6, 2.2
_LONG_WAIT, _LONG_RUN = 19, 10  # the wait stays under the 20 windows after which it would page
_THIRD_WAIT = 2 * (_SHORT_WAIT + _SHORT_RUN)


def _rank_0_evaluates(age: float, _: Random) -> Scene:
    if age < _THIRD_WAIT:
        waited, length = age % (_SHORT_WAIT + _SHORT_RUN), _SHORT_WAIT
    else:
        waited, length = (age - _THIRD_WAIT) % (_LONG_WAIT + _LONG_RUN), _LONG_WAIT
    if waited >= length:
        return _TRAINING
    return Scene(loads.WAITING_IN_HOROVOD, {0: loads.EVALUATING}, waited)


STORIES = (
    Story(
        name="stall",
        title="A stall warning that keeps coming back",
        seen="A DGX with 8 V100s runs Horovod. Every tenth epoch the log warns of a stall, with "
        "rank 0 missing, and then training goes on. Is something broken?",
        machine=hardware.DGX_1,
        launcher="horovodrun",
        ranks=8,
        before=_TRAINING,
        trouble=_rank_0_evaluates,
        after=_TRAINING,
        ending="Rank 0 finishes its evaluation, and training goes on.",
        lead=1,
        told=_THIRD_WAIT + 1.5,
        finding="collective_stall",
    ),
    Story(
        name="nvlink",
        title="Eight GPUs are slower than one",
        seen="8 V100s take 5.5 days for what one does in 4.5. All of them read busy, and "
        "nothing is logged.",
        machine=hardware.DGX_1,
        ranks=8,
        nccl_settings={"NCCL_P2P_DISABLE": "1"},
        trouble=lambda *_: Scene(loads.TRAINING_OVER_PCIE),
        ending="The job is stopped, to be run again without NCCL_P2P_DISABLE.",
        told=2.5,
        finding="nvlink_unused",
        steps=1_000_000,
        gradient_bytes=4 * 90e6,  # in float32
        alone=(loads.ONE_V100, 1_000_000),  # as many: the script has no distributed sampler
    ),
    Story(
        name="communication",
        title="A second GPU doubles the step time",
        seen="A step, which accumulates gradients over 2 backward passes, takes 2 s on one "
        "RTX 3080 and 4 s on two. There is no warning.",
        machine=hardware.TWO_3080,
        ranks=2,
        trouble=lambda *_: Scene(loads.EXCHANGING),
        ending="The job is stopped.",
        told=3.5,
        finding="communication_bound",
        steps=20_000,
        accumulation=2,  # with no `no_sync`, so each pass exchanges
        gradient_bytes=4 * 400e6,
        alone=(loads.ONE_3080, 40_000),
    ),
    Story(
        name="iommu",
        title="Two GPUs work, and three hang",
        seen="8 RTX A6000s, bridged in pairs, with an AMD CPU. DDP runs on 2 GPUs, and hangs "
        "silently on 3. No job is running yet; one on 3 GPUs starts in a moment. " + _NO_STACKS,
        machine=hardware.EIGHT_A6000,
        ranks=3,
        iommu_translates=True,
        trouble=lambda age, _: Scene(loads.SPINNING) if age >= 1.5 else None,
        ending="The machine is restarted with iommu=soft.",
        told=4,
        finding="collective_hang",
    ),
    Story(
        name="thermal",
        title="Seven times slower, and the temperatures are fine",
        seen="4 liquid-cooled RTX 4090s. In mid-run one falls from 450 W to 85 W and the job "
        "crawls. Every core reads under 60 °C, so heat is ruled out.",
        machine=hardware.FOUR_4090,
        ranks=4,
        before=Scene(loads.LIQUID_COOLED),
        trouble=lambda *_: Scene(loads.HELD_BACK, {2: loads.OVERHEATED}),
        after=Scene(loads.LIQUID_COOLED),
        ending="The card cools down.",
        lead=3.5,  # long enough to learn the usual step time
        told=3,
        finding="thermal_throttle",
    ),
    Story(
        name="hang",
        title="100% busy, and doing nothing",
        seen="8 H100s train, until the log falls silent. Seven GPUs still read 100% busy, and "
        "NCCL will say nothing for ten minutes. " + _NO_STACKS,
        machine=hardware.DGX_H100,
        ranks=8,
        before=_TRAINING,
        trouble=lambda *_: Scene(loads.SPINNING, {5: loads.ASLEEP}),
        ending="The job is stopped.",
        lead=1,
        told=2.5,
        finding="collective_hang",
    ),
    Story(
        name="healthy",
        title="Nothing is wrong",
        seen="8 H100s train at full speed.",
        machine=hardware.DGX_H100,
        ranks=8,
        before=_TRAINING,
        trouble=lambda *_: _TRAINING,
        told=3.5,
        finding="",
    ),
    Story(
        name="loader",
        title="Which rank, and on which line",
        seen="8 H100s print a step every 0.6 s, and then none. No error comes, and seven GPUs "
        "still read 100% busy.",
        machine=hardware.DGX_H100,
        ranks=8,
        before=_TRAINING,
        trouble=lambda *_: Scene(loads.WAITING_IN_BACKWARD, {3: loads.LOADER_LOCKED}),
        ending="The job is stopped, and data.py is fixed.",
        lead=2,
        told=2,
        finding="collective_hang",
    ),
    Story(
        name="pipeline",
        title="One rank of a pipeline makes another call",
        seen="8 H100s train a model in two pipeline stages, and stop. All eight read 100% busy, "
        "and every stack ends in a wait for other ranks. Which of them is wrong?",
        machine=hardware.DGX_H100,
        ranks=8,
        stages=2,
        before=_TRAINING,
        trouble=lambda *_: Scene(loads.RECEIVING, _LAST_STAGE),
        ending="The job is stopped, and its ranks are made to skip a batch together.",
        lead=2,
        told=1.5,
        finding="collective_hang",
    ),
    Story(
        name="slow",
        title="It never was fast",
        seen="8 H100s have taken a second a step from the start. Nothing has slowed down and "
        "nothing is broken, but the GPUs read about 57% busy. Where does the rest go?",
        machine=hardware.DGX_H100,
        ranks=8,
        trouble=lambda *_: Scene(loads.LOGGING_EACH_STEP),
        ending="The job is stopped, to log its norms only every 100 steps.",
        told=3.5,
        finding="",
    ),
)


def find_story(wanted: str) -> Story:
    """By its name or its number. The code of its finding will do too."""
    for keys in (
        [story.name for story in STORIES],
        [str(number) for number, _ in enumerate(STORIES, 1)],
        [story.finding or story.name for story in STORIES],
    ):
        if found := dict(zip(keys, STORIES, strict=True)).get(wanted.lower()):
            return found
    names = ", ".join(story.name for story in STORIES)
    raise UserError(f"no story '{printable(wanted, 60)}'; give 1 to {len(STORIES)}, or {names}")
