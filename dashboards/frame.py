"""What surrounds the panels: variables, links, rows and ids."""

from collections.abc import Mapping, Sequence
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from gpuwhy.dashboards.panels import DATASOURCE, Panel

SCHEMA_VERSION = 38  # Grafana 10.0's. Later versions migrate from it; none migrates down.
_LABEL_VALUES = 1  # in the Prometheus variable editor's list of query types


def variable(name: str, title: str, metric: str, label: str) -> dashboard.QueryVariable:
    text = f"label_values({metric}, {label})"
    query: dict[str, Any] = {"query": text, "qryType": _LABEL_VALUES, "refId": name}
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
    """Panels flow from left to right, so the widths on each line must add up to 24."""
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
        .variables([source, *variables])
    )
    for panel in top:
        board.with_panel(panel)
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    built = board.build()
    built.schema_version = SCHEMA_VERSION
    for number, placed in enumerate(built.panels or (), 1):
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
