"""What Slurm writes into the output of a job that it ends, or whose tasks have ended."""

import re
from collections.abc import Iterator

from gpuwhy.collectors.log_formats.prefixes import Who, signal_number
from gpuwhy.collectors.log_formats.rules import Message, Rules
from gpuwhy.model.events import Event

rules = Rules()

MAX_TASKS = 1024  # on one line, which is about one node

_REASONS = {
    "TIME LIMIT": "time_limit",
    "PREEMPTION": "preempted",
    "JOB REQUEUE": "requeued",
    "NODE FAILURE": "node_failure",
}


@rules.on(
    "CANCELLED AT",
    regex=r"(?:\*\*\* )?(?:JOB|STEP) [\w.+]{1,40} (?:ON \S{1,100} )?CANCELLED AT [\w:-]{1,40}"
    r"(?: DUE TO (TIME LIMIT|PREEMPTION|JOB REQUEUE|NODE FAILURE|TASK FAILURE))?",
)
def _cancelled(message: Message) -> Iterator[Event]:
    """The host after ON is the step's first, whichever failed."""
    if message.match[1] == "TASK FAILURE":
        yield message.failure("slurm", "exit", who=Who(), fatal=True)
    yield message.failure("slurm", "stop", _REASONS.get(message.match[1], "cancelled"))


@rules.on(
    "srun: error",
    regex=r"srun: error: [\w.,\[\]-]{1,200}: tasks? ([\d,-]{1,400}): "
    r"(?:Exited with exit code (\d{1,3})|([A-Z][\w /]{1,40}))",
)
def _tasks_ended(message: Message) -> Iterator[Event]:
    listed, code, words = message.match.groups()
    tasks: list[int] = []
    for first, last in re.findall(r"(\d{1,7})(?:-(\d{1,7}))?", listed):
        tasks += range(int(first), int(last or first) + 1)[: MAX_TASKS - len(tasks)]
    who = Who(tasks=tuple(tasks))
    if words and words.startswith("Out Of Memory"):
        yield message.failure("slurm", "exit", "host_memory", who=who, fatal=True)
    else:
        exit_code = int(code) if code else -(signal_number(words) or 0)
        yield message.failure("slurm", "exit", who=who, exit_code=exit_code or None, fatal=True)
