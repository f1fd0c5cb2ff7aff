"""Charts, timelines and single numbers, with the options that all dashboards share."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, statetimeline, table
from grafana_foundation_sdk.builders import timeseries as graph
from grafana_foundation_sdk.models import common, units
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import QueryEditorMode

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
_LEGEND = (
    options.VizLegendOptions()
    .show_legend(True)
    .display_mode(common.LegendDisplayMode.LIST)
    .placement(common.LegendPlacement.BOTTOM)
)

Panel = graph.Panel | stat.Panel | statetimeline.Panel | table.Panel
Size = tuple[int, int]  # width, of 24, and height


class ValueLabel(NamedTuple):
    """What is shown in place of a value."""

    text: str
    color: str | None = None


class Line(NamedTuple):
    """One series of a chart."""

    expr: str
    legend: str
    limit: bool = False  # drawn dashed
    mirrored: bool = False  # drawn below the axis
    color: str | None = None


def query(expr: str, index: int = 0) -> prometheus.Dataquery:
    return (
        prometheus.Dataquery()
        .datasource(DATASOURCE)
        .ref_id(ascii_uppercase[index])
        .editor_mode(QueryEditorMode.CODE)
        .expr(expr)
    )


def describe(panel: Panel, title: str, reading: str, unit: str, absent: str, size: Size) -> None:
    """`reading` says how to read the panel; `absent` is shown when there is no data."""
    width, height = size
    panel.title(title).description(reading).unit(unit).no_value(absent)
    panel.datasource(DATASOURCE).span(width).height(height)


def in_thirds(*panels: Panel) -> list[Panel]:
    """Three panels that share a line."""
    return [panel.span(8) for panel in panels]


def value_map(looks: Mapping[str, ValueLabel]) -> model.ValueMap:
    return model.ValueMap(options={value: _result(look) for value, look in looks.items()})


def group_maps(groups: Mapping[ValueLabel, Sequence[str]]) -> list[model.RegexMap]:
    """For many values with few looks. A dashboard must fit the 256 KiB of `kubectl apply`."""
    return [
        model.RegexMap(model.DashboardRegexMapOptions(f"^({'|'.join(values)})$", _result(look)))
        for look, values in groups.items()
    ]


def _result(look: ValueLabel) -> model.ValueMappingResult:
    return model.ValueMappingResult(text=look.text, color=look.color)


def by_number(looks: Sequence[ValueLabel], first: int = 0) -> dict[str, ValueLabel]:
    return {str(number): look for number, look in enumerate(looks, first)}


def fixed_color(color: str) -> dashboard.FieldColor:
    return dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color(color)


def chart(
    title: str,
    reading: str,
    unit: str,
    *lines: Line,
    absent: str = "Not reported",
    size: Size = (12, 8),
    stacked: bool = False,
    steps: bool = False,
) -> graph.Panel:
    panel = (
        graph.Panel()
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .legend(_LEGEND)
        .tooltip(_tooltip(common.TooltipDisplayMode.MULTI))
        .span_nulls(False)
    )
    describe(panel, title, reading, unit, absent, size)
    if unit != units.Celsius:
        panel.axis_soft_min(0)
    if unit == units.PercentUnit:
        panel.axis_soft_max(1)
    if stacked:
        panel.stacking(options.StackingConfig().mode(common.StackingMode.NORMAL)).fill_opacity(50)
    if steps:
        panel.line_interpolation(common.LineInterpolation.STEP_AFTER).decimals(0)
    for index, line in enumerate(lines):
        panel.with_target(query(line.expr, index).range().legend_format(line.legend))
        if style := _style(line):
            panel.override_by_query(ascii_uppercase[index], style)
    return panel


def _style(line: Line) -> list[model.DynamicConfigValue]:
    style: dict[str, object] = {}
    if line.limit:
        style["custom.lineStyle"] = common.LineStyle(fill="dash", dash=[10, 10])
    if line.mirrored:
        style["custom.transform"] = common.GraphTransform.NEGATIVE_Y
    if color := line.color or (line.limit and "red"):
        style["color"] = fixed_color(color).build()
    return [model.DynamicConfigValue(name, value) for name, value in style.items()]


def timeline(
    title: str,
    reading: str,
    line: Line,
    looks: Mapping[str, ValueLabel],
    *,
    absent: str = "Not reported",
    size: Size = (12, 8),
) -> statetimeline.Panel:
    panel = (
        statetimeline.Panel()
        .with_target(query(line.expr).range().legend_format(line.legend))
        .mappings([value_map(looks)])
        # In its default color mode, by thresholds, the panel ignores value mappings.
        .color_scheme(fixed_color("transparent"))
        .merge_values(True)
        .span_nulls(False)
        .fill_opacity(80)
        .legend(_LEGEND)
        .tooltip(_tooltip(common.TooltipDisplayMode.SINGLE))
        .per_page(32)
    )
    describe(panel, title, reading, units.NoUnit, absent, size)
    return panel


def number(
    title: str,
    reading: str,
    expr: str,
    *,
    unit: str = units.NoUnit,
    alarm: str = "text",
    looks: Sequence[ValueLabel] = (),
    absent: str = "Unknown",
    width: int = 4,
) -> stat.Panel:
    """One value. It takes the `alarm` color from 1 up; `looks` stand for 0, 1 and so on."""
    steps = [model.Threshold(None, "text"), model.Threshold(1, alarm)]
    panel = (
        stat.Panel()
        .with_target(query(expr).instant())
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]).values(False))
        .graph_mode(common.BigValueGraphMode.NONE)
        .text_mode(common.BigValueTextMode.VALUE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )
    describe(panel, title, reading, unit, absent, (width, 3))
    return panel.mappings([value_map(by_number(looks))]) if looks else panel


def data_origin(selector: str, absent: str = "Unknown") -> stat.Panel:
    return number(
        "Data",
        "SIMULATED if any of the data in this time range came from `gpuwhy demo`, not from GPUs.",
        f"max(max_over_time({selector}[$__range]))",
        looks=(ValueLabel("Real", "text"), ValueLabel("SIMULATED", "purple")),
        absent=absent,
    )


def _tooltip(mode: common.TooltipDisplayMode) -> options.VizTooltipOptions:
    return options.VizTooltipOptions().mode(mode).sort(common.SortOrder.DESCENDING)
