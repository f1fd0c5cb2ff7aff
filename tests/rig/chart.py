"""The chart as real Helm renders it, and where Kubernetes would put its pod."""

import json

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


def pod_of(kinds):
    pod = kinds["DaemonSet"][0]["spec"]["template"]
    return pod, pod["spec"]["containers"][0]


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
