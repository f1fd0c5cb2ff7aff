"""The chart's AlertmanagerConfig says what alertmanager.yml does."""

import json
import re

import pytest
import yaml

from tests.rig.chart import by_kind, helm_in
from tests.rig.debian import REPOSITORY

pytestmark = pytest.mark.slow

SHIPPED = yaml.safe_load((REPOSITORY / "deploy/alertmanager/alertmanager.yml").read_text())
RECEIVERS = {
    name: {"webhookConfigs": [{"url": f"https://example.org/{name}"}]}
    for name in ("page", "ticket", "owner")
}


def chart(folder, receivers):
    values = {
        "prometheusRule": {"enabled": True},
        "alertmanagerConfig": {"enabled": True, "receivers": receivers},
    }
    return by_kind(helm_in(folder)("template", values, "--namespace", "gpus"))


def as_alertmanager_has_it(part):
    if isinstance(part, list):
        return [as_alertmanager_has_it(one) for one in part]
    if not isinstance(part, dict):
        return part
    if "matchType" in part:
        return f"{part['name']}{part['matchType']}{json.dumps(part['value'])}"
    assert not any("_" in key for key in part)
    return {
        re.sub("([A-Z])", r"_\1", key.replace("Match", "Matchers")).lower(): (
            as_alertmanager_has_it(value)
        )
        for key, value in part.items()
    }


def test_it_holds_the_very_routes_and_every_alert_reaches_them(tmp_path):
    kinds = chart(tmp_path, RECEIVERS)
    (config,) = kinds["AlertmanagerConfig"]
    spec = config["spec"]
    (names,) = spec["route"].pop("matchers")
    assert as_alertmanager_has_it(spec["route"]) == SHIPPED["route"]
    assert as_alertmanager_has_it(spec["inhibitRules"]) == SHIPPED["inhibit_rules"]
    assert {one.pop("name"): one for one in spec["receivers"]} == RECEIVERS | {"nobody": {}}
    groups = [group for rules in kinds["PrometheusRule"] for group in rules["spec"]["groups"]]
    alerts = [rule for group in groups for rule in group["rules"] if "alert" in rule]
    assert {rule["labels"]["namespace"] for rule in alerts} == {config["metadata"]["namespace"]}
    assert all(re.fullmatch(names["value"], rule["alert"]) for rule in alerts)


def test_a_receiver_that_is_left_out_is_refused(tmp_path):
    with pytest.raises(AssertionError, match=r"Set alertmanagerConfig\.receivers\.owner"):
        chart(tmp_path, RECEIVERS | {"owner": None})
