"""The driver, or one of its GPUs, is gone."""

from collections.abc import Iterator
from typing import Annotated

from gpuwhy.diagnosis.history.view import Verdict, View
from gpuwhy.diagnosis.rules.rule import BUG_REPORT, WAITING, Cause, Rule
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


def _is_still_lost(view: View, finding: Finding) -> bool:
    """A fresh NVML may not count a lost GPU at all."""
    answering = {gpu.card.uuid for gpu in view.gpus if not gpu.gpu.lost}
    # One that never answered has no real uuid, but is still counted, so the rule sees it.
    missing = any(uuid.startswith("GPU-") and uuid not in answering for uuid in finding.uuids)
    return missing and view.snapshot.driver.state != "released"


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


RULES = (
    Rule(
        gpu_lost,
        order=220,
        title="A GPU has vanished",
        severities=("critical",),
        raised_when="A known GPU no longer answers, or is gone from the count.",
        quiet_when="NVML has been released on purpose.",
        causes=("off_the_bus",),
        hides=(*WAITING, "collective_hang"),
        still_holds=_is_still_lost,
    ),
    Rule(
        driver_unresponsive,
        order=230,
        title="The NVIDIA driver does not answer",
        severities=("critical",),
        raised_when="An NVML call blocks.",
        quiet_when="A call that is merely slow.",
        causes=("driver_blocked",),
    ),
    Rule(
        driver_unavailable,
        order=240,
        title="The NVIDIA driver is unavailable",
        severities=("critical",),
        raised_when="NVML will not start.",
        quiet_when="The driver loads a little after the agent; NVML has been released on purpose.",
        causes=("driver_missing", "driver_mismatch"),
    ),
)

CAUSES = {
    "off_the_bus": Cause(
        "node",
        "The GPU has probably fallen off the PCIe bus: power, heat, a riser or the card itself.",
        f"Drain the node, {BUG_REPORT}, and power-cycle it. If it recurs, reseat the card and "
        "check its power cables.",
    ),
    "driver_blocked": Cause(
        "node",
        "A call into the driver does not return, usually after a GPU or its firmware has hung.",
        "Look for Xid 79, 119 or 120 (`sudo dmesg -T | grep Xid`). `nvidia-smi` will hang too. "
        "Drain the node and reboot it.",
    ),
    "driver_missing": Cause(
        "node",
        "The kernel module is not loaded, or its library or device files are out of reach.",
        "Run `nvidia-smi`. After a kernel update, check `dkms status`; in a container, use "
        "NVIDIA's runtime.",
    ),
    "driver_mismatch": Cause(
        "node",
        "The driver's library was upgraded while the old kernel module is still loaded. New jobs "
        "cannot start.",
        "Drain the node and reboot it.",
    ),
}
