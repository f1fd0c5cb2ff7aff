"""What `top` draws: the node's latest status, where it came from, and how old it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuwhy.daemon.outputs.report import Json

REFRESH_SECONDS = 2.0
_SILENT_SECONDS, _SILENT_STEPS = 60, 5
_LATE_SECONDS = 5.0  # past the interval at which the status is made


def count(job: Json) -> int | None:
    """Its step, or if it prints none its backward passes."""
    progress = job["progress"] or {}
    step: int | None = progress.get("step")
    return progress.get("backward_passes") if step is None else step


@dataclass(frozen=True)
class View:
    """One status, as /api/v1/status gives it."""

    status: Json
    from_agent: bool
    age: float = 0.0  # seconds since the status was made
    trouble: str = ""  # why there is no newer one
    watched: float = 0.0  # by itself: for how many seconds
    unchecked: Mapping[str, str] = field(default_factory=dict)  # beside the status's own
    standing: Mapping[str, float] = field(default_factory=dict)  # by job: seconds at this count
    hub: str = ""  # its name, if the status is a hub's answer about whole jobs

    @property
    def live(self) -> bool:
        return not self.trouble and self.age <= self.status["interval_seconds"] + _LATE_SECONDS

    @property
    def alarms(self) -> list[Json]:
        return [finding for finding in self.status["findings"] if finding["severity"] != "info"]

    def silence(self, job: Json) -> float:
        """For how long a job's `count` has stood, once that is long for it; or else 0."""
        progress, seconds = job["progress"], self.standing.get(job["job_id"], 0)
        if count(job) is None:
            return 0
        each = progress["backward_pass_seconds" if progress["step"] is None else "step_seconds"]
        usual = max(_SILENT_SECONDS, _SILENT_STEPS * (each or 0))
        return seconds if seconds > usual else 0
