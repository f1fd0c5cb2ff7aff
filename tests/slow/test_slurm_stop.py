"""On a real Slurm of two nodes, a hung job is restarted: by `watch`, or from its alert."""

import json
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from tests.install.test_requeue import EXAMPLE, documented_routing
from tests.rig.node import A6000, SPINNING, TRAINING, WAITING, Node, executable, free_port, until
from tests.rig.servers import Webhook, alertmanager, prometheus
from tests.rig.slurm import cluster
from tests.slow.test_slurm_nodes import HOOK, PATIENCE, ROOT, TORCH_PYTHON, Site
from tests.watch import hung

pytestmark = pytest.mark.slow

RANKS = "MASTER_ADDR=node1 MASTER_PORT=29500 RANK=$SLURM_PROCID WORLD_SIZE=4"
TORCHRUN = (
    "-m torch.distributed.run --nnodes=2 --nproc-per-node=2 --node-rank=$SLURM_NODEID "
    "--master-addr=node1 --master-port=29500"
)


@pytest.fixture(scope="module")
def whole_site():
    with Node(A6000, 4) as one, Node(A6000, 4) as two:
        nodes = {"node1": one, "node2": two}
        folders = {name: node.dir for name, node in nodes.items()}
        with cluster("RequeueExit=75\nSelectTypeParameters=CR_Core\n", machines=folders) as slurm:
            yield Site(slurm, nodes)


@pytest.fixture
def site(whole_site):
    yield whole_site
    whole_site.slurm.cancel_all()
    for node in whole_site.nodes.values():
        for gpu in range(node.count):
            node.set(gpu, pid0=None, **{"field165.0": 1})


def field(site, number, name):
    return site.slurm.run("squeue", "--noheader", "--jobs", number, f"--Format={name}:")


def start_again(site, number):
    """Slurm would wait for two minutes."""
    until("it waits", lambda: field(site, number, "State") == "PENDING", PATIENCE)
    time.sleep(3)  # or its credential counts as revoked with the last one
    site.slurm.run("scontrol", "update", f"JobId={number}", "StartTime=now")


@pytest.mark.parametrize(
    ("srun", "variables", "launcher", "shared"),
    [
        ("", RANKS, "", True),
        ("--kill-on-bad-exit", f"{RANKS} DEAF=1", "", True),
        ("--kill-on-bad-exit", "", TORCHRUN, True),
        ("", "", TORCHRUN, False),
    ],
    ids=["tasks", "deaf tasks", "nodes", "nodes with no shared folder"],
)
def test_watch_on_each_task_stops_a_hang_and_slurm_requeues_it(
    site, tmp_path, srun, variables, launcher, shared
):
    here, took, config = site.slurm.folder / "here", tmp_path / "messages", tmp_path / "watch.yaml"
    settings = {
        "state_dir": str((tmp_path if shared else here) / "state"),
        "logs": {"kernel": str(here / "kern.log")},
        "diagnosis": {"window": "5s"},
        "notify": [{"url": "json://127.0.0.1:5001", "severity": "critical"}],
    }
    config.write_text(json.dumps(settings))
    (tmp_path / "train.py").write_text(hung.TRAIN)
    hook = site.slurm.machines["node1"].start(sys.executable, "-c", HOOK, took)
    try:
        watch = f"{executable()} watch --config {config} --stop-on-hang 10s"
        task = f"{variables} exec {watch} -- {TORCH_PYTHON} {launcher} train.py"
        script = (
            f"OMP_NUM_THREADS=1 srun {srun} sh -c {shlex.quote(task)}; "
            "status=$?; echo $status >> statuses; exit $status"
        )
        number = site.submit(tmp_path, script, f"--ntasks-per-node={1 if launcher else 2}")
        for rank, pid in enumerate(hung.pids_in(tmp_path, 4)):
            site.nodes[f"node{1 + rank // 2}"].set(rank % 2, pid0=pid)
        site.load(TRAINING)
        output, statuses = tmp_path / "job.out", tmp_path / "statuses"
        until("it trains", lambda: "step 100 " in output.read_text(), PATIENCE)
        (tmp_path / "hang").touch()
        site.load(WAITING)
        until("srun ends", lambda: statuses.exists() and statuses.read_text(), PATIENCE)
        said, messages = output.read_text(), took.read_text().splitlines()
    finally:
        hook.kill()
    assert statuses.read_text() == "75\n", said
    page, end = messages
    assert hung.LINE in page and hung.LINE in end and "Stopped by --stop-on-hang" in end
    (tmp_path / "hang").rename(tmp_path / "finish")
    start_again(site, number)
    until("it finishes", lambda: statuses.read_text() == "75\n0\n", PATIENCE)


