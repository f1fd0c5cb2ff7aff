"""Real processes under a /proc that gives them a container's cgroup, and the host a new root."""

import json
import os
from dataclasses import replace

import pytest

from gpuwhy.collectors.jobs.access import open_output
from gpuwhy.collectors.jobs.containers import Container, parse_container
from gpuwhy.model.jobs import JobLabels
from tests.jobs.scene import RANK, torchrun

ID, OTHER = "ab" * 32, "cd" * 32
POD = "pod0f3c2b1a_1111_2222_3333_444455556666"
DOCKER = f"0::/system.slice/docker-{ID}.scope\n"
BURSTABLE = f"kubepods-burstable.slice/kubepods-burstable-{POD}.slice"
KUBERNETES = f"0::/kubepods.slice/{BURSTABLE}/cri-containerd-{ID}.scope\n"
DOCKER_LOG = f"containers/{ID}/{ID}-json.log"


@pytest.mark.parametrize(
    ("cgroup", "runtime"),
    [
        (DOCKER, "docker"),
        (f"12:pids:/docker/{ID}\n0::/\n", "docker"),
        (f"0::/../docker-{ID}.scope\n", "docker"),
        (f"0::/../{ID}\n", None),
        (f"0::/system.slice/docker-{ID}.scope/system.slice/docker-{OTHER}.scope\n", "docker"),
        (KUBERNETES, "kubernetes"),
        (f"0::/kubepods.slice/kubepods-{POD}.slice/crio-{ID}.scope/container\n", "kubernetes"),
        (f"4:cpu:/kubepods/besteffort/{POD.replace('_', '-')}/{ID}\n", "kubernetes"),
        (f"0::/../../../{BURSTABLE}/cri-containerd-{ID}.scope\n", "kubernetes"),
        (
            f"0::/system.slice/containerd.service/kubepods-{POD}.slice:cri-containerd:{ID}",
            "kubernetes",
        ),
        (f"0::/user.slice/user-1000.slice/user@1000.service/docker-{ID}.scope\n", None),
        (f"0::/user.slice/user@1000.service/kubepods.slice/crio-{ID}.scope\n", None),
        (f"0::/user.slice/user@1000.service/a:b:/docker/{ID}\n", None),
        ("0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_0\n", None),
    ],
)
def test_only_groups_that_root_names_are_containers(cgroup, runtime):
    assert parse_container(cgroup.encode()) == (runtime and Container(runtime, ID))


def contain(scene, pids, cgroup):
    procfs = scene.folder / "proc"
    (procfs / "1/root").mkdir(parents=True)
    (procfs / str(os.getpid())).symlink_to(f"/proc/{os.getpid()}")
    for pid in pids:
        (procfs / str(pid)).mkdir()
        for name in set(os.listdir(f"/proc/{pid}")) - {"cgroup"}:
            (procfs / str(pid) / name).symlink_to(f"/proc/{pid}/{name}")
        (procfs / str(pid) / "cgroup").write_text(cgroup)
    scene.restart(procfs)
    return procfs / "1/root"


def write(path, text="the log"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run_container(scene, cgroup, env=()):
    """This process stands for the runtime: it holds the other ends of the pipes."""
    first = scene.start(f"{RANK} & {RANK} & wait", env, stdout=-1, stderr=-1)
    pids = scene.pids(2)
    scene.spread(pids)
    return contain(scene, [first.pid, *pids], cgroup)


def logs(scene):
    found = []
    for output in scene.poll().readings["job_files"]:
        with open(open_output(output)) as file:
            found.append((output.kind, file.read(), len(output.stderr_of)))
    return found


@pytest.mark.parametrize("data_root", ["var/lib/docker", "raid/docker"])
def test_docker(scene, data_root):
    root = run_container(scene, DOCKER)
    write(root / data_root / DOCKER_LOG)
    write(root / "etc/docker/daemon.json", json.dumps({"data-root": "/raid/docker/"}))
    assert [job.launcher for job in scene.jobs()] == ["docker", "docker"]
    assert logs(scene) == [("container", "the log", 1)] * 2


def test_a_pod(scene):
    root = run_container(scene, KUBERNETES, {"HOSTNAME": "llama-worker-0"})
    target = "/var/log/pods/ml_llama-worker-0_1/main/0.log"
    write(root / target[1:])
    write(root / f"var/log/containers/other_ml_main-{OTHER}.log", "another pod's")
    (root / f"var/log/containers/llama-worker-0_ml_main-{ID}.log").symlink_to(target)
    assert {(job.launcher, job.name) for job in scene.jobs()} == {("kubernetes", "llama-worker-0")}
    assert {job.labels for job in scene.jobs()} == {
        JobLabels("", "", "llama-worker-0", "ml", "main")
    }
    assert logs(scene) == [("container", "the log", 1)] * 2


def test_another_containers_log_is_refused(scene):
    root = run_container(scene, DOCKER)
    write(root / "var/lib/docker" / DOCKER_LOG)
    write(root / "var/lib/docker" / DOCKER_LOG.replace(ID, OTHER))
    output = scene.poll().readings["job_files"][0]
    with pytest.raises(OSError, match="not the log of the job's container"):
        open_output(replace(output, path=output.path.replace(ID, OTHER)))


def test_a_logging_driver_that_keeps_no_file(scene):
    run_container(scene, DOCKER)
    assert "container runtime, whose log file was not found" in scene.reasons()


def test_docker_exec_is_not_in_the_containers_log(scene):
    first = scene.start(stdout=-1, stderr=-1)
    later = scene.ranks([torchrun(0)], stdout=-1, stderr=-1)[0]
    write(contain(scene, [first.pid, later.pid], DOCKER) / "var/lib/docker" / DOCKER_LOG)
    assert logs(scene) == []
    assert "goes to a pipe" in scene.reasons()
