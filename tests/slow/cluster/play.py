"""PID 1 of a cluster with only loopback: three nodes, Prometheus, Alertmanager and the hubs.

    python -m tests.slow.cluster.play FOLDER SECONDS CASE [OPTION ...]

It lets the job train, triggers the case, and after SECONDS writes what was said to result.json.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

from scripts.servers import Alertmanager, Prometheus, Webhook
from tests.rig.node import executable, until
from tests.slow.cluster.node import NODES, PORT, SLURM_JOB, bind

OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
HEALTHY_SECONDS = 100
HUB_PORTS = (19474, 19475)


def shipped(run, name):
    return yaml.safe_load((run / "monitoring" / name / f"{name}.yml").read_text())


def start_monitoring(run, receive, hubs, public):
    """On the files that `gpuwhy assets` writes. Only their addresses are changed."""
    subprocess.run([executable(), "assets", run / "monitoring"], check=True)
    routing, scraping = shipped(run, "alertmanager"), shipped(run, "prometheus")
    url = Webhook(receive).__enter__().url
    for receiver in routing["receivers"]:
        for hook in receiver.get("webhook_configs", ()):
            hook["url"] = url
    alertmanager = Alertmanager(run / "monitoring/alertmanager", routing).__enter__()
    scraping["alerting"] = {"alertmanagers": [targets(alertmanager.address)]}
    agents, hub = scraping["scrape_configs"]
    # An agent knows its caller only under a name of its own.
    agents |= targets(*(f"{name}{'.test' * public}:{PORT}" for name in NODES))
    hub |= targets(*(f"127.0.0.1:{port}" for port in HUB_PORTS[: hubs or 1]))
    return Prometheus(run / "monitoring/prometheus", scraping).__enter__()


def targets(*addresses):
    return {"static_configs": [{"targets": list(addresses)}]}


def start_hub(run, prometheus, port):
    config = run / f"hub-{port}.yaml"
    config.write_text(json.dumps({"state_dir": str(run / f"hub-{port}")}))
    command = [executable(), "hub", "--prometheus", prometheus.url, "--config", config]
    with (run / f"hub-{port}.log").open("w") as out:
        return subprocess.Popen([*command, "--listen", f"127.0.0.1:{port}"], stderr=out)


def on_a_login_node(port):
    command = [executable(), "doctor", SLURM_JOB, "--hub", f"http://127.0.0.1:{port}", "--json"]
    done = subprocess.run([*OWN_PIDS, *command], capture_output=True, text=True, check=False)
    assert done.returncode <= 1, done.stderr
    return json.loads(done.stdout)["findings"]


def main(folder, seconds, case, *options):
    run, sent = Path(folder), []
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    hosts = (f"127.0.0.{11 + n} {name} {name}.test\n" for n, name in enumerate(NODES))
    bind("127.0.0.1 localhost\n" + "".join(hosts), "/etc/hosts", run)
    count = 0 if "no_hub" in options else 2 if "two_hubs" in options else 1
    prometheus = start_monitoring(
        run, lambda body: sent.append(body | {"at": time.time()}), count, "public" in options
    )
    hubs = {port: start_hub(run, prometheus, port) for port in HUB_PORTS[:count]}
    for name in NODES:
        node = [sys.executable, "-m", "tests.slow.cluster.node", name, run, case, *options]
        subprocess.Popen([*OWN_PIDS, "--uts", *node])
    until("the job trains", (run / "ready").exists, 500)
    time.sleep(HEALTHY_SECONDS)
    (run / "trigger").touch()
    began = time.time()
    while time.time() < began + float(seconds):
        time.sleep(1)
        if sent and "hub_dies" in options and len(hubs) == count:
            hubs.pop(HUB_PORTS[0]).kill()
    result = {
        "sent": [one | {"at": one["at"] - began} for one in sent],
        "doctor": [on_a_login_node(port) for port in hubs],
    }
    (run / "result.json").write_text(json.dumps(result, indent=1))
    os._exit(0)  # the kernel ends the rest


if __name__ == "__main__":
    main(*sys.argv[1:])
