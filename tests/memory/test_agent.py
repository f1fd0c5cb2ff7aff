"""The real agent, and a job whose forked workers copy its dataset a page at a time."""

import json
import subprocess
import sys

from tests.rig.node import H100, TRAINING, Node, executable, until

JOB = """
import itertools, os, time
dataset, parent = bytearray(b"x") * (400 << 20), os.getpid()
if os.fork() == 0 or os.fork() == 0:
    began = time.monotonic()
    while os.getppid() == parent:
        pages = min(int((time.monotonic() - began) * 2500), len(dataset) >> 12)
        dataset[: pages << 12 : 4096] = bytes(pages)
        time.sleep(0.05)
    os._exit(0)
for step in itertools.count(1):
    print(f"step {step}/500000 | loss 2.5", flush=True)
    time.sleep(0.1)
"""


def test_a_copy_on_write_leak_is_told_and_shown():
    with Node(H100, 1) as node:
        meminfo = node.dir / "proc/meminfo"
        meminfo.unlink()
        meminfo.write_text("MemTotal: 8388608 kB\nMemAvailable: 1048576 kB\n")
        log = node.job([0], command=(sys.executable, "-c", JOB))
        until("it has forked", log.read_text)
        node.load([0], TRAINING)
        agent = node.agent(interval="100ms", window="600ms", stacks={"enabled": False})
        (finding,) = until("a warning", lambda: agent.findings("memory_growth"), 35)
        assert finding["cause_code"] == "loader_leak"
        assert "is left of the node's 8.0 GiB" in " ".join(finding["evidence"])

        (job,) = json.loads(agent.get("/api/v1/status"))["jobs"]
        assert 30 < job["memory_seconds_left"] < 90  # 20 MB a second
        assert job["host_memory_bytes"] > 500 << 20
        assert agent.value("job_host_memory_free_bytes") == 2**30
        assert agent.value("job_host_memory_bytes") > 500 << 20
        assert agent.value("job_memory_left_seconds") < 90

        def printed(*command):
            command = [executable(), *command, "--config", node.dir / "config.yaml"]
            done = subprocess.run(
                command, env=node.env, capture_output=True, text=True, check=False
            )
            return " ".join(done.stdout.split())

        page = printed("doctor")
        assert "h left, but memory runs out in" in page
        assert "MiB RAM" in page or "GiB RAM" in page
        until("the peak", lambda: "iB of host memory" in printed("report", job["job_id"]))
