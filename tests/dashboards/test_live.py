"""Running agents, scraped by Prometheus, read by Grafana's npm packages: `make test-dashboards`."""

import json
import time
import urllib.request

import pytest

from scripts.servers import free_port
from tests.dashboards.boards import RULES
from tests.dashboards.grafana import View
from tests.dashboards.packages import cells
from tests.rig.node import H100, Node, executable, until
from tests.rig.ports import port
from tests.rig.servers import prometheus

pytestmark = pytest.mark.slow

WRONG = "What is wrong now"
DEMOS = ("loader", "thermal", "healthy")
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def split_and_cabled(node):
    """An agent with a job on a MIG instance, and a port that goes down."""
    pid = node.spawn(["sleep", "900"]).pid
    node.set(0, mig=1, util=None, processes_error=4)
    memory = {"mem_total": 10 << 30, "mem_used": 4 << 30, "mem_reserved": 0}
    name = f"{node.card.name} MIG 1g.10gb"
    node.set(1000, uuid="MIG-a", name=name, gpu_instance=9, pid0=pid, gpm2=80, **memory)
    port(node.dir / "sys", "mlx5_0"), port(node.dir / "sys", "mlx5_1")
    agent = node.agent(interval="1s", window="10s")
    port(node.dir / "sys", "mlx5_1", up=False)
    return agent


def test_what_agents_find_reaches_the_tables_and_links_back_to_them(tmp_path, see):
    with Node(H100, 2) as node:
        targets = {name: f"127.0.0.1:{free_port()}" for name in DEMOS}
        for name, address in targets.items():
            node.spawn([executable(), "demo", name, "--listen", address])
        targets["stand-in"] = f"127.0.0.1:{split_and_cabled(node).port}"
        scrape = {"job_name": "any", "static_configs": [{"targets": list(targets.values())}]}
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "5s"},
            "rule_files": [str(RULES.with_name("*.rules.yml"))],
            "scrape_configs": [scrape],
        }
        with prometheus(tmp_path, config) as server:
            for expected in (
                'code:gpuwhy_finding_lost_gpu_seconds:rate3m{code="collective_hang"}',
                'code:gpuwhy_finding_lost_gpu_seconds:rate3m{code="thermal_throttle"}',
                'code_severity:gpuwhy_finding_active:nodes{code="network_down"}',
                "profile:gpuwhy_mig_instances:in_use",
                "fleet:gpuwhy_network_port_transmit_bytes:rate3m",
            ):
                until(expected, lambda query=expected: server.query(query), 180)

            def shown(name, **chosen):
                now = int(time.time()) + 1
                seen = see(View(server, name, now - 900, now, **chosen))
                assert not seen["errors"]
                return seen["panels"]

            fleet, own = shown("fleet"), shown("node", instance=targets["stand-in"])
            ((job_id,),) = cells(own["MIG instances"], "Job")
            on_mig, hung = shown("job", job_id=job_id), shown("job", job_id="demo-loader")

        assert sorted(cells(fleet[WRONG], "Whose problem", "Node", "Line")) == [
            ("The job's", targets["loader"], "data.py:88"),
            ("The network's", targets["stand-in"], ""),
            ("The node's", targets["thermal"], ""),
        ]
        for row, links in zip(fleet[WRONG]["rows"], fleet[WRONG]["links"], strict=True):
            finding, runbook = links["Finding"]
            page, _, found_id = finding.partition("#")
            findings = json.load(_DIRECT.open(f"{page}api/v1/findings"))["findings"]
            said = [(f["id"], f"The {f['blame']}'s") for f in findings]
            assert said == [(found_id, row["Whose problem"])]
            assert _DIRECT.open(runbook).status == 200

    assert (fleet["Data"], own["Data"]) == (["SIMULATED"], ["Real"])
    for board in (own, on_mig):
        rows = cells(board["MIG instances"], "Profile", "Memory in use", "SM activity")
        assert rows == [("1g.10gb", "4 GiB", "80%")]
    assert cells(fleet["MIG instances"], "Profile", "In use") == [("1g.10gb", "1")]
    for board in (fleet, on_mig):
        assert cells(board["Network ports down"], "Device") == [("mlx5_1",)]
    assert cells(hung[WRONG], "Line") == [("data.py:88",)]
    assert hung["Step time"] and hung["Loss"]
    assert len(fleet["GPU-hours lost by cause"]["rows"]) == 2
