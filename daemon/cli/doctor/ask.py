"""Gets the findings and the history of an agent that runs on this machine."""

import json
import time
from collections.abc import Callable

import msgspec

from gpuwhy import __version__
from gpuwhy.daemon.cli.doctor.examination import Examination
from gpuwhy.daemon.cli.doctor.page import page
from gpuwhy.daemon.cli.local_agent import PATIENCE_SECONDS, Answer, Unusable, ask, fetch
from gpuwhy.daemon.cli.options import agent_config
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import format_finding_json
from gpuwhy.daemon.recording import read_recording
from gpuwhy.errors import UserError
from gpuwhy.hostname import own_hostname
from gpuwhy.model.fleet import ROUTE, NodeReport

_STALE_SECONDS = 60  # past its interval


def where_to_ask(path: str | None, unchecked: dict[str, str]) -> tuple[Config, list[Address]]:
    """The configuration at `path`, or else the service's, and where its agent may listen."""
    if path is not None:
        config = agent_config(path)
        return config, [config.listen]
    try:
        config = agent_config(None)
    except UserError as error:
        unchecked["the service's configuration"] = f"{error}; the defaults were used"
        config = Config()
    return config, list(dict.fromkeys([config.listen, Config().listen]))


def ask_agent(address: Address) -> Examination | None:
    """None if nothing listens there."""
    return ask(address, _examine, PATIENCE_SECONDS)


def ask_status(address: Address, patience: float) -> Json | None:
    """Without the history, which is quick."""
    return ask(address, _checked_status, patience)


def ask_node_report(address: Address) -> NodeReport | None:
    """What it would tell the hub."""

    def get(address: Address) -> NodeReport:
        _status(address)  # raises unless it is this machine's, and at work
        return msgspec.json.decode(fetch(address, ROUTE), type=NodeReport)

    return ask(address, get, PATIENCE_SECONDS)


def ask_any_status(
    address: Address, read: Callable[[Json], Answer], patience: float
) -> Answer | None:
    """Whatever the agent's host and age. `read` raises unless it has the right shape."""
    return ask(address, lambda at: read(_any_status(at)), patience)


def _any_status(address: Address) -> Json:
    status: Json = json.loads(fetch(address, "/api/v1/status"))
    if status["version"] != __version__:
        raise Unusable("it runs another version of gpuwhy; restart it")
    return status


def _status(address: Address) -> Json:
    status = _any_status(address)
    if status["simulated"]:
        raise Unusable("that is `gpuwhy demo`, on a simulated node")
    if status.pop("hostname") != own_hostname():  # such as the end of an SSH tunnel
        raise Unusable("it has another host name than this machine")
    if time.time() - status["time"] > status.pop("interval_seconds") + _STALE_SECONDS:
        raise Unusable("it has stopped polling; restart it")
    return status


def _checked_status(address: Address) -> Json:
    status = _status(address)
    for finding in status["findings"]:
        format_finding_json(finding, colour=False)  # raises unless it has the shape of one
    return status


def _examine(address: Address) -> Examination:
    status = _status(address)
    recording = read_recording(fetch(address, "/api/v1/recording?hardware=true"))
    examination = Examination("agent", status, recording.snapshots, recording.settings)
    page(examination)  # raises unless the status has the shape of one
    return examination
