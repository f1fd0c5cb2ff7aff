"""A real job over several nodes that goes wrong, or only looks so, once $RUN/trigger exists.

With $CUDA the ranks share a real GPU over NCCL. Otherwise they use Gloo, and GPU work is a sleep.
Each rank tells its stand-in node what it is doing through $RUN/rank.N.
The line that a page should name ends in `# <- CASE`.
"""

import contextlib
import mmap
import os
import queue
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist

CASE, RUN, STREAM = sys.argv[1], os.environ["RUN"], "STREAM" in os.environ
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
CUDA = "CUDA" in os.environ
CYCLES_A_SECOND = 1.98e9  # an H100's
HOST, COMPUTE, COLLECTIVE = range(3)
PAUSE_S = 120
with open(f"{RUN}/rank.{RANK}", "w+b") as file:
    file.write(struct.pack("iid", os.getpid(), HOST, 0))
    file.flush()
    shown = mmap.mmap(file.fileno(), 16)


@contextlib.contextmanager
def doing(phase):
    struct.pack_into("i", shown, 4, phase)
    yield
    struct.pack_into("i", shown, 4, HOST)


def kernels(seconds):
    """On a GPU they are only queued, and the node is told when they will end."""
    if CUDA:
        torch.cuda._sleep(int(seconds * CYCLES_A_SECOND))
        begin = max(time.monotonic(), *struct.unpack_from("d", shown, 8))
        struct.pack_into("d", shown, 8, begin + seconds)
    else:
        with doing(COMPUTE):
            time.sleep(seconds)


def next_batch():
    queue.Queue().get()  # <- hang timeout hang_node chain chain_async chain_stage


def augment():
    time.sleep(1.5)  # <- slow slow_light


def evaluate():
    for _ in range(PAUSE_S * 2):
        kernels(0.5)
        torch.zeros(()).item()


def save_checkpoint():
    """About 16 MB/s to a real file."""
    end, shard = time.monotonic() + PAUSE_S, torch.zeros(1 << 20, device="cpu")
    while time.monotonic() < end:
        with open(f"{RUN}/checkpoint.pt", "wb") as out:
            torch.save(shard, out)
            os.fsync(out.fileno())
        time.sleep(0.25)


def misbehave(first):
    match CASE, RANK:
        case (
            ("hang" | "timeout", 3)
            | ("hang_node", 2 | 3)
            | ("chain" | "chain_async", 5)
            | ("chain_stage", 4 | 5)
        ):
            next_batch()
        case "crash", 5:
            raise KeyError("attention_mask")  # <- crash
        case "slow" | "slow_light", 3:
            augment()
        case "slow_cpu", 3:
            decode(time.monotonic() + 1.5)
        case "slow_gpu", 3:
            kernels(1.5)
        case "eval", 0 if first:
            evaluate()
        case "checkpoint", 0 if first:
            save_checkpoint()


def decode(until):
    while time.monotonic() < until: sum(range(10000))  # <- slow_cpu  # noqa: E701  # fmt: skip


def receive(tensor, source):
    with doing(COLLECTIVE):
        if CASE in ("chain_async", "chain_stage"):  # as Megatron's p2p_communication does
            for request in dist.batch_isend_irecv([dist.P2POp(dist.irecv, tensor, source)]):
                request.wait()
        else:
            dist.recv(tensor, source)


def pipeline_step(pair, fault):
    """A stage is a node, and its two ranks are a tensor-parallel group."""
    x, before, after = torch.ones(8), RANK - 2, RANK + 2
    if before >= 0:
        receive(x, before)
    kernels(0.3)
    fault()
    with doing(COLLECTIVE):
        dist.all_reduce(x, group=pair)
    if after < WORLD:
        dist.send(x, after)
        kernels(0.3 * (WORLD - after) // 2)
        receive(x, after)
    if before >= 0:
        dist.send(x, before)
    kernels(0.3)
    return x.mean()


def on_the_stream(stream, bucket):
    """A DDP hook. As on a GPU, the kernels and the exchange run while Python waits in backward."""
    done = torch.futures.Future()

    def work():
        kernels(0.7)
        with doing(COLLECTIVE):
            dist.all_reduce(bucket.buffer())
        done.set_result(bucket.buffer())

    stream.submit(work)
    return done


def data_parallel_step(model, fault):
    fault()
    loss = model(torch.randn(4, 8)).square().mean()
    if STREAM:
        loss.backward()
        return loss
    kernels(0.15 if CASE == "slow_light" else 0.7)  # light: the sleep hardly shows in stacks
    with doing(COLLECTIVE):
        loss.backward()
    return loss


def main():
    torch.set_num_threads(1)
    if CUDA:
        # NCCL refuses two ranks on one GPU unless it takes them for separate hosts.
        os.environ.update(NCCL_HOSTID=f"host{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        torch.set_default_device("cuda:0")
    timeout = dist.default_pg_timeout / (10 if CASE == "timeout" else 1)  # 3 or 30 minutes
    dist.init_process_group("nccl" if CUDA else "gloo", timeout=timeout)
    if CASE.startswith("chain"):
        pairs = [dist.new_group([r, r + 1]) for r in range(0, WORLD, 2)]
        take_step, state = pipeline_step, pairs[RANK // 2]
    else:
        take_step, state = (
            data_parallel_step,
            torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8)),
        )
        if STREAM:
            state.register_comm_hook(ThreadPoolExecutor(1), on_the_stream)
    faults = 0

    def fault():
        nonlocal faults
        if os.path.exists(f"{RUN}/trigger"):
            faults += 1
            misbehave(faults == 1)

    for step in range(1, 100000):
        result = take_step(state, fault)
        with doing(COLLECTIVE):  # NCCL's calls have only queued their work
            loss = result.item()
        if RANK == 0:
            print(f"step {step}/100000 | loss {loss:.4f}", flush=True)
            if step == 3:
                open(f"{RUN}/ready", "w").close()


main()
