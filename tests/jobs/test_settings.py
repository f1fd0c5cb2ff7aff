"""What is kept of a job's environment and command line, and what is not."""

import gc
import os
import random
import resource
import types

import pytest

from gpuwhy.collectors.jobs.environment import SHAPES, parse_environment
from gpuwhy.collectors.jobs.procfs import read_stat
from tests.jobs.scene import PYTHON, torchrun

SECRET = "hf_" + "s3cret" * 5


def test_settings_and_limits(scene):
    settings = {
        "NCCL_P2P_DISABLE": "1",
        "NCCL_P2P_LEVEL": "NVL",
        "NCCL_SOCKET_IFNAME": "^lo,docker0",
    }
    (child,) = scene.ranks([{"PADDING": "x" * 100_000, **settings}])
    resource.prlimit(child.pid, resource.RLIMIT_MEMLOCK, (32768, 32768))
    setup, shm = scene.job().setup, os.statvfs("/dev/shm")
    assert (setup.nccl_settings, setup.memlock_bytes) == (settings, 32768)
    assert setup.shm_bytes == shm.f_blocks * shm.f_frsize


def texts_held_by(root):
    seen, pending = set(), [root]
    while pending:
        item = pending.pop()
        if id(item) not in seen and not isinstance(
            item, type | types.ModuleType | types.FunctionType
        ):
            seen.add(id(item))
            pending += gc.get_referents(item)
            if isinstance(item, str | bytes):
                yield repr(item)


def test_no_secret_is_kept(scene):
    names = ("HF_TOKEN", "NCCL_TOKEN", "NCCL_P2P_DISABLE", "NCCL_IB_HCA", "NCCL_NET", "RANK")
    (scene.folder / "train.py").write_text("input()")
    command = [*PYTHON, "-u", "train.py", "--token", SECRET]
    scene.put(0, scene.start(command, dict.fromkeys(names, SECRET), stdin=-1).pid)
    assert scene.job().name == "train.py"
    held = " ".join(texts_held_by(scene.source))
    assert "train.py" in held and "s3cret" not in held


def test_a_run_id_and_an_address_are_never_published(scene):
    scene.ranks(torchrun(rank, run=SECRET, address=SECRET) for rank in (0, 1))
    assert "s3cret" not in repr(scene.poll())


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["-m", "code"], "code"),
        (["-um", "code"], "code"),
        (["-W", "ignore", "-m", "code"], "code"),
        (["-c", "input()", "secret.py"], "python"),
        (["-cinput()", "secret.py"], "python"),
        (["-", "secret.py"], "python"),
    ],
)
def test_the_name_is_the_program_and_no_argument(scene, arguments, name):
    scene.put(0, scene.start([*PYTHON, *arguments], stdin=-1).pid)
    assert scene.job().name.rstrip("3.1") == name


@pytest.mark.parametrize(
    ("script", "name"),
    [("train", "train"), ("my run (2).py", "my_run__2_.py"), ("训练\x1b.py", "训练_.py")],
)
def test_a_script_is_named_whatever_it_is_called(scene, script, name):
    (scene.folder / script).write_text("input()")
    scene.put(0, scene.start([*PYTHON, str(scene.folder / script), "secret"], stdin=-1).pid)
    assert scene.job().name == name


def test_a_hostile_process_name_stays_a_plain_word(scene):
    name = "a) S 1 \x1b[2J\n"
    (scene.folder / name).symlink_to("/bin/sleep")
    child = scene.start([f"./{name}", "300"])
    assert read_stat("/proc", child.pid).parent == os.getpid()
    scene.put(0, child.pid)
    assert scene.job().name == "a__S_1___2J_"


def test_any_environment_gives_listed_names_in_their_shapes():
    generator = random.Random(3)
    values = [b"", b"0", b"7", b"-1", b"1\n", b"9" * 99, "\u0663".encode(), b"\xff", b"a=b", b"NVL"]
    names = [name.encode() for name in SHAPES] + [b"", b"TOKEN", b"rank", b"RANK "]
    kept = 0
    for _ in range(300):
        entries = [generator.choice(names) + b"=" + generator.choice(values) for _ in range(30)]
        block = b"\0".join(entries)[: generator.randrange(800)]
        for name, value in parse_environment(block).items():
            kept += 1
            assert f"{name}={value}".encode(errors="surrogateescape") in entries
            assert "\n" not in value
            if name.endswith(("RANK", "SIZE")):
                assert value in ("0", "7")
    assert kept > 500


def test_any_mix_of_launcher_variables_gives_whole_jobs(scene):
    generator = random.Random(4)
    for _ in range(60):
        names = generator.sample(sorted(SHAPES), generator.randrange(len(SHAPES)))
        child = scene.start(env={name: generator.choice("0123") for name in names})
        for gpu in generator.sample(range(4), generator.randint(1, 3)):
            scene.put(gpu, child.pid, generator.choice([None, 0, 1 << 29, 1 << 34]))
    jobs = scene.jobs()
    workers = [worker for job in jobs for worker in job.workers]
    assert sorted(worker.pid for worker in workers) == sorted(c.pid for c in scene.children)
    assert len({job.job_id for job in jobs}) == len(jobs)
    assert all(w.gpus and all(w.pid in scene.listed[gpu] for gpu in w.gpus) for w in workers)
