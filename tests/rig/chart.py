"""The chart as real Helm renders it, where Kubernetes would put its pod, and who reaches it."""

import json
from ipaddress import ip_address, ip_network

import yaml

from tests.rig.conda import program
from tests.rig.debian import REPOSITORY, run

CHART = REPOSITORY / "deploy/helm/gpuwhy"


def helm_in(folder):
    def call(command, values, *options, chart=CHART):
        (folder / "values.json").write_text(json.dumps(values))
        return run(program("helm"), command, chart, "-f", folder / "values.json", *options).stdout

    return call


def by_kind(rendered):
    kinds = {}
    for document in filter(None, yaml.safe_load_all(rendered)):
        kinds.setdefault(document["kind"], []).append(document)
    return kinds


def pod_of(kinds, kind="DaemonSet"):
    """An agent's, or with "Deployment" the hub's; and its container."""
    pod = kinds[kind][0]["spec"]["template"]
    return pod, pod["spec"]["containers"][0]


def config_of(kinds, pod):
    (name,) = [one["configMap"]["name"] for one in pod["spec"]["volumes"] if "configMap" in one]
    (found,) = [one for one in kinds["ConfigMap"] if one["metadata"]["name"] == name]
    return found["data"]["config.yaml"]


def fits(pod, labels):
    """Whether a DaemonSet keeps this pod on a node with these labels."""

    def holds(key, operator, values=()):
        listed = labels.get(key) in values
        return {"In": listed, "NotIn": not listed, "DoesNotExist": key not in labels}[operator]

    nodes = pod["spec"]["affinity"]["nodeAffinity"]
    terms = nodes["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return pod["spec"].get("nodeSelector", {}).items() <= labels.items() and any(
        all(holds(**expression) for expression in term["matchExpressions"]) for term in terms
    )


def pods_on(kinds, labels):
    pods = (daemon_set["spec"]["template"] for daemon_set in kinds["DaemonSet"])
    return [pod for pod in pods if fits(pod, labels)]


def admits(kinds, address, namespace=None, labels=None, port=None, kind="DaemonSet"):
    """Whether the policies let a caller on another node reach the pod, as Kubernetes defines it.

    A pod has a `namespace`. It also matches an ipBlock, as it does with some network plugins.
    """
    pod, agent = pod_of(kinds, kind)
    home = kinds["DaemonSet"][0]["metadata"]["namespace"]
    wanted = {"protocol": "TCP", "port": port or agent["ports"][0]["containerPort"]}

    def selects(selector, labels):
        assert selector.keys() <= {"matchLabels"}
        return selector.get("matchLabels", {}).items() <= (labels or {}).items()

    def is_caller(peer):
        if "ipBlock" in peer:
            return ip_address(address) in ip_network(peer["ipBlock"]["cidr"])
        name = "kubernetes.io/metadata.name"
        spaces = peer.get("namespaceSelector", {"matchLabels": {name: home}})
        in_space = namespace is not None and selects(spaces, {name: namespace})
        return in_space and selects(peer.get("podSelector", {}), labels)

    policies = [
        policy["spec"]
        for policy in kinds.get("NetworkPolicy", ())
        if policy["metadata"]["namespace"] == home
        and "Ingress" in policy["spec"]["policyTypes"]
        and selects(policy["spec"]["podSelector"], pod["metadata"]["labels"])
    ]
    # A rule with no ports, or with no peers, allows all of them.
    return not policies or any(
        wanted in (rule.get("ports") or [wanted])
        and (not rule.get("from") or any(map(is_caller, rule["from"])))
        for policy in policies
        for rule in policy.get("ingress", ())
    )
