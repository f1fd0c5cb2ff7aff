"""Findings as a table, a timeline and annotations, in the words of the catalogue."""

import re

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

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
from gpuwhy.dashboards.promql import labelled, numbered, peak
from gpuwhy.dashboards.tables import GPU, RANK, Column, Link, table, with_order
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS, filled_remedy
from gpuwhy.model.findings import SEVERITIES

STANDING = "|".join(code for code, kind in FINDINGS.items() if kind.standing)
COLORS = {"critical": "red", "warning": "orange", "info": "blue"}
FINDING = Column(
    "Finding", "code", looks={code: ValueLabel(k.title) for code, k in FINDINGS.items()}
)
ROWS_A_SEVERITY = 50

_LEVELS = [ValueLabel(severity, COLORS[severity]) for severity in SEVERITIES]
# With `:raw`, an address is not escaped. Only `__value.raw` gives a code in place of its words.
_LINKS = (
    Link("Open it on the node's status page", "${__data.fields.Link:raw}", new_tab=True),
    Link("Open the runbook", "${__data.fields.Page:raw}/runbooks/${__value.raw}", new_tab=True),
)
_NEEDS_FILLING_IN = re.compile(
    r"`(?:sudo )?(nvidia-smi|kill|gdb) [^`]*\b(?:GPU|PID|WATTS)\b[^`]*`"
    r"(?: and `-\w+`)?"
)


def _series(name: str, *matchers: str) -> str:
    return f"gpuwhy_{name}{{{', '.join(filter(None, matchers))}}}"


def _active(*matchers: str) -> str:
    return _series("finding_active", *matchers)


def next_step(cause: str) -> str:
    """A cell's text depends on the cause alone, so it shows no command that takes a number."""
    text, replaced = _NEEDS_FILLING_IN.subn(
        r"the \1 command on the status page", CAUSES[cause].remedy
    )
    return text if replaced else filled_remedy(cause, gpus="", job="", pids=(), watts="")


def _culprits(scope: str, nodes: str) -> str:
    """Each culprit of the newest findings, with the finding's age, line of code and address."""
    key = "instance, code, job_id"
    finding = f"{key}, severity, cause, id"
    active = _series("finding_id_info", scope)
    age = _series("finding_age_seconds", scope)
    line = f"topk by ({key}) (1, {_series('finding_location_info', scope)})"
    direct = labelled(f"group by (instance) ({age})", "url", "http://")
    return (
        f"group by ({finding}, gpu, rank) ({active})\n"
        f"* on ({finding}) group_left () bottomk by (severity) ({ROWS_A_SEVERITY},\n"
        f"  group by ({finding}) ({active}) * on ({key}) group_left () max by ({key}) ({age})\n)\n"
        f"* on ({key}) group_left (location) ({line} or on ({key}) group by ({key}) ({age}))\n"
        f"* on (instance) group_left (url) (topk by (instance) (1, {_series('web_info', nodes)})\n"
        f'  or on (instance) label_join({direct}, "url", "", "url", "instance"))'
    )


def active_findings(*places: Column, scope: str = "", nodes: str = "") -> Panel:
    """`scope` matches the findings and `nodes` their nodes. Both are empty for the fleet."""
    rows = f'label_join({_culprits(scope, nodes)}, "link", "/#", "url", "id")'
    for level, severity in enumerate(SEVERITIES):  # as numbers, they sort worst first
        rows = f'label_replace({rows}, "severity", "{level}", "severity", "{severity}")'
    rows = with_order(rows, RANK, GPU)
    for copy in ("blame", "remedy"):  # both follow from the cause
        rows = f'label_join({rows}, "{copy}", "", "cause")'
    blames = {code: ValueLabel(cause.blame) for code, cause in CAUSES.items()}
    explanations = {code: ValueLabel(cause.explanation) for code, cause in CAUSES.items()}
    remedies = {code: ValueLabel(next_step(code)) for code in CAUSES}
    return table(
        "What is wrong now",
        "Findings that are active at the end of the time range, worst first: the newest "
        f"{ROWS_A_SEVERITY} of each severity. Blame says who should act, and Line is in the job's "
        "own code. Click a finding for its runbook, or to open it on its node's status page, "
        "which has the evidence, the stacks and commands to paste. An agent that is down reports "
        "nothing.",
        Column("Severity", "severity", width=85, looks=by_number(_LEVELS)),
        FINDING._replace(links=_LINKS, width=290),
        Column("Blame", "blame", width=90, looks=blames),
        *places,
        RANK._replace(listed=True, width=80),
        GPU._replace(listed=True, width=80),
        Column("Line", "location", width=140),
        Column("For", expr=rows, unit=units.Seconds, width=85, decimals=0),
        Column("Likely cause", "cause", looks=explanations, prose=True),
        Column("Next step", "remedy", looks=remedies, prose=True),
        Column("Page", "url", hidden=True),
        Column("Link", "link", hidden=True),
        sort="Severity",
        absent="No active finding is reported",
        size=(24, 8),
    )


def with_titles(panel: Panel) -> Panel:
    """Names each line whose legend is a finding's code as the tables do."""
    for code, kind in FINDINGS.items():
        panel.override_by_name(code, [DynamicConfigValue("displayName", kind.title)])
    return panel


def past_findings(scope: str, size: Size) -> Panel:
    flags = (peak(_active(scope, f'severity="{severity}"')) for severity in reversed(SEVERITIES))
    panel = timeline(
        "Findings over time",
        "A row for each finding that was active in this time range, colored by its severity.",
        Line(numbered(flags, by="code"), "{{code}}"),
        by_number(_LEVELS[::-1], first=1),
        absent="None reported",
        size=size,
    )
    return with_titles(panel)


def annotations(scope: str, *tags: str, risks: bool = False) -> list[AnnotationQuery]:
    kinds = [
        ("Critical", "critical", 'severity="critical"', True),
        ("Warnings", "warning", f'severity="warning", code!~"{STANDING}"', True),
    ]
    if risks:  # they would shade the whole of every chart, so they start switched off
        kinds.append(("Lasting faults", "info", f'severity!="critical", code=~"{STANDING}"', False))
    labels = ", ".join(("code", "severity", "cause", *tags))
    return [
        annotation(name, color, f"group by ({labels}) {peak(_active(scope, matchers))}", shown)
        .text_format("Likely cause: {{cause}}")
        .tag_keys(",".join(("severity", *tags)))
        for name, color, matchers, shown in kinds
    ]


def annotation(name: str, severity: str, expr: str, shown: bool) -> AnnotationQuery:
    expr = f'label_join({expr}, "title", "", "code")'  # for a newer agent's codes
    for code, kind in FINDINGS.items():  # an annotation has no mappings, so the query holds them
        expr = f'label_replace({expr}, "title", "{kind.title}", "code", "{code}")'
    step = "30s"
    return (
        AnnotationQuery()
        .name(name)
        .datasource(DATASOURCE)
        .enable(shown)
        .icon_color(COLORS[severity])
        .title_format("{{title}}")
        # Older versions of Grafana read `expr` and `step`; newer ones read the target.
        .expr(expr)
        .step(step)
        .target(query(expr).range().interval(step))
    )
