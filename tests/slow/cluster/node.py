"""PID 1 of a node: its agent, its torchrun, and stand-in GPUs that follow what the ranks do.

python -m tests.slow.cluster.node NAME FOLDER CASE [OPTION ...]
"""

import json
import os
import signal
import struct
import subprocess
import sys
import time
import uuid
from collections import deque
from dataclasses import replace
from pathlib import Path

from tests.rig.node import H100, IDLE, SPINNING, TRAINING, WAITING, Node, executable

NODES, GPUS, PORT, SLURM_JOB = ("node1", "node2", "node3"), 2, 21300, "4711"
COMPUTE = 1  # of the phases that a rank tells
TRAIN = Path(__file__).with_name("train.py")
PYTHON = os.environ.get("TORCH_PYTHON") or TRAIN.parents[3] / ".tools/torch/bin/python"


def bind(text, over, folder):
    file = folder / f"bind-{uuid.uuid4().hex}"
    file.write_text(text)
    subprocess.run(["mount", "--bind", file, over], check=True)


def blend(loads):
    fields = ("util", "mem_util", "power", "sm_active", "pcie", "nvlink")
    means = {name: sum(getattr(load, name) for load in loads) / len(loads) for name in fields}
    return replace(TRAINING, **means)


def start_agent(machine, index, home):
    config = {
        "listen": f"127.0.0.{11 + index}:{PORT}",
        "state_dir": str(home / "state"),
        "logs": {"kernel": str(machine.kernel_log)},
        "host": {"sysfs": str(machine.dir / "sys")},
    }
    (home / "config.yaml").write_text(json.dumps(config))
    with (home / "agent.log").open("w") as out:
        command = [executable(), "run", "--config", home / "config.yaml"]
        return machine.spawn(command, env=machine.env, stdout=out, stderr=out)


def start_job(machine, index, home, case, options):
    env = {
        "PATH": os.defpath,
        "RUN": str(home.parent),
        "OMP_NUM_THREADS": "1",
        "SLURM_JOB_ID": SLURM_JOB,
        "SLURM_STEP_ID": "0",
        "SLURM_JOB_NAME": "pretrain",
        "SLURM_JOB_ACCOUNT": "vision",
        "SLURM_PROCID": str(index),
        "SLURM_NTASKS": str(len(NODES)),
        "SLURM_STEP_NUM_TASKS": str(len(NODES)),
    }
    if "cuda" in options:
        env |= {"CUDA": "1", "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    elif "nccl" in options:
        env["STREAM"] = "1"
    launcher = ["nice", PYTHON, "-m", "torch.distributed.run", f"--nproc-per-node={GPUS}"]
    launcher += [f"--nnodes={len(NODES)}", f"--node-rank={index}"]
    launcher += ["--master-addr=node1", f"--master-port={PORT + 1}"]
    with (home / "job.log").open("a") as out:
        return machine.spawn([*launcher, TRAIN, case], env=env, stdout=out, stderr=out, cwd=home)


def main(name, folder, case, *options):
    index, run = NODES.index(name), Path(folder)
    (home := run / name).mkdir()
    subprocess.run(["hostname", name], check=True)
    bind(f"{uuid.uuid4()}\n", "/proc/sys/kernel/random/boot_id", home)
    machine = Node(H100, GPUS)
    for gpu in range(GPUS):
        machine.set(gpu, uuid=f"GPU-00000{index}0{gpu}-aaaa-bbbb-cccc-0123456789ab")
    agent = start_agent(machine, index, home)
    launcher = start_job(machine, index, home, case, options)
    by_phase = WAITING, TRAINING, SPINNING if {"nccl", "cuda"} & {*options} else WAITING
    recent, shown, pids = [deque(maxlen=5) for _ in range(GPUS)], {}, {}
    while not (case == "frozen" and name == "node2" and (run / "trigger").exists()):
        time.sleep(0.2)
        launcher.poll()
        for gpu in range(GPUS):
            try:
                told = (run / f"rank.{index * GPUS + gpu}").read_bytes()
                pids[gpu], phase, computes_until = struct.unpack("iid", told)
            except (OSError, struct.error):
                continue
            recent[gpu].append(COMPUTE if time.monotonic() < computes_until else phase)
            alive = os.path.exists(f"/proc/{pids[gpu]}/exe")
            if shown.get(gpu) != (state := (alive, sorted(recent[gpu]))):
                shown[gpu] = state
                machine.set(gpu, pid0=pids[gpu] if alive else None, mem_used=alive * (40 << 30))
                machine.load([gpu], blend([by_phase[p] for p in recent[gpu]]) if alive else IDLE)
    for pid in (agent.pid, launcher.pid, *pids.values()):
        os.kill(pid, signal.SIGSTOP)
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
