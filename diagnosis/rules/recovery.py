"""The driver asks for a reset, a drain or a reboot."""

from collections.abc import Iterator

from gpuwhy.diagnosis.history.devices import devices
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.broken_gpus import placed
from gpuwhy.diagnosis.rules.rule import BUG_REPORT, RESET, WAITING, Cause, Rule
from gpuwhy.model.faults import RECOVERY, Sign

# By recovery action: the cause, and what the GPU needs.
_NEEDS = {
    "reset": ("reset_required", "a reset"),
    "bus_reset": ("reset_required", "a reset of its PCIe bus"),
    "drain_and_reset": ("drain_and_reset", "to be drained and reset"),
    "reboot": ("reboot_required", "the node to be rebooted"),
    "system_reboot": ("reboot_required", "the whole system to be rebooted"),
    "drain_p2p": ("drain_p2p", "its peer-to-peer traffic to stop"),
    "recover_imex": ("recover_imex", "its IMEX domain to be recovered"),
}
_OTHER = ("other_recovery", "a recovery that this version of gpuwhy does not know")
_OF_THE_NODE = ("reboot_required", "recover_imex")  # every GPU reports these


def gpu_needs_reset(view: View) -> Iterator[Sign]:
    for device, track in devices(view).items():
        gpu = track.gpu
        action = gpu.health.recovery if gpu.reading and gpu.health else None
        if gpu.reset_required:
            cause, need = _NEEDS["reset"]
            evidence = "the driver refuses every call on it until it is reset (NVML error 16)"
        elif action and action != "none":
            cause, need = _NEEDS.get(action, _OTHER)
            evidence = f"the driver's recovery action: it needs {need}"
        else:
            continue
        sign = Sign(
            device,
            RECOVERY,
            "gpu_needs_reset",
            "critical",
            cause,
            f"needs {need}",
            (evidence,),
            spreads=cause in (*_OF_THE_NODE, "drain_p2p"),
            needs_reboot=cause == "reboot_required",
        )
        yield placed(view, sign, track)


RULES = (
    Rule(
        gpu_needs_reset,
        order=205,
        title="A GPU needs a reset or a reboot",
        severities=("critical",),
        raised_when="The driver asks for a reset, a drain or a reboot. Lasts until it stops "
        "asking.",
        quiet_when="The driver asks for nothing.",
        causes=(
            "reset_required",
            "drain_and_reset",
            "reboot_required",
            "drain_p2p",
            "recover_imex",
            "other_recovery",
        ),
        hides=(*WAITING, "collective_hang"),
        standing=True,
    ),
)

CAUSES = {
    "reset_required": Cause(
        "node",
        "After a fault, the driver will not use this GPU until it is reset.",
        f"End the jobs on it, {RESET}. If it comes back, {BUG_REPORT}.",
    ),
    "drain_and_reset": Cause(
        "node",
        "The GPU has contained a fault, and works with less capacity until it is reset.",
        f"Start nothing new on it. When its jobs have finished, {RESET}.",
    ),
    "reboot_required": Cause(
        "node",
        "After a fault, the driver cannot recover while the node is up.",
        f"Drain the node, {BUG_REPORT}, and reboot.",
    ),
    "drain_p2p": Cause(
        "node",
        "The driver can't tell what recovery the GPU needs until traffic between GPUs has stopped.",
        "End the jobs that span this GPU, turn off UVM persistence mode if it is on, and read the "
        "GPU Recovery Action in `nvidia-smi -q` again.",
    ),
    "recover_imex": Cause(
        "node",
        "The driver has stopped sharing GPU memory with the other nodes of its NVLink domain.",
        "End the jobs that span the domain, and see `systemctl status nvidia-imex` on each node.",
    ),
    "other_recovery": Cause(
        "node",
        "The driver asks for a recovery that is newer than this version of gpuwhy.",
        "Read the GPU Recovery Action in `nvidia-smi -q`, and do as it says.",
    ),
}
