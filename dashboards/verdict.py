"""What leads each dashboard: its worst finding in full, and a table of them all."""

import re
from collections.abc import Sequence

from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.findings import ANSWERING, COLORS, FINDING, LEVELS
from gpuwhy.dashboards.panels import Panel, Size, ValueLabel, by_number
from gpuwhy.dashboards.promql import copied, labelled, with_node
from gpuwhy.dashboards.tables import (
    CLUSTER,
    GPU,
    JOB,
    NAMED_NODE,
    RANK,
    Column,
    Link,
    card,
    table,
    with_order,
)
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, causes_with, filled_remedy

_SECOND_HAND = "|".join(causes_with("second_hand"))
FIRST_HAND = f'cause!~"{_SECOND_HAND}"'
NOTHING_WRONG = ValueLabel("Nothing wrong is reported", "green")
ROWS_A_SEVERITY = 50

_WHOSE = {
    "job": "The job's",
    "node": "The node's",
    "network": "The network's",
    "storage": "The storage's",
    "scheduler": "The scheduler's",
    "unknown": "Not known",
}
# With `:raw`, an address is not escaped.
_LINKS = (
    Link("Open its evidence and stacks", "${__data.fields.Link:raw}", new_tab=True),
    Link("Open the runbook", "${__data.fields.Runbook:raw}", new_tab=True),
)
_ORDER = ("Severity", "Second hand", "For", "Instance", "Job", "Finding")
_NONE = "Nothing to show"
_NEEDS_FILLING_IN = re.compile(
    r"`(?:sudo )?(nvidia-smi|kill|gdb) [^`]*\b(?:GPU|PID|WATTS)\b[^`]*`"
    r"(?: and `-\w+`)?"
)


def next_step(cause: str) -> str:
    """A cell's text depends on the cause alone, so it shows no command that takes a number."""
    text, replaced = _NEEDS_FILLING_IN.subn(
        r"the \1 command on the status page", CAUSES[cause].remedy
    )
    return text if replaced else filled_remedy(cause, gpus="", job="", pids=(), watts="")


def _rows(since: str) -> str:
    """The newest findings among those series, with their ages and a label for each column."""
    rows = f"time() - ({since})"
    each = f"min by (instance, code, job_id, severity, second) ({_second_hand(rows)})"
    newest = f"bottomk by (severity, second) ({ROWS_A_SEVERITY}, {each})"
    rows = _second_hand(with_node(rows))
    rows = f"{rows}\nand on (instance, code, job_id, severity) {newest}"
    # That node may only be feeling another's trouble, unless it has named a GPU of its own.
    rows = copied(rows, "witness", "second", "node", "gpu", between=";")
    rows = f'label_replace({rows}, "node", "seen from $1", "witness", "1;(.+);")'
    rows = copied(rows, "verdict", "severity", "code", between=" ")
    for level, severity in enumerate(COLORS):  # as numbers, they sort worst first
        rows = f'label_replace({rows}, "severity", "{level}", "severity", "{severity}")'
    rows = copied(rows, "link", "page", "id", between="/#")
    rows = copied(rows, "runbook", "page", "code", between="/runbooks/")
    rows = copied(copied(rows, "blame", "cause"), "remedy", "cause")
    return with_order(rows, RANK, GPU)


def _second_hand(rows: str) -> str:
    """Every row gets the label, as Grafana sorts an empty cell last."""
    rows = labelled(rows, "second", "0")
    return f'label_replace({rows}, "second", "1", "cause", "{_SECOND_HAND}")'


def _columns(rows: str, *titles: str) -> list[Column]:
    """Those that are not named stay hidden, so that every panel has the same rows in one order."""
    blames = {
        ValueLabel(words): [code for code, cause in CAUSES.items() if cause.blame == blame]
        for blame, words in _WHOSE.items()
    }
    node, instance = NAMED_NODE
    every = (
        Column("Severity", "severity", width=95, looks=by_number(LEVELS)),
        FINDING._replace(links=_LINKS, width=340),
        CLUSTER,
        JOB,
        node._replace(blank="no one node"),
        RANK._replace(listed=True, width=None),
        GPU._replace(listed=True, width=None),
        Column("Line", "location"),
        Column("Whose problem", "blame", groups=blames, width=125),
        Column("For", expr=rows, unit=units.Seconds, width=85, decimals=0),
        Column(
            "Likely cause", "cause", looks={k: ValueLabel(c.explanation) for k, c in CAUSES.items()}
        ),
        Column("Next step", "remedy", looks={code: ValueLabel(next_step(code)) for code in CAUSES}),
        instance,
        Column("Second hand", "second"),
        Column("Link", "link"),
        Column("Runbook", "runbook"),
    )
    return [
        one if one.title in titles else one._replace(hidden=True, looks=None, groups=None, links=())
        for one in every
    ]


def verdict(since: str, quiet: str, looks: Sequence[ValueLabel], *places: str) -> list[Panel]:
    """Of the findings in `since`. With none, it shows the one of `looks` that `quiet` numbers."""
    rows = _rows(since)
    otherwise = f'count_values("verdict", {quiet}) and on () {ANSWERING}'
    verdicts = by_number(looks) | {
        f"{severity} {code}": ValueLabel(f"{severity.capitalize()}: {kind.title}", color)
        for code, kind in FINDINGS.items()
        for severity, color in COLORS.items()
        if severity in (*kind.severities, "info", "muted")
    }
    where = (*places, "Node", "Rank", "Line", "Whose problem", "For")
    return [
        card(
            "Verdict",
            "The worst finding at the end of the time range; of several, a cause before what "
            "follows from it, and then the newest. Click it for its evidence or its runbook.",
            Column("Verdict", "verdict", looks=verdicts, links=_LINKS),
            *_columns(f"{rows}\nor on () {otherwise}"),
            order=_ORDER,
            absent="Unknown: no agent reports it, or the rules are not loaded",
            size=(7, 4),
            pixels=24,
        ),
        card(
            "Where",
            "The node, rank and line of the job's own code that the verdict names, and who should "
            "act. A node that it is seen from may only be waiting for another.",
            *(c._replace(blank=c.blank or "none") for c in _columns(rows, *where)),
            order=_ORDER,
            absent=_NONE,
            size=(17, 4),
            pixels=18,
        ),
        card(
            "What to do",
            "For the verdict above. Its page has the evidence, and commands to paste.",
            *_columns(rows, "Likely cause", "Next step"),
            order=_ORDER,
            absent=_NONE,
            size=(24, 4),
            pixels=15,
        ),
    ]


def all_findings(since: str, size: Size, *places: str) -> Panel:
    titles = ("Severity", "Finding", *places, "Node", "Rank", "GPU", "Line", "Whose problem", "For")
    return table(
        "What is wrong now",
        "Findings that are active at the end of the time range, worst first: the newest "
        f"{ROWS_A_SEVERITY} of each severity. Click a finding for its evidence, its next step or "
        "its runbook, and a job or a node for its dashboard.",
        *_columns(_rows(since), *titles),
        sort="Severity",
        order=_ORDER[1:],
        absent="No active finding is reported",
        size=size,
    )
