"""The steps and the loss that jobs print, and the backward passes that they make."""

from collections.abc import Callable

from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.panels import Line, Panel, chart, in_thirds
from gpuwhy.dashboards.tables import Column


def charts(scope: str, absent: str, legend: str = "") -> list[Panel]:
    """Without a `legend`, each line is named for what it shows."""

    def printed(name: str, shows: str) -> Line:
        # Usually one node prints, and it can be any of them.
        return Line(f"max by (job_id) (gpuwhy_{name}{{{scope}}})", legend or shows)

    return in_thirds(
        chart(
            "Step time",
            "How long a step takes, from the steps that the job prints. A job that hangs keeps "
            "its last step time: see whether its steps still rise.",
            units.Seconds,
            printed("job_step_seconds", "a step"),
            absent=absent,
        ),
        chart(
            "Steps",
            "The last step that the job printed. A flat line is a pause or a hang, and a drop is "
            "usually a new epoch.",
            units.NoUnit,
            printed("job_step", "step"),
            absent=absent,
            steps=True,
        ),
        chart(
            "Loss",
            "The last loss that the job printed. A gap while the steps go on is NaN.",
            units.NoUnit,
            printed("job_loss", "loss"),
            absent=absent,
        ),
    )


def backward_passes(scope: str) -> Panel:
    counter = f"gpuwhy_job_backward_passes_total{{{scope}}}"
    return chart(
        "Backward passes a second",
        "By PyTorch's own count, so it needs no log. A step holds several if gradients are "
        "accumulated. It falls to 0 in an evaluation, a checkpoint or a hang.",
        units.NoUnit,
        Line(f"max by (job_id) (rate({counter}[$__rate_interval]))", "passes"),
        absent="The job has made none, or PyTorch's count is not read",
        size=(24, 6),
    )


def columns(each_job: Callable[[str], str]) -> list[Column]:
    """`each_job` makes a metric's name into a query with the table's labels."""
    return [
        Column("Step", expr=each_job("job_step"), decimals=0),
        Column("Step time", expr=each_job("job_step_seconds"), unit=units.Seconds),
        Column("Loss", expr=each_job("job_loss")),
    ]
