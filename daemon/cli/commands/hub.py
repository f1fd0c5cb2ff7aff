"""`gpuwhy hub`: the agent, with other agents as its one collector."""

import argparse
import os
from dataclasses import replace

from gpuwhy.daemon.agent import Agent
from gpuwhy.daemon.cli.options import add_server_options, flag, with_server_options
from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import HUB_ADDRESS, Config, load_config
from gpuwhy.daemon.hub import HubFeed
from gpuwhy.daemon.outputs.checkpoint import CheckpointOutput, load_checkpoint
from gpuwhy.daemon.parts import OUTPUTS
from gpuwhy.daemon.publisher import OutputRow


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--prometheus", metavar="URL", required=True, help="that scrapes the agents"
    )
    parser.add_argument("--config", metavar="FILE", help="none is needed")
    add_server_options(parser, HUB_ADDRESS)


def main(arguments: argparse.Namespace) -> int:
    url = flag("--prometheus", values.page_url, arguments.prometheus)

    def load() -> Config:
        config, agents = load_config(arguments.config), Config()
        if config.listen == agents.listen:
            config = replace(config, listen=HUB_ADDRESS)
        if config.state_dir == agents.state_dir and "STATE_DIRECTORY" not in os.environ:
            config = replace(config, state_dir=config.state_dir / "hub")
        return with_server_options(config, arguments)

    agent = Agent(load, keeps_state=True)
    config = agent.config
    checkpoint = load_checkpoint(config.state_dir, config.window, config.host.procfs)
    saved = OutputRow("checkpoint", lambda: CheckpointOutput(checkpoint))
    return agent.run(HubFeed(url), (saved, *OUTPUTS), checkpoint.findings)
