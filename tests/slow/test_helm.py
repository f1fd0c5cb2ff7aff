"""The chart, as real Helm lints, packages and renders it. No cluster is involved."""

import json
from pathlib import Path

import pytest
import yaml

from gpuwhy.daemon.config.schema import parse_config
from gpuwhy.deploy.generator.generate import LISTS, alert_name
from tests.rig.chart import CHART, by_kind, fits, helm_in, pod_of, pods_on
from tests.rig.conda import program
from tests.rig.debian import REPOSITORY, run

pytestmark = pytest.mark.slow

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
    "hub": {"config": {"agents": {"tls_config": {"server_name": "gpuwhy"}}}, "claimName": "hub"},
}


PRESENT = {"nvidia.com/gpu.present": "true"}
DISCOVERED = {"feature.node.kubernetes.io/pci-10de.present": "true"}
CLIENT = "nvidia.com/gpu.deploy.client"
STATE = "nvidia.com/gpu-driver-upgrade-state"
_CLASSIC = ("operator-validator", "container-toolkit", "device-plugin", "dcgm", "dcgm-exporter")
# The nvidia.com/gpu.deploy.* labels that each GPU Operator sets, and pauses for an upgrade.
OPERATORS = {
    "before 26.7": _CLASSIC,
    "26.7": (*_CLASSIC, "client"),
    "26.7 with DRA": ("dra-driver", "dra-validator", "dcgm-dra", "dcgm-exporter-dra"),
}


@pytest.fixture
def helm(tmp_path):
    return helm_in(tmp_path)


def deployed(names, value="true"):
    return {f"nvidia.com/gpu.deploy.{name}": value for name in names}


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_it_lints(helm, values):
    assert "0 chart(s) failed" in helm("lint", values, "--strict")


def test_by_default_it_is_a_daemon_set_that_sees_jobs_and_claims_no_gpu(helm):
    kinds = by_kind(helm("template", {}))
    pod, agent = pod_of(kinds)
    assert kinds.keys() == {"ConfigMap", "DaemonSet", "Deployment", "NetworkPolicy", "Service"}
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
    assert [c["name"] for c in pod["spec"]["initContainers"]] == ["wait-for-driver"]
    assert "hostPath" not in json.dumps(pod) and fits(pod, {})


@pytest.mark.parametrize("names", OPERATORS.values(), ids=OPERATORS)
def test_the_pod_leaves_for_a_driver_upgrade_and_comes_back(helm, names):
    kinds = by_kind(helm("template", {}))
    node = PRESENT | DISCOVERED | deployed(names)
    (pod,) = pods_on(kinds, node)
    # The Operator waits for no other.
    assert (CLIENT in pod["spec"].get("nodeSelector", {})) == ("client" in names)
    assert not pods_on(kinds, node | deployed(names, "paused-for-driver-upgrade"))
    assert not pods_on(kinds, node | {STATE: "pod-restart-required"})
    for state in ("upgrade-required", "wait-for-jobs-required", "upgrade-done", "upgrade-failed"):
        assert pods_on(kinds, node | {STATE: state}) == [pod]


@pytest.mark.parametrize(
    "values", [{}, {"leaveForDriverUpgrades": False}, {"nodeSelector": {CLIENT: "true"}}]
)
def test_a_node_with_the_operators_label_gets_one_pod_that_is_like_any_other(helm, values):
    kinds = by_kind(helm("template", values))
    (pod,), (usual, agent) = pods_on(kinds, PRESENT | {CLIENT: "true"}), pod_of(kinds)
    assert pod["metadata"]["labels"].items() >= usual["metadata"]["labels"].items()
    assert (pod["spec"]["containers"], pod["spec"]["volumes"]) == (
        [agent],
        usual["spec"]["volumes"],
    )
    assert not pods_on(kinds, {CLIENT: "true"})


def test_no_taint_and_no_other_pod_keeps_it_off_a_node(helm):
    pod, _ = pod_of(by_kind(helm("template", {})))
    assert pod["spec"]["tolerations"] == [{"operator": "Exists"}]
    assert pod["spec"]["priorityClassName"] == "system-node-critical"
    (quota,) = by_kind(helm("template", {}, "--kube-version", "1.33.1-gke.7"))["ResourceQuota"]
    (scope,) = quota["spec"]["scopeSelector"]["matchExpressions"]
    assert scope["values"] == ["system-node-critical"]


