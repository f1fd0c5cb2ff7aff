"""A real Slurm, of one node or several, in a network of its own that has only loopback."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from tests.rig.agent import until
from tests.rig.debian import require_root_and, run

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
Epilog={folder}/epilog
{nodes}
PartitionName=gpu Nodes=ALL Default=YES State=UP
"""
ONE_NODE = """
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16
"""
NO_EPILOG = "#!/bin/sh\n"


class Slurm:
    def __init__(self, folder, holder):
        self.folder, self._holder = folder, holder
        self.env = {"PATH": f"/usr/sbin:{os.defpath}", "SLURM_CONF": f"{folder}/slurm.conf"}

    def command(self, *words):
        """A command line that runs inside Slurm's network."""
        return ["nsenter", f"--target={self._holder}", "--net", "--uts", *map(str, words)]

    def run(self, *words, **options):
        return run(*self.command(*words), env=self.env, **options).stdout.strip()

    def start(self, stack, *words):
        process = subprocess.Popen(self.command(*words), env=self.env, **_DETACHED)
        stack.callback(_stop, process)

    def state(self):
        return self.run("sinfo", "-ho%t", check=False)

    def cancel_all(self):
        self.run("scancel", "--partition=gpu")
        until("no job is left", lambda: not self.run("squeue", "--noheader"), 60)


class Machine:
    """One of several nodes: its own name and processes, and its `folder` at the cluster's here/."""

    def __init__(self, slurm, stack, name, folder):
        self.name, self._env = name, slurm.env
        here, hosts = slurm.folder / "here", slurm.folder / "hosts"
        mounts = f"mount --bind {folder} {here} && mount --bind {hosts} /etc/hosts"
        own = ("--uts", "--pid", "--fork", "--mount-proc", "--kill-child")
        first = f"hostname {name} && {mounts} && {{ sleep 3600 & wait; }}"
        holder = subprocess.Popen(slurm.command("unshare", *own, "sh", "-c", first), **_DETACHED)
        stack.callback(holder.wait)
        stack.callback(holder.kill)
        family = psutil.Process(holder.pid).children
        until("its first process", lambda: "sleep" in [one.name() for one in family(True)], 60)
        self._first = family()[0].pid
        self._stack = stack

    def command(self, *words, own_network=True):
        spaces = (*["--net"] * own_network, "--uts", "--pid", "--mount")
        return ["nsenter", f"--target={self._first}", *spaces, *map(str, words)]

    def start(self, *words, own_network=True, **env):
        """Gives its process, which ends with the machine at the latest."""
        command = self.command(*words, own_network=own_network)
        outer = subprocess.Popen(command, env=self._env | env, **_DETACHED)
        self._stack.callback(outer.wait)
        self._stack.callback(outer.kill)
        return until("it starts", psutil.Process(outer.pid).children, 60)[0]

    def start_slurmd(self):
        self.slurmd = self.start("slurmd", "-D", "-N", self.name)


_DETACHED = {
    **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),
    "start_new_session": True,
}


def _stop(process):
    process.send_signal(signal.SIGTERM)
    try:
        process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextmanager
def cluster(settings="", prepare=lambda slurm: None, machines=None):
    """`settings` are more lines for slurm.conf. `prepare` runs before any daemon does.

    `machines` has a folder for each node's name. Without it, this machine is the one node.
    """
    addresses = {name: f"127.0.0.{11 + n}" for n, name in enumerate(machines or ())}
    nodes = "\n".join(
        f"NodeName={name} NodeAddr={address} Port={7000 + n} CPUs=16"
        for n, (name, address) in enumerate(addresses.items())
    )
    require_root_and("munged", "slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "ip")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(
            (CONFIG + settings).format(folder=folder, nodes=nodes or ONE_NODE)
        )
        hosts = ({"localhost": "127.0.0.1"} | addresses).items()
        (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in hosts))
        (folder / "here").mkdir()
        (folder / "epilog").write_text(NO_EPILOG)
        (folder / "epilog").chmod(0o755)
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        # With NoInAddrAny, Slurm listens at the address of the host's name. It resolves names with
        # AI_ADDRCONFIG, which finds nothing while 127.0.0.1 is the only address.
        network = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
        setup = f"hostname localhost && {network} && exec sleep 3600"
        holder = subprocess.Popen(["unshare", "--net", "--uts", "sh", "-c", setup], **_DETACHED)
        stack.callback(_stop, holder)
        until("a network of its own", lambda: psutil.Process(holder.pid).name() == "sleep")
        slurm = Slurm(folder, holder.pid)
        prepare(slurm)
        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed"))
        slurm.start(stack, "munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        until("munged answers", (folder / "munge.socket").exists)
        slurm.start(stack, "slurmctld", "-D")
        slurm.machines = {name: Machine(slurm, stack, name, machines[name]) for name in addresses}
        for machine in slurm.machines.values():
            machine.start_slurmd()
        if not machines:
            slurm.start(stack, "slurmd", "-D")
        until("every node is up", lambda: slurm.state() == "idle", 90)
        stack.callback(slurm.cancel_all)
        yield slurm
