"""The catalogue's metrics from each job's latest profile. No label names a file or a function."""

from collections.abc import Iterator

from gpuwhy.daemon.outputs.metrics.metric import LabelValues, Metric, label_values
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.breakdown import Breakdown


def subjects(state: State) -> Iterator[tuple[LabelValues, Breakdown]]:
    """A job that has ended takes no steps, so it has none of these."""
    for status in state.diagnosis.jobs:
        if status.running and status.breakdown:
            yield label_values(status.job.job_id), status.breakdown


PROFILES: tuple[Metric[Breakdown], ...] = (
    Metric(
        "job_profile_info",
        "The code of what is most worth changing, or already_fast; and the path of its exchange: "
        "nvlink, pcie, host, network, or empty. Always 1.",
        lambda found: {(found.advice.cause, found.exchange and found.exchange.path): 1},
        ("cause", "path"),
    ),
    Metric(
        "job_profile_timestamp_seconds",
        "When the profile was taken, as a Unix time. It can be hours ago.",
        lambda found: found.wall_time,
    ),
    Metric(
        "job_profile_step_ratio",
        "The share of a step, as the mean of the ranks here: gpu, input, exchange, waiting (for "
        "other ranks), checkpoint or host. They add up to 1.",
        lambda found: found.shares,
        ("part",),
    ),
    Metric(
        "job_profile_best_speedup_ratio",
        "How many times faster it would be if nothing were lost. Of several nodes, take the least.",
        lambda found: found.best_speedup,
    ),
    Metric(
        "job_profile_exchanged_bytes",
        "What a rank passes to collectives in a step.",
        lambda found: found.exchange.step_bytes if found.exchange else None,
    ),
)
