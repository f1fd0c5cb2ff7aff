"""Tables and cards of instant queries, and the links from their rows to other dashboards."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import stat
from grafana_foundation_sdk.builders import table as grid
from grafana_foundation_sdk.models import common, units
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, DynamicConfigValue
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from gpuwhy.dashboards.panels import (
    Size,
    ValueLabel,
    describe,
    fixed_color,
    group_maps,
    query,
    value_map,
)
from gpuwhy.dashboards.promql import copied

_Step = tuple[str, object]  # a transformation, and its options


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
    groups: Mapping[ValueLabel, Sequence[str]] | None = (
        None  # in place of `looks`: each one's values
    )
    links: Sequence[Link] = ()
    decimals: int | None = None
    bar: bool = False
    listed: bool = False  # rows that differ only in such columns become one, which lists the values
    numeric: bool = False  # a label that holds a number, so that 10 sorts after 2
    hidden: bool = False  # there for other columns' links, or to sort by
    blank: str = ""  # what an empty cell shows


def _drill_down(title: str, uid: str, **variables: str) -> Link:
    chosen = "&".join(f"var-{name}=${{{cell}:percentencode}}" for name, cell in variables.items())
    return Link(title, f"/d/{uid}?{chosen}&${{datasource:queryparam}}&${{__url_time_range}}")


def _to_node(cell: str) -> list[Link]:
    return [_drill_down("Open the node", "gpuwhy-node", instance=cell)]


NODE = Column("Node", "instance", width=170, links=_to_node("__value.raw"))
# By the name that its alerts give it, from a query that has been through `with_node`.
NAMED_NODE = (
    Column("Node", "node", links=_to_node("__data.fields.Instance")),
    Column("Instance", "instance", hidden=True),
)
CLUSTER = Column("Cluster", "cluster", width=100)  # with no such label, there is no column
_TO_JOB = {"job_id": "__value.raw", "cluster": "__data.fields.Cluster"}
JOB = Column(
    "Job", "job_id", width=150, links=[_drill_down("Open the job", "gpuwhy-job", **_TO_JOB)]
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
    order: Sequence[str] = (),
) -> grid.Panel:
    """Rows of different queries are merged where their labels are equal.

    Those that `sort` finds equal go by the titles in `order`, the first of which counts most.
    """
    panel = grid.Panel().color_scheme(fixed_color("text")).cell_height(common.TableCellHeight.SM)
    panel.min_width(80)  # at Grafana's 150, a laptop's screen cuts off the last columns
    describe(panel, title, reading, units.String, absent, size)
    _fill(panel, columns, [*_steps(columns, sort), *_sorted_by(order)])
    return panel.sort_by([options.TableSortByFieldState().display_name(sort).desc(descending)])


def card(
    title: str,
    reading: str,
    *columns: Column,
    order: Sequence[str],
    absent: str,
    size: Size,
    pixels: int,
) -> stat.Panel:
    """The first row of such a table, side by side, in text of that size.

    It wraps long text. A table clips text that comes from a value mapping, even if told to wrap.
    """
    shown = [column.title for column in columns if not column.hidden]
    named = common.BigValueTextMode.VALUE_AND_NAME if shown[1:] else common.BigValueTextMode.VALUE
    panel = (
        stat.Panel()
        .reduce_options(options.ReduceDataOptions().values(True).fields(f"/^({'|'.join(shown)})$/"))
        .color_scheme(fixed_color("text"))
        .graph_mode(common.BigValueGraphMode.NONE)
        .orientation(common.VizOrientation.VERTICAL)
        .text(options.VizTextDisplayOptions().title_size(13).value_size(pixels))
        .text_mode(named)
        .wide_layout(False)
    )
    describe(panel, title, reading, units.String, absent, size)
    _fill(panel, columns, [*_steps(columns, ""), *_sorted_by(order), ("limit", {"limitField": 1})])
    return panel


def _fill(panel: grid.Panel | stat.Panel, columns: Sequence[Column], steps: list[_Step]) -> None:
    for index, expr in enumerate(column.expr for column in columns if column.expr):
        panel.with_target(query(expr, index).instant().format(PromQueryFormat.TABLE))
    panel.transformations([DataTransformerConfig(name, options=own) for name, own in steps])
    for column in columns:
        known = (
            DynamicConfigValue(name, value)
            for name, value in _properties(column).items()
            if isinstance(panel, grid.Panel) or not name.startswith("custom.")
        )
        panel.override_by_name(column.title, list(known))


def _sorted_by(fields: Sequence[str]) -> list[_Step]:
    """Grafana sorts by one field at a time, and keeps the order of rows that are equal."""
    return [("sortBy", {"sort": [{"field": field}]}) for field in reversed(fields)]


def with_order(expr: str, *columns: Column) -> str:
    """Adds the copies by which `listed` columns are sorted: as a number, "" would show as 0."""
    for column in columns:
        expr = copied(expr, f"{column.label}_order", column.label)
    return expr


def _as_numbers(*fields: str) -> _Step:
    conversions = [{"targetField": field, "destinationType": "number"} for field in fields]
    return "convertFieldType", {"conversions": conversions}


def _steps(columns: Sequence[Column], sort: str) -> list[_Step]:
    fields = _field_names(columns)
    steps: list[_Step] = [("merge", {})]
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
            *_sorted_by([f"{label}_order" for label in lists]),
            ("groupBy", {"fields": {f: gathered if f in lists else same for f in fields}}),
            ("convertFieldType", {"conversions": joins}),
        ]
        fields = [lists.get(field, field) for field in fields]
    arrangement = {
        "excludeByName": {"Time": True},
        "indexByName": {field: index for index, field in enumerate(fields)},
        "renameByName": {f: column.title for f, column in zip(fields, columns, strict=True)},
    }
    return [*steps, ("organize", arrangement)]


def _field_names(columns: Sequence[Column]) -> list[str]:
    """As the Prometheus data source names them."""
    several = sum(bool(column.expr) for column in columns) > 1
    values = (f"Value #{ref_id}" if several else "Value" for ref_id in ascii_uppercase)
    return [column.label or next(values) for column in columns]


def _properties(column: Column) -> dict[str, object]:
    # A label is a string, or Grafana would format one such as "007" as a number.
    plain = units.NoUnit if column.expr and not column.looks else units.String
    properties: dict[str, object] = {
        "unit": column.unit or plain,
        "noValue": column.blank,  # or each empty cell would repeat the text for an empty table
        "decimals": column.decimals,
        "custom.width": column.width,
        "custom.hidden": column.hidden or None,
    }
    if column.looks:
        properties["mappings"] = [value_map(column.looks)]
        properties["custom.align"] = "left" if column.expr else None  # they are words by now
        if any(look.color for look in column.looks.values()):
            properties["custom.cellOptions"] = common.TableColorTextCellOptions()
    if column.groups:
        properties["mappings"] = group_maps(column.groups)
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
    return {name: value for name, value in properties.items() if value is not None}
