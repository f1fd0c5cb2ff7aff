"""The chart's hub, by what its rendered objects mean. No cluster is involved."""

import pytest

from gpuwhy.daemon.config.schema import parse_config
from tests.rig.chart import admits, by_kind, config_of, helm_in, pod_of

pytestmark = pytest.mark.slow

POD = "10.244.1.7"
LOGIN = {"basic_auth": {"username": "hub", "password_file": "/etc/gpuwhy-hub/password"}}


@pytest.fixture
def chart(tmp_path):
    return lambda values: by_kind(helm_in(tmp_path)("template", values, "--namespace", "gpuwhy"))


def hub_of(kinds):
    pod, container = pod_of(kinds, "Deployment")
    return pod, container, parse_config(config_of(kinds, pod).encode(), "chart")


@pytest.mark.parametrize("hub", [{}, None, {"port": 9400, "replicas": 2}])  # None: `--reuse-values`
def test_it_reaches_the_agents_and_only_prometheus_reaches_it(chart, hub):
    kinds = chart({"hub": hub})
    pod, container, config = hub_of(kinds)
    labels, port = pod["metadata"]["labels"], container["ports"][0]["containerPort"]
    assert config.listen == ("", port) and config.external_url == f"http://localhost:{port}"
    assert config.prometheus.url == "http://prometheus-operated.monitoring.svc:9090"
    assert kinds["Deployment"][0]["spec"]["replicas"] == (hub or {}).get("replicas", 1)
    assert admits(kinds, POD, "gpuwhy", labels) and not admits(kinds, POD, "team-a", labels)
    prometheus = {"app.kubernetes.io/name": "prometheus"}
    assert admits(kinds, POD, "monitoring", prometheus, kind="Deployment")
    assert not admits(kinds, POD, "team-a", prometheus, kind="Deployment")
    assert not admits(kinds, "192.0.2.7", kind="Deployment")


def test_nothing_takes_it_for_an_agent_or_an_agent_for_it(chart):
    kinds = chart({"podMonitor": {"enabled": True}})
    agent, hub = (
        pod_of(kinds, kind)[0]["metadata"]["labels"] for kind in ("DaemonSet", "Deployment")
    )
    for kind in ("DaemonSet", "Deployment", "Service", "PodMonitor"):
        one = kinds[kind][0] if kind == "DaemonSet" else kinds[kind][-1]
        selector = one["spec"]["selector"].get("matchLabels", one["spec"]["selector"]).items()
        selected = [labels for labels in (agent, hub) if selector <= labels.items()]
        assert selected == [agent if kind == "DaemonSet" else hub]
    assert not kinds["PodMonitor"][0]["spec"]["selector"]["matchLabels"].items() <= hub.items()


def test_it_has_no_privileges_and_no_gpu(chart):
    pod, container, _ = hub_of(chart({}))
    assert not {"hostPID", "runtimeClassName", "nodeSelector"} & pod["spec"].keys()
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container["env"]


def test_it_diagnoses_as_the_agents_do_but_sends_none_of_their_messages(chart):
    agents = {"diagnosis": {"window": "1m", "disable": ["straggler"]}, "notify": ["json://a"]}
    own = {"diagnosis": {"window": "2m"}, "prometheus": {"url": "https://other"}}
    kinds = chart({"config": agents, "hub": {"config": own}})
    *_, config = hub_of(kinds)
    assert (config.window, set(config.diagnosis.disable)) == (120, {"straggler"})
    assert config.prometheus.url == "https://other" and not config.notify
    assert parse_config(config_of(kinds, pod_of(kinds)[0]).encode(), "chart").window == 60


def test_guarded_agents_have_a_guarded_hub_once_it_has_credentials(chart):
    guarded = {"web": {"secretName": "web"}}
    assert "Deployment" not in chart(guarded)
    hub = {"config": {"agents": LOGIN}, "secretName": "login"}
    pod, container, config = hub_of(chart(guarded | {"hub": hub}))
    volumes = {
        one["name"]: one.get("secret", {}).get("secretName") for one in pod["spec"]["volumes"]
    }
    secrets = {volumes[one["name"]]: one["mountPath"] for one in container["volumeMounts"]}
    assert config.web_config_file == f"{secrets['web']}/web.yml"
    assert config.agents.secret_files == [f"{secrets['login']}/password"]


def test_it_can_be_left_out(chart):
    kinds = chart({"hub": {"enabled": False}, "podMonitor": {"enabled": True}})
    assert "gpuwhy-hub" not in str(kinds)


def test_a_claim_is_held_by_one_hub_at_a_time(chart):
    (deployment,) = chart({"hub": {"claimName": "history"}})["Deployment"]
    assert deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    state = {"name": "state", "persistentVolumeClaim": {"claimName": "history"}}
    assert state in deployment["spec"]["template"]["spec"]["volumes"]
    with pytest.raises(AssertionError, match="cannot share a state folder"):
        chart({"hub": {"claimName": "history", "replicas": 2}})
