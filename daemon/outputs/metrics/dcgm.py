"""dcgm-exporter's default series, with its names, types, units and labels.

They break Prometheus's naming rules, so `promtool check metrics` objects while they are on.
"""

from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily, UnknownMetricFamily
from prometheus_client.core import Metric as Family

from gpuwhy.daemon.outputs.metrics.metric import LabelValues, label_values
from gpuwhy.diagnosis.rules.hardware.xid_table import describe_xid
from gpuwhy.model.findings import Totals
from gpuwhy.model.gpus import Card, Counters, Gpu, Health, Reading
from gpuwhy.model.jobs import Job
from gpuwhy.model.mig import MigInstance
from gpuwhy.model.snapshot import Snapshot

_MIB = 2**20
_XID = "DEV_XID_ERRORS"
_CARD_LABELS = ("gpu", "UUID", "pci_bus_id", "device", "modelName")
SERIES: dict[str, tuple[str, str]] = {
    "DEV_SM_CLOCK": ("gauge", "Clock of the SMs, in MHz."),
    "DEV_MEM_CLOCK": ("gauge", "Clock of the memory, in MHz."),
    "DEV_MEMORY_TEMP": ("gauge", "Temperature of the memory, in degrees Celsius."),
    "DEV_GPU_TEMP": ("gauge", "Temperature of the core, in degrees Celsius."),
    "DEV_POWER_USAGE": ("gauge", "Power drawn, in watts."),
    "DEV_TOTAL_ENERGY_CONSUMPTION": ("counter", "Energy used since the driver loaded, in mJ."),
    "DEV_PCIE_REPLAY_COUNTER": ("counter", "PCIe packets sent again."),
    "DEV_GPU_UTIL": ("gauge", "Per cent of the time in which a kernel ran."),
    "DEV_MEM_COPY_UTIL": ("gauge", "Per cent of the time in which memory was read or written."),
    "DEV_ENC_UTIL": ("gauge", "Use of the video encoder, in per cent."),
    "DEV_DEC_UTIL": ("gauge", "Use of the video decoder, in per cent."),
    _XID: ("gauge", "The latest Xid since the agent started, or 0."),
    "DEV_FB_FREE": ("gauge", "Free GPU memory, in MiB."),
    "DEV_FB_USED": ("gauge", "Used GPU memory, in MiB."),
    "DEV_FB_RESERVED": ("gauge", "GPU memory that the driver keeps, in MiB."),
    "DEV_NVLINK_BANDWIDTH_TOTAL": (
        "counter",
        "NVLink traffic both ways, in 1,000 KiB a second. A rate, though typed as a counter.",
    ),
    "DEV_VGPU_LICENSE_STATUS": ("gauge", "1 when the vGPU holds a licence."),
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": ("counter", "Rows remapped after uncorrectable errors."),
    "DEV_CORRECTABLE_REMAPPED_ROWS": ("counter", "Rows remapped after correctable errors."),
    "DEV_ROW_REMAP_FAILURE": ("gauge", "1 when a row could not be remapped."),
    "PROF_GR_ENGINE_ACTIVE": ("gauge", "Share of the time in which the graphics engine worked."),
    "PROF_PIPE_TENSOR_ACTIVE": ("gauge", "Share of the cycles in which tensor cores worked."),
    "PROF_DRAM_ACTIVE": ("gauge", "Share of the memory's bandwidth in use."),
    "PROF_PCIE_TX_BYTES": ("gauge", "Bytes a second that the GPU sent over PCIe."),
    "PROF_PCIE_RX_BYTES": ("gauge", "Bytes a second that the GPU received over PCIe."),
}


def dcgm_families(
    snapshot: Snapshot, totals: Totals, host_label: str, hostname: str
) -> Iterator[Family]:
    names = (*_CARD_LABELS, host_label, "DCGM_FI_DRIVER_VERSION")
    families = {name: _family(name) for name in SERIES}
    for gpu in snapshot.gpus:
        labels = _card_labels(gpu.card) + label_values((hostname, snapshot.driver.version))
        card = dict(zip(names, labels, strict=True))
        whole = card | _pod(job for job in snapshot.jobs if gpu.card.index in job.gpus)
        if gpu.reading:
            counters = snapshot.counters.get(gpu.card.uuid) or Counters()
            for name, value in _values(gpu, gpu.reading, counters).items():
                if value is not None:
                    families[name].add_sample(families[name].name, whole, value)
        for instance in gpu.instances:
            pids = set(instance.pids or ())
            own = card | _pod(j for j in snapshot.jobs if any(w.pid in pids for w in j.workers))
            own |= {"GPU_I_ID": str(instance.id), "GPU_I_PROFILE": instance.profile}
            for name, value in _instance_values(instance).items():
                if value is not None:
                    families[name].add_sample(families[name].name, own, value)
        # An Xid outlasts the readings: 79 is the last thing that a lost GPU says.
        xid = totals.last_xid.get(gpu.card.uuid, 0)
        if xid or gpu.reading:
            meaning = describe_xid(xid).meaning if xid else "No Error"
            error = {"err_code": str(xid), "err_msg": meaning}
            families[_XID].add_sample(families[_XID].name, whole | error, xid)
    return (family for family in families.values() if family.samples)


