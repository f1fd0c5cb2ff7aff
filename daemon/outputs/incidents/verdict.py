"""What a job's record and incidents come to: how it ended, and the one thing to change."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from signal import SIGKILL, SIGTERM

from gpuwhy.daemon.outputs.incidents.curve import curve_json
from gpuwhy.daemon.outputs.incidents.job import joined, migrated
from gpuwhy.daemon.outputs.incidents.profiles import chosen
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.diagnosis.catalogue import causes_with, findings_with
from gpuwhy.diagnosis.outcome.decide import of_command
from gpuwhy.diagnosis.rules.messages import ANY_TRIAL, how_it_ended
from gpuwhy.model.findings import SEVERITIES
from gpuwhy.model.jobs import Exit
from gpuwhy.model.stacks import Frame
from gpuwhy.text import named

OUTCOMES = frozenset(("running", "finished", "failed", "cancelled", "ended", "unknown"))
_HANGS = findings_with("hang")
_ALREADY_FAST = "already_fast"
_ASK_ITS_NODE = "`gpuwhy report` on its node says what to change."
_JUST_BEFORE_SECONDS = 60
_WORTH_SAYING = 0.3  # of the ranks' time, spent idle
_SHORTEST_JUDGED_SECONDS = 120  # a shorter job is mostly its start
_FINISHED = {
    "exit_status": "It finished, with exit code 0",
    "last_step": "It finished: it printed its last step",
    "own_word": "It finished: its output says so",
}


def with_verdict(job: Json, incidents: Sequence[Json]) -> Json:
    """`incidents` are the job's, newest first."""
    job = dict(migrated(job))
    profile, latest = chosen(job.pop("profiles"))
    curve = curve_json(job.pop("curve_state"))
    if not (profile or job["unprofiled"]):
        unknown = "its agents have sent the hub none"
        job["unprofiled"] = unknown if job["nodes"] else "it was too short to be profiled"
    last = _last_trouble(job, incidents)
    outcome, ending = _outcome(job, last)
    total = sum(job["rank_seconds"].values())
    shares = {name: seconds / total for name, seconds in job["rank_seconds"].items()}
    whole = reduce(joined, job["periods"]) if job["periods"] else {}
    if outcome == "failed" and last:
        advice: Json | None = _advice_on(last)
    else:
        judged = whole.get("seconds", 0) >= _SHORTEST_JUDGED_SECONDS
        profiles = [one for one in (latest, profile) if one]
        advice = _costliest(incidents, profiles) or _idleness(shares if judged else {})
    return job | {
        "outcome": outcome,
        "ending": ending,
        "curve": curve,
        "utilization": whole.get("utilization"),
        "rank_time": shares,
        "lost_gpu_hours": sum(incident["lost_gpu_hours"] for incident in incidents),
        "incident_ids": [incident["id"] for incident in incidents],
        "profile": profile,
        "latest_profile": latest,
        "advice": advice,
        "why_no_advice": None if advice else _why_no_advice(job, profile),
    }


def outcome_of(job: Json, incidents: Sequence[Json]) -> tuple[str, str]:
    """One of `OUTCOMES` and a sentence, as in its verdict."""
    return _outcome(job, _last_trouble(job, incidents))


def unattended(job: Json) -> Json:
    """A job with its outcome, from a store whose agent does not answer. It may have ended since."""
    if job["until"] is not None:
        return job
    ending = "It was running when last seen, and no agent answers now"
    return job | {"outcome": "unknown", "ending": ending, "interrupted": True}


def _last_trouble(job: Json, incidents: Sequence[Json]) -> Json | None:
    """The incident that the job did not outlive."""
    if job["until"] is None:
        return None
    near = min(_JUST_BEFORE_SECONDS, (job["until"] - job["since"]) / 2)
    fatal = [
        incident
        for incident in incidents
        if incident["code"] in (*findings_with("can_end_job"), *_HANGS)
        and incident["last_seen"] >= job["until"] - near
        and ANY_TRIAL not in incident["summary"].lower()  # it is only listed under this one
        and (incident["code"] in ("job_failed", "job_error") or incident["severity"] == "critical"
             or incident["code"] in _HANGS)
    ]  # fmt: skip
    if job["interrupted"]:  # it ran on for nobody knows how long, so what was over was survived
        fatal = [one for one in fatal if one["interrupted"] or one["code"] not in _HANGS]
    if any(one["code"] in _HANGS for one in fatal):
        fatal = [one for one in fatal if one["cause_code"] not in causes_with("from_outside")]
    # Someone who ends a hung job has not caused its end, and nor has a rank that lost its peer.
    return min(
        fatal,
        key=lambda one: (one["cause_code"] in causes_with("echo"), one["severity"] == "info"),
        default=None,
    )


