"""One node's part of a job, from its agent or by looking. srun starts this on each node."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gpuwhy.daemon.cli.cluster.transport import Kind, Part, lines
from gpuwhy.daemon.cli.doctor.ask import ask_node_report, where_to_ask
from gpuwhy.daemon.cli.doctor.watch import watch_node
from gpuwhy.daemon.cli.local_agent import Unusable
from gpuwhy.daemon.cli.stack_sample import analysed, jobs_and_records
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.node_report import node_report
from gpuwhy.errors import UserError, internal_error
from gpuwhy.model.findings import Diagnosis, JobStatus
from gpuwhy.model.fleet import NodeReport
from gpuwhy.model.jobs import is_called

_AS_SEEN = Caller(operator=True)  # it holds nothing that this user could not read


def node_part(kind: Kind, job: str, config_file: str | None) -> Part:
    config, addresses = where_to_ask(config_file, {})

    def agents_reports() -> Iterator[NodeReport]:
        for address in addresses:
            with suppress(Unusable):
                yield from filter(None, [ask_node_report(address)])

    if kind == "stacks":
        sampled = _sampled(job, config)
        # The service may read stacks where their owner may not, as under Yama.
        readable = (one for one in agents_reports() if _has_stacks(one, job))
        report = sampled if _has_stacks(sampled, job) else next(readable, sampled)
        return Part(report, config.settings)
    if told := next(agents_reports(), None):
        alarms = any(f.severity != "info" and is_called(job, f.job_id) for f in told.findings)
        if alarms or not told.warming_up:
            return Part(replace(told, warming_up=False), config.settings)
    examination = watch_node(config)
    assert examination.state
    return Part(node_report(examination.state, _AS_SEEN), examination.settings, examination.seconds)


def _sampled(job: str, config: Config) -> NodeReport:
    snapshot = jobs_and_records(config)
    jobs = [one for one in snapshot.jobs if is_called(job, one.job_id, one.name)]
    statuses = tuple(
        JobStatus(one, True, {}, report=found.reports[0])
        for one, found in zip(jobs, analysed(jobs, snapshot, config), strict=True)
    )
    return node_report(State(snapshot, Diagnosis(jobs=statuses), config.settings, ()), _AS_SEEN)


def _has_stacks(report: NodeReport, job: str) -> bool:
    own = (one.report for one in report.jobs if is_called(job, one.job.job_id, one.job.name))
    return any(rank.frames for one in own if one for rank in one.ranks)


def main(kind: Kind, job: str, config_file: str = "") -> None:
    """It always exits with 0, or the job's accounting would show a failed step."""
    try:
        # The file was named on another machine.
        part = node_part(kind, job, config_file if os.path.exists(config_file) else None)
    except Exception as error:
        part = Part(problem=str(error) if isinstance(error, UserError) else internal_error(error))
    for line in lines(os.environ["SLURMD_NODENAME"], part):
        print(line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])  # type: ignore[arg-type]
