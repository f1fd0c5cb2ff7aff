"""Findings as a table, a timeline and annotations, in the words of the catalogue."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery
from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.panels import (
    DATASOURCE,
    Line,
    Panel,
    Size,
    ValueLabel,
    by_number,
    query,
    timeline,
)
from gpuwhy.dashboards.promql import numbered, peak
from gpuwhy.dashboards.tables import JOB, NODE, Column, Link, table
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.model.findings import SEVERITIES

STANDING = "|".join(code for code, kind in FINDINGS.items() if kind.standing)
COLORS = {"critical": "red", "warning": "orange", "info": "blue"}
FINDING = Column(
    "Finding", "code", looks={code: ValueLabel(k.title) for code, k in FINDINGS.items()}
)
ROWS_A_SEVERITY = 50

_PLACEHOLDERS = {
    " PID`": "PID is the process's id",
    "-i GPU": "GPU is the GPU's number",
    "WATTS": "WATTS is the power limit",
}
_LEVELS = [ValueLabel(severity, COLORS[severity]) for severity in SEVERITIES]
# Other ways to read a cell give its mapped text, not the code.
_RUNBOOK = Link(
    "Open the runbook", "http://${__data.fields.Node:raw}/runbooks/${__value.raw}", new_tab=True
)


def _active(*matchers: str) -> str:
    return f"gpuwhy_finding_active{{{', '.join(filter(None, matchers))}}}"


def next_step(cause: str) -> str:
    """A cell's text depends on the cause alone, so it says what its placeholders stand for."""
    text = CAUSES[cause].remedy
    meanings = [meaning for mark, meaning in _PLACEHOLDERS.items() if mark in text]
    if meanings:
        text += f" Here {' and '.join(meanings)}; `gpuwhy doctor` on the node fills in the command."
    return text


def active_findings(scope: str, *culprits: Column) -> Panel:
    """`scope` is a label matcher, or empty for the fleet."""
    key = "instance, code, job_id"
    labels = ", ".join((key, "severity", "cause", *(column.label for column in culprits)))
    rows = (
        f"bottomk by (severity) ({ROWS_A_SEVERITY},\n"
        f"  group by ({labels}) ({_active(scope)})\n"
        f"  * on ({key}) group_left () max by ({key}) (gpuwhy_finding_age_seconds{{{scope}}})\n)"
    )
    for level, severity in enumerate(SEVERITIES):  # as numbers, they sort worst first
        rows = f'label_replace({rows}, "severity", "{level}", "severity", "{severity}")'
    explanations = {code: ValueLabel(cause.explanation) for code, cause in CAUSES.items()}
    remedies = {code: ValueLabel(next_step(code)) for code in CAUSES}
    return table(
        "What is wrong now",
        "Findings that are active at the end of the time range, worst first: the newest "
        f"{ROWS_A_SEVERITY} rows of each severity. Click a finding for its runbook, which that "
        "node's agent serves, or a node or job for its dashboard. Hover over a cut-off text to "
        "read it all. An agent that is down reports nothing.",
        Column("Severity", "severity", width=85, looks=by_number(_LEVELS)),
        FINDING._replace(link=_RUNBOOK, width=290),
        NODE,
        JOB,
        *culprits,
        Column(
            "For", expr=f'label_join({rows}, "remedy", "", "cause")', unit=units.Seconds, width=85
        ),
        Column("Likely cause", "cause", looks=explanations, prose=True),
        Column("Next step", "remedy", looks=remedies, prose=True),
        sort="Severity",
        absent="No active finding is reported",
        size=(24, 8),
    )


def past_findings(scope: str, size: Size) -> Panel:
    flags = (peak(_active(scope, f'severity="{severity}"')) for severity in reversed(SEVERITIES))
    return timeline(
        "Findings over time",
        "A row for each finding that was active in this time range, colored by its severity.",
        Line(numbered(flags, by="code"), "{{code}}"),
        by_number(_LEVELS[::-1], first=1),
        absent="None reported",
        size=size,
    )


def annotations(scope: str, *tags: str, risks: bool = False) -> list[AnnotationQuery]:
    kinds = [
        ("Critical", "critical", 'severity="critical"', True),
        ("Warnings", "warning", f'severity="warning", code!~"{STANDING}"', True),
    ]
    if risks:  # they would shade the whole of every chart, so they start switched off
        kinds.append(("Standing risks", "info", f'severity!="critical", code=~"{STANDING}"', False))
    labels = ", ".join(("code", "severity", "cause", *tags))
    return [
        annotation(name, color, f"group by ({labels}) {peak(_active(scope, matchers))}", shown)
        .text_format("Likely cause: {{cause}}")
        .tag_keys(",".join(("severity", *tags)))
        for name, color, matchers, shown in kinds
    ]


def annotation(name: str, severity: str, expr: str, shown: bool) -> AnnotationQuery:
    step = "30s"
    return (
        AnnotationQuery()
        .name(name)
        .datasource(DATASOURCE)
        .enable(shown)
        .icon_color(COLORS[severity])
        .title_format("{{code}}")
        # Older versions of Grafana read `expr` and `step`; newer ones read the target.
        .expr(expr)
        .step(step)
        .target(query(expr).range().interval(step))
    )