def _outcome(job: Json, last: Json | None) -> tuple[str, str]:
    """The diagnosis's word for it, and a sentence.

    Only history knows that a job did not outlive a hang, or ended while the agent was down.
    """
    if job["until"] is None:
        return "running", "It was running when last seen"
    result, finish = _decided(job)
    died = last and last["code"] == "job_failed" and job.get("exit_status") != 0
    if finish and not died:
        return "finished", _FINISHED[finish]
    if last:
        return "cancelled" if last["severity"] == "info" else "failed", last["summary"]
    if result == "cancelled":
        return result, "It was interrupted"
    result = "failed" if result == "failed" else "ended"
    if status := job.get("exit_status") or next(filter(None, _statuses(job)), None):
        ranks = [e["rank"] for e in job["exits"] if e["status"] == status and e["rank"] is not None]
        return result, f"{named('Rank', ranks) if ranks else 'It'} {how_it_ended(status)}"
    if result == "failed":
        return result, "Its log ends in an error"
    if job["interrupted"]:
        if job["nodes"]:
            return "unknown", "Its agents no longer answered, or the hub was not running"
        return "unknown", "It ended while gpuwhy was not running, as in a reboot"
    return "ended", "It ended with no error seen, but nothing shows that it finished"


def _statuses(job: Json) -> list[int | None]:
    return [one["status"] for one in job["exits"]]


def _decided(job: Json) -> tuple[str, str | None]:
    """The result, and what shows a finish. Records of earlier versions have only their statuses."""
    if "outcome" in job:
        return job["outcome"], job.get("finish")
    statuses, whole = _statuses(job), job.get("exit_status")
    all_well = whole == 0 or (set(statuses) == {0} and len(statuses) >= len(job["pids"]))
    if not whole and (finish := job.get("finish", "exit_status" if all_well else None)):
        return "finished", finish
    status = whole or next(filter(None, statuses), None)
    # The diagnosis found no death in it, as when a server or a pool's worker is stopped.
    if not status or (not whole and "finish" in job and -status in (SIGTERM, SIGKILL)):
        return "ended", None
    return of_command(Exit(0, None, 0, status)).result, None


def _costliest(incidents: Sequence[Json], profiles: Sequence[Json]) -> Json | None:
    """Advice on the cause that lost most GPU-hours, be it of incidents or of standing waste.

    Where no incident lost any, the gravest stands for them.
    """
    real = [incident for incident in incidents if incident["severity"] != "info"]
    lost: Counter[str] = Counter()
    for incident in real:
        lost[incident["cause_code"]] += incident["lost_gpu_hours"]
    worst = min(
        real, key=lambda i: (-lost[i["cause_code"]], SEVERITIES.index(i["severity"])), default=None
    )
    wasteful = (one for one in profiles if one["cause"] != _ALREADY_FAST)
    waste = max(wasteful, key=lambda one: one["wasted_gpu_hours"], default=None)
    if waste and not (worst and lost[worst["cause_code"]] >= waste["wasted_gpu_hours"]):
        return _advice(waste["problem"] or _gain(waste), waste["advice"] or _ASK_ITS_NODE)
    return worst and _advice_on(worst)


def _gain(profile: Json) -> str:
    """All that a hub with no credentials knows of a profile's advice."""
    if profile["cause"] == _ALREADY_FAST:
        return "It is already fast."
    return (
        f"It could be up to {profile['best_speedup'] or 1:.1f} times faster ({profile['cause']})."
    )


def _idleness(shares: dict[str, float]) -> Json | None:
    """Time outside its steps, which no breakdown of a step shows."""
    if shares.get("idle", 0) < _WORTH_SAYING:
        return None
    return _advice(
        f"It held its GPUs without using them {shares['idle']:.0%} of the time.",
        "Do what needs no GPU, such as downloads, in a job of its own.",
    )


def _advice_on(incident: Json) -> Json:
    """With its line of code, of which a remedy speaks as "that line"."""
    problem = incident["summary"]
    if incident["location"] and (frame := Frame(**incident["location"])).place not in problem:
        problem += f". The line is {frame}"
    return _advice(problem, incident["remedy"], incident["id"])


def _advice(problem: str, change: str, incident_id: str | None = None) -> Json:
    return {"problem": problem, "change": change, "incident_id": incident_id}


def _why_no_advice(job: Json, profile: Json | None) -> str:
    if profile:
        return f"{profile['problem'] or _gain(profile)} {profile['advice']}".strip()
    if not job["gpu_count"]:
        return "Not known, as it was not seen on a GPU."
    why = job["unprofiled"]
    if job["until"] is None:
        return f"Not known yet, as {why}. `gpuwhy profile {job['job_id']}` looks at it now."
    return f"Not known, as it has no profile: {why}."
