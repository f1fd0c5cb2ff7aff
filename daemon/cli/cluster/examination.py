"""The doctor's answer for whole jobs, which says nothing of the machine that it is asked on."""

import json

from gpuwhy.daemon.cli.cluster import slurm
from gpuwhy.daemon.cli.cluster.doubts import doubts, hidden
from gpuwhy.daemon.cli.cluster.page import job_page
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.whole_jobs import Question
from gpuwhy.errors import COULD_NOT_RUN, UserError
from gpuwhy.hostname import own_hostname
from gpuwhy.text import printable


def gathered(job: str, config_file: str | None, ranks: bool) -> Json:
    """With no hub: through Slurm, or else as much of the job as runs on this machine."""
    # These take long to load, and a plain `doctor` does without them.
    from gpuwhy.daemon.cli.cluster.gathered import joined, through_slurm
    from gpuwhy.daemon.cli.cluster.part import node_part

    question, obstacle = Question(job, ranks), ""
    if not job:
        raise UserError("JOB is empty")
    try:
        if found := slurm.own_job(job):
            return through_slurm(found, "doctor", question, config_file)
    except slurm.OutOfReach as error:
        obstacle = str(error)
    answer = joined({own_hostname(): node_part("doctor", job, config_file)}, question)
    if not answer["jobs"]:
        name = printable(job, 80)
        raise UserError(
            f"{obstacle}; and no job '{name}' is on this machine"
            if obstacle
            else f"no job '{name}' runs on this machine, or under Slurm; give --hub URL for one "
            "that runs elsewhere, or see `gpuwhy report` for one that has ended"
        )
    if obstacle and any(one["unheard_ranks"] for one in answer["jobs"]):
        answer["unchecked"].append({"subject": "its other nodes", "reason": obstacle})
    return answer | {"source": "node"}


def tell_of_jobs(answer: Json, source: str, as_json: bool) -> int:
    """Returns the exit status, which is 0 only if all of the job was seen."""
    unsure, notice = doubts(answer), hidden(answer, "doctor")
    if as_json:
        print(json.dumps(answer | {"doubts": unsure, "hidden": notice or None}, indent=1))
    else:
        print(job_page(answer, source, notice))
    if any(finding["severity"] != "info" for finding in answer["findings"]):
        return 1
    if unsure and as_json:
        raise UserError(f"can't tell: {unsure[0]}")
    return COULD_NOT_RUN if unsure else 0
