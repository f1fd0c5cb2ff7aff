"""How the scorecard and its jobs cue each other: empty files, which the agent knows nothing of."""

import os
import time
from pathlib import Path

FOLDER = Path(os.environ["CUES"])


def wait_for_turn():
    """A job imports its libraries while the agent starts."""
    while not (FOLDER / "turn").exists():
        time.sleep(0.05)


def training():
    (FOLDER / "training").touch()


def triggered():
    return (FOLDER / "fault").exists()


def computed(rank):
    """With no GPU to look at, this is how the stand-in NVML learns that the rank uses one."""
    (FOLDER / f"gpu.{rank}.{os.getpid()}").touch()
