"""A real Kubernetes API server on loopback. It has no node, so no pod starts."""

import os
import secrets
import subprocess
from contextlib import contextmanager

import yaml

from tests.rig.conda import program
from tests.rig.debian import run
from tests.rig.node import H100, Node, free_port, until


@contextmanager
def api_server(folder):
    """Gives the environment in which `helm` and `kubectl` reach it."""
    key, token, port = folder / "key", secrets.token_hex(16), free_port()
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    run("openssl", "genrsa", "-out", key)
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    tools = ":".join(os.path.dirname(program(name)) for name in ("helm", "kubectl"))
    env = {
        "PATH": f"{tools}:{os.defpath}",
        "HOME": str(folder),
        "KUBECONFIG": str(folder / "kubeconfig"),
    }
    etcd = [
        program("etcd"), f"--listen-client-urls={store}", f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
    ]  # fmt: skip
    api = [
        program("kube-apiserver"), f"--etcd-servers={store}", "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", f"--secure-port={port}",
        "--cert-dir=.", "--token-auth-file=tokens", "--allow-privileged",
        "--service-account-issuer=test", f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]  # fmt: skip
    with Node(H100, 0) as owner:  # ends them
        for command in (etcd, api):
            owner.spawn(command, cwd=folder, stderr=subprocess.DEVNULL)
        ready = ["kubectl", "get", "--raw", "/readyz"]
        until("it is up", lambda: run(*ready, env=env, check=False).stdout == "ok", 120)
        yield env
