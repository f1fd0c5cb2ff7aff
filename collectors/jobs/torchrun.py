"""What torchrun was told on its command line, for when its workers can't say."""

import re
from collections.abc import Mapping

from gpuwhy.collectors.jobs.processes import Process
from gpuwhy.collectors.jobs.procfs import read

_MAX_BYTES = 64 << 10
_DEFAULTS = {
    "nnodes": "1",
    "nproc_per_node": "1",
    "rdzv_backend": "static",
    "rdzv_endpoint": "",
    "rdzv_id": "none",
    "master_addr": "127.0.0.1",
    "master_port": "29500",
}
_SWITCHES = ("standalone", "module", "m", "no_python", "run_path", "use_env", "virtual_local_rank")
_COUNT = re.compile(r"\d{1,5}", re.ASCII)


def read_options(torchrun: Process) -> Mapping[str, str]:
    """Those of `_DEFAULTS`. Each can be given as a variable too, and its name can be cut short."""
    options = {
        name: torchrun.env.get(f"PET_{name.upper()}", usual) for name, usual in _DEFAULTS.items()
    }
    line = (read(f"{torchrun.folder}/cmdline", _MAX_BYTES) or b"").decode(errors="replace")
    words = iter(line.partition(f"{torchrun.program}\0")[2].split("\0"))
    for word in words:
        if not word.startswith("-"):
            break  # the script, whose own options follow
        given, equals, value = word.lstrip("-").partition("=")
        given = given.replace("-", "_")
        if not equals and not any(switch.startswith(given) for switch in _SWITCHES):
            value = next(words, "")
        meant = [name for name in options if name.startswith(given)]
        if len(meant) == 1:
            options[meant[0]] = value
    return options


def fewest_nodes(options: Mapping[str, str]) -> int | None:
    """How many nodes it waits for. An elastic job gives a range."""
    nodes = options["nnodes"].partition(":")[0]
    return int(nodes) if _COUNT.fullmatch(nodes) else None


def workers_a_node(options: Mapping[str, str], gpus: int) -> int:
    """`gpu` and `auto` mean one for each of the `gpus` that it can see."""
    workers = options["nproc_per_node"]
    return int(workers) if _COUNT.fullmatch(workers) else gpus


def rendezvous(options: Mapping[str, str]) -> tuple[str, str, str]:
    """The run's id, address and port. With the static backend, its workers are given the same."""
    address, port = options["master_addr"], options["master_port"]
    if endpoint := options["rdzv_endpoint"]:
        address, _, port = endpoint.rpartition(":") if ":" in endpoint else (endpoint, "", "")
    return options["rdzv_id"], address.strip("[]"), port
