"""The one filter between the agent's state and a caller: people see their own jobs.

Of anything else they get what /metrics holds. Each list here names the fields that anyone may see,
so a new field is hidden until it is added.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import web

from gpuwhy.daemon.outputs.report import Json, hostname
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import CALLER, Caller
from gpuwhy.daemon.outputs.web.listener import from_here
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, filled_remedy
from gpuwhy.diagnosis.history.node_faults import NODE_FAULT_CODES
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.text import named

_PUBLIC = {
    # Of any route's answer.
    "answer": """
        version time simulated window_seconds warming_up driver ports hostname interval_seconds
        age_seconds seconds_ago since incident_count job_count gpu_hours lost_gpu_hours by_cause
        by_blame failing_gpus history_saved history_lost_until finding_count coverage
        by_account by_namespace failing_nodes held_gpu_hours allocated_gpu_hours fleet counts more
    """,
    "finding": """
        id code severity cause cause_code blame since until muted_until began last_seen raised
        interrupted job_id job_name user gpus gpu_uuids ranks missing_ranks suspect_ranks
        lost_gpu_hours retry node nodes account namespace reduced unexplained
        found_at_start job_ended
    """,
    "job": """
        account namespace gpus_by_node held_gpu_hours allocated_gpu_hours reduced
        nodes gpu_count heard_ranks states severity finding_id blamed_ranks
        job_id name user launcher labels size running progress idle_since_start since until
        last_seen interrupted gpus gpu_hours lost_gpu_hours utilization peak_memory_ratio
        rank_seconds rank_time period_seconds periods finish outcome incident_ids
        host_memory_bytes host_memory_free_bytes memory_seconds_left peak_host_memory_bytes
        nodes gpu_count unheard_ranks rank_groups run_name curve
    """,
    "rank": "rank node gpus state waiting mig_instances",
    # Its sentences can name files and functions, and so can the reason for having none.
    "profile": "time seconds step_seconds unit shares exchanged_bytes best_speedup cause",
    "profiled_rank": "rank node gpus late_seconds",
    "exchange": "path",
    "node": "name cluster state listed silent_seconds heard_seconds",
}
_FIELDS = {kind: frozenset(names.split()) for kind, names in _PUBLIC.items()}
# The troubles of these collectors name only devices and the agent's own settings.
_HARDWARE_COLLECTORS = ("nvml", "kernel", "ports", "host")
# So do the summaries and remedies of these findings. Their evidence can quote a log, or a job.
HARDWARE_FINDINGS = {"xid_error"} | {
    code
    for code, rule in FINDINGS.items()
    if all(CAUSES[cause].blame in ("node", "network") for cause in rule.causes)
}
FOR_OWNER = "the details are shown only to the job's owner and to operators"
_FOR_OPERATORS = "the details are shown only to operators, as with `sudo gpuwhy doctor`"
_NOT_TOLD = (
    "Agents tell the hub only what /metrics holds, as it has no credentials for them, so it has no "
    "folders, functions, stacks, PIDs or log text. `gpuwhy doctor` and `gpuwhy report` on a job's "
    "own nodes show them to its owner."
)
_WHO_SHARES = re.compile(r"(another process shares [^:]*): job .*", re.IGNORECASE)
_SHARED = "Another user's job computes on the same GPU."


def current_caller(state: State) -> Caller:
    """The demo's people do not exist, so anyone may see everything."""
    return Caller(operator=True) if state.snapshot.simulated else CALLER.get()


def json_response(state: State, answer: Json) -> web.Response:
    """Every route's JSON leaves through here."""
    text = json.dumps(visible_to(current_caller(state), state, answer), separators=(",", ":"))
    return web.Response(body=text.encode(), content_type="application/json")


def visible_to(caller: Caller, state: State, answer: Json) -> Json:
    """A route's answer as this caller may see it. `hidden` says what is left out, if anything."""
    not_told = _NOT_TOLD if _was_not_told(caller, state, answer) else None
    if caller.operator:
        return answer | {"hidden": not_told}
    jobs = [status.job for status in state.diagnosis.jobs]
    own = [job for job in jobs if caller.owns(job.user)]
    # Across a fleet, two users' jobs can have one id.
    job_ids = {j.job_id for j in own} - {j.job_id for j in jobs if not caller.owns(j.user)}
    view = _View(caller, job_ids, {worker.pid for job in own for worker in job.workers})
    shown = _public("answer", answer)
    shown |= {key: show(answer[key]) for key, show in view.parts.items() if key in answer}
    reasons = (_explanation(caller, state) if view.has_hidden else None, not_told)
    return shown | {"hidden": " ".join(filter(None, reasons)) or None}


