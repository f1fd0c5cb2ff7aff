"""How a job ended."""

from dataclasses import dataclass
from typing import Literal

from gpuwhy.model.jobs import Exit

# `cancelled` is on purpose. `ended` shows neither a failure nor a finish, as for a stopped server.
Result = Literal["running", "finished", "failed", "cancelled", "ended"]
# Every process exited with 0; it printed its last step; or it said that it had finished.
Finish = Literal["exit_status", "last_step", "own_word"]
# What shows a death: a log; ranks that exited before the others; or how all of them did.
Basis = Literal["log", "first_exit", "last_exit"]
# Whether running the job again can help: as it is, only on another node, or not without a change.
Retry = Literal["same", "elsewhere", "no"]


@dataclass(frozen=True, slots=True)
class Outcome:
    """A job can have failed while some of its processes still run."""

    result: Result = "running"
    finish: Finish | None = None
    basis: Basis | None = None
    cause: str = ""  # a code in the catalogue. Empty for a timeout, whose stall has the cause
    ranks: tuple[int, ...] = ()  # that failed first, where that is known
    exits: tuple[
        Exit, ...
    ] = ()  # that show a death which no log reports, the likeliest cause first
