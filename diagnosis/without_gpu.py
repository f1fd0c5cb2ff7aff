"""What is said of a job that has never had a GPU. It may be work for the CPU, and not ours."""

from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.diagnosis.history.view import View
from gpuwhy.model.findings import Finding


def is_our_business(view: View, finding: Finding) -> bool:
    """Only a wait in its rendezvous is, which keeps it from its GPUs. A slow import is no news."""
    job = view.tracks.get(finding.job_id)
    if job is None or job.job.had_gpu:
        return True
    pauses = finding.code == "straggler" and job.analysis.root != "working"
    return job.analysis.in_rendezvous and (pauses or "hang" in FINDINGS[finding.code].traits)
