"""`gpuwhy report`: one job's story, two runs side by side, past jobs, or the node's sums."""

import argparse
import json
import time

from gpuwhy.daemon.cli.cluster.hub import add_hub, chosen_hub
from gpuwhy.daemon.cli.cluster.records import HubRecords
from gpuwhy.daemon.cli.options import add_agent_config, agent_address, agent_config, flag
from gpuwhy.daemon.cli.records import Records
from gpuwhy.daemon.config import values
from gpuwhy.daemon.outputs.incidents.comparison import compare
from gpuwhy.daemon.outputs.incidents.comparison_text import comparison_text
from gpuwhy.daemon.outputs.incidents.jobs_text import jobs_text
from gpuwhy.daemon.outputs.incidents.past_jobs import LISTED, JobSearch
from gpuwhy.daemon.outputs.incidents.queries import LAST, MAX_ROWS
from gpuwhy.daemon.outputs.incidents.run import run_json
from gpuwhy.daemon.outputs.incidents.sums_text import node_text
from gpuwhy.daemon.outputs.incidents.text import job_text
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import paragraph
from gpuwhy.errors import UserError

_PERIOD = "7d"
_SIMULATED = "SIMULATED: this is from `gpuwhy demo`, and no real job was measured."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="JOB",
        nargs="?",
        help=f"its id or name, Slurm's number, or your `{LAST}`, and with `~1` the run before, as "
        f"in `{LAST}~1`; without it, the whole node, or the hub's fleet",
    )
    parser.add_argument(
        "--against",
        metavar="JOB",
        help="set the job beside this one; the same name twice means the run before",
    )
    parser.add_argument(
        "--jobs",
        metavar="WORD",
        nargs="*",
        help="list past jobs, or those with each word in their name, id, user, node or outcome",
    )
    parser.add_argument("--since", help=f"the period (default {_PERIOD}, or all with --jobs)")
    parser.add_argument("--json", action="store_true", help="for scripts")
    add_hub(parser)
    add_agent_config(parser)
    parser.add_argument("--agent", metavar="HOST:PORT", help="where the agent or the demo listens")


def main(arguments: argparse.Namespace) -> int:
    listing, since = arguments.jobs is not None, 0.0
    if listing and (arguments.job or arguments.against):
        raise UserError(
            "--jobs lists jobs, so it takes no JOB or --against; put the words after it"
        )
    if arguments.since is not None or not listing:
        period = _PERIOD if arguments.since is None else arguments.since
        since = time.time() - flag("--since", values.duration(1, 36500 * 86400), period)
    agent = None if arguments.agent is None else agent_address(arguments.agent)
    hub = chosen_hub(arguments, agent_config(arguments.config), agent=agent)
    if hub is None:
        return _tell(Records(arguments.config, agent), arguments, since)
    with hub.reading():
        return _tell(HubRecords(arguments.config, hub), arguments, since)


def _tell(records: Records, arguments: argparse.Namespace, since: float) -> int:
    if arguments.against is not None:
        report, as_text = _comparison(records, arguments.job, arguments.against), comparison_text
    elif arguments.job:
        report, as_text = records.job(arguments.job), job_text
    elif arguments.jobs is not None:
        search = JobSearch(" ".join(arguments.jobs), since, MAX_ROWS if arguments.json else LISTED)
        report, as_text = records.jobs(search), jobs_text
    else:
        report, as_text = records.node(since), node_text
    if arguments.json:
        print(json.dumps(report, indent=None if len(report.get("incidents", ())) > 100 else 2))
        return 0
    for notice in filter(None, [report["simulated"] and _SIMULATED, records.missing]):
        print(paragraph(notice), end="\n\n")
    print(as_text(report))
    if hidden := report.get("hidden"):
        print(f"\n{paragraph(hidden)}")
    return 0


def _comparison(records: Records, name: str | None, against: str) -> Json:
    if not (name and against):
        raise UserError(f"give two jobs, as in `gpuwhy report {LAST} --against {LAST}~1`")
    first = _own(name, records.run(name))
    second = _own(against, records.run(against, besides=first["jobs"][0]))
    if first["simulated"] != second["simulated"]:
        raise UserError("one of the two is the demo's, and only the other is real")
    runs = (run_json(report["jobs"][0], report["incidents"]) for report in (first, second))
    return compare(*runs) | {"hostname": first["hostname"], "simulated": first["simulated"]}


def _own(name: str, report: Json) -> Json:
    if report["jobs"][0].get("hidden"):
        raise UserError(f"job {name} is not yours, so it can't be compared. {report['hidden']}")
    return report
