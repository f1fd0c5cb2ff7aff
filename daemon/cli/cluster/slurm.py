"""Finds a user's running Slurm job, and runs one task on each of its nodes, beside its own."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpuwhy.daemon.cli.cluster.transport import Kind, Part, parts
from gpuwhy.errors import UserError
from gpuwhy.model.jobs import slurm_number
from gpuwhy.text import printable

_ASKING_SECONDS = 10  # for the controller
_SECONDS: dict[Kind, int] = {"stacks": 40, "doctor": 85}  # for the nodes, which may watch for 53
_LEAVING_SECONDS = 5
_NOT_STARTED = re.compile(r"Task launch for \S+ failed on node (\S+): (.*)")
# Inside a job, these would pass its options and its ranks on to the step.
_INHERITED = re.compile(r"(SLURM_(?!CONF|JWT)|SRUN_|SQUEUE_|PMIX?_|MASTER_).*|.*RANK|WORLD_SIZE")
_OPTIONS = """
    --overlap --whole --mem=0 --ntasks-per-node=1 --cpu-bind=none --mpi=none --immediate=10
    --kill-on-bad-exit=0 --wait=0 --no-kill --time=2 --input=none --chdir=/ --export=ALL
    --job-name=gpuwhy --disable-status
"""


class OutOfReach(UserError):
    """Slurm can't be asked, or has the job but would start no step in it for this user."""


@dataclass(frozen=True)
class SlurmJob:
    """A running job of this user's."""

    number: str
    nodes: tuple[str, ...]
    wanted: str  # the job or its step, as the nodes know it


def own_job(typed: str) -> SlurmJob | None:
    """None if there is no Slurm here, or it has no such job."""
    if not shutil.which("squeue"):
        return None
    full = f"slurm-{typed.removeprefix('slurm-')}"
    element = re.fullmatch(r"[0-9]+[_+][0-9]+", typed)  # of an array, or of a heterogeneous job
    number = slurm_number(full)
    given = typed if element else number
    chosen = [f"--jobs={given}"] if given else [f"--name={typed}", f"--user={os.getuid()}"]
    listing = _output("squeue", "--noheader", "--format=%A|%i|%U|%T|%N", *chosen)
    rows = [row for line in listing.splitlines() if len(row := line.split("|")) == 5]
    rows = [row for row in rows if given in row[:2]] or rows
    running = [row for row in rows if row[3] == "RUNNING"]
    if not rows:
        return None
    name = printable(typed, 80)
    if len(running) > 1:
        some = ", ".join(row[1] for row in running[:8])
        raise OutOfReach(f"{name} is {len(running)} of Slurm's jobs; name one, such as {some}")
    own_number, _, owner, state, nodes = (running or rows)[0]
    if not running:
        raise OutOfReach(f"Slurm's job {name} is {state.lower()}, so its nodes can't be asked")
    if owner != str(os.getuid()):
        raise OutOfReach(
            f"Slurm's job {name} is another user's, and only its owner can reach its nodes "
            "through srun; give --hub URL"
        )
    names = tuple(_output("scontrol", "show", "hostnames", nodes).split())
    return SlurmJob(own_number, names, full if number == own_number else f"slurm-{own_number}")


def _output(*command: str) -> str:
    status, output, errors = _run(command, _ASKING_SECONDS)
    if status and "Invalid job id" not in errors:
        raise OutOfReach(f"Slurm can't be asked: {_last_line(errors) or 'it does not answer'}")
    return output


def gather(job: SlurmJob, kind: Kind, config_file: str | None) -> dict[str, Part]:
    """A part for each node: its own, or one that says why it gave none."""
    program = [sys.executable, "-m", "gpuwhy.daemon.cli.cluster.part", kind, job.wanted]
    program += [os.path.abspath(config_file)] if config_file else []

    def ask(nodes: Sequence[str]) -> tuple[dict[str, Part], str]:
        size = [f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}"]
        size += [f"--nodelist={','.join(nodes)}"] * (len(nodes) < len(job.nodes))
        command = ["srun", f"--jobid={job.number}", *size, *_OPTIONS.split(), *program]
        status, output, errors = _run(command, _SECONDS[kind])
        refused = {
            node: Part(problem=f"Slurm could not start a task there: {printable(why)}")
            for node, why in _NOT_STARTED.findall(errors)
        }
        late = f"it did not answer within {_SECONDS[kind]} s"
        why = late if status is None else _why_failed(errors) or "it gave no answer"
        return refused | parts(output), why

    found, why = ask(job.nodes)
    # One node that is down makes srun end the tasks on all the others.
    missing = [node for node in job.nodes if node not in found]
    if missing and any(part.problem for part in found.values()):
        more, why = ask(missing)
        found |= more
    # An agent answered at once, and must be seen at the same moment as the nodes that were watched.
    early = [node for node, part in found.items() if part.report and not part.watched_seconds]
    if early and any(part.watched_seconds for part in found.values()):
        found |= ask(early)[0]
    return {node: found.get(node) or Part(problem=why) for node in job.nodes}


def _run(command: Sequence[str], seconds: float) -> tuple[int | None, str, str]:
    """Its status, or None if it ran out of time, and what it wrote to each stream until then."""
    env = {name: value for name, value in os.environ.items() if not _INHERITED.fullmatch(name)}
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, errors="replace"
        )
    except OSError as error:
        raise OutOfReach(f"{command[0]}: {error.strerror}") from None
    try:
        with suppress(subprocess.TimeoutExpired):
            output, errors = process.communicate(timeout=seconds)
            return process.returncode, output, errors
        process.terminate()  # on which srun ends its own step
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_LEAVING_SECONDS)
        process.kill()
        return None, *process.communicate()
    finally:
        process.terminate()


def _why_failed(errors: str) -> str:
    """What the task said comes before what srun makes of it."""
    if "execve()" in errors or "No module named" in errors:
        return f"gpuwhy is not installed there as it is here, for {sys.executable}"
    own = [line for line in errors.splitlines() if not line.startswith("srun:")]
    return _last_line("\n".join(own)) or _last_line(errors)


def _last_line(errors: str) -> str:
    return printable(errors.strip().rpartition("\n")[2])
