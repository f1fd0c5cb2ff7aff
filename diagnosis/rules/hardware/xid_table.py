"""What each Xid and SXid means, whose fault it is, and what to do.

Actions follow the immediate action in NVIDIA's Xid catalogue. Where that is "ignore" but its
second step is to call support, the action here is `investigate`, unless the fault is a program's.
The catalogue gives no action for 162 and later: those are inferred from the driver's source.
"""

# ruff: noqa: E501 (one row of the table a line)

from dataclasses import dataclass, replace
from typing import Literal

from gpuwhy.model.events import HARMLESS, NVLINK5_XIDS, RECOVERY_XID

Fault = Literal["application", "hardware", "driver", "unknown"]
Action = Literal["ignore", "restart_job", "investigate", "reset", "reboot", "drain"]


@dataclass(frozen=True, slots=True)
class XidInfo:
    """One row of the table."""

    meaning: str
    fault: Fault
    action: Action
    advice: str  # for this Xid, beyond the usual steps of its action; often empty


_DEBUG = "Look for the bad kernel with `CUDA_LAUNCH_BLOCKING=1` or `compute-sanitizer`."
_WATCH = "The GPU can stay in use."
_NO_TRUST = "Do not trust what the job computed since its last checkpoint."

_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_MEDIA_ENGINES = (60, 65, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)
MEMORY_XIDS = (48, 63, 64, 92, 94, 95, 140, 171, 172)
# A GPU also logs these when a peer or a switch fails.
SPREADING_XIDS = (43, 45, 74, 137, *NVLINK5_XIDS, 155)
_NEVER_FATAL, _OFTEN_FATAL, _ALWAYS_FATAL = (147, 148), 149, 150

