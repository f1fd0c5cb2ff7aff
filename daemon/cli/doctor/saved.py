"""What the agent has saved, so that the doctor goes on from there as a restarted agent would."""

from dataclasses import dataclass, replace

from gpuwhy.collectors import requests
from gpuwhy.collectors.boot import boot_id
from gpuwhy.collectors.digest import digest
from gpuwhy.collectors.protocol import Position
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.checkpoint import FILE, Checkpoint, peek_checkpoint
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.model.faults import ClearRequest
from gpuwhy.model.findings import Finding
from gpuwhy.model.mutes import Mute
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot, Unchecked

_OF_SAVED_JOBS = ("job_slowdown", "loss_diverged")  # the findings that a saved job bears out


@dataclass(frozen=True)
class SavedState:
    """The hardware faults that are open or cleared, the jobs, and the kernel log's position."""

    checkpoint: Checkpoint | None = None
    clear_requests: tuple[ClearRequest, ...] = ()
    unchecked: tuple[Unchecked, ...] = ()
    mutes: tuple[Mute, ...] = ()

    @classmethod
    def read(cls, config: Config) -> "SavedState":
        # The requests first: the agent removes one only once the checkpoint holds its effect.
        pending = requests.clear_requests(config.state_dir)
        try:
            return cls(
                peek_checkpoint(config.state_dir, config.window, config.host.procfs),
                pending,
                mutes=requests.mutes(config.state_dir),
            )
        except OSError as error:
            reason = (
                "not permitted to look" if isinstance(error, PermissionError) else error.strerror
            )
            subject = f"faults that the agent has seen or cleared, in {config.state_dir / FILE}"
            return cls(None, pending, (Unchecked(subject, str(reason)),))

    @property
    def positions(self) -> dict[str, Position]:
        """Not those of the jobs' logs: their old lines are for `scan`."""
        saved = self.checkpoint.positions if self.checkpoint else {}
        return {name: position for name, position in saved.items() if name != "logs"}

    @property
    def faults(self) -> list[Finding]:
        return [f for f in self.checkpoint.findings if f.signs] if self.checkpoint else []

    def pipeline(self, settings: Settings) -> Pipeline:
        saved = self.checkpoint or Checkpoint()
        alive = {job.job_id for job in saved.jobs if job.pids}
        of_jobs = [f for f in saved.findings if f.code in _OF_SAVED_JOBS and f.job_id in alive]
        return Pipeline(settings, self.faults + of_jobs, saved.ended_signs, saved.jobs)

    def diagnose(self, snapshots: list[Snapshot], settings: Settings) -> State:
        pipeline = self.pipeline(settings)
        for snapshot in snapshots:
            unchecked = snapshot.unchecked + self.unchecked
            state = pipeline.step(
                replace(
                    snapshot,
                    clear_requests=self.clear_requests,
                    mutes=self.mutes,
                    unchecked=unchecked,
                )
            )
        known = {finding.id for finding in self.faults}
        findings = tuple(
            replace(finding, id=repeatable_id(finding))
            if finding.signs and finding.id not in known
            else finding
            for finding in state.diagnosis.findings
        )
        return replace(state, diagnosis=replace(state.diagnosis, findings=findings))


def repeatable_id(fault: Finding) -> str:
    """The same at the next look, so that `gpuwhy clear` finds a fault that no agent has seen."""
    first = min(fault.signs, key=lambda sign: (sign.severity != "critical", sign.key))
    return digest(f"{boot_id()} {first.key} {first.mark}")[:10]
