"""Findings as a timeline and annotations, in the words of the catalogue."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery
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
from gpuwhy.dashboards.promql import in_cluster, numbered, peak
from gpuwhy.dashboards.tables import Column
from gpuwhy.diagnosis.catalogue import FINDINGS

STANDING = "|".join(code for code, kind in FINDINGS.items() if kind.standing)
# By severity, worst first.
COLORS = {"critical": "red", "warning": "orange", "info": "blue", "muted": "#808080"}
FINDING = Column(
    "Finding", "code", looks={code: ValueLabel(k.title) for code, k in FINDINGS.items()}
)
ANSWERING = "cluster:gpuwhy_build_info:count"  # absent without recording.rules.yml

LEVELS = [ValueLabel(severity, color) for severity, color in COLORS.items()]


def shown(*matchers: str, what: str = "info") -> str:
    """What the alerts say now, with or without a hub, and the findings that raise none."""
    return in_cluster(f"gpu:gpuwhy_finding_shown:{what}", *matchers)


def _in_each_step(*matchers: str) -> str:
    """For the time before the rules were loaded, it has the agents' own findings."""
    own = peak(in_cluster("gpuwhy_finding_active", *matchers))
    return f"({peak(shown(*matchers))} or ({own} unless on () {peak(ANSWERING)}))"


def with_titles(panel: Panel) -> Panel:
    """Names each line whose legend is a finding's code as the tables do."""
    for code, kind in FINDINGS.items():
        panel.override_by_name(code, [DynamicConfigValue("displayName", kind.title)])
    return panel


def past_findings(scope: str, size: Size) -> Panel:
    flags = (_in_each_step(scope, f'severity="{severity}"') for severity in reversed(COLORS))
    panel = timeline(
        "Findings over time",
        "A row for each finding that was active in this time range, colored by its severity.",
        Line(numbered(flags, by="code"), "{{code}}"),
        by_number(LEVELS[::-1], first=1),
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
        annotation(name, color, f"group by ({labels}) {_in_each_step(scope, matchers)}", shown)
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