def _was_not_told(caller: Caller, state: State, answer: Json) -> bool:
    """The hub itself lacks some of what it would show this caller."""
    if not (fleet := state.snapshot.fleet):
        return False
    now = any(node.report and not node.report.in_full for node in fleet.nodes)
    lists = (answer.get(key) for key in ("findings", "incidents", "jobs"))
    records = (one for each in lists if isinstance(each, list) for one in each)
    return any(one.get("reduced", now) and caller.owns(one["user"]) for one in records)


class _View:
    """The parts of an answer that belong to somebody, as one caller may see them."""

    def __init__(self, caller: Caller, job_ids: set[str], pids: set[int]) -> None:
        """The caller's own, of the jobs that the agent has now."""
        self._caller, self._job_ids, self._pids = caller, job_ids, pids
        self.has_hidden = caller.user is None
        self.parts: dict[str, Callable[[Any], object]] = {
            **dict.fromkeys(("findings", "recent_findings", "incidents"), self._findings),
            "jobs": self._jobs,
            "sampled_jobs": list,  # another user's are made from its `public_status`
            "comparison": lambda found: found,  # it is made only of the caller's own jobs
            "gpus": self._gpus,
            "checks": self._checks,
            "unchecked": self._unchecked,
            "collectors": self._collectors,
            "nodes": lambda nodes: [_public("node", node) for node in nodes],
            **dict.fromkeys(("by_user", "unused"), self._sums),
        }

    def _is_listed(self, user: str) -> bool:
        listed = self._caller.may_know_of(user)
        self.has_hidden |= not listed
        return listed

    def _sums(self, rows: Sequence[Json]) -> list[Json]:
        return [row for row in rows if self._is_listed(row["user"])]

    def _each(self, records: Sequence[Json], reduced: Callable[[Json], Json]) -> list[Json]:
        self.has_hidden |= not all(self._caller.owns(record["user"]) for record in records)
        return [
            record if self._caller.owns(record["user"]) else reduced(record) | {"hidden": True}
            for record in records
            if self._is_listed(record["user"])
        ]

    def _findings(self, findings: Sequence[Json]) -> list[Json]:
        if self._caller.refused_metrics:  # a broken GPU is still everybody's business
            findings = [
                _alone(one) if self._caller.owns(one["user"]) else _jobless(one) for one in findings
            ]
        return self._each(findings, _public_finding)

    def _jobs(self, jobs: Sequence[Json] | Json) -> object:
        if not isinstance(jobs, dict):
            return list(map(self._without_neighbours, self._each(jobs, _public_job)))
        everyones = not self._caller.refused_metrics  # steps and losses, by job_id
        return {name: curve for name, curve in jobs.items() if everyones or name in self._job_ids}

    def _without_neighbours(self, job: Json) -> Json:
        """A profile names whoever shares the job's GPUs, of whom this caller may know nothing."""
        profiles = {key: job[key] for key in ("profile", "latest_profile") if job.get(key)}
        neighbours = (one for profile in profiles.values() for one in profile["neighbours"])
        if not (others := [one for one in neighbours if not self._is_listed(one["user"])]):
            return job
        shown = job | {key: _unnamed(profile, others) for key, profile in profiles.items()}
        if advice := job.get("advice"):  # a report's, which may be a profile's
            words = {key: _without_names(advice[key], others) for key in ("problem", "change")}
            shown["advice"] = advice | words
        if why := job.get("why_no_advice"):
            shown["why_no_advice"] = _without_names(why, others)
        return shown

    def _gpus(self, gpus: Sequence[Json] | Json) -> object:
        def instance(one: Json) -> Json:
            pids = one["pids"] and [pid if pid in self._pids else None for pid in one["pids"]]
            return one | {"pids": pids}

        if isinstance(gpus, dict):  # past readings, by UUID
            return gpus
        return [gpu | {"instances": list(map(instance, gpu["instances"]))} for gpu in gpus]

    def _checks(self, checks: Sequence[Json]) -> list[Json]:
        return [check for check in checks if check["job_id"] in ("", *self._job_ids)]

    def _unchecked(self, entries: Sequence[Json]) -> list[Json]:
        shown = map(self._one_unchecked, entries)
        return list({(one["subject"], one["reason"]): one for one in shown}.values())

    def _one_unchecked(self, entry: Json) -> Json:
        """That something is unknown stays in view, or the caller would get a false all-clear."""
        job_id, collector = entry["job_id"], entry["collector"]
        if job_id in self._job_ids or collector in _HARDWARE_COLLECTORS:
            return entry
        if not job_id:
            return entry | {"subject": f"{collector} collector", "reason": _FOR_OPERATORS}
        if self._caller.refused_metrics:
            return entry | {"subject": "part of a job", "reason": FOR_OWNER, "job_id": ""}
        return entry | {"subject": f"part of job {job_id}", "reason": FOR_OWNER}

    def _collectors(self, collectors: Sequence[Json]) -> list[Json]:
        return [
            one
            if one["up"] or one["name"] in _HARDWARE_COLLECTORS
            else one | {"problem": _FOR_OPERATORS}
            for one in collectors
        ]


