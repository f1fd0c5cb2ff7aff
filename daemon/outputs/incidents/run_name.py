"""The name of one run, as links and `gpuwhy report` take it: `JOB_ID@TIME`, and `@NODE` at a hub.

A job that is launched again the same way has the same id. So the name adds a Unix time at which
the run went on, and means the last run that had begun by then.
"""

import math
import re
from typing import NamedTuple

from gpuwhy.daemon.outputs.report import Json

_NAME = re.compile(r"([^@]+)@([0-9]{1,12})(?:@(.+))?")


class RunName(NamedTuple):
    """`str` gives its text."""

    job_id: str
    time: int
    node: str = ""  # any of its nodes, as jobs on two nodes can have one id

    @classmethod
    def of(cls, job_id: str, since: float, until: float, node: str = "") -> "RunName":
        """By the middle of the run, which still lies in it if the clock is set a little."""
        return cls(job_id, math.ceil((since + until) / 2), node)

    @classmethod
    def parse(cls, text: str) -> "RunName | None":
        found = _NAME.fullmatch(text)
        return cls(found[1], int(found[2]), found[3] or "") if found else None

    def __str__(self) -> str:
        return "@".join(filter(None, [self.job_id, str(self.time), self.node]))


def run_name(job: Json) -> str:
    """Of a job's record."""
    node = next(iter(job["nodes"]), "")
    return str(RunName.of(job["job_id"], job["since"], job["last_seen"], node))
