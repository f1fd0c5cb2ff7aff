"""Agent, Prometheus, Alertmanager and a webhook, for one node."""

import json
import subprocess
import urllib.parse
from contextlib import ExitStack
from dataclasses import replace

import pytest

from scripts.servers import stop
from tests.alerts.paging import horovod_warning, links, links_of, named, paging, text
from tests.rig.node import H100, TRAINING, WAITING, Node, append, executable, free_port
from tests.rig.servers import run_tool

# Story: the finding, who gets it, and what a stranger needs to read in it.
STORIES = {
    "stall": ("collective_stall", "owner", ["rank 0, GPU 0", "is computing", "checkpoint"]),
    "nvlink": ("nvlink_unused", "owner", ["GPUs there: 0, 1, 2, 3, 4", "NCCL_P2P_DISABLE"]),
    "communication": ("communication_bound", "ticket", ["no P2P", "x4", "samples a second"]),
    "iommu": ("collective_hang", "page", ["GPUs there: 0, 1, 2.", "IOMMU", "iommu=soft"]),
    "thermal": ("thermal_throttle", "page", ["rank 2, GPU 2", "of at most 3105 MHz", "hot spot"]),
}


def test_a_stall_and_a_throttle_page_with_their_culprits_and_resolve(tmp_path):
    with Node(H100, 8) as node:
        log = node.job([4, 5, 6, 7], launcher="mpirun", name="stalls")
        node.job([2], launcher=None, name="overheats")
        node.load([2, 4, 5, 6, 7], TRAINING)
        agent = node.agent()
        here = f"127.0.0.1:{agent.port}"
        with paging(tmp_path, [agent.port]) as (inbox, _):
            node.load([2], replace(TRAINING, power=0.4, clock=0.25, reasons=0x20, temp=88))
            node.load([4, 5, 6, 7], WAITING)
            throttle = inbox.wait(code="thermal_throttle")
            append(log, horovod_warning(1))
            stall = inbox.wait(code="collective_stall")
            assert links(throttle) == links_of(agent, code="thermal_throttle")
            assert links(stall) == links_of(agent, code="collective_stall")
            run_tool("promtool", "check", "metrics", input=agent.get("/metrics"))

            node.load([2, 4, 5, 6, 7], TRAINING)
            for firing in (throttle, stall):
                resolved = inbox.wait("resolved", code=firing["commonLabels"]["code"])
                assert links(resolved) == links(firing)
            past = json.loads(agent.get("/api/v1/incidents"))["incidents"]
            assert links(throttle) | links(stall) <= {f"http://{here}/#{f['id']}" for f in past}

        assert inbox.about(severity="critical") == [throttle, stall]
        assert (throttle["receiver"], stall["receiver"]) == ("page", "owner")
        assert {"blame", "user", "job_name"} <= stall["commonLabels"].keys()
        assert f"it waits for rank 1, GPU 5, node {here}, job mpi-" in text(stall)
        assert named(throttle) == [(here, None, "2")]
        for words in (
            f"GPU 2, node {here}",
            "495 MHz of at most 1980 MHz",
            "nvidia-smi -i 2 -pl 560`",
        ):
            assert words in text(throttle)
        assert "SIMULATED" not in text(stall) + text(throttle)
        assert "/d/gpuwhy-job?var-job_id=mpi-" in stall["commonAnnotations"]["dashboard_url"]
        link = urllib.parse.urlsplit(stall["commonAnnotations"]["runbook_url"])
        assert link.netloc == here and "Mitigation" in agent.get(link.path)


@pytest.mark.slow
def test_each_story_reaches_the_webhook_as_something_to_act_on(tmp_path):
    ports = {story: free_port() for story in STORIES}
    with ExitStack() as cleanup:
        for story, port in ports.items():
            command = [executable(), "demo", story, "--speed=30", f"--listen=127.0.0.1:{port}"]
            cleanup.callback(stop, subprocess.Popen(command, stdout=subprocess.DEVNULL))
        inbox, _ = cleanup.enter_context(paging(tmp_path, list(ports.values())))
        for story, (code, receiver, needed) in STORIES.items():
            node = f"127.0.0.1:{ports[story]}"
            notification = inbox.wait(code=code, instance=node)
            assert notification["receiver"] == receiver
            always = ["[SIMULATED]", f"node {node}, job demo-{story} of demo", "Next step: "]
            for words in (*always, *needed):
                assert words in text(notification)
        assert len(inbox.about(code="iommu_translation")) == 1
