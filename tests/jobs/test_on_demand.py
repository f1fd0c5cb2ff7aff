"""Servers and notebooks, told from training by what real processes run and do."""

import os
import shutil
import sys

import pytest

from tests.jobs.scene import GIB, PYTHON, torchrun

WAIT = "import os, time; print(os.getpid(), file=open('pids', 'a'), flush=True); time.sleep(300)\n"
LISTEN = "import socket; port = socket.create_server(('127.0.0.1', 0))\n"
# As vLLM and SGLang do: children of multiprocessing, each under a title.
ENGINE = f"""
import multiprocessing, sys
def work(title):
    import setproctitle
    {LISTEN}
    if title:
        setproctitle.setproctitle(title)
    {WAIT}
if __name__ == "__main__":
    import os
    exec(os.environ.get("FIRST", ""))
    for title in os.environ["TITLES"].split(","):
        context = multiprocessing.get_context(os.environ.get("METHOD", "spawn"))
        context.Process(target=work, args=(title,)).start()
"""


def run(scene, command, text=WAIT, env=()):
    """Python, with `text` as the script or the module that `command` names."""
    words = command.split()
    name = f"{words[1].replace('.', '/')}.py" if words[0] == "-m" else words[0]
    (scene.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (scene.folder / name).write_text(text)
    return scene.start([sys.executable, *words], env)


@pytest.mark.parametrize(
    ("command", "on_demand"),
    [
        ("-m ipykernel_launcher -f kernel.json", True),
        ("-m vllm.entrypoints.openai.api_server --model m", True),
        ("bin/vllm serve m", True),
        ("bin/uvicorn app:app", True),
        ("bin/ipython", True),
        ("bin/ipython train.py", False),
        ("bin/vllm bench throughput", False),
        ("bin/trl grpo --use_vllm", False),
        ("-m vllm_recipes.train", False),
        ("grpo_vllm_train.py serve", False),
        ("serve.py", False),
        ("notebook/uvicorn.py", False),
    ],
)
def test_only_what_runs_counts(scene, command, on_demand):
    run(scene, command, env={"SLURM_JOB_ID": 7, "SLURM_JOB_NAME": "serve"})
    scene.spread(scene.pids(1, ""))
    assert scene.job().on_demand == on_demand


@pytest.mark.parametrize(
    ("name", "on_demand"),
    [("Xorg", True), ("tensorflow_model_server", True), ("ollama-finetune", False)],
)
def test_executables(scene, name, on_demand):
    (scene.folder / name).symlink_to(shutil.which("sleep"))
    scene.spread([scene.start([f"./{name}", "300"]).pid])
    assert scene.job().on_demand == on_demand


@pytest.mark.parametrize("parent", ["bin/jupyter-lab", "-m ipykernel_launcher"])
def test_training_started_from_jupyter(scene, parent):
    (scene.folder / "train.py").write_text(WAIT)
    run(scene, parent, f"{LISTEN}import subprocess; subprocess.run({[*PYTHON, 'train.py']})")
    scene.spread(scene.pids(1, ""))
    job = scene.job()
    assert (job.on_demand, job.listens) == (False, False)


@pytest.mark.parametrize(
    ("command", "env", "on_demand"),
    [
        ("bin/vllm serve m", {"TITLES": "VLLM::Worker_TP0,VLLM::Worker_TP1"}, True),
        ("bin/vllm serve m", {"TITLES": ","}, True),
        ("app.py", {"TITLES": "sglang::scheduler_TP0,sglang::scheduler_TP1"}, True),
        ("app.py", {"TITLES": "VLLM::EngineCore", "METHOD": "fork"}, True),
        ("grpo.py", {"TITLES": "VLLM::EngineCore", **torchrun(0)}, False),
        ("train.py", {"TITLES": "trainer 0,trainer 1"}, False),
        ("-m ipykernel_launcher", {"TITLES": ",", "METHOD": "fork"}, False),
    ],
)
def test_the_processes_that_a_program_starts(scene, command, env, on_demand):
    run(scene, command, ENGINE, env)
    scene.spread(scene.pids(env["TITLES"].count(",") + 1, ""))
    assert scene.job().on_demand == on_demand


def test_a_trainer_that_embeds_an_engine(scene):
    trainer = run(scene, "grpo.py", ENGINE, {"TITLES": "VLLM::EngineCore"})
    scene.spread(scene.pids(1, ""))
    scene.put(1, trainer.pid, 40 * GIB)
    assert not scene.job().on_demand


@pytest.mark.parametrize(
    ("text", "env", "listens"),
    [
        (LISTEN, {}, True),
        (
            LISTEN,
            {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_NTASKS": 1},
            True,
        ),
        (LISTEN, torchrun(0), False),
        (LISTEN, torchrun(0, size=1), False),
        (
            f"{LISTEN}client = socket.create_connection(port.getsockname()); port.close()\n",
            {},
            False,
        ),
        (f"{LISTEN}import setproctitle; setproctitle.setproctitle('ray::Trainer')\n", {}, False),
    ],
    ids=["server", "under srun", "rank", "world of one", "client", "Ray worker"],
)
def test_listening(scene, text, env, listens):
    run(scene, "app.py", text + WAIT, env)
    scene.spread(scene.pids(1, ""))
    assert scene.job().listens == listens


@pytest.mark.parametrize("first", [LISTEN, ""])
def test_of_spawned_ranks_only_the_parents_port_counts(scene, first):
    run(scene, "app.py", ENGINE, {"TITLES": ",", "FIRST": first})
    scene.spread(scene.pids(2, ""))
    assert scene.job().listens == bool(first)


def test_a_front_end_that_runs_its_model_as_a_subprocess(scene):
    (scene.folder / "model.py").write_text(WAIT)
    run(scene, "app.py", f"{LISTEN}import subprocess; subprocess.run({[*PYTHON, 'model.py']})")
    scene.spread(scene.pids(1, ""))
    assert scene.job().listens


def test_a_port_that_opens_later_is_seen_on_the_slow_tier(scene):
    scene.restart(slow_interval=15)
    os.mkfifo(scene.folder / "go")
    scene.spread([run(scene, "app.py", f"open('go').read()\n{LISTEN}{WAIT}").pid])
    assert not scene.job().listens
    (scene.folder / "go").write_text("")
    scene.pids(1, "")
    assert [scene.job().listens for _ in range(16)] == [False] * 15 + [True]
