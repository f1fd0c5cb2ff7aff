"""Finds what is on record of jobs: with the agent, in its store, or in that of `gpuwhy watch`."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlencode

from gpuwhy.daemon.cli.local_agent import Unusable, ask_json
from gpuwhy.daemon.cli.options import agent_config, user_name
from gpuwhy.daemon.config.schema import load_config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.clock import Clock
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.layout import goes_on
from gpuwhy.daemon.outputs.incidents.past_jobs import JobSearch, list_jobs
from gpuwhy.daemon.outputs.incidents.text import missing_history
from gpuwhy.daemon.outputs.incidents.unsaved import files_notice
from gpuwhy.daemon.outputs.incidents.verdict import unattended
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.errors import UserError
from gpuwhy.hostname import own_hostname

ROUTE = "/api/v1/report"
_EARLIER = re.compile(r"(.+)~([0-9]{1,2})")


@dataclass(frozen=True)
class Question:
    """What is asked of each place that keeps records."""

    job: str = ""  # empty for the whole node
    runs: int = 1
    since: float = 0
    search: JobSearch | None = None  # for a list of jobs

    @property
    def of_jobs(self) -> bool:
        """Rather than of the node's sums."""
        return bool(self.job or self.search)

    def query(self, user: str) -> dict[str, str]:
        """For /api/v1/report."""
        if search := self.search:
            return {"search": search.text, "since": str(search.since), "last": str(search.most)}
        of_job = {"job": self.job, "user": user, "runs": str(self.runs)}
        return of_job if self.job else {"since": str(self.since)}


