"""Lines that come with trouble and give no event. They must not pass for a job's progress."""

import re

from gpuwhy.collectors.log_formats import prefixes
from gpuwhy.collectors.log_formats.prefixes import Line
from gpuwhy.collectors.log_formats.rules import MAX_PREFIX, Context

# Stack frames: there can be any number of them.
_FRAME = re.compile(r'frame #\d|File ".{1,300}", line \d|#\d{1,3} \S{1,200} from |^│', re.ASCII)
_ECHO = re.compile(
    "|".join(
        (
            r"Exception raised from |terminate called |what\(\):|\wError\b|\^{4}",
            r"During handling of|The above exception|Last error:|Fatal Python error|most recent c",
            r"NCCL INFO (?:\S{1,100} -> \d|.{0,100}(?:Abort|Destroy) [SC]|RAS |\[\w+ thread\])",
            r"CUDA kernel errors|For debugging consider|Compile with `TORCH|Search for `cuda",
            r"Original exc|Stalled ops:|Horovod has been shut|To our best know|Snapshot of ranks",
            r"(?:started|finished) (?:ranks:|_?[A-Z]{4})|joined but didn",
            r"distributed[/.]elastic|Failures:|NO_OTHER_FAILURES|FAILED\s*$|={20}|-{20}|\*\*\* ",
            r"(?:time      |host      |error_file|traceback ):|\[\d{1,7}\]:\s*$",
            r"srun: |slurmstepd: |mpirun |core dumped|NVRM: |callbacks suppressed|DMAR: ",
        )
    ),
    re.ASCII,
)
_ONLY_PREFIXES = re.compile(r"\s*(?:(?:\[\w{1,40}\]|[\w.-]{1,64}):\s*){0,4}", re.ASCII)


def is_frame(context: Context, line: Line) -> bool:
    """Whether `line` is part of a stack trace, up to and including its exception."""
    expected = context.tracebacks.source_follows
    for length in context.tracebacks.prefix_lengths if expected else ():
        writer = prefixes.writer(line, length)
        if expected.get(writer) == length:
            if not line.text[length:].startswith("  "):
                del expected[writer]
            return True
    return bool(_FRAME.search(line.text, 0, MAX_PREFIX))


def is_echo(line: Line) -> bool:
    text = line.text[:MAX_PREFIX]
    return bool(_ONLY_PREFIXES.fullmatch(text) or _ECHO.search(text))
