"""Which jobs' profiles `doctor` and `top` tell of, and the words that both use."""

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.diagnosis.catalogue import findings_with
from gpuwhy.text import duration

_FRESH_SECONDS = 120
_NO_GAIN = {"already_fast": "already fast", "not_stepping": "not training when profiled"}
_LEAST_TIMES = 1.1  # up to here the gain lies within the GPU's own work, which has no figure


def rank_states(job: Json) -> list[Json]:
    """Of each rank; or, in an answer about whole jobs, of each group of like ones."""
    return list(job.get("rank_groups") or job["ranks"])


def is_stepping(status: Json, job: Json) -> bool:
    """It runs, and has no graver trouble, from which advice on its pace would distract."""
    stands = job["waits_for"] or job["stalled_at"] or any(w["waiting"] for w in rank_states(job))
    grave = (
        finding["severity"] == "critical" or finding["code"] in findings_with("stops_steps")
        for finding in status["findings"]
        if finding["job_id"] == job["job_id"]
    )
    return bool(job["running"]) and not stands and not any(grave)


def profiles(status: Json) -> dict[str, Json]:
    """Of the jobs that are stepping, by job, the most to gain first."""
    jobs = [job for job in status["jobs"] if job["profile"] and is_stepping(status, job)]
    jobs.sort(
        key=lambda job: (not can_gain(job["profile"]), -(job["profile"]["best_speedup"] or 1))
    )
    return {job["job_id"]: job["profile"] for job in jobs}


def unprofiled(status: Json) -> list[tuple[str, str]]:
    """The jobs that are stepping and have no profile, each with the reason."""
    jobs = (job for job in status["jobs"] if job["unprofiled"] and not job["profile"])
    return [(job["job_id"], job["unprofiled"]) for job in jobs if is_stepping(status, job)]


def can_gain(profile: Json) -> bool:
    return profile["cause"] not in _NO_GAIN


def gain(profile: Json) -> str:
    """`could be up to 2.1 times faster`, or why not."""
    if not can_gain(profile):
        return _NO_GAIN[profile["cause"]]
    times = round(profile["best_speedup"] or 1, 1)
    return f"could be up to {times:.1f} times faster" if times > _LEAST_TIMES else "could be faster"


def best_gain(status: Json) -> str:
    """For beside an all-clear: `job 7 could be up to 2.1 times faster`. Empty if none could."""
    slow = [(job_id, one) for job_id, one in profiles(status).items() if can_gain(one)]
    if not slow:
        return ""
    (job_id, profile), *others = slow
    return f"job {job_id} {gain(profile)}" + f", and {len(others)} more could gain" * bool(others)


def age(status: Json, profile: Json) -> str:
    """`3.0 h ago`; empty for one just taken."""
    seconds = status["time"] - profile["time"]
    return f"{duration(seconds)} ago" if seconds >= _FRESH_SECONDS else ""
