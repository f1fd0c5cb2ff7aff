"""What surrounds the panels: variables, links, rows and ids."""

from collections.abc import Mapping, Sequence
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from gpuwhy.dashboards.panels import DATASOURCE, Panel

SCHEMA_VERSION = 38  # Grafana 10.0's. Later versions migrate from it; none migrates down.
_LABEL_VALUES, _QUERY_RESULT = 1, 3  # in the Prometheus variable editor's list of query types


def variable(name: str, title: str, metric: str, label: str) -> dashboard.QueryVariable:
    return _variable(name, title, f"label_values({metric}, {label})", _LABEL_VALUES)


def named_variable(name: str, title: str, expr: str) -> dashboard.QueryVariable:
    """Holds the label `name` of those series, and offers each by its label `choice`."""
    text = f"query_result(group by (choice, {name}) ({expr}))"
    pattern = f'/choice="(?<text>.*)",{name}="(?<value>.*)"/'
    return _variable(name, title, text, _QUERY_RESULT).regex(pattern)


def _variable(name: str, title: str, text: str, kind: int) -> dashboard.QueryVariable:
    query: dict[str, Any] = {"query": text, "qryType": kind, "refId": name}
    return (
        dashboard.QueryVariable(name)
        .label(title)
        .datasource(DATASOURCE)
        .query(query)
        .definition(text)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def several(choice: dashboard.QueryVariable) -> dashboard.QueryVariable:
    """Let it hold several values, and start with all of them."""
    everything = model.VariableOption(selected=True, text=["All"], value=["$__all"])
    return choice.multi(True).include_all(True).current(everything)


def assemble(
    name: str,
    description: str,
    *,
    since: str,
    variables: Sequence[dashboard.QueryVariable] = (),
    annotations: Sequence[dashboard.AnnotationQuery],
    top: Sequence[Panel],
    rows: Mapping[str, Sequence[Panel]],
) -> model.Dashboard:
    """The `rows` start collapsed. Panels flow from the left, so each line must be 24 wide."""
    cluster = several(variable("cluster", "Cluster", "gpuwhy_build_info", "cluster"))
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    board = (
        dashboard.Dashboard(f"gpuwhy / {name}")
        .uid(f"gpuwhy-{name.lower()}")
        .description(description)
        .tags(["gpuwhy"])
        .time(f"now-{since}", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(_other_dashboards())
        .annotations(list(annotations))
        .variables([source, cluster.all_value(".*"), *variables])
    )
    for panel in top:
        board.with_panel(panel)
    for title, panels in rows.items():
        row = dashboard.Row(title)
        for panel in panels:
            row.with_panel(panel)
        board.with_row(row)
    built = board.build()
    built.schema_version = SCHEMA_VERSION
    every = (p for one in built.panels or () for p in (one, *getattr(one, "panels", ())))
    for number, placed in enumerate(every, 1):
        placed.id_val = number
    return built


def _other_dashboards() -> dashboard.DashboardLink:
    return (
        dashboard.DashboardLink("gpuwhy")
        .type(model.DashboardLinkType.DASHBOARDS)
        .tags(["gpuwhy"])
        .keep_time(True)
        .include_vars(True)
    )