def _public(kind: str, record: Json) -> Json:
    """Every other field stays, empty, so that a program finds what it looks for."""
    return {
        key: value if key in _FIELDS[kind] else [] if isinstance(value, list) else None
        for key, value in record.items()
    }


def public_summary(code: str, ranks: Sequence[int], gpus: Sequence[int], place: object) -> str:
    where = [ranks and named("rank", ranks), gpus and named("GPU", gpus), place]
    title = FINDINGS[code].title if code in FINDINGS else code
    return ": ".join(filter(None, [title, ", ".join(map(str, filter(None, where)))]))


def _public_finding(finding: Json) -> Json:
    code, cause, location = finding["code"], finding["cause_code"], _place(finding["location"])
    if code in HARDWARE_FINDINGS:
        summary, remedy = finding["summary"], finding["remedy"]
    else:
        place = location and "{file}:{line}".format_map(location)
        summary = public_summary(code, finding["ranks"], finding["gpus"], place)
        gpus = ",".join(map(str, finding["gpus"]))
        remedy = filled_remedy(cause, gpus, "", (), "") if cause in CAUSES else ""
    evidence = [FOR_OWNER if finding["user"] else _FOR_OPERATORS]
    told = {"summary": summary, "evidence": evidence, "remedy": remedy, "location": location}
    return _public("finding", finding) | told


def _alone(finding: Json) -> Json:
    """It still says that another process shares the job's GPU, but not whose."""
    summary, *evidence = (
        _WHO_SHARES.sub(r"\1", t) for t in (finding["summary"], *finding["evidence"])
    )
    return finding | {"summary": summary, "evidence": evidence}


def _jobless(finding: Json) -> Json:
    if finding["code"] not in HARDWARE_FINDINGS:
        return finding
    names = finding.keys() & {"job_id", "job_name", "user", "account", "namespace"}
    return finding | dict.fromkeys(names, "") | {"ranks": []}


def _public_job(job: Json) -> Json:
    """As the status has it, or as a report has."""
    shown = _public("job", job)
    if "ranks" in job:
        shown["ranks"] = [_public("rank", worker) for worker in job["ranks"]]
    if profile := job.get("profile"):
        shown["profile"] = _public_profile(profile)
    for name in ("waits_for", "stalled_at"):
        if wait := job.get(name):
            shown[name] = wait | {"location": _place(wait["location"])}
    if "ending" in job:
        shown["ending"] = "It is another user's job, so its details are hidden"
        shown["advice"] = {"problem": "Hidden.", "change": "", "incident_id": None}
    return shown


def _without_names(text: str, others: Sequence[Json]) -> str:
    """Without any sentence that names one of these neighbours."""
    names = "|".join(re.escape(one[key]) for one in others for key in ("user", "job_id"))
    mention = re.compile(rf"(?<![\w.])(?:{names})(?!\.?\w)")
    sentences = (_SHARED if mention.search(one) else one for one in re.split(r"(?<=\.) ", text))
    return " ".join(dict.fromkeys(sentences))


