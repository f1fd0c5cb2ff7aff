"""An examination as one screen. It leaves out the host's name and jobs' users, for a forum."""

import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence

from gpuwhy.colour import wants_colour
from gpuwhy.daemon.cli import gains
from gpuwhy.daemon.cli.doctor.examination import Examination
from gpuwhy.daemon.cli.doctor.tables import (
    gpu_table,
    job_lines,
    largest_first,
    mig_lines,
    port_lines,
    topology_lines,
)
from gpuwhy.daemon.outputs.report import Json, over_findings
from gpuwhy.daemon.outputs.terminal import format_finding_json, heading, paragraph
from gpuwhy.model.findings import SEVERITIES
from gpuwhy.text import duration, on_nodes

MOST_FINDINGS = 5  # in full; the rest get a line each
MOST_LINES = 8  # in a list
MOST_PROFILES = 2  # in full, or one beside a finding; the rest get a few words each
_CHECK_BEHIND = {
    "iommu_translation": "IOMMU",
    "acs_redirect": "ACS",
    "p2p_suspect": "P2P",
    "network_down": "Network ports",
    "pcie_degraded": "PCIe width",
    "gpu_missing": "GPU count",
    "gpu_lost": "GPU count",
    "gpu_needs_reset": "Recovery",
}


def page(examination: Examination) -> str:
    report, snapshot = examination.report, examination.snapshots[-1]
    checks = report["checks"]
    unknown = [(c["name"], c["detail"]) for c in checks if c["status"] == "unknown"]
    unknown += [(entry["subject"], entry["reason"]) for entry in report["unchecked"]]
    unknown += [
        (f"more of job {job['job_id']}", job["source_remedy"])
        for job in report["jobs"]
        if job["running"] and job["source_remedy"]
    ]
    unknown += [(f"job {job_id}'s profile", why) for job_id, why in gains.unprofiled(report)]
    told = {_CHECK_BEHIND.get(finding["code"]) for finding in report["findings"]}
    untold = [check for check in checks if check["name"] not in told]
    problems = [f"{c['name']}: {c['detail']}" for c in untold if c["status"] == "problem"]
    fine = _fine(checks)
    earlier = [finding_line(finding) for finding in over_findings(report)]
    looked_for_jobs = bool(snapshot.gpus) and examination.source != "node"
    hidden = report.get("hidden")
    none = "none of yours" if hidden else "none"
    sections = [
        _title(examination),
        "\n".join(gpu_table(snapshot)),
        section("MIG", listed(mig_lines(snapshot), 2 * MOST_LINES)),
        section("Topology", listed(topology_lines(snapshot))),
        section("Network", listed(port_lines(snapshot.ports))),
        section("Jobs", _jobs(examination) or listed([none] * looked_for_jobs)),
        findings_section(report["findings"], _no_findings(examination)),
        section("Cleared earlier", listed(earlier, 3)),
        section("Worth a look", listed(problems)),
        section("Fine", [paragraph("; ".join(fine[: 2 * MOST_LINES]), "  ", "  ")] * bool(fine)),
        section("Not checked", listed(by_reason(unknown))),
        section("Hidden", listed([hidden] if hidden else [])),
        _sudo_advice(examination, unknown),
    ]
    return "\n\n".join(filter(None, sections))


def _title(examination: Examination) -> str:
    snapshot, span = examination.snapshots[-1], duration(examination.seconds)
    how = f"watched for {span}"
    if examination.source == "agent":
        how = f"from the running agent, with {span} of history"
    elif examination.source == "node":
        how = "the machine only, not its jobs"
    driver, host = snapshot.driver, snapshot.host
    facts = {
        "driver {}": driver.version,
        "CUDA {}": driver.cuda_version,
        "Linux {}": host and host.kernel,
        "{} CPU": host and {"amd": "AMD", "intel": "Intel"}.get(host.cpu_vendor or ""),
    }
    line = ", ".join(form.format(value) for form, value in facts.items() if value)
    return f"{heading('gpuwhy doctor ' + examination.report['version'])}: {how}\n{paragraph(line)}"


