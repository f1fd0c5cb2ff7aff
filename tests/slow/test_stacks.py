"""Samples of the real PyTorch, ipykernel, fsspec and filelock, whose insides the rules rely on."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from gpuwhy.collectors.stacks.profile import profile_job
from gpuwhy.collectors.stacks.sampling import sample_job
from gpuwhy.diagnosis.job.frames import in_loader, runs_native_code
from gpuwhy.model.stacks import own_frame
from tests.rig.agent import until
from tests.rig.node import free_port
from tests.stacks.sampled import functions, playing, settled, share

pytestmark = pytest.mark.slow

TORCH = Path(__file__).resolve().parents[2] / ".tools/torch/bin/python"
RANK = """
import torch, torch.distributed as dist
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", init_method="tcp://127.0.0.1:{port}", rank={rank}, world_size=2)
store, x = dist.distributed_c10d._get_default_store(), torch.ones(4)
lock, (a, b) = threading.Lock(), socket.socketpair()
lock.acquire()
# These leave PyTorch's addresses all over the stack.
(dist.irecv(x, 1) if {rank} == 0 else dist.isend(x, 0)).wait()
store.add("n", 1), dist.barrier()
def pause(): {code}
pause()
"""


@pytest.mark.parametrize(
    ("code", "for_ranks"),
    [
        ("dist.irecv(x, 1).wait()", True),
        ("dist.isend(x, 1).wait()", True),
        ("dist.all_reduce(x, async_op=True).wait()", True),
        ("dist.all_reduce(x, async_op=True).get_future().wait()", True),
        ("store.get('missing')", True),
        ("dist.TCPStore('127.0.0.1', 0, 2, True)", True),
        ("dist.TCPStore('127.0.0.1', {free}, 2, False)", True),
        ("lock.acquire()", False),
        ("lock.acquire(timeout=1800)", False),
        ("time.sleep(1800)", False),
        ("a.recv(1)", False),
        ("a.settimeout(1800); a.recv(1)", False),
    ],
)
def test_a_wait_for_other_ranks_is_told_from_the_users_own(tmp_path, code, for_ranks):
    port, codes = free_port(), (code.format(free=free_port()), "time.sleep(300)")
    with ExitStack() as ranks:
        pid, _ = (
            ranks.enter_context(
                playing(tmp_path, RANK.format(port=port, rank=n, code=one), (), TORCH, f"{n}.py")
            )
            for n, one in enumerate(codes)
        )
        settled(pid, lambda s, _: functions(s)[0] == "pause" and s.sleep, seconds=90)
        later = [s for _ in range(10) for s in sample_job("/proc", [pid]) if s.sleep]
        assert {stack.gloo_waits for stack in later[1:]} == {for_ranks}


def test_fsspec_leads_to_its_event_loop(tmp_path):
    code = "import asyncio; from fsspec import asyn; asyn.sync(asyn.get_loop(), asyncio.sleep, 300)"
    with playing(tmp_path, code, python=TORCH) as pid:
        settled(pid, lambda s, _: s.thread.role == "joined" and (s.thread.timeout or 0) > 200)


def test_filelock_leads_to_its_holder(tmp_path):
    code = "import filelock\nwith filelock.FileLock('cache.lock'): time.sleep(300)"
    with playing(tmp_path, code, python=TORCH, name="first.py") as holder:
        until("it is taken", (tmp_path / "cache.lock").exists)
        with playing(tmp_path, code, python=TORCH) as pid:
            settled(pid, lambda s, _: holder in s.peers)


def test_the_stuck_worker_of_a_real_loader(tmp_path):
    code = """
        import torch, warnings; warnings.simplefilter("ignore")
        class Data:
            def __len__(self): return 1000
            def __getitem__(self, index): return threading.Event().wait() if index == 130 else 1
        list(torch.utils.data.DataLoader(Data(), num_workers=64))
    """
    with playing(tmp_path, code, python=TORCH) as pid:
        settled(
            pid, lambda s, all: any("__getitem__" in functions(all[p]) for p in s.peers), (), 90
        )


NOTEBOOK = """
from jupyter_client.manager import KernelManager
manager = KernelManager(transport="ipc")
manager.start_kernel()
(client := manager.client()).start_channels()
client.wait_for_ready(60)
cell = "import threading\\nlock = threading.Lock()\\nlock.acquire()\\nlock.acquire()"
message = client.session.msg("execute_request", dict(code=cell, silent=False))
if {subshell}:
    client.control_channel.send(client.session.msg("create_subshell_request", dict()))
    message["header"]["subshell_id"] = client.get_control_msg()["content"]["subshell_id"]
