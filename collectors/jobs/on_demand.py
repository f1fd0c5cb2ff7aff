"""Notebooks, servers and desktops hold a GPU between requests by design.

They are known by exactly what runs. A word in the name of a script or a job proves nothing.
"""

from collections.abc import Sequence

from gpuwhy.collectors.jobs.environment import rank_variables
from gpuwhy.collectors.jobs.processes import Process, ProcessTable
from gpuwhy.collectors.jobs.procfs import held_sockets, listening_sockets
from gpuwhy.collectors.jobs.workers import Member
from gpuwhy.model.jobs import Job

# Modules, console scripts and executables; with a subcommand where the program has other uses.
_KERNELS = {"colab_kernel_launcher", "ipykernel", "ipykernel_launcher", "spyder_kernels.console"}
_SERVERS = {
    *("vllm serve", "vllm.entrypoints.cli.main serve", "trl vllm-serve"),
    *("vllm.entrypoints.api_server", "vllm.entrypoints.openai.api_server"),
    *("sglang serve", "sglang.launch_server", "lmdeploy serve", "trtllm-serve"),
    *("text-generation-launcher", "text-generation-server", "text-embeddings-router"),
    *("tritonserver", "triton_python_backend_stub", "tensorflow_model_server"),
    *("ollama", "ollama_llama_server", "llama-server", "llama_cpp.server"),
    *("fastchat.serve.model_worker", "fastchat.serve.vllm_worker", "transformers serve"),
    *("uvicorn", "gunicorn", "hypercorn", "fastapi run", "fastapi dev", "flask run"),
    *("marimo edit", "marimo run"),
    *("bentoml serve", "gradio", "streamlit run", "nvidia-cuda-mps-server"),
    *("Xorg", "Xwayland", "gnome-shell", "gnome-remote-desktop-daemon", "kwin_wayland", "kwin_x11"),
}
_SERVER_TITLES = ("VLLM::APIServer", "gunicorn: ", "ray::ServeReplica")
_ENGINE_TITLES = ("VLLM::", "sglang::")  # a trainer can start these too
_ONE_PROCESS = ("process", "pool", "slurm", "docker", "kubernetes")


def works_on_demand(table: ProcessTable, members: Sequence[Member]) -> bool:
    """Whether all of a job's GPU processes are a notebook's, a server's or a desktop's."""
    # Ranks that a notebook forks are training: they last only while a cell runs.
    if any(_runs(each.process, _KERNELS) and each.identity.head is None for each in members):
        return True
    return all(_serves(each.process, _starters(table, each.process)) for each in members)


def listens(table: ProcessTable, job: Job, members: Sequence[Member]) -> bool:
    """Whether it has a TCP port open, other than those at which ranks meet."""
    alone = job.size == 1 and job.launcher in _ONE_PROCESS
    if not alone and (job.launcher != "spawn" or job.world_size):
        return False
    first = members[0].process
    if first.is_ray_worker:  # every Ray worker listens
        return False
    candidates = [member.process for member in members] if alone else []
    ranks = {worker.pid for worker in job.workers}
    starters = _starters(table, first) or _python_parent(table, first)
    candidates += [each for each in starters if each.pid not in ranks and not _runs(each, _KERNELS)]
    return any(
        (held := held_sockets(each.folder)) and not held.isdisjoint(listening_sockets(each.folder))
        for each in candidates
    )


def _runs(process: Process, programs: set[str]) -> bool:
    program, subcommand = process.command
    return program in programs or f"{program} {subcommand}" in programs


def _serves(process: Process, starters: list[Process]) -> bool:
    family = (process, *starters)
    if any(_runs(each, _SERVERS) or each.title.startswith(_SERVER_TITLES) for each in family):
        return True
    if process.command in (("ipython", ""), ("IPython", "")):  # a prompt, with no script to run
        return True
    # An engine is a trainer's if a rank started it, or if its starter is on a GPU too.
    schemes = (rank_variables(each.env) for each in starters)
    in_rank = any(scheme and scheme.launcher != "slurm" for scheme in schemes)
    return process.title.startswith(_ENGINE_TITLES) and not in_rank


def _starters(table: ProcessTable, process: Process) -> list[Process]:
    """The ancestors whose program it is a part of, the nearest first."""
    found = []
    for parent in table.ancestors(process):
        if not process.is_part_of(parent):
            break
        found.append(process := parent)
    return found


def _python_parent(table: ProcessTable, process: Process) -> list[Process]:
    """A front end may run its model as a subprocess. Shells and daemons listen for themselves."""
    parent = table.parent(process)
    if parent and parent.is_python and parent.stat.session == process.stat.session:
        return [] if parent.command[0].startswith("jupyter") else [parent]
    return []
