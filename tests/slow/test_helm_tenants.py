"""Who can reach the chart's pods, by what its rendered objects mean. No cluster is involved."""

import pytest

from tests.rig.chart import admits, by_kind, helm_in, pod_of

pytestmark = pytest.mark.slow

PROMETHEUS = {"app.kubernetes.io/name": "prometheus"}
POD, OFFICE = "10.244.1.7", "192.0.2.7"


@pytest.fixture
def chart(tmp_path):
    return lambda values: by_kind(helm_in(tmp_path)("template", values, "--namespace", "gpuwhy"))


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"port": 9400},
        {"hostPort": None, "networkPolicy": None},  # as `--reuse-values` can leave them
        {"networkPolicy": {"prometheusNamespace": "", "prometheusName": None, "from": None}},
        {"networkPolicy": {"hostPortFrom": ["0.0.0.0/0"]}},
    ],
)
def test_only_the_monitoring_prometheus_reaches_the_port(chart, values):
    kinds = chart(values)
    pod, agent = pod_of(kinds)
    assert "hostPort" not in agent["ports"][0] and "hostNetwork" not in pod["spec"]
    assert admits(kinds, POD, "monitoring", PROMETHEUS)
    assert not admits(kinds, POD, "monitoring", PROMETHEUS, port=22)
    assert not admits(kinds, POD, "monitoring", {"app.kubernetes.io/name": "grafana"})
    assert not admits(kinds, OFFICE)
    chosen = ({}, PROMETHEUS | {"kubernetes.io/metadata.name": "monitoring"})
    for labels in (*chosen, pod["metadata"]["labels"]):
        assert not any(admits(kinds, POD, space, labels) for space in ("team-a", "gpuwhy"))


def test_messages_can_still_leave(chart):
    types = [policy["spec"]["policyTypes"] for policy in chart({})["NetworkPolicy"]]
    assert types == [["Ingress"], ["Ingress"]]


def test_another_scraper_takes_its_place_and_a_proxy_joins_it(chart):
    proxy = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ingress"}}}
    policy = {"prometheusNamespace": 2024, "prometheusName": "vmagent", "from": [proxy]}
    kinds, scraper = chart({"networkPolicy": policy}), {"app.kubernetes.io/name": "vmagent"}
    assert admits(kinds, POD, "2024", scraper) and admits(kinds, POD, "ingress")
    assert not admits(kinds, POD, "monitoring", PROMETHEUS)
    assert not admits(kinds, POD, "team-a", scraper)


def test_the_policy_does_not_block_a_host_port_and_can_narrow_it(chart):
    kinds = chart({"hostPort": True})
    assert admits(kinds, OFFICE) and admits(kinds, "2001:db8::7")
    kinds = chart({"hostPort": True, "networkPolicy": {"hostPortFrom": ["192.0.2.0/24"]}})
    assert admits(kinds, OFFICE) and admits(kinds, POD, "monitoring", PROMETHEUS)
    assert not admits(kinds, POD, "team-a") and not admits(kinds, "2001:db8::7")


def test_the_policy_can_be_turned_off(chart):
    assert admits(chart({"networkPolicy": {"enabled": False}}), POD, "team-a")


def test_no_mesh_puts_its_proxy_in_the_pod(chart):
    pod, _ = pod_of(chart({"podAnnotations": {"team": "platform"}}))
    labels, annotations = pod["metadata"]["labels"], pod["metadata"]["annotations"]
    assert (labels["sidecar.istio.io/inject"], labels["istio.io/dataplane-mode"]) == (
        "false",
        "none",
    )
    assert (annotations["linkerd.io/inject"], annotations["team"]) == ("disabled", "platform")
