"""dcgm-exporter's names, from the stand-in library to the text that Prometheus reads."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx, mark

from gpuwhy.daemon.outputs.metrics.dcgm import dcgm_families
from gpuwhy.model.findings import Totals
from gpuwhy.model.snapshot import Snapshot
from tests.rig.node import H100, POWER_CAPPED, RTX4090, TRAINING, Node, until


def scrape(devices, last_xid=None, host_label="Hostname"):
    """Samples by GPU and by name without DCGM_FI_."""
    snapshot = Snapshot(0, 0, devices.driver, devices.gpus, devices.counters)
    families = dcgm_families(snapshot, Totals(last_xid=last_xid or {}), host_label, 'dgx"7')
    gpus = {}
    text = generate_latest(SimpleNamespace(collect=lambda: families)).decode()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            name = family.name.removeprefix("DCGM_FI_")
            gpus.setdefault(int(sample.labels["gpu"]), {})[name] = sample
    return gpus


def test_an_h100_in_dcgms_units_and_labels(rig):
    node, poller = rig(H100, 2)
    node.load([1], replace(POWER_CAPPED, nvlink=0))
    node.set(1, mem_used=5 << 30, field83=7e9, field94=9, field142=3, field143=2, gpm20=1, gpm21=2)
    node.set(1, virtualization=2, licensed=1)
    poller.poll()
    node.set(1, **{"field138.0": 3e6, "field139.5": 4e6})
    samples = scrape(poller.poll())[1]
    assert {name: sample.value for name, sample in samples.items()} == {
        "DEV_SM_CLOCK": 1326,
        "DEV_MEM_CLOCK": 2619,
        "DEV_MEMORY_TEMP": 68,
        "DEV_GPU_TEMP": 66,
        "DEV_POWER_USAGE": 696.5,
        "DEV_TOTAL_ENERGY_CONSUMPTION": 7e9 + 696_500,
        "DEV_PCIE_REPLAY_COUNTER": 9,
        "DEV_GPU_UTIL": 100,
        "DEV_MEM_COPY_UTIL": 31,
        "DEV_ENC_UTIL": 0,
        "DEV_DEC_UTIL": 0,
        "DEV_XID_ERRORS": 0,
        "DEV_FB_FREE": 75 * 1024 - 480,
        "DEV_FB_USED": 5 * 1024,
        "DEV_FB_RESERVED": 480,
        "DEV_NVLINK_BANDWIDTH_TOTAL": 7000,
        "DEV_VGPU_LICENSE_STATUS": 1,
        "DEV_UNCORRECTABLE_REMAPPED_ROWS": 2,
        "DEV_CORRECTABLE_REMAPPED_ROWS": 3,
        "DEV_ROW_REMAP_FAILURE": 0,
        "PROF_GR_ENGINE_ACTIVE": 1,
        "PROF_PIPE_TENSOR_ACTIVE": 0.12,
        "PROF_DRAM_ACTIVE": approx(0.2418),
        "PROF_PCIE_TX_BYTES": 1 << 20,
        "PROF_PCIE_RX_BYTES": 2 << 20,
    }
    assert set(samples["DEV_GPU_TEMP"].labels.items()) == {
        ("gpu", "1"),
        ("UUID", node.uuid(1)),
        ("pci_bus_id", "00000000:2A:00.0"),
        ("device", "nvidia1"),
        ("modelName", H100.name),
        ("Hostname", 'dgx"7'),
        ("DCGM_FI_DRIVER_VERSION", "580.178.04"),
    }
    manual = (Path(__file__).parents[2] / "docs/metrics.md").read_text()
    assert [name for name in samples if f"`{name}`" not in manual] == []


def test_a_geforce_omits_what_it_cannot_supply(rig):
    _, poller = rig(RTX4090, 1)
    samples = scrape(poller.run(2)[-1], host_label="hostname")[0]
    assert samples["DEV_GPU_TEMP"].labels["hostname"] == 'dgx"7'
    lacking = ("PROF_", "MEMORY_TEMP", "NVLINK", "REMAP", "VGPU")
    assert [name for name in samples if any(word in name for word in lacking)] == []


def test_a_lost_gpu_keeps_only_its_last_xid(rig):
    node, poller = rig(H100, 3)
    poller.poll()
    node.set(1, error=15)
    node.set(2, error=15)
    gpus = scrape(poller.poll(), last_xid={node.uuid(1): 79})
    assert gpus.keys() == {0, 1} and gpus[1].keys() == {"DEV_XID_ERRORS"}
    xid = gpus[1]["DEV_XID_ERRORS"]
    assert (xid.value, xid.labels["err_code"]) == (79, "79") and "bus" in xid.labels["err_msg"]
    assert gpus[0]["DEV_XID_ERRORS"].labels["err_msg"] == "No Error"


@mark.parametrize("enabled", [False, True])
def test_the_costly_engine_activity_is_read_only_for_these_names(enabled):
    with Node(H100, 1) as node:
        node.load([0], TRAINING)
        agent = node.agent(dcgm={"enabled": enabled})

        def averages():
            reading = json.loads(agent.get("/api/v1/status"))["gpus"][0]["reading"]
            return reading["sm_active"] and reading

        assert (until("the averages are read", averages)["graphics_active"] is not None) == enabled
        assert ("\nDCGM_FI_PROF_GR_ENGINE_ACTIVE{" in agent.get("/metrics")) == enabled