def test_with_nri_it_asks_by_annotation_and_waits_for_the_plugin(helm):
    pod, agent = pod_of(by_kind(helm("template", {"nri": True})))
    assert "runtimeClassName" not in pod["spec"]
    asking = {
        key.removeprefix("nvidia.cdi.k8s.io/container.")
        for key, value in pod["metadata"]["annotations"].items()
        if value == "management.nvidia.com/gpu=all"
    }
    (waiting,) = [one for one in pod["spec"]["initContainers"] if one["name"] in asking]
    assert asking == {agent["name"], waiting["name"]}
    assert run(*waiting["command"], check=False).returncode == (not Path("/dev/nvidiactl").exists())


def test_it_leaves_for_mig_and_also_where_it_has_replaced_dcgm_exporter(helm):
    pod, _ = pod_of(by_kind(helm("template", {})))
    node = PRESENT | deployed(_CLASSIC) | deployed(["dcgm-exporter"], "false")
    assert fits(pod, node)
    assert not fits(pod, node | deployed(["device-plugin"], "paused-for-mig-change"))
    assert not fits(pod, node | deployed(["operator-validator"], "paused-for-driver-upgrade"))
    staying, _ = pod_of(by_kind(helm("template", {"leaveForDriverUpgrades": False})))
    assert fits(staying, PRESENT | deployed(_CLASSIC, "paused-for-driver-upgrade"))


def test_without_the_operator_it_runs_on_gpu_nodes_only(helm):
    pod, _ = pod_of(by_kind(helm("template", {})))
    assert fits(pod, PRESENT) and fits(pod, DISCOVERED)
    assert not fits(pod, {}) and not fits(pod, DISCOVERED | {"nvidia.com/gpu.present": "false"})


def test_a_users_own_selector_and_affinity_hold_too(helm):
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [z]}]} for z in "ab"]
    nodes = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    values = {
        "nodeSelector": {"nvidia.com/gpu.present": None, "pool": "gpu"},
        "affinity": {"nodeAffinity": nodes, "podAntiAffinity": {"kept": "whole"}},
    }
    pod, _ = pod_of(by_kind(helm("template", values)))
    assert [fits(pod, {"pool": "gpu", "zone": zone}) for zone in "abc"] == [True, True, False]
    assert not fits(pod, PRESENT | {"zone": "a"})
    assert not fits(pod, {"pool": "gpu", "zone": "b", STATE: "drain-required"})
    assert pod["spec"]["affinity"]["podAntiAffinity"] == {"kept": "whole"}


def test_values_saved_by_the_first_release_still_render(helm):
    """`helm upgrade --reuse-values` gives the templates none of the newer values."""
    newer = (
        "externalUrl",
        "statePath",
        "otherGpuLabels",
        "leaveForDriverUpgrades",
        "nri",
        "alertmanagerConfig",
    )
    pod, agent = pod_of(by_kind(helm("template", dict.fromkeys(newer) | {"hostPort": False})))
    assert pod["spec"]["nodeSelector"] == PRESENT and "hostPort" not in agent["ports"][0]
    assert fits(pod, PRESENT) and not fits(pod, PRESENT | {STATE: "pod-restart-required"})


@pytest.mark.parametrize(
    ("values", "url"),
    [
        ({}, "http://localhost:19473"),
        ({"hostPort": True}, "http://$(NODE_IP):19473"),
        (EVERYTHING, "https://$(NODE_NAME):9400"),
        (EVERYTHING | {"hostPort": None}, "https://localhost:9400"),
        ({"externalUrl": "https://proxy/$(NODE_NAME)"}, "https://proxy/$(NODE_NAME)"),
    ],
)
def test_links_follow_tls_the_port_and_a_proxy(helm, values, url):
    _, agent = pod_of(by_kind(helm("template", values)))
    assert agent["args"][-2:] == ["--external-url", url]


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
    # `kubectl apply` keeps a copy of each object in an annotation, which holds 256 KiB.
    assert max(len(json.dumps(item)) for items in kinds.values() for item in items) < 2**18
    rules = sorted(REPOSITORY.glob("deploy/prometheus/*.rules.yml"))
    shared = [r for r in kinds["PrometheusRule"] if "no-agents" not in r["metadata"]["name"]]
    groups = [group for rule in shared for group in rule["spec"]["groups"]]
    [moved] = [group for group in groups if group["name"] == "gpuwhy-findings-2"]
    assert not {alert_name(code) for code in LISTS["JOB_WIDE"]} & {
        r["alert"] for r in moved["rules"]
    }
    groups[groups.index(moved) - 1]["rules"] += moved["rules"]
    groups.remove(moved)
    assert groups == [
        group for path in rules for group in yaml.safe_load(path.read_text())["groups"]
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
