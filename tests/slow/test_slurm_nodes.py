"""A real Slurm of two nodes, with no hub: what a user is told of a job that has both."""

import json
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.commands.support import gpuwhy
from tests.rig.node import H100, TRAINING, WAITING, Node, executable, until
from tests.rig.slurm import NO_EPILOG, cluster

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TORCH_PYTHON = ROOT / ".tools/torch/bin/python"
PATIENCE = 300
TRAIN = """\
import itertools, os, threading, time
import torch, torch.distributed as dist
dist.init_process_group("gloo")
rank = dist.get_rank()
with open(f"pid{rank}.new", "w") as file:
    print(os.getpid(), file=file)
os.rename(file.name, f"pid{rank}")
for step in itertools.count():
    if rank == 3 and os.path.exists("fail"):
        raise KeyError("label")
    if rank == 3 and os.path.exists("hang"):
        threading.Event().wait()
    dist.all_reduce(torch.ones(8))
    print(f"step {step} loss 2.5", flush=True)
    time.sleep(0.5)
"""
HOOK = """\
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        with open(sys.argv[1], "ab") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])) + b"\\n")
        self.send_response(204)
        self.end_headers()
server = HTTPServer(("127.0.0.1", 5001), Hook)
open(sys.argv[1], "x").close()
server.serve_forever()
"""


class Site:
    """Each node finds its own driver and configuration at one path, where a login node has none."""

    def __init__(self, slurm, nodes):
        self.slurm, self.nodes, here = slurm, nodes, slurm.folder / "here"
        self.config = here / "config.yaml"
        self.config.write_text("{}")
        slurm.env |= {"FAKE_NVML": f"{here}/nvml", "LD_LIBRARY_PATH": f"{here}/lib"}
        for n, node in enumerate(nodes.values()):
            node.install_library(0)
            config = {
                "listen": f"127.0.0.1:{21300 + n}",
                "state_dir": str(node.dir / "state"),
                "logs": {"kernel": str(node.kernel_log)},
                "host": {"sysfs": str(node.dir / "sys")},
                "diagnosis": {"window": "5s"},
            }
            (node.dir / "config.yaml").write_text(json.dumps(config))

    def ask(self, *words, on=None, config=None):
        place = self.slurm.machines[on] if on else self.slurm
        config = config or self.config
        return gpuwhy(*words, "--config", config, prefix=place.command(), **self.slurm.env)

    def submit(self, folder, script, *options):
        options = ("--parsable", "--nodes=2", "--job-name=pretrain", "--output=job.out", *options)
        return self.slurm.run("sbatch", *options, "--wrap", script, cwd=folder)

    def train(self, folder):
        """`srun torchrun`, with two ranks on each node's GPUs. Gives the job's number."""
        (folder / "train.py").write_text(TRAIN)
        torchrun = (
            f"exec {TORCH_PYTHON} -m torch.distributed.run --nnodes=2 --nproc-per-node=2 "
            "--node-rank=$SLURM_NODEID --master-addr=node1 --master-port=29500 train.py"
        )
        number = self.submit(folder, f"OMP_NUM_THREADS=1 srun sh -c {shlex.quote(torchrun)}")
        files = [folder / f"pid{rank}" for rank in range(4)]
        until("the ranks start", lambda: all(file.exists() for file in files), PATIENCE)
        for rank, file in enumerate(files):
            self.nodes[f"node{1 + rank // 2}"].set(rank % 2, pid0=int(file.read_text()))
        self.load(TRAINING)
        return number

    def load(self, load):
        for node in self.nodes.values():
            node.load([0, 1], load)

    @contextmanager
    def agents(self):
        run = (executable(), "run", "--config", self.config)
        agents = [machine.start(*run) for machine in self.slurm.machines.values()]
        try:
            yield
        finally:
            for agent in agents:
                agent.kill()

    def each_agent_has(self, number):
        for name in self.nodes:
            until(name, lambda on=name: self.ask("report", number, on=on).returncode == 0, PATIENCE)


@pytest.fixture(scope="module")
def site():
    assert TORCH_PYTHON.exists(), "run `make test-slurm`"
    with Node(H100, 2) as one, Node(H100, 2) as two:
        nodes = {"node1": one, "node2": two}
        with cluster(machines={name: node.dir for name, node in nodes.items()}) as slurm:
            yield Site(slurm, nodes)