_TABLE: tuple[tuple[tuple[int, ...], str, Fault, Action, str], ...] = (
    ((8,), "the GPU stopped making progress on a program's work", "unknown", "restart_job", ""),
    ((11, 25, 32), "the GPU was sent a corrupt command stream", "unknown", "restart_job", ""),
    ((13,), "a kernel raised an exception, such as an access out of range", "application", "restart_job", _DEBUG),
    ((31,), "a kernel touched an unmapped address (a GPU page fault)", "application", "restart_job", _DEBUG),
    ((37, 38), "the driver's firmware reported an error", "driver", "investigate", _WATCH),
    (_COPY_ENGINES, "a copy engine raised an exception", "unknown", "restart_job", ""),
    ((43,), "a program faulted and was stopped; the GPU is healthy", "application", "ignore", _DEBUG),
    ((44,), "the GPU faulted while switching between programs", "driver", "investigate", _WATCH),
    ((45,), "the driver cleaned up after a killed program or an earlier error", "application", "ignore", ""),
    ((46,), "the GPU timed out and stopped working", "hardware", "reset", ""),
    ((48,), "an uncorrectable (double-bit) ECC memory error", "hardware", "reset", _NO_TRUST),
    ((54,), "the card's auxiliary power is not connected", "hardware", "drain", "Power the node off and reseat the card's power cables."),
    (_MEDIA_ENGINES, "a video or image engine raised an exception", "unknown", "restart_job", ""),
    ((61,), "a microcontroller on the GPU hit a breakpoint", "driver", "investigate", _WATCH),
    ((62, 169), "a microcontroller on the GPU halted", "hardware", "reset", ""),
    ((63,), "a failing row or page of memory was marked for replacement", "hardware", "ignore", "The GPU can stay in use. The repair takes effect at its next reset."),
    ((64,), "a failing row or page of memory could not be replaced", "hardware", "reset", ""),
    ((66, 67), "the driver made an illegal access", "driver", "investigate", _WATCH),
    ((69,), "the GPU was sent an invalid command", "application", "restart_job", _DEBUG),
    ((74,), "an NVLink failed, at this GPU or at its far end", "hardware", "reset", "Look for a fault on the GPU or switch at the far end."),
    ((78,), "a virtual GPU could not start", "driver", "investigate", "Install guest and host drivers that are compatible."),
    ((79,), "the GPU has fallen off the PCIe bus", "hardware", "reboot", "Check the card's power, cooling, seating and riser."),
    ((80,), "the GPU received corrupt data", "unknown", "restart_job", ""),
    ((92,), "a high rate of corrected (single-bit) ECC errors", "hardware", "investigate", _WATCH),
    ((93,), "the card's InfoROM is being written too often", "driver", "investigate", _WATCH),
    ((94,), "an uncorrectable memory error, contained to one program", "hardware", "restart_job", "Other jobs are unharmed. Reset the GPU when convenient."),
    ((95,), "an uncorrectable memory error that reached every program on the GPU", "hardware", "reset", _NO_TRUST),
    ((106, 107), "a test message from the management controller", "driver", "ignore", ""),
    ((109,), "the GPU timed out switching between programs", "unknown", "reset", ""),
    ((110,), "a security fault in the GPU", "hardware", "reset", ""),
    ((119,), "the GPU's firmware (GSP) stopped answering the driver", "driver", "reset", ""),
    ((120,), "the GPU's firmware (GSP) crashed", "driver", "reset", ""),
    ((121,), "corrected errors on the link between CPU and GPU", "hardware", "investigate", _WATCH),
    ((136,), "an NVLink failed to come up", "hardware", "reset", ""),
    ((137,), "a program made a forbidden access to a peer's memory over NVLink", "application", "ignore", _DEBUG),
    ((140,), "an ECC memory error from which the driver could not recover", "hardware", "reset", _NO_TRUST),
    ((141,), "an error in the driver's fast path for CUDA", "driver", "investigate", _WATCH),
    ((142,), "a video engine raised an exception", "unknown", "investigate", _WATCH),
    ((143,), "the GPU failed to initialise", "hardware", "reset", ""),
    (tuple(NVLINK5_XIDS), "an NVLink error that the driver did not mark fatal", "hardware", "investigate", _WATCH),
    ((151,), "key rotation failed under confidential computing", "driver", "reboot", "Restart the virtual machine."),
    ((152, 153), "an error in a deep-learning accelerator (DLA)", "unknown", "investigate", _WATCH),
    ((RECOVERY_XID,), "the driver changed the recovery that this GPU needs", "unknown", "investigate", "Read the GPU Recovery Action in `nvidia-smi -q`, and act on the Xid before this one."),
    ((155,), "software took an NVLink down", "driver", "reset", ""),
    ((156,), "a failing compute unit was marked for replacement", "hardware", "reset", ""),
    ((157,), "a failing compute unit could not be replaced", "hardware", "investigate", _WATCH),
    ((158,), "a fatal timeout inside the GPU", "hardware", "reset", ""),
    ((159,), "an error on the link between CPU and GPU", "hardware", "investigate", _WATCH),
    ((160,), "a failing memory channel was marked for replacement", "hardware", "investigate", _WATCH),
    ((161,), "a failing memory channel could not be replaced", "hardware", "investigate", _WATCH),
    ((162,), "power smoothing is working again", "hardware", "ignore", ""),
    ((163, 164, 165), "power smoothing is off, or near the end of its life", "hardware", "investigate", _WATCH),
    ((166,), "confidential traffic came before NVLink's encryption was set up", "driver", "investigate", ""),
    ((167,), "a fatal PCIe timeout", "hardware", "investigate", _WATCH),
    ((168,), "the GPU has less memory, after errors in its protected region", "hardware", "investigate", _WATCH),
    ((170,), "an error on an encrypted NVLink", "unknown", "investigate", ""),
    ((171, 172), "where an uncorrectable memory error struck", "hardware", "investigate", "Act on the Xid 48 that comes with it."),
    ((173,), "the link between CPU and GPU failed", "hardware", "reset", ""),
    ((174,), "the driver reset a program's channel and ended the program", "application", "ignore", ""),
    ((175,), "the GPU's firmware stopped answering because its memory failed", "hardware", "reset", ""),
    ((176,), "too many corrected errors on the PCIe link", "hardware", "investigate", _WATCH),
)  # fmt: skip
_XIDS = {xid: XidInfo(row[1], row[2], row[3], row[4]) for row in _TABLE for xid in row[0]}

