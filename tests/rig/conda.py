"""Helm, Compose and Kubernetes for the slow rigs: from PATH, or from conda-forge into .tools/."""

import shutil

import pytest

from tests.rig.debian import REPOSITORY, run

_KUBERNETES = ("etcd", "kube-apiserver", "kubectl")
_PACKAGES = {
    "containers": ("kubernetes-helm", "docker-compose"),
    "kubernetes": ("etcd", "kubernetes-server", "kubernetes-client"),
}


def program(name):
    if path := shutil.which(name):
        return path
    prefix = REPOSITORY / ".tools" / ("kubernetes" if name in _KUBERNETES else "containers")
    if not (prefix / "bin" / name).exists():
        if not shutil.which("micromamba"):
            pytest.fail(f"this rig needs {name}, or micromamba to fetch it", pytrace=False)
        options = ["--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
        run("micromamba", "create", *options, *_PACKAGES[prefix.name])
    return prefix / "bin" / name
