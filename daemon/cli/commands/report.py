"""`gpuwhy report`: one job's story, or what the node's incidents cost."""

import argparse
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from gpuwhy.daemon.cli.doctor.ask import Unusable, ask_json
from gpuwhy.daemon.cli.options import add_agent_config, agent_config, flag, user_name
from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import Config, load_config
from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.text import job_text, missing_history, node_text
from gpuwhy.daemon.outputs.incidents.unsaved import files_notice
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import paragraph
from gpuwhy.errors import UserError
from gpuwhy.hostname import own_hostname


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="JOB",
        nargs="?",
        help=f"gpuwhy's id, Slurm's, or your `{queries.LAST}`; without it, the whole node",
    )
    parser.add_argument("--since", default="7d", help="the node's period (default %(default)s)")
    parser.add_argument("--json", action="store_true", help="for scripts")
    add_agent_config(parser)


def main(arguments: argparse.Namespace) -> int:
    since = time.time() - flag("--since", values.duration(1, 36500 * 86400), arguments.since)
    problems: list[str] = []
    reports = list(_reports(arguments, since, problems))
    user, missing = _asker(), next(filter(None, map(missing_history, reports)), "")
    hidden = next(filter(None, (report.get("hidden") for report in reports)), "")
    if arguments.job:
        reports = [report for report in reports if report["jobs"]]
        reports.sort(key=lambda r: (r["jobs"][0]["user"] != user, -r["jobs"][0]["since"]))
    if not reports or (problems and not arguments.job):
        nothing = f"of {user}'s" if arguments.job == queries.LAST else arguments.job
        hint = f"no job {nothing} is on record; `gpuwhy report` lists the latest"
        hint = f"job {arguments.job} is not yours. {hidden}" if hidden else hint
        hint += missing and f". {missing}"
        empty = "nothing is on record: no agent answers, and there is no saved history here"
        raise UserError("; ".join(problems) or (hint if arguments.job else empty))
    if arguments.json:
        print(json.dumps(reports[0], indent=None if len(reports[0]["incidents"]) > 100 else 2))
    else:
        if missing:
            print(paragraph(missing, "", ""), end="\n\n")
        print((job_text if arguments.job else node_text)(reports[0]))
        if hidden := reports[0].get("hidden"):
            print(f"\n{paragraph(hidden)}")
    return 0


def _asker() -> str:
    """Whose job `last` is."""
    return (os.geteuid() == 0 and os.environ.get("SUDO_USER")) or user_name()


def _reports(arguments: argparse.Namespace, since: float, problems: list[str]) -> Iterator[Json]:
    """The agent's, from itself or else from its store; then that of this user's `gpuwhy watch`."""
    config = agent_config(arguments.config)
    report, clock = None, Clock.now(config.host.procfs)
    try:
        report = _from_agent(config, arguments.job, since)
    except Unusable as error:
        problems.append(f"the agent at {config.listen} can't be asked: {error}")
    if report is None and (
        report := _from_store(config.state_dir, clock, arguments.job, since, problems)
    ):
        problems.clear()
    if report:
        yield report
    if arguments.job or not report:
        folder = load_config(arguments.config).state_dir / store.WATCH_FOLDER
        if watched := _from_store(folder, clock, arguments.job, since, problems):
            yield watched


def _from_agent(config: Config, job: str | None, since: float) -> Json | None:
    query = {"job": job, "user": _asker()} if job else {"since": str(since)}
    report = ask_json(config.listen, f"/api/v1/report?{urlencode(query, errors='replace')}")
    return report and report | {"source": "agent"}


def _from_store(
    folder: Path, clock: Clock, job: str | None, since: float, problems: list[str]
) -> Json | None:
    path = folder / store.FILE
    try:
        path.open("rb").close()  # SQLite would not say why it can't
        if path.stat().st_size:  # the clock may have been set since it was last written
            with suppress(sqlite3.OperationalError), store.opened(path) as database:
                store.redate(database, clock)
        job = job and job.encode(errors="replace").decode()
        report = (
            queries.job_report(path, job, _asker()) if job else queries.node_report(path, since)
        )
        report |= files_notice(path, queries.start_of(report))
    except FileNotFoundError:
        return None
    except OSError as error:
        hint = "; start the agent, or try sudo" if isinstance(error, PermissionError) else ""
        problems.append(f"{path}: {error.strerror}{hint}")
    except (store.Unusable, sqlite3.Error) as error:
        problems.append(f"{path}{' ' if isinstance(error, store.Unusable) else ': '}{error}")
    else:
        return report | {"hostname": own_hostname(), "source": str(path)}
    return None
