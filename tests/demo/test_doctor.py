"""`gpuwhy doctor` as a process on the stand-in node, with and without the real agent."""

import gzip
import json
import subprocess

import pytest

from tests.jobs.test_host import config as bridge_config
from tests.rig.node import (
    A6000,
    H100,
    NODE,
    RTX3080,
    SPINNING,
    WAITING,
    Node,
    executable,
    free_port,
    until,
)
from tests.web.site import Certificates, hashed, save


def configure(node, window="1s", **keys):
    config = {
        "listen": f"127.0.0.1:{free_port()}",
        "interval": "200ms",
        "state_dir": str(node.dir / "state"),
        "logs": {"kernel": str(node.kernel_log)},
        "host": {"procfs": str(node.dir / "proc"), "sysfs": str(node.dir / "sys")},
        "diagnosis": {"window": window},
    }
    (node.dir / "config.yaml").write_text(json.dumps(config | keys))


def gpuwhy(node, *words):
    # Nothing listens at this proxy, so a request sent through it would fail.
    env = node.env | {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}
    command = [executable(), *words]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90, check=False)
    said = json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr
    return done.returncode, said


def doctor(node, *words):
    return gpuwhy(node, "doctor", "--config", node.dir / "config.yaml", *words)


def replay(node, path):
    return gpuwhy(node, "replay", path, "--json")[1]["findings"]


def gist(findings):
    return [(f["code"], f["severity"], f["job_id"], f["gpus"], f["ranks"]) for f in findings]


def hang(node):
    node.job([0, 1, 2], SECRET_TOKEN="hunter2")
    node.load([0, 2], SPINNING)
    node.load([1], WAITING)


def test_alone_it_finds_a_hang_saves_it_and_leaves_the_state_folder_alone():
    with Node(H100, 3) as node:
        hang(node)
        configure(node)
        status, said = doctor(node, "--json", "--save", node.dir / "saved")
        assert (status, said["source"]) == (1, "watch")
        assert [(f["code"], f["ranks"]) for f in said["findings"]] == [("collective_hang", [1])]
        assert gist(replay(node, node.dir / "saved")) == gist(said["findings"])
        assert not (node.dir / "state").exists()


def test_a_healthy_idle_node_exits_0_with_plain_text():
    with Node(RTX3080, 2) as node:
        configure(node, "30s")
        status, said = doctor(node)
    assert status == 0 and "No findings" in said and said.count("RTX 3080") == 2
    assert "\x1b" not in said and "\r" not in said


def test_with_an_agent_it_tells_what_the_agent_knows_and_replay_agrees():
    with Node(A6000, 4, iommu="DMA", cpu="AuthenticAMD") as node:
        hang(node)
        agent = node.agent(window="1s")
        until("the hang", lambda: agent.findings("collective_hang"), 60)
        known = gist(agent.findings())
        # The agent could not read the bridges. This process can, as root would.
        for bridge in (node.dir / "sys/devices/pci0000:00").iterdir():
            (bridge / "config").write_bytes(bridge_config(0x1D))
        status, said = doctor(node, "--json", "--save", node.dir / "saved")
        assert (status, said["source"]) == (1, "agent")
        assert gist(said["findings"]) == [*known, ("acs_redirect", "warning", "", [0, 1, 2, 3], [])]
        assert [c["status"] for c in said["checks"] if c["name"] == "ACS"] == ["problem"]
        assert sorted(gist(replay(node, node.dir / "saved"))) == sorted(gist(said["findings"]))

        [kept] = until("a recording", lambda: list(node.dir.glob("state/recordings/2*_hang.*")), 60)
        until("the same", lambda: gist(replay(node, kept)) == known, 60)
        text = gzip.decompress(kept.read_bytes()).decode()
        assert "hunter2" not in text and "train.out" not in text and '"root"' not in text


@pytest.mark.parametrize("guard", [None, "password", "client certificate"])
def test_an_agent_with_tls_is_asked_whatever_credentials_others_need(tmp_path, guard):
    certificates = Certificates(tmp_path)
    web = {
        "tls_server_config": certificates.mutual
        if guard == "client certificate"
        else certificates.server,
        "basic_auth_users": {"ann": hashed("word")} if guard == "password" else {},
    }
    with Node(A6000, 4, iommu="DMA") as node, (log := node.dir / "agent.err").open("w") as out:
        configure(node, "500ms", web_config_file=save(tmp_path / "web.yml", web))
        command = [executable(), "run", "--config", node.dir / "config.yaml"]
        node.spawn(command, env=node.env, stdout=out, stderr=out)
        until("the agent's finding", lambda: "iommu_translation" in log.read_text(), 60)
        status, said = doctor(node, "--json")
    assert (status, said["source"]) == (1, "agent")
    assert [finding["code"] for finding in said["findings"]] == ["iommu_translation"]


def test_a_blocked_driver_is_a_finding_and_does_not_block_it():
    with Node(H100, 1) as node:
        node.set(NODE, block=1)
        configure(node, "500ms")
        status, said = doctor(node, "--json")
    assert status == 1 and [f["code"] for f in said["findings"]] == ["driver_unresponsive"]


def test_a_missing_driver_is_a_finding_or_else_a_failure_to_run():
    with Node(H100, 1) as node:
        node.set(NODE, init_error=9)
        configure(node, "400ms")
        status, said = doctor(node)
        assert status == 1 and "CRITICAL  driver_unavailable" in said
        configure(node, diagnosis={"window": "400ms", "disable": "driver_unavailable"})
        status, said = doctor(node)
        assert status == 2 and "No GPU could be read" in said


def test_a_bad_place_to_save_is_refused_before_the_watch():
    with Node(H100, 1) as node:
        configure(node)
        status, said = doctor(node, "--save", node.dir / "none/saved")
    assert status == 2 and said.startswith("gpuwhy: --save:") and said.count("\n") == 1
