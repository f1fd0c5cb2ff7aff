"""The chart, as real Helm lints, packages and renders it. No cluster is involved."""

import json

import pytest
import yaml

from gpuwhy.daemon.config.schema import parse_config
from tests.rig.conda import program
from tests.rig.debian import REPOSITORY, run

pytestmark = pytest.mark.slow

CHART = REPOSITORY / "deploy/helm/gpuwhy"
EVERYTHING = {
    "config": {"interval": "2s", "listen": ":1", "recordings": {"max_bytes": 100_000_000}},
    "port": 9400,
    "hostPort": True,
    "kernelLog": True,
    "image": {"tag": 7},
    "web": {"secretName": "agent-tls", "tls": True},
    "podMonitor": {"enabled": True, "endpoint": {"tlsConfig": {"serverName": "gpuwhy"}}},
    "prometheusRule": {"enabled": True, "labels": {"release": "monitoring"}},
    "dashboards": {"enabled": True},
}


@pytest.fixture
def helm(tmp_path):
    def call(command, values, *options, chart=CHART):
        (tmp_path / "values.json").write_text(json.dumps(values))
        return run(program("helm"), command, chart, "-f", tmp_path / "values.json", *options).stdout

    return call


def by_kind(rendered):
    kinds = {}
    for document in filter(None, yaml.safe_load_all(rendered)):
        kinds.setdefault(document["kind"], []).append(document)
    return kinds


def pod_of(kinds):
    pod = kinds["DaemonSet"][0]["spec"]["template"]
    return pod, pod["spec"]["containers"][0]


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_it_lints(helm, values):
    assert "0 chart(s) failed" in helm("lint", values, "--strict")


def test_by_default_it_is_a_daemon_set_that_sees_jobs_and_claims_no_gpu(helm):
    kinds = by_kind(helm("template", {}))
    pod, agent = pod_of(kinds)
    assert kinds.keys() == {"ConfigMap", "DaemonSet"}
    assert pod["spec"]["hostPID"] and pod["spec"]["securityContext"]["runAsNonRoot"]
    assert pod["spec"]["runtimeClassName"] == "nvidia"
    assert "nvidia" not in json.dumps(agent["resources"])
    security = agent["securityContext"]
    assert security["capabilities"] == {"drop": ["ALL"], "add": ["SYS_PTRACE", "DAC_READ_SEARCH"]}
    assert security["allowPrivilegeEscalation"] and not security["privileged"]


@pytest.mark.parametrize(("version", "annotated"), [("1.29.0", True), ("1.30.2-eks-1", False)])
def test_apparmor_is_lifted_in_the_way_that_the_cluster_knows(helm, version, annotated):
    pod, agent = pod_of(by_kind(helm("template", {}, "--kube-version", version)))
    assert ("unconfined" in pod["metadata"]["annotations"].values()) is annotated
    assert ("appArmorProfile" in agent["securityContext"]) is not annotated


def test_without_job_discovery_it_has_no_privileges(helm):
    values = {"jobDiscovery": False, "runtimeClassName": "", "nodeSelector": None}
    pod, agent = pod_of(by_kind(helm("template", values)))
    assert not {"runtimeClassName", "nodeSelector"} & pod["spec"].keys()
    assert agent["securityContext"] == {
        "readOnlyRootFilesystem": True,
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
    }


def test_the_agent_s_configuration_its_port_and_the_monitor_agree(helm):
    kinds = by_kind(helm("template", EVERYTHING))
    pod, agent = pod_of(kinds)
    config = parse_config(kinds["ConfigMap"][0]["data"]["config.yaml"].encode(), "chart")
    assert (config.listen, config.interval, config.recordings.max_bytes) == (("", 9400), 2, 10**8)
    mounts = {mount["name"]: mount["mountPath"] for mount in agent["volumeMounts"]}
    assert mounts.keys() == {volume["name"] for volume in pod["spec"]["volumes"]}
    assert config.web_config_file == f"{mounts['web']}/web.yml"
    assert str(config.state_dir) == mounts["state"]
    assert agent["image"] == "gpuwhy:7"
    assert agent["ports"] == [{"name": "metrics", "containerPort": 9400, "hostPort": 9400}]
    assert agent["livenessProbe"]["httpGet"]["scheme"] == "HTTPS"
    monitor = kinds["PodMonitor"][0]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert pod["metadata"]["labels"][monitor["jobLabel"]] == "gpuwhy"
    (endpoint,) = monitor["podMetricsEndpoints"]
    assert (endpoint["port"], endpoint["scheme"]) == ("metrics", "https")
    assert endpoint["tlsConfig"] == {"serverName": "gpuwhy"}


def test_a_packaged_chart_holds_the_very_rules_and_dashboards(helm, tmp_path):
    run(program("helm"), "package", CHART, "--destination", tmp_path)
    kinds = by_kind(helm("template", EVERYTHING, chart=next(tmp_path.glob("*.tgz"))))
    rules = sorted(REPOSITORY.glob("deploy/prometheus/*.rules.yml"))
    assert [rule["spec"] for rule in kinds["PrometheusRule"]] == [
        yaml.safe_load(path.read_text()) for path in rules
    ]
    dashboards = {
        name: json.loads(text)
        for item in kinds["ConfigMap"]
        if item["metadata"]["labels"].get("grafana_dashboard") == "1"
        for name, text in item["data"].items()
    }
    assert dashboards == {
        f"gpuwhy-{path.name}": json.loads(path.read_text())
        for path in REPOSITORY.glob("dashboards/*.json")
    }
    # `kubectl apply` keeps a copy of each object in an annotation, which holds 256 KiB.
    assert all(len(json.dumps(item)) < 2**18 for items in kinds.values() for item in items)
