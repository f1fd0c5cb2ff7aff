"""What is said of a job that has never had a GPU. It may be work for the CPU, and not ours."""

from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.findings import Finding

_WAITS = ("collective_hang", "straggler")  # for its rendezvous, which keeps it from its GPUs


def is_our_business(view: View, finding: Finding) -> bool:
    job = view.tracks.get(finding.job_id)
    return job is None or job.job.had_gpu or finding.code in _WAITS
