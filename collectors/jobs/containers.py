"""The container that a process runs in, and where its runtime keeps the log."""

import json
import re
from typing import Literal, NamedTuple

from gpuwhy.collectors.jobs.procfs import names, read

CGROUP_BYTES = 16 << 10
_DOCKER_ROOTS = ("/var/lib/docker", "/var/snap/docker/common/var-lib-docker")
_POD_LOGS = "/var/log/containers"

# Anchored at the top of the tree, which only root can write to: further down, users name their
# own groups. An agent in a container sees other groups behind `/..`, less the part it shares.
_GROUP = re.compile(
    rb"""^\d+:[^:\n]*:(?:/\.\.)*/(?:
        (?:system\.slice/docker-|docker/|(?<=\.\./)docker-)(?P<docker>[0-9a-f]{64})
      | (?:kubelet(?:\.slice)?/|system\.slice/(?:containerd|k3s|crio)\.service/)?
        (?:(?:(?:kubelet-)?kubepods[\w.-]*|burstable|besteffort|pod[0-9a-f-]{32,36})[/:])+
        (?:(?:cri-containerd|crio|docker)[-:])?(?P<kubernetes>[0-9a-f]{64})
    )(?:\.scope)?(?:/|$)""",
    re.MULTILINE | re.VERBOSE,
)


class Container(NamedTuple):
    """A Docker or Kubernetes container, by its id."""

    runtime: Literal["docker", "kubernetes"]
    id: str

    @property
    def log_suffix(self) -> str:
        return f"/{self.id}-json.log" if self.runtime == "docker" else f"-{self.id}.log"


def parse_container(cgroup: bytes | None) -> Container | None:
    found = _GROUP.search(cgroup or b"")
    if not found:
        return None
    if found["docker"]:
        return Container("docker", found["docker"].decode())
    return Container("kubernetes", found["kubernetes"].decode())


def find_log(procfs: str, container: Container) -> tuple[str, str] | None:
    """The root that a container's log is under, and its path there."""
    # An agent in a container finds the host's files behind the first process, or has them mounted.
    for root in (f"{procfs}/1/root", f"{procfs}/self/root"):
        if container.runtime == "kubernetes":
            folders = [_POD_LOGS]
        else:
            folders = [f"{data}/containers/{container.id}" for data in _docker_roots(root)]
        for folder in folders:
            for name in names(root + folder):
                if f"/{name}".endswith(container.log_suffix):
                    return root, f"{folder}/{name}"
    return None


def _docker_roots(root: str) -> tuple[str, ...]:
    try:
        chosen = json.loads(read(f"{root}/etc/docker/daemon.json", 64 << 10) or b"")["data-root"]
    except (ValueError, LookupError, TypeError):
        return _DOCKER_ROOTS
    return (str(chosen).rstrip("/"), *_DOCKER_ROOTS)