@contextmanager
def monitoring(site, folder, *options):
    """An agent on node1, the shipped rules and routes, and the example. Gives its log."""
    log, token, port = folder / "requeue.log", folder / "token", free_port()
    token.write_text("secret\n")
    for name in ("squeue", "scontrol"):
        command = shlex.join(site.slurm.command(f"/usr/bin/{name}"))
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    pages, routing = [], documented_routing()
    with ExitStack() as stack:
        address = f"127.0.0.1:{free_port()}"
        run = (executable(), "run", "--config", site.config, "--listen", address)
        agent = site.slurm.machines["node1"].start(*run, own_network=False)
        stack.callback(agent.kill)
        pager = stack.enter_context(Webhook(pages.append))
        shipped = yaml.safe_load((ROOT / "deploy/alertmanager/alertmanager.yml").read_text())
        del shipped["templates"]
        routing["routes"][0] |= {"group_wait": "5s", "group_interval": "5s"}
        shipped["route"]["routes"][:0] = routing["routes"]
        for receiver in shipped["receivers"]:
            receiver["webhook_configs"] = [{"url": pager.url}]
        (hook,) = routing["receivers"][0]["webhook_configs"]
        hook["url"] = f"http://127.0.0.1:{port}/"
        hook["http_config"]["authorization"]["credentials_file"] = str(token)
        shipped["receivers"] += routing["receivers"]
        manager = stack.enter_context(alertmanager(folder, shipped))
        target = {"targets": [address], "labels": {"node": "node1"}}
        config = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [str(ROOT / "deploy/prometheus/*.rules.yml")],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]},
            "scrape_configs": [{"job_name": "gpuwhy", "static_configs": [target]}],
        }
        server = stack.enter_context(prometheus(folder, config))
        flags = ("--prometheus", server.url, "--token-file", token, "--port", str(port), *options)
        env = site.slurm.env | {"PATH": f"{folder}:{site.slurm.env['PATH']}"}
        with log.open("w") as out:
            example = stack.enter_context(subprocess.Popen([EXAMPLE, *flags], env=env, stderr=out))
        stack.callback(example.kill)
        until("a job is seen", lambda: server.query("gpuwhy_job_running"), PATIENCE)
        yield log
        until("people are paged too", lambda: "collective_hang" in json.dumps(pages), 60)


@pytest.mark.parametrize("dry_run", [True, False])
def test_an_alert_requeues_one_task_of_an_array_on_another_node(site, tmp_path, dry_run):
    """An NVLink of node1 hangs the last task, whose number is also the whole array's."""
    rank = "mkdir -p $SLURM_ARRAY_TASK_ID; cd $SLURM_ARRAY_TASK_ID; echo $$ > .$SLURM_PROCID"
    rank += "; mv .$SLURM_PROCID pid$SLURM_PROCID; exec sleep 900"
    site.slurm.run("scontrol", "update", "NodeName=node2", "State=DRAIN", "Reason=test")
    options = ("--nodes=1", "--ntasks=3", "--array=0-1", "--output=/dev/null")
    number = site.submit(tmp_path, f"srun sh -c {shlex.quote(rank)}", *options)
    hung.pids_in(tmp_path / "0", 3)
    for gpu, pid in enumerate(hung.pids_in(tmp_path / "1", 3)):
        site.nodes["node1"].set(gpu, pid0=pid)
    site.slurm.run("scontrol", "update", "NodeName=node2", "State=RESUME")
    site.load(TRAINING)
    with monitoring(site, tmp_path, *["--dry-run"] * dry_run) as log:
        site.nodes["node1"].set(0, **{"field165.0": 0})
        site.nodes["node1"].load(range(3), SPINNING)
        until("a decision", lambda: f"job {number}" in log.read_text(), PATIENCE)
        done = f"job {number}_1 {'would be' if dry_run else 'is'} requeued, without node1"
        assert done in log.read_text()
        if not dry_run:
            start_again(site, f"{number}_1")
            until("it runs", lambda: field(site, f"{number}_1", "NodeList") == "node2", PATIENCE)
    restarts = [field(site, f"{number}_{task}", "RestartCnt") for task in (0, 1)]
    assert restarts == ["0", "0" if dry_run else "1"]
