"""`gpuwhy doctor --node` and `gpuwhy clear`, as processes on the stand-in node."""

import json
import os
import time

import pytest

from gpuwhy.collectors import requests
from gpuwhy.daemon.cli import main
from tests.demo.test_doctor import configure, doctor, gpuwhy
from tests.logs.support import unprivileged
from tests.rig.node import H100, NODE, SPINNING, Node, append, until


@pytest.fixture
def node():
    with Node(H100, 4) as node:
        configure(node, window="30s")
        yield node


def xid(node, gpu, number):
    address = node.pci_bus_id(gpu).removesuffix(".0")
    append(node.kernel_log, f"[{time.monotonic():.6f}] NVRM: Xid (PCI:{address}): {number}, x\n")


def gate(node):
    status, report = doctor(node, "--node", "--json")
    return status, [finding for finding in report["findings"] if finding["severity"] != "info"]


def verdict(node):
    status, findings = gate(node)
    return status, [finding["code"] for finding in findings]


def clear(node, finding_id):
    return gpuwhy(node, "clear", finding_id, "--config", node.dir / "config.yaml")


def test_a_wrecked_node_fails_with_one_finding_for_each_fault(node):
    node.leave_out(3)
    xid(node, 3, 79)
    node.set(0, field4=14)
    node.set(1, pcie_width=4)
    node.set(2, error=16)
    codes = ["xid_error", "memory_errors", "gpu_needs_reset", "pcie_degraded"]
    assert verdict(node) == (1, codes)
    status, page = doctor(node, "--node")
    assert status == 1 and "x4 of x16" in page and "x16: fine" not in page and "Jobs" not in page
    assert not (node.dir / "state").exists()


def test_an_nvlink_that_is_down_fails(node):
    node.set(3, **{"field165.4": 0})
    assert verdict(node) == (1, ["nvlink_down"])


def test_the_whole_doctor_sees_the_past_and_the_bus_too(node):
    configure(node, window="0.3s")
    node.leave_out(3)
    xid(node, 0, 95)
    status, report = doctor(node, "--json")
    assert (status, [f["code"] for f in report["findings"]]) == (1, ["xid_error", "gpu_missing"])


def test_a_users_bug_passes_and_a_fault_that_the_agent_has_yet_to_read_does_not(node):
    node.job(range(4))
    node.load(range(4), SPINNING)
    agent = node.agent(window="0.5s")
    xid(node, 0, 31)
    agent.expect("collective_hang")
    assert gate(node) == (0, [])
    agent.process.kill()
    node.agent(window="10m")
    node.set(2, field230=1)
    assert verdict(node) == (1, ["gpu_needs_reset"])


def test_a_fault_lasts_through_a_long_absence_and_stays_cleared(node):
    agent = node.agent(window="0.5s")
    xid(node, 2, 48)
    node.set(2, field4=1)
    until("both signs", lambda: any(len(f["evidence"]) == 2 for f in agent.findings()))
    (finding,) = agent.findings()
    assert [f["id"] for f in gate(node)[1]] == [finding["id"]]
    agent.process.terminate()
    agent.process.wait()
    path = node.dir / "state/checkpoint.json"
    saved = json.loads(path.read_text())
    path.write_text(json.dumps(saved | {"time": saved["time"] - 1e6}))
    agent = node.agent(window="0.5s")
    assert [f["id"] for f in agent.findings()] == [finding["id"]]

    status, said = clear(node, finding["id"])
    assert (status, agent.findings()) == (0, []) and "Cleared" in said and "No agent" not in said
    # Where the state can't be seen, the agent says what has been cleared.
    config = json.loads((node.dir / "config.yaml").read_text())
    (node.dir / "other.yaml").write_text(json.dumps(config | {"state_dir": str(node.dir / "none")}))
    assert gpuwhy(node, "doctor", "--node", "--config", node.dir / "other.yaml")[0] == 0
    agent.process.kill()
    agent.process.wait()
    assert gate(node) == (0, [])
    agent = node.agent(window="0.5s")
    assert agent.findings() == []
    xid(node, 2, 48)
    assert agent.expect("xid_error")["id"] != finding["id"]


def test_a_reset_returns_the_node_to_service_while_the_agent_is_stopped(node):
    agent = node.agent(window="0.5s")
    node.set(2, field230=1)
    xid(node, 2, 95)
    until("both signs", lambda: any(len(f["evidence"]) == 2 for f in agent.findings()))
    agent.process.terminate()
    agent.process.wait()
    node.set(2, field230=0)
    assert gate(node) == (0, [])


