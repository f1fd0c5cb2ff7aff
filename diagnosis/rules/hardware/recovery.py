"""The driver asks for a reset, a drain or a reboot."""

from collections.abc import Iterator

from gpuwhy.diagnosis.history.devices import devices
from gpuwhy.diagnosis.history.view import View
from gpuwhy.diagnosis.rules.hardware.broken_gpus import placed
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
