"""The jobs that the scorecard plays, and the right answer to each."""

import re
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
HUNG, FAILED = ("collective_hang",), ("job_failed",)
MISMATCH = ("collective_mismatch",)
STUCK, LATE = ("job_stuck",), ("straggler", "job_slowdown")
SLOWER = ("job_slowdown", "input_starved")


@dataclass(frozen=True)
class Case:
    """One job. It is healthy if no code is expected of it."""

    name: str
    group: str
    story: str
    codes: tuple[str, ...] = ()  # any one of these is right
    ranks: tuple[int, ...] = ()
    true_warnings: tuple[str, ...] = ()  # what a healthy job may be told
    processes: int = 3
    script: str = "train.py"
    terminal: bool = False
    needs_gpu: bool = False
    library: str = "torch"

    def line(self) -> int | None:
        """The line that the script marks with `# <- NAME`, if the fault has one."""
        for number, text in enumerate((HERE / self.script).read_text().splitlines(), 1):
            if (mark := re.search(r"  # <- ([\w ]+)", text)) and self.name in mark[1].split():
                return number
        return None


def _framework(name: str, library: str, story: str, *true_warnings: str) -> Case:
    options = {"script": "frameworks.py", "needs_gpu": True, "library": library}
    return Case(name, "healthy", story, true_warnings=true_warnings, processes=1, **options)


def _pause(name: str, story: str) -> Case:
    return Case(name, "healthy", story, true_warnings=("straggler",))


CASES = {
    case.name: case
    for case in (
        Case("loader", "hang", "A data-loader worker deadlocks", HUNG, (1,)),
        Case("chatty", "hang", "A rank waits on a queue, beside a heartbeat", HUNG, (1,)),
        Case("gloo", "hang", "A rank waits on a queue, on Gloo", HUNG, (1,), needs_gpu=True),
        Case("terminal", "hang", "A rank waits on a queue, with no log", HUNG, (1,), terminal=True),
        Case("branch", "hang", "One rank calls `recv`; nobody sends", HUNG, (0,)),
        Case("barrier", "hang", "Only rank 0 calls `barrier`", HUNG, (0,)),
        Case("skipped", "hang", "A rank skips one backward pass", HUNG, (1,)),
        Case("stages", "hang", "A rank blocks behind two sub-groups", HUNG, (2,)),
        Case("sizes", "hang", "A rank gathers fewer values", MISMATCH, (2,), needs_gpu=True),
        Case("storage", "hang", "A rank reads a socket that never answers", HUNG, (2,)),
        Case("stopped", "hang", "A rank gets SIGSTOP", HUNG, (1,)),
        Case("busy", "hang", "A rank loops for ever", (*HUNG, "straggler"), (2,)),
        Case("single", "hang", "One process waits on a queue", STUCK, processes=1),
        Case("gather", "hang", "Only rank 0 gathers a sharded tensor", HUNG, (0,)),
        Case("two", "hang", "Two of four ranks block", HUNG, (1, 2), processes=4),
        Case("stale_lock", "hang", "An extension's stale build lock", (*HUNG, "straggler"), (1,)),
        Case("absent", "hang", "A rank never joins", (*HUNG, "straggler"), (2,)),
        Case("kernel", "hang", "A kernel never ends", STUCK, processes=1, needs_gpu=True),
        Case("crash", "fail", "A rank raises `KeyError`", FAILED, (2,)),
        Case("bad_sample", "fail", "A data-loader worker raises", FAILED, (1,)),
        Case("oom", "fail", "Out of GPU memory", (*FAILED, "job_error"), (1,), needs_gpu=True),
        Case("killed", "fail", "A rank gets SIGKILL", FAILED, (1,)),
        Case("lone_killed", "fail", "One process gets SIGKILL", FAILED, processes=1),
        Case("segfault", "fail", "A rank crashes in native code", FAILED, (2,)),
        Case(
            "stuck_exit", "fail", "A rank raises, but a thread keeps it alive", FAILED + HUNG, (1,)
        ),
        Case("uneven", "fail", "A rank runs out of data early", FAILED + HUNG, (1,)),
        Case("slow_rank", "slow", "One rank slows down", LATE, (2,)),
        Case("unlogged", "slow", "One rank slows down, with no log", LATE, (2,)),
        Case("threaded", "slow", "Training in a thread slows down", SLOWER, processes=1),
        Case(
            "neighbour",
            "slow",
            "Another program takes the GPU",
            SLOWER,
            processes=1,
            needs_gpu=True,
        ),
        Case("slowdown", "slow", "Reading data slows down", SLOWER, processes=1),
        Case("creeping", "slow", "Each step is a little slower", SLOWER, processes=1),
        Case("nan", "slow", "The loss turns NaN", ("loss_diverged",), processes=1),
        Case("ok_ddp", "healthy", "Training"),
        Case("ok_silent", "healthy", "Training that prints nothing"),
        Case("ok_finish", "healthy", "Training that finishes"),
        _pause("ok_evaluation", "Rank 0 evaluates"),
        _pause("ok_checkpoint", "Rank 0 saves checkpoints"),
        _pause("ok_download", "Rank 0 downloads"),
        _pause("ok_pause", "Rank 0 sleeps, and again at the cue"),
        _pause("ok_retries", "Rank 0 retries with backoff"),
        _pause("ok_rollouts", "Rank 0 waits for a helper that works"),
        Case("ok_upload", "healthy", "Rank 0 uploads after training"),
        Case("ok_uneven_sizes", "healthy", "An `all_to_all` of uneven sizes"),
        Case("ok_sweep", "healthy", "A pool of trials, one of which ends", processes=1),
        _framework("ok_trainer", "transformers", "Hugging Face's Trainer"),
        _framework("ok_lightning", "lightning", "Lightning, with a tiny model", "input_starved"),
        _framework("ok_jax", "jax", "JAX"),
        _framework("ok_requests", "torch", "A server with few requests"),
    )
}