def test_without_any_agent_a_fault_is_cleared_for_the_doctor_and_for_a_later_agent(node):
    xid(node, 1, 95)
    status, (finding,) = gate(node)
    status, said = clear(node, finding["id"])
    assert status == 0 and "No agent" in said
    assert gate(node) == (0, [])
    assert node.agent(window="0.5s").findings() == []
    assert requests.clear_requests(node.dir / "state") == ()


def test_what_can_not_be_cleared_is_refused_with_the_reason(node):
    status, said = clear(node, "../../etc/x")
    assert status == 2 and "no open hardware finding" in said and "no agent has used" in said
    node.set(0, field230=1)
    node.set(1, pcie_width=4)
    agent = node.agent(window="0.5s")
    for code, reason in (("gpu_needs_reset", "stops asking"), ("pcie_degraded", "by itself")):
        status, said = clear(node, agent.expect(code)["id"])
        assert status == 2 and reason in said


def test_clear_without_permission_suggests_sudo(node, capsys):
    os.chmod(node.dir, 0o755)
    (node.dir / "state").mkdir(mode=0)
    words = ["clear", "0123456789", "--config", str(node.dir / "config.yaml")]
    from gpuwhy.daemon.cli.commands import clear  # noqa: F401 (while it may be read)

    with unprivileged():
        assert main(words) == 2
    assert "Permission denied; try sudo" in capsys.readouterr().err


@pytest.mark.parametrize("change", [{"version": 2}, {"boot_id": "another"}, {"signs": 7}])
def test_a_request_of_another_version_or_boot_is_ignored(tmp_path, change):
    requests.request_clear(tmp_path, requests.ClearRequest("abc"))
    assert [request.id for request in requests.clear_requests(tmp_path)] == ["abc"]
    path = tmp_path / "clear-abc.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert requests.clear_requests(tmp_path) == ()


def test_a_blocked_driver_fails_unless_the_gpus_may_only_be_waking(node):
    node.set(NODE, block=1)
    assert verdict(node) == (1, ["driver_unresponsive"])
    (node.dir / "sys/module/nvidia/holders/nvidia_uvm").mkdir(parents=True)
    (node.dir / "sys/module/nvidia/refcnt").write_text("1\n")
    status, page = doctor(node, "--node")
    assert status == 2 and "nvidia-persistenced" in page


def test_where_nvml_is_only_slow_to_start_the_agents_readings_stand_in(node):
    node.agent(window="30s")
    state = node.dir / "nvml"
    (node.dir / "slow").write_text(state.read_text() + f"{NODE} block 1 0\n")
    node.env["FAKE_NVML"] = str(node.dir / "slow")
    status, page = doctor(node, "--node")
    assert status == 0 and "slow to start" in page
    node.set(NODE, block=1)  # the agent has yet to call that a fault
    assert verdict(node) == (1, ["driver_unresponsive"])


def test_a_reboot_ends_a_fault(node):
    agent = node.agent(window="0.5s")
    xid(node, 2, 95)
    agent.expect("xid_error")
    agent.process.terminate()
    agent.process.wait()
    (node.dir / "proc/sys").unlink()
    (node.dir / "proc/sys/kernel/random").mkdir(parents=True)
    (node.dir / "proc/sys/kernel/random/boot_id").write_text("another\n")
    assert gate(node) == (0, [])
    assert node.agent(window="0.5s").findings() == []


def test_lost_packets_pass_since_a_rank_that_dies_causes_them(node):
    port = node.dir / "sys/class/infiniband/mlx5_0/ports/1"
    (port / "hw_counters").mkdir(parents=True)
    (port / "state").write_text("4: ACTIVE\n")
    (port / "hw_counters/local_ack_timeout_err").write_text("0\n")
    agent = node.agent(window="4s")
    (port / "draft").write_text("5000\n")
    (port / "draft").replace(port / "hw_counters/local_ack_timeout_err")
    agent.expect("network_errors")
    assert gate(node) == (0, [])


def test_released_gpus_are_left_alone_and_are_no_all_clear(node):
    requests.request(node.dir / "state", 60)
    status, page = doctor(node, "--node")
    assert status == 2 and "released on request" in page
