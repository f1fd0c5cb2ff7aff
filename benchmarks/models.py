"""Models for a real GPU, each with one wasteful line that is skipped once FOLDER/fixed exists.

    python benchmarks/models.py FOLDER resnet|resnet_loader|trainer
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 benchmarks/models.py FOLDER ddp

`ddp_exchange` and `ddp_gloo` have no such line, and much to exchange.

Each waits for FOLDER/go, creates FOLDER/ready once it is warm, and writes the time of each step
to FOLDER/steps. When FOLDER/trace is touched, each rank writes torch.profiler's kernels to
FOLDER/kernels.RANK. Needs PyTorch, torchvision and transformers.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torchvision
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

FOLDER, RANK = Path(sys.argv[1]), int(os.environ.get("RANK", "0"))
TRACE_SECONDS = 1.5


class Meter:
    """Times the steps, and traces some of them when it is asked to."""

    def __init__(self) -> None:
        self._times = open(os.devnull if RANK else FOLDER / "steps", "w", buffering=1)  # noqa: SIM115
        self._steps, self._first, self._trace, self._began, self._traced = 0, 0, None, 0, 0

    def step(self) -> None:
        print(time.monotonic(), file=self._times)
        self._steps += 1
        if self._steps == 12:
            (FOLDER / "ready").touch()
        asked = (FOLDER / "trace").stat().st_mtime_ns if (FOLDER / "trace").exists() else 0
        if self._trace is None and asked > self._traced:
            self._trace = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
            self._trace.start()
            self._began, self._traced, self._first = time.time_ns(), asked, self._steps
        elif self._trace and (now := time.time_ns()) - self._began > TRACE_SECONDS * 1e9:
            step = (now - self._began) / 1e9 / (self._steps - self._first)
            self._trace.stop()
            events = self._trace.profiler.kineto_results.events()
            kernels = [
                (event.start_ns(), event.end_ns(), "nccl" in event.name().lower())
                for event in events
                if event.device_type() == torch.autograd.DeviceType.CUDA
            ]
            trace = {"step": step, "began": self._began, "ended": now, "kernels": kernels}
            (FOLDER / f"draft.{RANK}").write_text(json.dumps(trace))
            (FOLDER / f"draft.{RANK}").rename(FOLDER / f"kernels.{RANK}")
            self._trace = None


def wasteful() -> bool:
    return not (FOLDER / "fixed").exists()


def gradient_norms(model: torch.nn.Module) -> list:
    grads = [parameter.grad for parameter in model.parameters()]
    return [(g.norm().item(), g.std().item(), g.abs().max().item()) for g in grads]  # <- resnet


class Photos(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 10**7

    def __getitem__(self, index: int) -> torch.Tensor:
        if wasteful():
            np.sort(np.random.rand(300_000))  # <- resnet_loader
        return torch.zeros(3, 32, 32)


def resnet(loader: bool = False) -> None:
    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer, meter = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), Meter()
    images = torch.randn(192, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (192,), device="cuda")
    batches = torch.utils.data.DataLoader(Photos(), 192, num_workers=4, pin_memory=True)
    for _ in batches if loader else range(sys.maxsize):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        if wasteful() and not loader:
            gradient_norms(model)
        optimizer.step()
        loss.item()
        meter.step()


def trainer() -> None:
    meter = Meter()

    class Histograms(TrainerCallback):
        def on_step_end(self, *_, model, **__) -> None:
            if wasteful():
                weights = model.transformer.h[0].mlp.c_fc.weight.detach().cpu().numpy()
                np.histogram(np.tile(weights, 2), bins=64)  # <- trainer
            meter.step()

    model = GPT2LMHeadModel(GPT2Config())
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 5000, (20000, 512))]
    arguments = TrainingArguments(
        str(FOLDER / "out"),
        per_device_train_batch_size=24,
        max_steps=50000,
        logging_steps=20,
        save_strategy="no",
        report_to=[],
        bf16=True,
    )
    Trainer(model, arguments, train_dataset=data, callbacks=[Histograms()]).train()


def augment() -> None:
    np.sort(np.random.rand(5_000_000))  # <- ddp ddp_one


def ddp(exchange: bool = False) -> None:
    """NCCL refuses two ranks on one GPU unless it takes them for two hosts."""
    os.environ.update(NCCL_HOSTID=f"node{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    dist.init_process_group("gloo" if sys.argv[2] == "ddp_gloo" else "nccl")
    bare = torchvision.models.vit_b_16() if exchange else torchvision.models.resnet18()
    model, meter = torch.nn.parallel.DistributedDataParallel(bare.cuda()), Meter()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batch = torch.randn(96 if exchange else 256, 3, 224, 224, device="cuda")
    while True:
        if wasteful() and not exchange:
            augment()
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        meter.step()


MODELS = {
    "resnet": resnet,
    "resnet_loader": lambda: resnet(loader=True),
    "trainer": trainer,
    "ddp": ddp,
    "ddp_one": ddp,
    "ddp_exchange": lambda: ddp(exchange=True),
    "ddp_gloo": lambda: ddp(exchange=True),
}

if __name__ == "__main__":
    while not (FOLDER / "go").exists():
        time.sleep(0.1)
    MODELS[sys.argv[2]]()