_UNKNOWN = XidInfo(
    "an error that this version of gpuwhy does not know",
    "unknown",
    "investigate",
    "Look it up at https://docs.nvidia.com/deploy/xid-errors/.",
)
_RECOVERIES = {
    "none": XidInfo("the GPU no longer needs recovery", "unknown", "ignore", ""),
    "reset": XidInfo("the driver asks for this GPU to be reset", "unknown", "reset", ""),
    "reboot": XidInfo("the driver asks for the node to be rebooted", "unknown", "reboot", ""),
    "drain_p2p": XidInfo(
        "the driver asks for peer-to-peer traffic to stop",
        "unknown",
        "drain",
        "Stop the jobs that span this GPU, then read the GPU Recovery Action in `nvidia-smi -q`.",
    ),
    "drain_and_reset": XidInfo(
        "the driver asks for this GPU to be drained and reset",
        "unknown",
        "drain",
        "Running jobs may finish first, but start nothing new on this GPU.",
    ),
    "recover_imex": XidInfo(
        "the driver asks for the IMEX domain to be recovered",
        "unknown",
        "drain",
        "See `systemctl status nvidia-imex` on every node of the NVLink domain.",
    ),
}

_CORRECTED_SXIDS = frozenset(
    (
        *(11012, 11021, 11022, 11023, 12021, 12023, 15008, 15011, 19049, 19055, 19057, 19059),
        *(19062, 19065, 19068, 19071, 24001, 24002, 24003),
    )
)
_SXIDS = {
    10004: "an NVSwitch is too hot",
    10005: "an NVSwitch has cooled down",
    20001: "an NVSwitch link had to resend packets",
    20034: "an NVSwitch link went down",
    22013: "a harmless notice from an NVSwitch link's microcontroller",
}
_HARMLESS_SXIDS = (10005, 22013)


def describe_xid(xid: int, fatal: bool = False, detail: str = "") -> XidInfo:
    """`fatal` and `detail` are the event's: the driver's own verdict, where its line gives one."""
    info = _XIDS.get(xid, _UNKNOWN)
    if xid == RECOVERY_XID:
        return _RECOVERIES.get(detail, info)
    if fatal and xid in NVLINK5_XIDS:
        return replace(info, meaning="a fatal NVLink error", action="reset", advice="")
    if detail == HARMLESS:
        return replace(info, meaning="an NVLink error that does no harm", action="ignore")
    return info


def describe_unworded_xid(xid: int, recovery: str | None) -> XidInfo:
    """NVML's event has only the number, so the driver's `recovery` action, if any, decides."""
    info = describe_xid(xid, fatal=xid == _ALWAYS_FATAL)
    if xid == RECOVERY_XID and recovery:
        return replace(info, action="ignore", advice="")
    if xid not in NVLINK5_XIDS or xid == _ALWAYS_FATAL:
        return info
    if recovery == "none" and xid != _OFTEN_FATAL:
        return replace(info, meaning="an NVLink error that needs no recovery", action="ignore")
    if xid in _NEVER_FATAL:
        return info
    return XidInfo(
        "an NVLink error that may be fatal",
        "hardware",
        "reset" if xid == _OFTEN_FATAL and not recovery else "investigate",
        f"Only the kernel log says whether it is: `sudo dmesg -T | grep 'Xid.*: {xid},'`.",
    )


def describe_sxid(sxid: int, fatal: bool) -> XidInfo:
    if fatal:
        return XidInfo(
            _SXIDS.get(sxid, "a fatal NVSwitch error"),
            "hardware",
            "reboot",
            "Keep Fabric Manager's log, /var/log/fabricmanager.log.",
        )
    if sxid in _CORRECTED_SXIDS:
        return XidInfo("an NVSwitch corrected a memory error", "hardware", "ignore", "")
    return XidInfo(
        _SXIDS.get(sxid, "an NVSwitch error that is not fatal"),
        "hardware",
        "ignore" if sxid in _HARMLESS_SXIDS else "investigate",
        "The node can stay in use. If it recurs, read Fabric Manager's log.",
    )
