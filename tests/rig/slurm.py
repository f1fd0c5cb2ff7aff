"""A real one-node Slurm. It has a network of its own, with nothing in it but loopback."""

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
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/localhost.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=2
Epilog={folder}/epilog
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16
PartitionName=gpu Nodes=localhost Default=YES State=UP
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
def cluster(settings="", prepare=lambda slurm: None):
    """`settings` are more lines for slurm.conf. `prepare` runs before any daemon does."""
    require_root_and("munged", "slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "ip")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text((CONFIG + settings).format(folder=folder))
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
        slurm.start(stack, "slurmd", "-D")
        until("the node is up", lambda: slurm.state() == "idle", 90)
        stack.callback(slurm.cancel_all)
        yield slurm
