"""Tables of instant queries, and the links that lead from their rows to other dashboards."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import table as grid
from grafana_foundation_sdk.models import common, units
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, DynamicConfigValue
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from gpuwhy.dashboards.panels import Size, ValueLabel, describe, fixed_color, query, value_map


class Link(NamedTuple):
    """A link from a table's row."""

    title: str
    url: str
    new_tab: bool = False


class Column(NamedTuple):
    """Shows a `label` of the rows, or else the value of its own query, `expr`."""

    title: str
    label: str = ""
    expr: str = ""
    unit: str = ""
    width: int | None = None
    looks: Mapping[str, ValueLabel] | None = None
    links: Sequence[Link] = ()
    decimals: int | None = None
    bar: bool = False
    prose: bool = False
    listed: bool = False  # rows that differ only in such columns become one, which lists the values
    numeric: bool = False  # a label that holds a number, so that 10 sorts after 2
    hidden: bool = False  # there for other columns' links


def _drill_down(title: str, uid: str, variable: str) -> Link:
    value = "${__value.raw:percentencode}"
    return Link(
        title, f"/d/{uid}?var-{variable}={value}&${{datasource:queryparam}}&${{__url_time_range}}"
    )


NODE = Column(
    "Node", "instance", width=170, links=[_drill_down("Open the node", "gpuwhy-node", "instance")]
)
JOB = Column(
    "Job", "job_id", width=150, links=[_drill_down("Open the job", "gpuwhy-job", "job_id")]
)
GPU = Column("GPU", "gpu", width=60, numeric=True)
RANK = Column("Rank", "rank", width=65, numeric=True)


def table(
    title: str,
    reading: str,
    *columns: Column,
    sort: str,
    descending: bool = False,
    absent: str = "Not reported",
    size: Size = (12, 8),
) -> grid.Panel:
    """Rows of different queries are merged where their labels are equal."""
    panel = grid.Panel().color_scheme(fixed_color("text")).cell_height(common.TableCellHeight.SM)
    describe(panel, title, reading, units.String, absent, size)
    for index, expr in enumerate(column.expr for column in columns if column.expr):
        panel.with_target(query(expr, index).instant().format(PromQueryFormat.TABLE))
    panel.transformations(_transformations(columns, sort))
    for column in columns:
        panel.override_by_name(column.title, _properties(column))
    return panel.sort_by([options.TableSortByFieldState().display_name(sort).desc(descending)])


def with_order(expr: str, *columns: Column) -> str:
    """Adds the copies by which `listed` columns are sorted: as a number, "" would show as 0."""
    for column in columns:
        expr = f'label_join({expr}, "{column.label}_order", "", "{column.label}")'
    return expr


def _as_numbers(*fields: str) -> tuple[str, object]:
    conversions = [{"targetField": field, "destinationType": "number"} for field in fields]
    return "convertFieldType", {"conversions": conversions}


def _transformations(columns: Sequence[Column], sort: str) -> list[DataTransformerConfig]:
    fields = _field_names(columns)
    steps: list[tuple[str, object]] = [("merge", {})]
    steps += [_as_numbers(c.label) for c in columns if c.numeric and c.title == sort]
    if lists := {c.label: f"{c.label} (uniqueValues)" for c in columns if c.listed}:
        same = {"operation": "groupby", "aggregations": []}
        gathered = {"operation": "aggregate", "aggregations": ["uniqueValues"]}
        joins = [
            {"targetField": field, "destinationType": "string", "joinWith": ", "}
            for field in lists.values()
        ]
        steps += [
            _as_numbers(*(f"{label}_order" for label in lists)),
            *(("sortBy", {"sort": [{"field": f"{label}_order"}]}) for label in reversed(lists)),
            ("groupBy", {"fields": {f: gathered if f in lists else same for f in fields}}),
            ("convertFieldType", {"conversions": joins}),
        ]
        fields = [lists.get(field, field) for field in fields]
    arrangement = {
        "excludeByName": {"Time": True},
        "indexByName": {field: index for index, field in enumerate(fields)},
        "renameByName": {f: column.title for f, column in zip(fields, columns, strict=True)},
    }
    steps.append(("organize", arrangement))
    return [DataTransformerConfig(name, options=settings) for name, settings in steps]


def _field_names(columns: Sequence[Column]) -> list[str]:
    """As the Prometheus data source names them."""
    several = sum(bool(column.expr) for column in columns) > 1
    values = (f"Value #{ref_id}" if several else "Value" for ref_id in ascii_uppercase)
    return [column.label or next(values) for column in columns]


def _properties(column: Column) -> list[DynamicConfigValue]:
    # A label is a string, or Grafana would format one such as "007" as a number.
    plain = units.NoUnit if column.expr and not column.looks else units.String
    properties: dict[str, object] = {
        "unit": column.unit or plain,
        "noValue": "",  # or each empty cell would repeat the text for an empty table
        "decimals": column.decimals,
        "custom.width": column.width,
        "custom.hidden": column.hidden or None,
    }
    if column.looks:
        properties["mappings"] = [value_map(column.looks)]
        if any(look.color for look in column.looks.values()):
            properties["custom.cellOptions"] = common.TableColorTextCellOptions()
    if column.links:
        properties["links"] = [
            {"title": link.title, "url": link.url, "targetBlank": link.new_tab}
            for link in column.links
        ]
    if column.bar:
        properties["min"] = 0
        properties["color"] = fixed_color("orange").build()
        properties["custom.cellOptions"] = common.TableBarGaugeCellOptions(
            mode=common.BarGaugeDisplayMode.BASIC
        )
    if column.prose:
        properties["custom.cellOptions"] = common.TableAutoCellOptions(wrap_text=True)
        properties["custom.inspect"] = True
    return [DynamicConfigValue(name, v) for name, v in properties.items() if v is not None]
