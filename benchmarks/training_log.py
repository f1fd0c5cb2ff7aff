"""A healthy job's output."""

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
