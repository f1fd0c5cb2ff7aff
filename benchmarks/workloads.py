"""Workloads, most for one real GPU. Needs PyTorch, and torchvision for ResNet-50.

    python -m benchmarks.workloads resnet|matmul
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 -m benchmarks.workloads hang|allreduce|ddp
    python -m benchmarks.workloads gloo    (on the CPU: each rank, with RANK, WORLD_SIZE and STORE)

Each prints READY once it is warm, and then nothing, so that no progress in a log helps the
diagnosis. `resnet` and `ddp` write each step's start and length to $STEP_TIMES, if that is set.
"""

import datetime
import os
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

HANG_TIMEOUT = datetime.timedelta(seconds=100)


def ready() -> None:
    torch.cuda.synchronize()
    print("READY", flush=True)


def resnet() -> None:
    import torchvision

    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    images = torch.randn(256, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (256,), device="cuda")

    def loss() -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return torch.nn.functional.cross_entropy(model(images), labels)

    _train(optimizer, loss)


def _train(optimizer: torch.optim.Optimizer, loss: Callable[[], torch.Tensor]) -> None:
    path = os.environ.get("STEP_TIMES") if os.environ.get("RANK", "0") == "0" else None
    with open(path or os.devnull, "w", buffering=1) as times:
        for step in range(sys.maxsize):
            start = time.monotonic()
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
            torch.cuda.synchronize()
            print(start, time.monotonic() - start, file=times)
            if step == 10:
                ready()


def matmul() -> None:
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.float16)
    ready()
    while True:
        for _ in range(20):
            matrix @ matrix
        torch.cuda.synchronize()


def _two_ranks_on_one_gpu() -> torch.Tensor:
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
    os.environ["NCCL_HOSTID"] = f"node{os.environ['RANK']}"
    os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", timeout=HANG_TIMEOUT)
    tensor = torch.zeros(16 << 20, device="cuda")
    for _ in range(5):
        dist.all_reduce(tensor)
    return tensor


def ddp() -> None:
    """Five small buckets a step, so that the recorder is busy."""
    _two_ranks_on_one_gpu()
    layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(5))).cuda()
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1)
    batch = torch.randn(1 << 16, 512, device="cuda")
    _train(torch.optim.SGD(model.parameters(), lr=1e-4), lambda: model(batch).square().mean())


def gloo() -> None:
    """More collectives a second than the agent reads of eight ranks, for little CPU."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{os.environ['STORE']}", rank=rank, world_size=size)
    weight, values = torch.ones(1, requires_grad=True), torch.zeros(16)
    print("READY", flush=True)
    while True:
        weight.sum().backward()
        for _ in range(50):
            dist.broadcast(values, 0)
        dist.barrier()
        time.sleep(0.25 - time.monotonic() % 0.25)


def allreduce() -> None:
    tensor = _two_ranks_on_one_gpu()
    ready()
    while True:
        dist.all_reduce(tensor)
        torch.cuda.synchronize()


def hang() -> None:
    tensor = _two_ranks_on_one_gpu()
    ready()
    if dist.get_rank() == 1:
        time.sleep(3600)
    dist.all_reduce(tensor)
    torch.cuda.synchronize()


if __name__ == "__main__":
    {f.__name__: f for f in (resnet, matmul, allreduce, hang, ddp, gloo)}[sys.argv[1]]()
