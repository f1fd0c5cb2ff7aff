"""Breakdowns for the screens to show, and states whose jobs have them."""

from dataclasses import replace

from gpuwhy.model.breakdown import PARTS, Advice, Breakdown, Exchange, LostLine, RankTime
from gpuwhy.model.progress import UnitTime
from gpuwhy.model.stacks import Frame


def shares(**given):
    return dict.fromkeys(PARTS, 0.0) | given


FAST = Breakdown(
    0,
    10,
    UnitTime(0.05, "step"),
    shares(gpu=0.98, host=0.02),
    1.02,
    "A step takes 50 ms, and the GPU computes for 49. It is already fast.",
    Advice("already_fast", "Little is lost.", "Nothing to change."),
)
SLOW = Breakdown(
    0,
    10,
    UnitTime(0.106, "step"),
    shares(gpu=0.47, input=0.04, exchange=0.12, host=0.37),
    2.13,
    "A step takes 106 ms, and the GPU computes for 50. Up to 2.1 times faster: 35% of each step "
    "is lost in secret_train.py:117 (`secret_norms`).",
    Advice(
        "host_code",
        "The GPU waits for secret_train.py:117.",
        "Run `secret_norms` less often, or keep its values on the GPU until they are logged.",
    ),
    (
        LostLine(Frame("/home/secret/secret_train.py", 117, "secret_norms"), 0.35),
        LostLine(
            Frame("/home/secret/secret_data.py", 88, "secret_load"), 0.04, "input", ranks=(1,)
        ),
    ),
    tuple(RankTime(987650 + n, n, (n,), shares(gpu=1), 0.012 * n) for n in range(2)),
    Exchange(
        "host",
        0.12,
        True,
        Advice("exchange", "A rank passes 100 MiB a step from secret_sync.", "A secret change."),
        100 << 20,
        4e9,
        6e9,
    ),
    remarks=(Advice("fp32", "A secret model computes in fp32.", "Use secret bf16."),),
    limits=("the secret loader's workers",),
)


def profiled(state, breakdown, age=0, **changes):
    """Each of its jobs has this breakdown, taken `age` seconds ago."""
    taken = breakdown and replace(breakdown, wall_time=state.snapshot.wall_time - age)
    changes = {"breakdown": taken, "unprofiled": ""} | changes
    jobs = tuple(replace(status, **changes) for status in state.diagnosis.jobs)
    return replace(state, diagnosis=replace(state.diagnosis, jobs=jobs))


def side_by_side(*states):
    """The first state, with the job of each as job-0, job-1 and so on."""
    jobs = tuple(
        replace(status, job=replace(status.job, job_id=f"job-{n}"))
        for n, state in enumerate(states)
        for status in state.diagnosis.jobs
    )
    return replace(states[0], diagnosis=replace(states[0].diagnosis, jobs=jobs))
