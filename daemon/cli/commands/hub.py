"""`gpuwhy hub`: the agent, with other agents as its one collector."""

import argparse
import gc
import os
from dataclasses import replace

from gpuwhy.daemon.agent import Agent
from gpuwhy.daemon.cli.options import add_server_options, flag, with_server_options
from gpuwhy.daemon.cli.secret_urls import exposure_warnings
from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import HUB_ADDRESS, Config, load_config
from gpuwhy.daemon.credentials import load_credentials
from gpuwhy.daemon.hub import HubFeed
from gpuwhy.daemon.limits import set_limits
from gpuwhy.daemon.output_rows import OUTPUTS
from gpuwhy.daemon.outputs.checkpoint import CheckpointOutput, load_checkpoint
from gpuwhy.daemon.publisher import OutputRow
from gpuwhy.errors import UserError
from gpuwhy.log import log

# Reports hold no cycles, and Python would search all of them again and again as new ones come.
_YOUNG_OBJECTS = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prometheus", metavar="URL", help="that scrapes the agents; or set `prometheus.url`"
    )
    parser.add_argument("--config", metavar="FILE", help="none is needed")
    add_server_options(parser, HUB_ADDRESS)


def main(arguments: argparse.Namespace) -> int:
    set_limits()
    gc.set_threshold(_YOUNG_OBJECTS)
    agent = Agent(lambda: _load(arguments), keeps_state=True)
    config = agent.config
    checkpoint = load_checkpoint(config.state_dir, config.window, config.host.procfs, hub=True)
    if lost := checkpoint.positions.get("logs", {}).get("lost"):
        log.warning("checkpoint lost", problem=lost)
    saved = OutputRow("checkpoint", lambda: CheckpointOutput(checkpoint))
    feed = HubFeed(config, {"agents": checkpoint.positions.get("agents", {})})
    return agent.run(feed, (saved, *OUTPUTS), checkpoint.findings)


def _load(arguments: argparse.Namespace) -> Config:
    config, agents = load_config(arguments.config), Config()
    if arguments.prometheus is not None:
        url = flag("--prometheus", values.page_url, arguments.prometheus)
        config = replace(config, prometheus=replace(config.prometheus, url=url))
    if not config.prometheus.url:
        raise UserError("give --prometheus URL, or set prometheus.url in the configuration")
    load_credentials(config)
    for warning in exposure_warnings(arguments.config, config):
        log.warning("secret exposed", problem=warning)
    if config.listen == agents.listen:
        config = replace(config, listen=HUB_ADDRESS)
    if config.state_dir == agents.state_dir and "STATE_DIRECTORY" not in os.environ:
        config = replace(config, state_dir=config.state_dir / "hub")
    return with_server_options(config, arguments)