class Records:
    """Each method returns a report, or raises UserError with why there is none."""

    def __init__(self, config_file: str | None, agent: Address | None) -> None:
        self._config = agent_config(config_file)
        self._agent, self._agent_named = agent or self._config.listen, agent is not None
        self._watch_folder = load_config(config_file).state_dir / store.WATCH_FOLDER
        self._user = (os.geteuid() == 0 and os.environ.get("SUDO_USER")) or user_name()
        self._problems: list[str] = []  # of the latest question
        self.missing = ""  # why an answer may not be whole

    def node(self, since: float) -> Json:
        return self._whole(Question(since=since))[0]

    def jobs(self, search: JobSearch) -> Json:
        """With those of this user's `watch` that the agent does not have."""
        reports = self._whole(Question(search=search))
        if not all("more" in report for report in reports):
            raise UserError("the agent or the hub runs another version of gpuwhy; restart it")
        jobs, *others = (report["jobs"] for report in reports)
        for own in others:
            jobs = jobs + [job for job in own if not any(_is_same_run(job, one) for one in jobs)]
        jobs.sort(key=lambda job: -job["last_seen"])
        more = len(jobs) > search.most or any(report["more"] for report in reports)
        return reports[0] | {"search": search.text, "jobs": jobs[: search.most], "more": more}

    def job(self, name: str) -> Json:
        """With every step of a Slurm job."""
        return self.run(name) if _EARLIER.fullmatch(name) else self._having(Question(name))[0]

    def run(self, name: str, besides: Json | None = None) -> Json:
        """Of one run: the latest of that name, or with `~2` the second before that.

        Of a Slurm job's steps it is the one with most GPU-hours. It is never the job `besides`.
        """
        earlier = _EARLIER.fullmatch(name)
        base, back = (earlier[1], int(earlier[2])) if earlier else (name, 0)
        runs = self._distinct(self._having(Question(base, back + 2)))
        if queries.is_slurm_job(base) and not earlier:
            runs.sort(key=lambda run: -run[0]["gpu_hours"])
        for job, report in runs[back:]:
            if not (besides and _is_same_run(job, besides)):
                own = [one for one in report["incidents"] if one["id"] in job["incident_ids"]]
                return report | {"jobs": [job], "incidents": own}
        has = f"only {len(runs)} {'run is' if len(runs) == 1 else 'runs are'} on record as {base}"
        raise UserError(f"{has}, and a run can't be set against itself" if runs[back:] else has)

    def _distinct(self, reports: list[Json]) -> list[tuple[Json, Json]]:
        """Each run with its report. The agent and `watch` may both have recorded one."""
        found = [(job, report) for report in reports for job in report["jobs"]]
        runs: list[tuple[Json, Json]] = []
        for job, report in sorted(found, key=lambda run: self._order(run[0])):
            if not any(_is_same_run(job, other) for other, _ in runs):
                runs.append((job, report))
        return runs

    def _order(self, job: Json) -> tuple[bool, float]:
        return job["user"] != self._user, -job["since"]

    def _whole(self, question: Question) -> list[Json]:
        """At least one report, and only if every place could be read."""
        reports = self._ask(question)
        if self._problems or not reports:
            empty = "nothing is on record: no agent answers, and there is no saved history here"
            raise UserError("; ".join(self._problems) or empty)
        return reports

    def _having(self, question: Question) -> list[Json]:
        """The reports that have the job, the best first."""
        reports, name = self._ask(question), question.job
        if found := [report for report in reports if report["jobs"]]:
            return sorted(found, key=lambda report: self._order(report["jobs"][0]))
        hidden = next(filter(None, (report.get("hidden") for report in reports)), "")
        nothing = f"of {self._user}'s" if name == queries.LAST else name
        hint = f"no job {nothing} is on record; `gpuwhy report --jobs` lists them"
        hint = f"job {name} is not yours. {hidden}" if hidden else hint
        raise UserError("; ".join(self._problems) or hint + (self.missing and f". {self.missing}"))

    def _ask(self, question: Question) -> list[Json]:
        """The demo answers only what nothing real does, unless it is asked for its own jobs."""
        self._problems = []
        reports = list(self._reports(question))
        self.missing = next(filter(None, map(self._missing, reports)), self.missing)
        real = [report for report in reports if not report["simulated"]]
        demos = [report for report in reports if report["simulated"]]
        if demos and question.search and self._agent_named:
            return demos
        answered = any(one["jobs"] or not question.of_jobs for one in real)
        return real if answered else demos or real

    def _missing(self, report: Json) -> str:
        return missing_history(report)

    def _reports(self, question: Question) -> Iterator[Json]:
        """The agent's, from itself or else from its store; then that of this user's `watch`."""
        report = None
        try:
            report = self._from_agent(question)
        except Unusable as error:
            self._problems.append(f"the agent at {self._agent} can't be asked: {error}")
        if report and report["simulated"]:
            yield report
            report = None
        if report is None and (report := self._from_store(self._config.state_dir, question)):
            self._problems.clear()
        if report:
            yield report
        if (question.of_jobs or not report) and (
            own := self._from_store(self._watch_folder, question)
        ):
            yield own

    def _from_agent(self, question: Question) -> Json | None:
        query = urlencode(question.query(self._user), errors="replace")
        report = ask_json(self._agent, f"{ROUTE}?{query}")
        if report is None and self._agent_named:
            raise UserError(f"nothing listens at {self._agent}")
        if report and "simulated" not in report:
            raise Unusable("it runs another version of gpuwhy; restart it")
        return report and report | {"source": "agent"}

    def _from_store(self, folder: Path, question: Question) -> Json | None:
        path = folder / store.FILE
        try:
            path.open("rb").close()  # SQLite would not say why it can't
            if path.stat().st_size:  # the clock may have been set since it was last written
                with suppress(sqlite3.OperationalError), store.opened(path) as database:
                    store.redate(database, Clock.now(self._config.host.procfs))
            if job := question.job.encode(errors="replace").decode():
                report = queries.job_report(path, job, self._user, runs=question.runs)
            elif question.search:
                report = list_jobs(path, replace(question.search, attended=False))
            else:
                report = queries.node_report(path, question.since)
            report = _as_last_seen(report) | files_notice(path, queries.start_of(report))
        except FileNotFoundError:
            return None
        except OSError as error:
            hint = "; start the agent, or try sudo" if isinstance(error, PermissionError) else ""
            self._problems.append(f"{path}: {error.strerror}{hint}")
        except (store.Unusable, sqlite3.Error) as error:
            between = " " if isinstance(error, store.Unusable) else ": "
            self._problems.append(f"{path}{between}{error}")
        else:
            return report | {"hostname": own_hostname(), "source": str(path), "simulated": False}
        return None


def _as_last_seen(report: Json) -> Json:
    """With no agent to ask, what the store holds open is not known to go on."""
    for incident in report.get("incidents", ()):
        incident["interrupted"] |= goes_on(incident)
    return report | {"jobs": list(map(unattended, report["jobs"]))}


def _is_same_run(first: Json, second: Json) -> bool:
    """Two records of one run have the same processes, at the same time."""
    at_once = first["since"] <= second["last_seen"] and second["since"] <= first["last_seen"]
    if first.get("nodes"):  # the hub's, which may not know them
        return at_once and all(
            first[key] == second.get(key) for key in ("job_id", "nodes", "since")
        )
    return at_once and not set(first["pids"]).isdisjoint(second["pids"])