def _pod(jobs: Iterable[Job]) -> dict[str, str]:
    """The labels of the pod that has a device to itself. Several would make its sums wrong."""
    pods = {(job.labels.pod, job.labels.namespace, job.labels.container) for job in jobs}
    only = pods.pop() if len(pods) == 1 else ()
    return dict(zip(("pod", "namespace", "container"), only, strict=True)) if any(only) else {}


def _family(name: str) -> GaugeMetricFamily | UnknownMetricFamily:
    kind, help = SERIES[name]
    # As a counter it would be renamed. `MetricsOutput.render` gives it back its type.
    build = UnknownMetricFamily if kind == "counter" else GaugeMetricFamily
    return build(f"DCGM_FI_{name}", help)


def _card_labels(card: Card) -> LabelValues:
    domain, colon, rest = card.pci_bus_id.upper().partition(":")
    bus_id = f"{domain:0>8}:{rest}" if colon else ""
    return label_values((card.index, card.uuid, bus_id, f"nvidia{card.index}", card.model))


def _values(gpu: Gpu, reading: Reading, counters: Counters) -> dict[str, float | None]:
    health = gpu.health or Health()
    total, used = gpu.card.memory_total_bytes, reading.memory_used_bytes
    reserved = health.memory_reserved_bytes
    free = None if total is None or used is None else total - used - (reserved or 0)
    received, transmitted = reading.nvlink_receive_rate, reading.nvlink_transmit_rate
    nvlink = None if received is None or transmitted is None else received + transmitted
    # Without GPM the PCIe rates are another measure, often a 20 ms sample.
    profiled = reading.sm_active is not None
    return {
        "DEV_SM_CLOCK": _whole(reading.sm_clock_hertz, 1e6),
        "DEV_MEM_CLOCK": _whole(reading.memory_clock_hertz, 1e6),
        "DEV_MEMORY_TEMP": reading.memory_celsius,
        "DEV_GPU_TEMP": reading.core_celsius,
        "DEV_POWER_USAGE": reading.power_watts,
        "DEV_TOTAL_ENERGY_CONSUMPTION": _whole(counters.energy_joules, 0.001),
        "DEV_PCIE_REPLAY_COUNTER": health.pcie_replays,
        "DEV_GPU_UTIL": _whole(reading.utilization, 0.01),
        "DEV_MEM_COPY_UTIL": _whole(reading.memory_utilization, 0.01),
        "DEV_ENC_UTIL": _whole(health.encoder_utilization, 0.01),
        "DEV_DEC_UTIL": _whole(health.decoder_utilization, 0.01),
        "DEV_FB_FREE": _mebibytes(free),
        "DEV_FB_USED": _mebibytes(used),
        "DEV_FB_RESERVED": _mebibytes(reserved),
        "DEV_NVLINK_BANDWIDTH_TOTAL": _whole(nvlink, 1024 * 1000),
        "DEV_VGPU_LICENSE_STATUS": health.vgpu_licensed,
        "DEV_UNCORRECTABLE_REMAPPED_ROWS": health.remapped_rows_uncorrectable,
        "DEV_CORRECTABLE_REMAPPED_ROWS": health.remapped_rows_correctable,
        "DEV_ROW_REMAP_FAILURE": health.remap_failed,
        "PROF_GR_ENGINE_ACTIVE": reading.graphics_active,
        "PROF_PIPE_TENSOR_ACTIVE": reading.tensor_active,
        "PROF_DRAM_ACTIVE": reading.dram_active,
        "PROF_PCIE_TX_BYTES": _whole(reading.pcie_transmit_rate, 1) if profiled else None,
        "PROF_PCIE_RX_BYTES": _whole(reading.pcie_receive_rate, 1) if profiled else None,
    }


def _instance_values(instance: MigInstance) -> dict[str, float | None]:
    total, used = instance.memory_total_bytes, instance.memory_used_bytes
    reserved = instance.memory_reserved_bytes
    free = None if total is None or used is None else total - used - (reserved or 0)
    return {
        "DEV_FB_FREE": _mebibytes(free),
        "DEV_FB_USED": _mebibytes(used),
        "DEV_FB_RESERVED": _mebibytes(reserved),
        "PROF_GR_ENGINE_ACTIVE": instance.graphics_active,
        "PROF_PIPE_TENSOR_ACTIVE": instance.tensor_active,
        "PROF_DRAM_ACTIVE": instance.dram_active,
    }


def _whole(value: float | None, unit: float) -> int | None:
    return None if value is None else round(value / unit)


def _mebibytes(size: int | None) -> int | None:
    return None if size is None else size // _MIB
