"""`gpuwhy stacks`: where each rank of a job stands now."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import suppress

from gpuwhy.daemon.cli.cluster import slurm
from gpuwhy.daemon.cli.cluster.doubts import doubts, hidden, print_notes
from gpuwhy.daemon.cli.cluster.hub import add_hub, chosen_hub
from gpuwhy.daemon.cli.cluster.page import job_line
from gpuwhy.daemon.cli.live_jobs import NO_JOB, add_job, chosen_jobs, jobs_called, jobs_of_process
from gpuwhy.daemon.cli.options import add_agent_config, agent_config
from gpuwhy.daemon.cli.stack_sample import analysed, jobs_and_records
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.stacks import stacks_json, stacks_text
from gpuwhy.daemon.outputs.terminal import paragraph
from gpuwhy.daemon.outputs.whole_jobs import Question
from gpuwhy.errors import COULD_NOT_RUN, UserError
from gpuwhy.model.jobs import Job, slurm_number
from gpuwhy.model.ranks import JobAnalysis
from gpuwhy.model.snapshot import Snapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job(parser)
    parser.add_argument("--json", action="store_true", help="for scripts")
    add_hub(parser)
    add_agent_config(parser)


def main(arguments: argparse.Namespace) -> int:
    config, wanted = agent_config(arguments.config), arguments.job
    hub = chosen_hub(arguments, config)
    if hub and (answer := hub.jobs_unless_a_process(wanted, config.host.procfs, stacks=True)):
        with hub.reading():
            own = hub.configured and _sampled_by_owner(answer, arguments)
            return _tell_of_whole(own or answer, arguments)
    snapshot, obstacle = jobs_and_records(config), ""
    try:
        if wanted and (job := _on_other_nodes(snapshot, wanted, config)):
            answer = _through_slurm(job, arguments.config)
            return _tell_of_whole(answer, arguments)
    except slurm.OutOfReach as error:
        obstacle = str(error)
    try:
        jobs = chosen_jobs(snapshot, wanted, config.host.procfs)
    except UserError as error:
        raise UserError(f"{obstacle}; on this machine, {error}" if obstacle else error) from None
    _tell_of_node(jobs, snapshot, config, arguments)
    for one in (one for one in jobs if one.size > len(one.workers) and not arguments.json):
        note = f"These are the {len(one.workers)} of job {one.job_id}'s {one.size} ranks that are"
        way = obstacle or "--hub URL, or under Slurm the job's number, shows them all"
        print(paragraph(f"{note} on this node; {way}."), file=sys.stderr)
    return 0


def _sampled_by_owner(answer: Json, arguments: argparse.Namespace) -> Json | None:
    """Through Slurm, where the hub has no stacks of the job, or does not show them whole."""
    if not arguments.job or (answer["sampled_jobs"] and not hidden(answer, "stacks")):
        return None
    with suppress(UserError):
        if job := slurm.own_job(arguments.job):
            return _through_slurm(job, arguments.config)
    return None


def _through_slurm(job: slurm.SlurmJob, config_file: str | None) -> Json:
    from gpuwhy.daemon.cli.cluster.gathered import through_slurm  # slow to load, and seldom needed

    return through_slurm(job, "stacks", Question(stacks=True), config_file)


def _on_other_nodes(snapshot: Snapshot, wanted: str, config: Config) -> slurm.SlurmJob | None:
    """The Slurm job that is meant, unless all of it is here."""
    if not (here := jobs_called(snapshot, wanted)):
        is_pid = jobs_of_process(snapshot, wanted, config.host.procfs)
        return None if is_pid else slurm.own_job(wanted)
    job = slurm.own_job(wanted) if any(slurm_number(one.job_id) for one in here) else None
    return job if job and len(job.nodes) > 1 else None


def _tell_of_node(
    jobs: Sequence[Job], snapshot: Snapshot, config: Config, arguments: argparse.Namespace
) -> None:
    pairs = [
        (job, found)
        for job, found in zip(jobs, analysed(jobs, snapshot, config), strict=True)
        if job.had_gpu or arguments.job or found.in_rendezvous
    ]
    if not pairs:
        raise UserError(NO_JOB)
    # A job that has stopped comes first, and of those one whose ranks wait.
    reports = [stacks_json(*pair) for pair in sorted(pairs, key=lambda pair: _liveliness(pair[1]))]
    _require_a_stack(reports)
    print(
        json.dumps({"jobs": reports}, indent=1)
        if arguments.json
        else "\n\n".join(map(stacks_text, reports))
    )


def _require_a_stack(reports: Sequence[Json]) -> None:
    if not any(report["stacks"] for report in reports):
        reasons = [one["reason"] for report in reports for one in report["unread"]]
        raise UserError(f"no stack could be read: {reasons[0] if reasons else 'it has ended'}")


def _liveliness(found: JobAnalysis) -> tuple[bool, bool]:
    states = {rank.state for rank in found.ranks}
    return "computing" in states, "in_collective" not in states


def _tell_of_whole(answer: Json, arguments: argparse.Namespace) -> int:
    from_hub = answer["source"] == "hub"
    reports, unsure = answer["sampled_jobs"], doubts(answer, of_findings=False)
    sampled = {report["job_id"] for report in reports}
    if not unsure and (reports or not from_hub):
        _require_a_stack(reports)
    others = [job for job in answer["jobs"] if arguments.job and job["job_id"] not in sampled]
    unsampled = [
        {"job_id": job["job_id"], "reason": _why_unsampled(job, from_hub)} for job in others
    ]
    notice = hidden(answer, "stacks") if reports else ""
    if arguments.json:
        rest = {"unsampled": unsampled, "doubts": unsure, "hidden": notice or None}
        print(json.dumps({"jobs": reports} | rest, indent=1))
    else:
        texts = list(map(stacks_text, reports))
        for job, one in zip(others, unsampled, strict=True):
            texts.append(
                f"{paragraph('Job ' + job_line(job), '', '  ')}\n{paragraph(one['reason'])}"
            )
        none = "The agents sample only a job that has stalled, and the hub knows of none."
        print("\n\n".join(texts or [paragraph(none)]))
        print_notes(unsure, notice)
    return COULD_NOT_RUN if unsure else 0


def _why_unsampled(job: Json, from_hub: bool) -> str:
    if not job["running"]:
        return "It has ended, so it has no stacks; `gpuwhy report` has those of its incidents."
    if not from_hub:
        return "No node gave a stack of it."
    number = slurm_number(job["job_id"])
    way = f"`gpuwhy stacks {number} --no-hub`" if number else "`gpuwhy stacks --no-hub` on a node"
    return (
        "The hub has no stacks of it: agents sample only a job that has stalled, and none that "
        f"answers has seen this one stall. Its owner can sample it now with {way}, and "
        "`gpuwhy profile` shows where its time goes."
    )
