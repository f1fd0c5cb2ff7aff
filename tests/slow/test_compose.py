"""The Compose file, as real Compose resolves it. No container is started."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from gpuwhy.daemon.config.schema import load_config
from scripts.generate_docs import parser_of
from tests.rig.conda import program
from tests.rig.debian import REPOSITORY, run
from tests.rig.servers import run_tool

pytestmark = pytest.mark.slow

STACK = {"hub", "prometheus", "alertmanager", "grafana"}


def compose(profile, password="chosen", check=True):
    options = ["--file", REPOSITORY / "deploy/compose.yaml", "--profile", profile]
    command = [program("docker-compose"), *options, "config", "--format", "json"]
    return run(*command, env=os.environ | {"GRAFANA_PASSWORD": password}, check=check)


def services(profile):
    return json.loads(compose(profile).stdout)["services"]


def mounted(service, root):
    """Lay out the service's bind mounts under `root`, as its container would see them."""
    for volume in service["volumes"]:
        if volume["type"] == "bind":
            source, target = Path(volume["source"]), root / volume["target"].lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    return root


def config_file(service, root):
    return mounted(service, root) / service["command"][0].removeprefix("--config.file=/")


def test_the_gpu_profile_sees_the_host_and_the_demo_needs_nothing():
    real, demo = services("gpu"), services("demo")
    assert (real.keys(), demo.keys()) == (STACK | {"agent"}, STACK | {"demo"})
    assert real["agent"]["pid"] == "host"
    assert real["agent"]["cap_add"] == ["SYS_PTRACE", "DAC_READ_SEARCH", "SYSLOG"]
    assert real["agent"]["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert not {"deploy", "devices", "pid", "cap_add"} & demo["demo"].keys()


def test_every_port_is_on_loopback():
    every = (services("gpu") | services("demo")).values()
    assert {port["host_ip"] for service in every for port in service["ports"]} == {"127.0.0.1"}


def test_grafana_has_no_default_password():
    refused = compose("demo", password="", check=False)
    assert refused.returncode != 0 and "choose a password" in refused.stderr


@pytest.mark.parametrize(("profile", "agent"), [("gpu", "agent"), ("demo", "demo")])
def test_prometheus_loads_every_rule_and_names_the_other_services(tmp_path, profile, agent):
    stack = services(profile)
    path = config_file(stack["prometheus"], tmp_path)
    count = len(list(REPOSITORY.glob("deploy/prometheus/*.rules.yml")))
    assert f"{count} rule files found" in run_tool("promtool", "check", "config", path)
    config = yaml.safe_load(path.read_text())
    (alias,) = stack[agent]["networks"]["default"]["aliases"]
    (scraped,) = config["scrape_configs"][0]["static_configs"][0]["targets"]
    assert scraped == alias + stack[agent]["command"][-1]
    (notified,) = config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"]
    assert notified == f"alertmanager:{stack['alertmanager']['ports'][0]['target']}"


def test_alertmanager_loads_its_routes_and_template(tmp_path):
    path = config_file(services("demo")["alertmanager"], tmp_path)
    assert "1 templates" in run_tool("amtool", "check-config", path)


def test_grafana_finds_its_dashboards_and_prometheus(tmp_path):
    stack = services("demo")
    provisioning = mounted(stack["grafana"], tmp_path) / "etc/grafana/provisioning"
    (provider,) = yaml.safe_load((provisioning / "dashboards/gpuwhy.yaml").read_text())["providers"]
    found = set((tmp_path / provider["options"]["path"].lstrip("/")).glob("*.json"))
    home = stack["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert tmp_path / home.lstrip("/") in found
    sources = yaml.safe_load((provisioning / "datasources/gpuwhy.yaml").read_text())["datasources"]
    assert sources[0]["url"] == f"http://prometheus:{stack['prometheus']['ports'][0]['target']}"


def test_the_hub_has_no_privileges_and_it_and_prometheus_find_each_other(tmp_path):
    stack = services("gpu")
    hub, command = stack["hub"], stack["hub"]["command"]
    assert hub["cap_drop"] == ["ALL"] and not {"deploy", "devices", "pid", "cap_add"} & hub.keys()
    options = parser_of("hub").parse_args(command[1:])
    load_config(mounted(hub, tmp_path) / options.config.lstrip("/"))
    assert options.prometheus == f"http://prometheus:{stack['prometheus']['ports'][0]['target']}"
    config = yaml.safe_load(config_file(stack["prometheus"], tmp_path).read_text())
    (scraped,) = config["scrape_configs"][1]["static_configs"]
    assert scraped["targets"] == [f"hub{options.listen}"] and "node" not in scraped["labels"]
    assert options.listen == f":{hub['ports'][0]['target']}"
    assert options.listen[1:] in hub["healthcheck"]["test"][-1]
