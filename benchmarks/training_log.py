"""The output of jobs that are at work."""

import random


def ordinary_output(size: int) -> bytes:
    """`size` bytes, near enough, of progress bars, losses and NCCL chatter."""
    rng, lines = random.Random(7), []
    for step in range(6000):
        rank, loss, second = rng.randrange(8), rng.random() * 4, step % 60
        lines += [
            f"\rEpoch 3: {step % 100:3d}%|█████▌    | {step}/6000 "
            f"[01:{second:02d}<02:11, 2.03it/s, loss={loss:.4f}]",
            f"\n[rank{rank}]: 2026-03-02 10:15:{second:02d} INFO train: step={step} "
            f"loss={loss:.5f} lr=3e-4 grad_norm={loss / 3:.3f}\n",
        ]
        if step % 4 == 0:
            lines.append(
                f"gpu-07:41{rank}:52{rank} [{rank}] NCCL INFO AllReduce: opCount {step:x} "
                "count 1048576 datatype 7 op 0 root 0\n"
            )
    block = "".join(lines).encode()
    return block * (size // len(block)) or block[: block.rindex(b"\n", 0, size) + 1]


def progress_bars(frames: int, first: int = 0) -> bytes:
    """Frames of one bar, about 100 bytes each, with no newline."""
    return "".join(
        f"\rEpoch 3: {step // 1000:3d}%|█████▌    | {step}/100000 "
        f"[01:{step % 60:02d}<02:11, 2.03it/s, v_num=7, loss={1 / (step + 1):.4f}]"
        for step in range(first, first + frames)
    ).encode()


def nccl_channels(size: int) -> bytes:
    """What `NCCL_DEBUG=INFO` prints as a large job starts: 128 lines of each rank, interleaved."""
    ranks = range(max(size // 10_000, 1))
    return "".join(_channel(rank, number) for number in range(128) for rank in ranks).encode()


def rank_log(rank: int) -> bytes:
    """One rank's own file, of a short run: about 4 kB."""
    lines = [_channel(rank, number) for number in range(8)]
    return "".join(lines + [_step(rank, step) for step in range(1, 41)]).encode()


def caught_tracebacks(size: int) -> bytes:
    """Of a loader that meets a bad file at each step, says so, and goes on."""
    lines = (
        "WARNING data: could not read sample {step}",
        "Traceback (most recent call last):",
        '  File "/srv/data.py", line 71, in __getitem__',
        "    image = load(path)",
        '  File "/opt/venv/lib/python3.11/site-packages/PIL/Image.py", line 3339, in open',
        "    raise UnidentifiedImageError(msg)",
        "PIL.UnidentifiedImageError: cannot identify image file '/data/{step}.jpg'",
    )
    caught = "".join(f"[rank{{rank}}]: {line}\n" for line in lines)
    steps = range(1, size // 475)
    return "".join(caught.format(rank=n % 8, step=n) + _step(n % 8, n) for n in steps).encode()


def _channel(rank: int, number: int) -> str:
    gpu, peer = rank % 8, rank + 1 + number // 32
    return (
        f"gpu{rank // 8}:41{gpu}:52{gpu} [{gpu}] NCCL INFO Channel {number % 32:02}/0 : "
        f"{rank}[{gpu}] -> {peer}[{peer % 8}] via P2P/CUMEM\n"
    )


def _step(rank: int, step: int) -> str:
    clock, loss = f"10:{step // 60 % 60:02}:{step % 60:02}", 4 / step + rank / 1e4
    return f"[rank{rank}]: 2026-03-02 {clock} INFO train: step={step} loss={loss:.5f} lr=3e-4\n"
