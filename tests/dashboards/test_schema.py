"""The files against their generator, and against Grafana's schema as the SDK's models hold it."""

import copy
import enum
import functools
import importlib
import types
import typing

import pytest
import yaml

from tests.dashboards.boards import BOARDS, ROOT, RULES, overrides, panels

pytest.importorskip("grafana_foundation_sdk", reason="the SDK needs Python 3.11 or later")

from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common, dashboard, prometheus, units

from gpuwhy.dashboards import fleet, generate

UNITS = {value for name, value in vars(units).items() if name[0].isupper()}
CUSTOM = {"timeseries": common.GraphFieldConfig, "table": common.TableFieldOptions}


@functools.cache
def field_types(model):
    """By the key in JSON, which only the model's `to_json` knows."""
    instance = model.__new__(model)
    vars(instance).update(typing.get_type_hints(model))
    return instance.to_json()


def problems(value, hint, path):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Dataquery:
        hint = prometheus.Dataquery
    if hint is dashboard.DashboardLink and ".fieldConfig" in path:
        # The schema leaves a field's links open; these are the keys of Grafana's DataLink.
        fits = set(value) == {"title", "url", "targetBlank"}
    elif origin in (typing.Union, types.UnionType):
        return min((problems(value, option, path) for option in arguments), key=len)
    elif origin is list and isinstance(value, list):
        return [p for item in value for p in problems(item, arguments[0], path)]
    elif origin is dict and isinstance(value, dict):
        return [p for item in value.values() for p in problems(item, arguments[1], path)]
    elif hasattr(hint, "from_json") and isinstance(value, dict):
        known = field_types(hint)
        return [
            problem
            for key, item in value.items()
            for problem in (
                problems(item, known[key], f"{path}.{key}")
                if key in known
                else [f"{path}.{key} is not in {hint.__name__}"]
            )
        ]
    elif origin is typing.Literal:
        fits = value in arguments
    elif isinstance(hint, enum.EnumMeta):
        fits = value in [member.value for member in hint]
    else:
        fits = hint is object or type(value) in ((int, float) if hint is float else (hint,))
    return [] if fits else [f"{path}: {value!r} is not {hint}"]


def panel_problems(panel):
    models = importlib.import_module(
        f"grafana_foundation_sdk.models.{panel['type'].replace('-', '')}"
    )
    custom = CUSTOM.get(panel["type"]) or getattr(models, "FieldConfig", None)
    found = problems(panel, dashboard.Panel, panel["title"])
    found += problems(panel["options"], models.Options, "options")
    configs = [panel["fieldConfig"]["defaults"]]
    for properties in overrides(panel).values():
        for name, value in properties.items():
            group, _, key = name.rpartition(".")
            configs.append({group: {key: value}} if group else {key: value})
    for config in configs:
        found += problems(config, dashboard.FieldConfig, ".fieldConfig")
        if "custom" in config:
            found += problems(config["custom"], custom, "custom")
        if config.get("unit", "none") not in UNITS:
            found.append(f"{config['unit']} is not a unit")
    return found


def test_the_committed_files_are_what_the_generator_writes():
    committed = {path.name: path.read_text() for path in (ROOT / "dashboards").glob("*.json")}
    drifted = [name for name, text in generate.files().items() if committed.pop(name, "") != text]
    assert not drifted and not committed, "run `make generate`"


def test_gpu_hours_assume_the_interval_of_the_rules():
    groups = {group["name"]: group for group in yaml.safe_load(RULES.read_text())["groups"]}
    assert groups["gpuwhy.fleet"]["interval"] == f"{fleet.RULE_INTERVAL_SECONDS}s"


@pytest.mark.parametrize("name", BOARDS)
def test_everything_fits_the_schema(name):
    assert problems({**BOARDS[name], "panels": []}, dashboard.Dashboard, name) == []
    assert [p for panel in panels(BOARDS[name]) for p in panel_problems(panel)] == []


@pytest.mark.parametrize(
    "mistake",
    [
        lambda panel: panel["options"].update(showheader=True),
        lambda panel: panel["options"].update(cellHeight="small"),
        lambda panel: panel["targets"][0].update(instant="true"),
        lambda panel: panel["fieldConfig"]["defaults"].update(unit="watts"),
        lambda panel: panel["fieldConfig"]["overrides"][0]["properties"].append(
            {"id": "custom.lineWidth", "value": 1}
        ),
    ],
)
def test_the_schema_check_notices_mistakes(mistake):
    panel = copy.deepcopy(next(p for p in panels(BOARDS["node"]) if p["type"] == "table"))
    mistake(panel)
    assert panel_problems(panel)