def _jobs(examination: Examination) -> list[str]:
    """Each job's line, with its profile under it or, for want of room, at its end."""
    report = examination.report
    profiles = gains.profiles(report)
    running = largest_first(report["jobs"])
    first = [job["job_id"] for job in running[:MOST_LINES]]
    readable = [name for name, profile in profiles.items() if name in first and profile["verdict"]]
    in_full = readable[: 1 if examination.found_something else MOST_PROFILES]
    lines = [
        f"{line}; {gains.gain(profiles[name])}" if name in profiles.keys() - in_full else line
        for job, line in zip(running, job_lines(running, report["findings"]), strict=True)
        for name in [job["job_id"]]
    ]
    shown = listed(lines)
    for name in in_full:
        shown[first.index(name)] += "\n" + _profile(name, profiles[name], report)
    return shown


def _profile(job_id: str, profile: Json, report: Json) -> str:
    age = gains.age(report, profile)
    texts = [f"Profiled {age}: " * bool(age) + profile["verdict"]]
    told = any(profile["advice"] in finding["remedy"] for finding in report["findings"])
    if gains.can_gain(profile) and not told:
        texts.append(f"Try: {profile['advice']}")
    texts[-1] += f" More: `gpuwhy profile {shlex.quote(job_id)}`"
    return "\n".join(paragraph(text, "    ", "      ") for text in texts)


def _fine(checks: Sequence[Json]) -> list[str]:
    """A job is named only where there are several."""
    jobs = {check["job_id"] for check in checks} - {""}
    needless = f" of {min(jobs)}" if len(jobs) == 1 else ""
    fine = (check for check in checks if check["status"] == "fine")
    return [f"{check['name'].removesuffix(needless)}: {check['detail']}" for check in fine]


def _no_findings(examination: Examination) -> str:
    jobs = examination.report["jobs"]
    if any(job["stalled_at"] or any(rank["waiting"] for rank in job["ranks"]) for job in jobs):
        return "No findings so far, but a job has stopped"
    if not examination.gpus_were_read:
        return "No GPU could be read"
    gain = gains.best_gain(examination.report)
    return f"No findings, but {gain}" if gain else "No findings"


def findings_section(findings: Sequence[Json], none: str) -> str:
    if not findings:
        return "\n".join(map(heading, paragraph(none).splitlines()))
    severities = [SEVERITIES.index(finding["severity"]) for finding in findings]
    counts = (f"{severities.count(n)} {SEVERITIES[n]}" for n in sorted(set(severities)))
    colour = wants_colour(sys.stdout)
    parts = list(_without_repeats(findings[:MOST_FINDINGS], colour))
    rest = [f"{f['severity']} {finding_line(f)}" for f in findings[MOST_FINDINGS:]]
    parts.append(section("Further findings", listed(rest)))
    return f"{heading('Findings: ' + ', '.join(counts))}\n" + "\n\n".join(filter(None, parts))


def finding_line(finding: Json) -> str:
    return f"{finding['code']}{on_nodes([finding.get('shown_node', '')])}: {finding['summary']}"


def _without_repeats(findings: Sequence[Json], colour: bool) -> Iterator[str]:
    first: dict[tuple[str, str], Json] = {}
    for finding in findings:
        same = first.setdefault((finding["cause"], finding["remedy"]), finding)
        name = same["code"] + (f" of job {same['job_id']}" if same["job_id"] else "")
        above = {"cause": "", "remedy": f"As for {name}, above, which has the same cause."}
        yield format_finding_json(finding if same is finding else finding | above, colour)


def by_reason(unknown: Iterable[tuple[str, str]]) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for subject, reason in unknown:
        subjects.setdefault(reason, []).append(subject)
    return [
        f"{', '.join(names[:4])}{', …' * (len(names) > 4)}: {reason}"
        for reason, names in subjects.items()
    ]


def _sudo_advice(examination: Examination, unknown: Iterable[tuple[str, str]]) -> str:
    """Collectors name the capability that the agent would need; here, sudo is simpler."""
    denied = any("CAP_" in reason or "not permitted" in reason for _, reason in unknown)
    helps = denied and examination.source != "agent" and os.geteuid() != 0
    return "Run this with sudo to check what needs a permission." if helps else ""


def listed(lines: Sequence[str], most: int = MOST_LINES) -> list[str]:
    more = [f"… and {len(lines) - most} more; --json lists them"] * (len(lines) > most)
    return [paragraph(line, "  ", "    ") for line in [*lines[:most], *more]]


def section(title: str, lines: Sequence[str]) -> str:
    return "\n".join([heading(title), *lines]) if lines else ""
