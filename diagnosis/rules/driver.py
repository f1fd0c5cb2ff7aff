"""The driver, or one of its GPUs, is gone."""

from collections.abc import Iterator
from typing import Annotated

from gpuwhy.diagnosis.history.view import Verdict, View
from gpuwhy.model.findings import Finding
from gpuwhy.text import duration


def gpu_lost(
    view: View, *, windows: Annotated[float, "how long the GPU is gone"] = 0.5
) -> Iterator[Finding]:
    answering = sum(not gpu.gpu.lost for gpu in view.gpus)
    verdicts = (
        Verdict(
            gpu,
            "critical",
            "off_the_bus",
            "has vanished",
            (
                f"{gpu.card.model} at {gpu.card.pci_bus_id}, {gpu.card.uuid}"
                if gpu.card.pci_bus_id
                else "the driver counts it, but it has not answered since the agent started",
                f"gone for {duration(view.now - gpu.lost_since)}; "
                f"GPUs that still answer: {answering} of {len(view.gpus)}",
            ),
        )
        for gpu in view.gpus
        if gpu.lost_since is not None and view.now - gpu.lost_since >= windows * view.window
    )
    return view.findings("gpu_lost", verdicts)


def driver_unresponsive(
    view: View, *, windows: Annotated[float, "how long readings have been stale"] = 1
) -> Iterator[Finding]:
    if view.snapshot.driver.state == "unresponsive":
        yield from _lasting(view, windows, "driver_unresponsive", "driver_blocked", "not answered")


def driver_unavailable(
    view: View, *, windows: Annotated[float, "how long NVML has failed to start"] = 2
) -> Iterator[Finding]:
    driver = view.snapshot.driver
    if driver.state == "unavailable":
        cause = "driver_mismatch" if driver.version_mismatch else "driver_missing"
        yield from _lasting(view, windows, "driver_unavailable", cause, "been unavailable")


def _lasting(view: View, windows: float, code: str, cause: str, what: str) -> Iterator[Finding]:
    seconds = view.now - view.driver_state_since
    if seconds >= windows * view.window:
        yield Finding(
            code,
            "critical",
            f"The NVIDIA driver has {what} for {duration(seconds)}",
            (view.snapshot.driver.problem,),
            cause,
            affected_gpus=tuple(gpu.index for gpu in view.gpus),
        )
