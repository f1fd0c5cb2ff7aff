"""What the rules about broken hardware share."""

from dataclasses import replace

from gpuwhy.diagnosis.history.gpu import GpuTrack
from gpuwhy.diagnosis.history.view import View, culprits_on
from gpuwhy.model.faults import Sign


def placed(view: View, sign: Sign, gpu: GpuTrack | None, job_id: str | None = None) -> Sign:
    """`sign` with its GPU, and the job that it hit: by default, the one that is on it now."""
    if gpu is None:
        return sign
    if job_id is None:
        job_id = next((track.job.job_id for track in view.jobs_on(gpu)), "")
    culprits = culprits_on([gpu.index], view.tracks.get(job_id))
    ranks = tuple(culprit.rank for culprit in culprits if culprit.rank is not None)
    return replace(sign, gpu=gpu.index, uuid=gpu.card.uuid, job_id=job_id, ranks=ranks)