@pytest.fixture(scope="class")
def hung(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hung")
    number = site.train(folder)
    (folder / "hang").touch()
    site.load(WAITING)
    yield number
    site.slurm.cancel_all()


def stacks(done):
    assert done.returncode == 0, done.text
    (job,) = json.loads(done.stdout)["jobs"]
    return [(g["ranks"], g["nodes"], g["waiting"], g["location"]["line"]) for g in job["stacks"]]


WHOLE = [([3], ["node2"], False, 12), ([0, 1, 2], ["node1", "node2"], True, 13)]


class TestAHang:
    @pytest.mark.parametrize("on", [None, "node1"])
    def test_stacks_has_every_node_from_a_login_node_and_from_the_jobs_own(self, site, hung, on):
        assert stacks(site.ask("stacks", hung, "--json", on=on)) == WHOLE

    def test_a_job_can_be_given_by_its_name(self, site, hung):
        text = site.ask("stacks", "pretrain").text
        assert "Rank 3 on node2" in text and "train.py:12" in text, text

    def test_on_its_own_node_it_is_found_without_slurms_commands(self, site, hung):
        place = site.slurm.machines["node2"].command("env", "PATH=/nonexistent")
        done = gpuwhy("stacks", hung, "--config", site.config, prefix=place, **site.slurm.env)
        assert done.returncode == 0 and "train.py:12" in done.text, done.text
        assert "4 ranks that are on this node" in done.text

    def test_doctor_watches_nodes_that_have_no_agent(self, site, hung):
        done = site.ask("doctor", hung, "--json")
        self.names_rank_3(done)
        assert "no agent there" in done.text

    def test_doctor_asks_the_nodes_agents(self, site, hung):
        with site.agents():
            site.each_agent_has(hung)
            until("a page", lambda: site.ask("doctor", on="node2").returncode == 1, PATIENCE)
            done = site.ask("doctor", hung, "--json")
            if "no agent there" in done.text:  # node1's was still warming up, so it was watched
                done = site.ask("doctor", hung, "--json")
        self.names_rank_3(done)
        assert "no agent there" not in done.text

    def names_rank_3(self, done):
        assert done.returncode == 1 and "driver" not in done.stderr, done.text
        (found,) = (f for f in json.loads(done.stdout)["findings"] if f["severity"] != "info")
        assert (found["code"], found["node"], found["ranks"]) == ("collective_hang", "node2", [3])
        assert found["location"]["line"] == 12

    def test_a_node_that_does_not_answer_is_named(self, site, hung):
        machine = site.slurm.machines["node2"]
        machine.slurmd.kill()
        try:
            done = site.ask("stacks", hung)
        finally:
            machine.start_slurmd()
        assert done.returncode == 2 and "node node2 could not be read" in done.text, done.text
        assert "Ranks 0, 1 on node1" in done.text

    def test_the_job_is_none_the_worse(self, site, hung):
        steps = site.slurm.run("squeue", "--steps", "--noheader", "--format=%i").split()
        assert sorted(steps) == [f"{hung}.0", f"{hung}.batch"]


def test_jobs_that_cannot_be_reached_get_the_reason(site):
    try:
        held = site.submit("/", "sleep 99", "--output=/dev/null", "--hold")
        theirs = site.submit("/", "sleep 99", "--output=/dev/null", "--uid=nobody")
        until("it runs", lambda: site.slurm.run("squeue", "-h", "--states=R"), 60)
        for job, why in ((held, "is pending"), (theirs, "another user's"), ("99999999", "no job")):
            done = site.ask("doctor", job)
            assert done.returncode == 2 and why in done.text, done.text
    finally:
        site.slurm.cancel_all()


def test_the_epilog_writes_one_report_from_the_node_that_knows_most(site, tmp_path):
    example, program = ROOT / "deploy/examples/slurm-report-epilog.py", tmp_path / "gpuwhy"
    program.write_text(f'#!/bin/sh\nexec {executable()} "$@" --config {site.config}\n')
    program.chmod(0o755)
    run = f"GPUWHY={program} SLURM_CONF={site.slurm.env['SLURM_CONF']} {sys.executable} {example}"
    (site.slurm.folder / "epilog").write_text(f"#!/bin/sh\n{run}\n")
    try:
        with site.agents():
            site.each_agent_has(site.train(tmp_path))
            (tmp_path / "fail").touch()
            site.load(WAITING)
            until("both epilogs end", lambda: not site.slurm.run("squeue", "-h"), PATIENCE)
    finally:
        (site.slurm.folder / "epilog").write_text(NO_EPILOG)
    assert [file.name for file in tmp_path.glob("job.out?*")] == ["job.out.gpuwhy.txt"]
    text = (tmp_path / "job.out.gpuwhy.txt").read_text()
    assert text.count("==== Job") == 1, text
    assert "on node[1-2], as seen on node node1" in text, text  # where srun writes
    assert "Rank 3" in text and "KeyError" in text, text


@pytest.mark.parametrize(
    ("script", "says"),
    [("true", "Finished"), ("[ $SLURM_PROCID = 2 ] && exit 3; sleep 200", "code 3")],
)
def test_watch_on_four_tasks_sends_one_message(site, tmp_path, script, says):
    took, config = tmp_path / "messages", tmp_path / "phone.yaml"
    phone = {"url": "json://127.0.0.1:5001", "severity": "warning", "finished": True}
    config.write_text(json.dumps({"notify": [phone]}))
    hook = site.slurm.machines["node1"].start(sys.executable, "-c", HOOK, took)
    try:
        until("the receiver listens", took.exists, 60)
        srun = site.slurm.command("srun", "--nodes=2", "--ntasks=4", "--kill-on-bad-exit")
        watch = [executable(), "watch", "--config", config, "--", "sh", "-c", script]
        env = site.slurm.env | {"HOME": str(tmp_path)}
        subprocess.run([*srun, *watch], env=env, cwd=tmp_path, check=False, timeout=PATIENCE)
    finally:
        hook.kill()
    (message,) = took.read_text().splitlines()
    assert says in message
