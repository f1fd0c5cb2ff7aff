"""What the hub has on record of jobs, and of the fleet."""

from collections.abc import Iterator

from gpuwhy.daemon.cli.cluster.doubts import JobWithoutProcess, UnknownJob, doubts, hub_doubts
from gpuwhy.daemon.cli.cluster.hub import Hub
from gpuwhy.daemon.cli.records import ROUTE, Question, Records
from gpuwhy.daemon.outputs.incidents.text import missing_history
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.errors import UserError

_HIDDEN = (
    "Of jobs this shows only what /metrics holds, as the hub does not know them to be yours. A "
    "job's owner gets a node's part in full with `gpuwhy report JOB --no-hub` there; an operator "
    "puts a password of the hub's in its URL."
)


class HubRecords(Records):
    """It asks the hub alone, and says what the hub can't see at present."""

    def __init__(self, config_file: str | None, hub: Hub) -> None:
        super().__init__(config_file, None)
        self._hub = hub

    def _reports(self, question: Question) -> Iterator[Json]:
        now = self._hub.jobs(None)  # which an agent would not answer
        unsure = hub_doubts(now) if question.job else doubts(now, of_findings=False)
        report = self._hub.get(ROUTE, question.query(self._user))
        if question.job and not unsure:
            try:
                unsure = doubts(self._hub.jobs(question.job), of_findings=False)
            except UnknownJob as error:  # it has ended, or has yet to use a GPU
                if isinstance(error, JobWithoutProcess) and not report["jobs"]:
                    raise
        if question.job and unsure and not report["jobs"]:
            raise UserError(f"{self._hub} has no record of that job, but {unsure[0]}")
        hidden = _HIDDEN if report["hidden"] and (report["jobs"] or not question.job) else None
        yield report | {"source": "hub", "doubts": unsure, "hidden": hidden}

    def _missing(self, report: Json) -> str:
        notes = [f"Incomplete: {doubt}." for doubt in report["doubts"]]
        return " ".join([*notes, missing_history(report | {"source": "agent"})]).strip()
