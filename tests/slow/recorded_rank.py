"""One of three Gloo ranks for test_records.py: recorded_rank.py RANK FOLDER.

It plays each scene that it is sent, and answers with a line of JSON.
"""

import json
import os
import pickle
import sys
import time

import torch
import torch.distributed as dist

RANK, FOLDER = int(sys.argv[1]), sys.argv[2]
requests = []


def connect(store="first"):
    dist.init_process_group("gloo", f"file://{FOLDER}/{store}", rank=RANK, world_size=3)


def train():
    """Ranks have uneven inputs, and make all the calls that may differ between them."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    with model.join():
        for _ in range(3 + RANK):
            model(torch.ones(2, 4)).sum().backward()
    dist.all_gather_object([None] * 3, "x" * 100 * RANK)
    dist.broadcast_object_list(["y" * 50 if RANK == 0 else None])
    dist.monitored_barrier()
    dist.all_reduce(torch.eye(4)[RANK].to_sparse())
    dist.all_to_all_single(torch.ones(6), torch.ones(3 * RANK + 3), [1, 2, 3], [RANK + 1] * 3)
    dist.gather(torch.ones(2), [torch.ones(2) for _ in range(3)] if RANK == 0 else None)
    pair = dist.new_group([1, 2])
    for _ in range(120 if RANK else 0):
        dist.all_reduce(torch.ones(1, 2, 3, 1, 2, dtype=torch.bfloat16), group=pair)
    dist.barrier()


def accumulate():
    """Six steps of three backward passes and two buckets. It answers with the gradients' bytes."""
    bare = torch.nn.Sequential(torch.nn.Linear(600, 600), torch.nn.Linear(600, 600))
    model, batch = torch.nn.parallel.DistributedDataParallel(bare), torch.ones(2, 600)
    for _ in range(6):
        time.sleep(0.3)
        with model.no_sync():
            model(batch).sum().backward(), model(batch).sum().backward()
        model(batch).sum().backward()
    return sum(parameter.nbytes for parameter in bare.parameters())


def late_step():
    time.sleep(0.2 * (RANK == 1))
    torch.ones(1, requires_grad=True).sum().backward()
    for _ in range(3):
        dist.all_reduce(torch.ones(4))


def reconnect():
    dist.destroy_process_group()
    connect("second")
    dist.broadcast(torch.ones(7), 0)


def wait_alone():
    if RANK == 0:
        requests.append(dist.all_reduce(torch.ones(2, 3), async_op=True))  # <- alone


def join():
    requests.pop().wait() if RANK == 0 else dist.all_reduce(torch.ones(6))


def mix_types():
    dist.broadcast(torch.ones(5, dtype=torch.int32 if RANK == 2 else torch.float32), 0)  # <- types


def go_on():
    for _ in range(150):
        dist.broadcast(torch.ones(5), 0)


def dump():
    return pickle.loads(torch._C._distributed_c10d._dump_fr_trace())["entries"]


with open(os.dup(1), "w") as answers:
    os.dup2(2, 1)  # Gloo prints too
    for scene in sys.stdin:
        print(json.dumps(globals()[scene.strip()]()), file=answers, flush=True)
