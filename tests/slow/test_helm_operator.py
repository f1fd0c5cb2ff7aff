"""The chart asks a real API server how the GPU Operator hands out GPUs."""

import json

import pytest

from tests.rig.chart import CHART
from tests.rig.debian import run
from tests.rig.kubernetes import api_server

pytestmark = pytest.mark.slow

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "clusterpolicies.nvidia.com"},
    "spec": {
        "group": "nvidia.com",
        "scope": "Cluster",
        "names": {"kind": "ClusterPolicy", "plural": "clusterpolicies"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": ANYTHING}}
        ],
    },
}
ALLOWED = {"name": "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES", "value": "other, gpuwhy"}


def test_the_operators_mode_decides_how_the_pods_get_their_gpus(tmp_path):
    with api_server(tmp_path) as env:

        def apply(content):
            (tmp_path / "object.json").write_text(json.dumps(content))
            run("kubectl", "apply", "-f", tmp_path / "object.json", env=env)

        def operator(nri, *variables):
            spec = {"cdi": {"nriPluginEnabled": nri}, "toolkit": {"env": variables}}
            kind = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy"}
            apply(kind | {"metadata": {"name": "a"}, "spec": spec, "status": {"namespace": "ops"}})

        def runtimes(namespace="gpuwhy"):
            options = ["--install", "--create-namespace", "-n", namespace]
            run("helm", "upgrade", "gpuwhy", CHART, *options, env=env)
            listed = run("kubectl", "get", "ds", "-n", namespace, "-ojson", env=env).stdout
            pods = [one["spec"]["template"]["spec"] for one in json.loads(listed)["items"]]
            return [pod.get("runtimeClassName") for pod in pods]

        assert runtimes() == ["nvidia", "nvidia"]
        apply(DEFINITION)
        run("kubectl", "wait", "--for=condition=Established", "crd", "--all", env=env)
        assert runtimes() == ["nvidia", "nvidia"]
        operator(False)
        assert runtimes() == ["nvidia", "nvidia"]
        operator(True)
        with pytest.raises(AssertionError, match="gives no GPUs to the namespace gpuwhy"):
            runtimes()
        assert runtimes("ops") == [None, None]
        operator(True, ALLOWED)
        assert runtimes() == [None, None]
