"""An answer about whole jobs as one screen, however many ranks and nodes they have."""

from collections.abc import Sequence

from gpuwhy.daemon.cli import gains
from gpuwhy.daemon.cli.cluster.doubts import doubts, nodes, unused
from gpuwhy.daemon.cli.doctor import page
from gpuwhy.daemon.cli.doctor.tables import STATES, progress_text
from gpuwhy.daemon.outputs.report import Json, over_findings
from gpuwhy.daemon.outputs.terminal import heading, paragraph
from gpuwhy.diagnosis.catalogue import findings_with
from gpuwhy.text import capitalized, duration, named, on_nodes


def job_page(answer: Json, source: str, hidden: str) -> str:
    """`source` says where the answer is from, and `hidden` what its reader can't see."""
    unknown = [capitalized(doubt) for doubt in doubts(answer)]
    unknown += page.by_reason((one["subject"], one["reason"]) for one in answer["unchecked"])
    earlier = list(map(page.finding_line, with_nodes(over_findings(answer))))
    findings = with_nodes(answer["findings"])
    sections = [
        _title(answer, source),
        page.section("Jobs", _jobs(answer)),
        page.findings_section(findings, _no_findings(answer)),
        _left_out(answer["finding_count"], len(findings)),
        page.section("Cleared earlier", page.listed(earlier, 3)),
        page.section("Not checked", page.listed(unknown)),
        page.section("Hidden", page.listed([hidden] if hidden else [])),
    ]
    return "\n\n".join(filter(None, sections))


def with_nodes(findings: Sequence[Json]) -> list[Json]:
    """For printing. What is said of one machine leaves its name out."""
    return [finding | {"shown_node": finding["node"] or ""} for finding in findings]


def _title(answer: Json, source: str) -> str:
    count, oldest = answer["coverage"]["node_count"], answer["coverage"]["oldest_seconds"]
    age = f", read within the last {duration(max(oldest, 1))}" if oldest is not None else ""
    told = f"from {source}; {count} node{'s' * (count != 1)}{age}"
    return f"{heading('gpuwhy doctor ' + answer['version'])}\n{paragraph(told)}"


def _left_out(count: int, sent: int) -> str:
    told = f"These are the worst {sent} of {count} findings; the hub's page has them all."
    return paragraph(told) if count > sent else ""


def _jobs(answer: Json) -> list[str]:
    profiles, shown = gains.profiles(answer), answer["jobs"][: page.MOST_LINES]
    stops = findings_with("stops_steps")
    stopped = {finding["job_id"] for finding in answer["findings"] if finding["code"] in stops}
    lines = []
    for job in shown:
        profile = profiles.get(job["job_id"])
        gain = f"; {gains.gain(profile)}" if profile and not stands(job) else ""
        lines.append(job_line(job, job["job_id"] in stopped) + gain)
    more = answer["job_count"] - len(shown)
    return page.listed(lines) + [f"  … and {more} more"] * (more > 0)


def job_line(job: Json, stopped: bool = False) -> str:
    about = ", ".join(filter(None, [job["name"], job["user"], job["launcher"]]))
    size = f" {job['size']} ranks" if job["size"] > 1 else ""
    facts = _states(job["rank_groups"]) if job["running"] else [f"has {job['outcome']}"]
    if job["progress"]:
        facts.append(progress_text(job["progress"], stopped or not job["running"]))
    return f"{job['job_id']} ({about}){size} on {nodes(job['nodes'])}: {'; '.join(facts)}"


def _states(groups: Sequence[Json]) -> list[str]:
    """The odd ranks come first, with their nodes."""
    alike: dict[str, list[Json]] = {}
    for group in groups:
        state = "waiting" if group["waiting"] else str(STATES.get(group["state"], group["state"]))
        alike.setdefault(state, []).append(group)
    if len(alike) == 1:
        return list(alike)
    told = []
    for state, same in sorted(alike.items(), key=lambda pair: sum(g["count"] for g in pair[1])):
        ranks = [rank for group in same for rank in group["ranks"]]
        where = on_nodes(node for group in same for node in group["nodes"])
        told.append(f"{named('rank', ranks) if ranks else 'processes'}{where} {state}")
    return told


def stands(job: Json) -> bool:
    groups = job["rank_groups"]
    waits = any(g["waiting"] or (g["state"] == "spinning" and job["size"] > 1) for g in groups)
    return bool(job["running"] and (waits or job["stalled_at"] or job["waits_for"]))


def _no_findings(answer: Json) -> str:
    if doubt := doubts(answer):
        return f"Can't tell: {doubt[0]}"
    if stopped := next(filter(stands, answer["jobs"]), None):
        wait = stopped["waits_for"] or stopped["stalled_at"]
        whom = f" for {named('rank', wait['ranks'])}" if wait and wait["ranks"] else ""
        line = wait and wait["location"]
        where = f" at {line['file'].rpartition('/')[2]}:{line['line']}" if line else ""
        return f"No findings so far, but job {stopped['job_id']} has stopped{whom}{where}"
    if failed := next((job for job in answer["jobs"] if job["outcome"] == "failed"), None):
        return f"No findings now, but job {failed['job_id']} has failed; see `gpuwhy report`"
    gain = unused(answer) or gains.best_gain(answer)
    return f"No findings, but {gain}" if gain else "No findings"
