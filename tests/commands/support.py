"""Real agents on stand-in nodes, a real Prometheus and a real hub, and a login node's commands."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

from scripts.servers import stop
from tests.rig.node import H100, TRAINING, WAITING, Node, executable, free_port, until
from tests.rig.servers import prometheus
from tests.stacks.support import SCRIPT, TORCH

WINDOW = "2s"


def gpuwhy(*words, prefix=(), **env):
    """On a machine with no GPU."""
    command = [*prefix, executable(), *map(str, words)]
    env = os.environ | {"COLUMNS": "100"} | env
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, check=False, timeout=300
    )
    done.text = " ".join((done.stdout + done.stderr).split())
    assert "Traceback" not in done.stderr, done.stderr
    return done


class OwnNode(Node):
    """Its /proc has no process of another node."""

    def mirror_proc(self):
        own = {str(pid) for pid in (1, os.getpid(), *(child.pid for child in self.children))}
        for name in set(os.listdir("/proc")) - set(os.listdir(self.dir / "proc")):
            if name in own or not name.isdecimal():
                (self.dir / "proc" / name).symlink_to(f"/proc/{name}")


class Site(ExitStack):
    """Two nodes of three GPUs. Job 4711 has GPUs 0 and 1 of both, and job 4712 one GPU of node2."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.url = folder, f"http://127.0.0.1:{free_port()}"
        for name, text in TORCH.items():
            (path := folder / "site-packages/torch" / name).parent.mkdir(parents=True)
            path.write_text(text)

    def start(self):
        self.nodes = {name: self.enter_context(OwnNode(H100, 3)) for name in ("node1", "node2")}
        self.ranks = [
            self._rank("4711", rank, 4, f"node{1 + rank // 2}", rank % 2) for rank in range(4)
        ]
        self._rank("4712", 0, 1, "node2", 2)
        self.agents = {name: node.agent(window=WINDOW) for name, node in self.nodes.items()}
        targets = [
            {"targets": [f"127.0.0.1:{agent.port}"], "labels": {"node": name}}
            for name, agent in self.agents.items()
        ]
        scrape = {"job_name": "gpuwhy", "scrape_interval": "1s", "static_configs": targets}
        self.prometheus = self.enter_context(prometheus(self.folder, {"scrape_configs": [scrape]}))
        self.hub = self.start_hub(self.url, self.prometheus.url)
        until("the hub has all of it", lambda: self.ask("doctor", "4711").returncode == 0, 90)
        return self

    def _rank(self, job, rank, size, name, gpu):
        """Rank 3 stands on a lock and the others in a collective, but their GPUs say otherwise."""
        env = {"SLURM_JOB_ID": job, "SLURM_JOB_NAME": f"run{job}", "FOLDER": str(self.folder)}
        env |= {"RANK": str(rank), "LOCAL_RANK": str(gpu), "WORLD_SIZE": str(size)}
        env |= {"MASTER_ADDR": "node1", "MASTER_PORT": job, "PATH": os.defpath}
        env["PYTHONPATH"] = str(self.folder / "site-packages")
        node, case = self.nodes[name], "lock" if rank == size - 1 else "waits"
        process = node.spawn([sys.executable, SCRIPT, case], env=env)
        node.set(gpu, pid0=process.pid, mem_used=40 << 30)
        node.load([gpu], TRAINING)
        return process

    def start_hub(self, url, prometheus_url, *flags):
        port = url.rpartition(":")[2]
        config = {"state_dir": str(self.folder / port), "interval": "250ms"}
        (file := self.folder / f"{port}.yaml").write_text(
            json.dumps(config | {"diagnosis": {"window": WINDOW}})
        )
        words = ["hub", "--prometheus", prometheus_url, "--listen", port, "--config", file, *flags]
        with (self.folder / f"{port}.log").open("w") as log:
            process = subprocess.Popen([executable(), *words], stdout=log, stderr=log)
        self.callback(stop, process)
        until("it listens", lambda: "listens" not in gpuwhy("doctor", "--hub", url).text, 60)
        return process

    def hang(self):
        for node in self.nodes.values():
            node.load([0, 1], WAITING)

    def ask(self, *words):
        return gpuwhy(*words, "--hub", self.url)

    def json(self, *words):
        return json.loads(self.ask(*words, "--json").stdout)
