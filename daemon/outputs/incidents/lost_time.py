"""What each incident costs in GPU-hours.

Without step times, the clock speed lost or the time spent waiting stands in for a slowdown's cost.
"""

import math
from collections import defaultdict

from gpuwhy.daemon.outputs.index import GpuKey, Index, gpus_of, node_name, parts_of
from gpuwhy.diagnosis.deaths import is_hardware_fault
from gpuwhy.model.findings import WHOLE_JOB, Finding


class LostTime:
    """Charges each second of a GPU to one incident at most, so that the sums can be trusted."""

    def __init__(self) -> None:
        self.charged_until: dict[GpuKey, float] = {}  # uptime
        self.seconds: dict[GpuKey, float] = defaultdict(float)  # lost, so far

    def charge(self, index: Index, finding: Finding, start: float, end: float) -> float:
        """The GPU-hours that it lost in this span of uptime. Ask for the costliest first."""
        if end <= start:
            return 0.0
        share, total = finding.lost_share, 0.0
        shares = dict.fromkeys(_affected(index, finding), share) if share > 0 else {}
        if finding.lasts and finding.severity == "critical":  # broken, and awaiting repair
            broken = {(finding.node, gpu) for gpu in finding.gpus}
            shares |= dict.fromkeys(broken - _computing(index, finding.node), 1.0)
        if _stops_jobs(finding):
            shares |= dict.fromkeys(_stalled(index, finding), 1.0)
        for gpu, share in shares.items():
            if (seconds := share * (end - max(start, self.charged_until.get(gpu, -math.inf)))) > 0:
                total += seconds
                self.charged_until[gpu] = end
                self.seconds[gpu] += seconds
        return total / 3600


def _affected(index: Index, finding: Finding) -> set[GpuKey]:
    """Ranks go in step, so what holds up all of a job on one node holds it up on every node."""
    own = {(finding.node, gpu) for gpu in finding.affected_gpus}
    status, verdict = index.job(finding.job_id, finding.user, ""), finding.variant == WHOLE_JOB
    if not (own and status and status.parts):
        return set() if verdict else own
    running = [part for part in status.parts if part.running] or status.parts
    if verdict:
        return gpus_of(running)
    here = gpus_of(part for part in running if node_name(part) == finding.node)
    return own | gpus_of(running) if here and here <= own else own


def _stops_jobs(finding: Finding) -> bool:
    down = (finding.code, finding.severity) == ("network_down", "critical")
    return down or is_hardware_fault(finding)


def _stalled(index: Index, finding: Finding) -> set[GpuKey]:
    """Ranks that wait for a broken GPU or port have no finding of their own to be charged to."""
    status = index.job(finding.job_id, finding.user, finding.node)
    running = [part for part in parts_of(status) if part.running] if status else []
    return gpus_of(part for part in running if part.report and part.report.stalled)


def _computing(index: Index, node: str) -> set[GpuKey]:
    return {
        (node, gpu)
        for status in index.jobs_on(node)
        for worker in status.job.workers
        if status.states.get(worker.pid) == "computing"
        for gpu in worker.gpus
    }
