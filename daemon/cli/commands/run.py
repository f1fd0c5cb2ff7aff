"""`gpuwhy run`: the agent on this node."""

import argparse
import os
from dataclasses import replace

from gpuwhy.daemon.agent import Agent
from gpuwhy.daemon.cli.options import SERVICE_CONFIG, add_server_options, flag, with_server_options
from gpuwhy.daemon.cli.secret_urls import exposure_warnings, write_public_config
from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import Config, load_config
from gpuwhy.daemon.limits import set_limits
from gpuwhy.daemon.live import LiveFeed
from gpuwhy.daemon.output_rows import OUTPUTS
from gpuwhy.daemon.outputs.checkpoint import CheckpointOutput, load_checkpoint
from gpuwhy.daemon.parts import COLLECTORS
from gpuwhy.daemon.publisher import OutputRow
from gpuwhy.log import log


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="none is needed")
    parser.add_argument(
        "--log",
        metavar="GLOB",
        action="append",
        default=[],
        help="follow these files too; jobs' own output is found without it",
    )
    add_server_options(parser)
    parser.add_argument("--external-url", metavar="URL", help="the status page's address in links")


def main(arguments: argparse.Namespace) -> int:
    def load() -> Config:
        config = with_server_options(load_config(arguments.config), arguments)
        if arguments.config == SERVICE_CONFIG and "RUNTIME_DIRECTORY" in os.environ:
            write_public_config(SERVICE_CONFIG)
        for warning in exposure_warnings(arguments.config, config):
            log.warning("secret exposed", problem=warning)
        if arguments.external_url:
            url = flag("--external-url", values.page_url, arguments.external_url)
            config = replace(config, external_url=url)
        paths = config.logs.paths + flag("--log", values.several(values.path), arguments.log)
        return replace(config, logs=replace(config.logs, paths=paths))

    set_limits()
    agent = Agent(load, keeps_state=True)
    checkpoint = load_checkpoint(
        agent.config.state_dir, agent.config.window, agent.config.host.procfs
    )
    outputs = (OutputRow("checkpoint", lambda: CheckpointOutput(checkpoint), "logs"), *OUTPUTS)
    feed = LiveFeed(COLLECTORS, checkpoint.positions)
    return agent.run(feed, outputs, checkpoint.findings, checkpoint.ended_signs, checkpoint.jobs)