def _unnamed(profile: Json, others: Sequence[Json]) -> Json:
    told = partial(_without_names, others=others)
    return profile | {
        **{key: told(profile[key]) for key in ("verdict", "problem", "advice")},
        "remarks": [
            one | {key: told(one[key]) for key in ("problem", "change")}
            for one in profile["remarks"]
        ],
        "limits": list(map(told, profile["limits"])),
        "neighbours": [
            one | {"job_id": "", "user": ""} if one in others else one
            for one in profile["neighbours"]
        ],
    }


def _public_profile(profile: Json) -> Json:
    return _public("profile", profile) | {
        "ranks": [_public("profiled_rank", rank) for rank in profile["ranks"]],
        "exchange": profile["exchange"] and _public("exchange", profile["exchange"]),
    }


def _place(location: Json | None) -> Json | None:
    """A file's name and a line, as in a metric's label."""
    if not location:
        return None
    return {"file": location["file"].rpartition("/")[2], "line": location["line"], "function": ""}


def _explanation(caller: Caller, state: State) -> str:
    details = "folders, functions, stacks, log text and recordings are hidden"
    if caller.user is not None:
        what = "jobs are hidden" if caller.refused_metrics else details
        return (
            f"You are {caller.user}, and see your own jobs. Other users' {what}. Root sees "
            "everything, as with `sudo gpuwhy doctor`, and so do members of operators.group."
        )
    address = from_here(state.config.listen)
    server, machine = ("hub", "machine") if state.snapshot.fleet else ("agent", "node")
    why = f"the {server} can't tell who you are"
    if caller.foreign_host:
        why = f"this address is neither the {machine}'s name nor the {server}'s external_url"
    where = "one of their nodes" if state.snapshot.fleet else "the node"
    return (
        f"Jobs' {details}, as {why}. To see your own jobs, run `gpuwhy report last` on {where}, "
        f"or `ssh -L {address.port}:{address} {hostname(state)}` and then open this page at "
        f"127.0.0.1:{address.port}."
    )


def only_jobs(snapshots: Sequence[Snapshot], job_ids: Collection[str]) -> list[Snapshot]:
    """For a recording: the machine's readings, and these jobs alone."""
    pids = {
        w.pid for s in snapshots for job in s.jobs if job.job_id in job_ids for w in job.workers
    }
    return [_only_jobs(snapshot, job_ids, pids) for snapshot in snapshots]


def _only_jobs(snapshot: Snapshot, job_ids: Collection[str], pids: Collection[int]) -> Snapshot:
    def own(by_job: Any) -> Any:
        return by_job and {name: value for name, value in by_job.items() if name in job_ids}

    gpus = tuple(
        replace(
            gpu,
            processes=gpu.processes and tuple(p for p in gpu.processes if p.pid in pids),
            instances=tuple(
                replace(one, pids=one.pids and tuple(pid if pid in pids else 0 for pid in one.pids))
                for one in gpu.instances
            ),
        )
        for gpu in snapshot.gpus
    )
    events = [one for one in snapshot.events if one.job_id in job_ids]
    for event in (one for one in snapshot.events if job_ids and not one.job_id):
        if event.library in ("kernel", "nvml") and event.pid in pids:
            events.append(event)
        elif event.code in NODE_FAULT_CODES:  # which may be why the job died
            events.append(replace(event, pid=None))
    return Snapshot(
        snapshot.time,
        snapshot.wall_time,
        driver=snapshot.driver,
        gpus=gpus,
        jobs=tuple(job for job in snapshot.jobs if job.job_id in job_ids),
        logs=own(snapshot.logs),
        events=tuple(events),
        host=snapshot.host,
        collectors=snapshot.collectors,
        ports=snapshot.ports,
        stacks=own(snapshot.stacks),
        profiles=own(snapshot.profiles),
        pressure=own(snapshot.pressure),
        losses=own(snapshot.losses),
        records=own(snapshot.records),
        memory=own(snapshot.memory),
        after_gap=snapshot.after_gap,
    )