client.shell_channel.send(message)
open("kernel", "w").write(str(manager.provisioner.pid))
time.sleep(300)
"""


@pytest.mark.parametrize(("version", "subshell"), [(6, False), (7, False), (7, True)])
def test_a_notebooks_deadlocked_cell(tmp_path, version, subshell):
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", f"ipykernel=={version}.*"], check=True)
    with playing(tmp_path, NOTEBOOK.format(subshell=subshell), python=python):
        kernel = tmp_path / "kernel"  # which ends when its parent does
        pid = int(until("it runs", lambda: kernel.exists() and kernel.read_text(), 90))
        stack, _ = settled(pid, lambda s, _: s.sleep == "lock" and s.frames[0].package is None)
        assert own_frame(stack.frames).line == 4
        assert (stack.thread, stack.deadline, stack.timeout) == (None, None, None)


TRAINER = """
import torch, torch.distributed as dist
torch.set_num_threads(1)
class Images(torch.utils.data.Dataset):
    def __init__(self, size, seconds): self.size, self.seconds = size, seconds
    def __len__(self): return self.size
    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.ones(256)
def loader(size, seconds, **options):
    return torch.utils.data.DataLoader(Images(size, seconds), 4, num_workers=3, **options)
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
def train(batches, model=model, pause=0):
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    while True:
        for batch in batches:
            model(batch).sum().backward()
            optimizer.step()
            time.sleep(pause)
            open(f"ready-{os.getpid()}", "w").close()
"""


def profiled(folder, *codes):
    """Each rank's PID, and the profile."""
    with ExitStack() as ranks:
        pids = [
            ranks.enter_context(playing(folder, TRAINER + code, (), TORCH, f"{n}.py"))
            for n, code in enumerate(codes)
        ]
        until("they train", lambda: len(list(folder.glob("ready-*"))) == len(codes), 120)
        return pids, profile_job("/proc", pids, 4, thorough=True)


@pytest.mark.parametrize(
    "code",
    [
        "train(loader(10**6, 0.05))",
        "train(loader(48, 0.05))",
        "idle = loader(8, 0, persistent_workers=True); list(idle); train(loader(10**6, 0.05))",
        "if __name__ == '__main__': train(loader(999, 0.05, multiprocessing_context='forkserver'))",
        "threading.Thread(target=train, args=[loader(10**6, 0.05)]).start()",
    ],
)
def test_a_profile_names_the_line_of_a_loaders_workers(tmp_path, code):
    (pid,), stacks = profiled(tmp_path, code)
    own, theirs = ([s for s in stacks if (s.pid == pid) is mine] for mine in (True, False))
    assert share(own, lambda s: in_loader(s) and s.sleep in ("poll", "lock")) > 0.5
    assert share(theirs, lambda s: functions(s)[0] == "__getitem__" and s.sleep == "timer") > 0.6
    assert {stack.worker for stack in stacks} == {pid}


def test_a_profile_of_training_in_a_thread_is_in_the_order_of_a_step(tmp_path):
    code = "t = threading.Thread(target=train, args=[[torch.ones(64, 256)]]); t.start(); t.join()"
    _, stacks = profiled(tmp_path, code)
    assert all("train" in functions(stack) for stack in stacks)
    usual = [stack for stack in stacks if stack.count > 2]  # a torn read mixes two moments
    parts = [
        [s.position for s in usual if any(file in frame.file for frame in s.frames)]
        for file in ("/nn/modules/module.py", "/autograd/graph.py", "/optim/sgd.py")
    ]
    assert max(parts[0]) < min(parts[1]) and max(parts[1]) < min(parts[2])
    assert share(stacks, runs_native_code) > 0.5


def test_a_profile_tells_a_wait_in_gloo_from_the_late_ranks_sleep(tmp_path):
    code = """
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", init_method="tcp://127.0.0.1:{port}", rank={rank}, world_size=2)
train([torch.ones(4, 256)], torch.nn.parallel.DistributedDataParallel(model), {rank} / 10)
"""
    port = free_port()
    pids, stacks = profiled(tmp_path, *(code.format(port=port, rank=rank) for rank in (0, 1)))
    early, late = ([stack for stack in stacks if stack.pid == pid] for pid in pids)
    assert share(early, lambda stack: stack.gloo_waits) > 0.6
    assert share(late, lambda stack: stack.sleep == "timer" and not stack.gloo_waits) > 0.6
