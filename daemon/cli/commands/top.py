"""`gpuwhy top`: the findings, GPUs and jobs of a node or of the fleet, live in a terminal."""

import argparse
import sys
import time
from dataclasses import replace

from gpuwhy.daemon.cli.cluster.doubts import doubts
from gpuwhy.daemon.cli.cluster.hub import Hub, add_hub, chosen_hub
from gpuwhy.daemon.cli.doctor.ask import where_to_ask
from gpuwhy.daemon.cli.options import SERVICE_CONFIG, agent_address
from gpuwhy.daemon.cli.top import screen
from gpuwhy.daemon.cli.top.sources import AgentSource, EitherSource, HubSource, OwnSource
from gpuwhy.daemon.cli.top.view import View
from gpuwhy.errors import COULD_NOT_RUN, UserError

_QUIET_SECONDS = 5.5  # past the longest start


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", nargs="?", help="with a hub: only this job")
    add_hub(parser)
    parser.add_argument(
        "--once", action="store_true", help="print one frame in full and exit, as for a pipe"
    )
    parser.add_argument(
        "--config", metavar="FILE", help=f"the agent's; by default {SERVICE_CONFIG}, if it exists"
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--agent", metavar="HOST:PORT", help="only this agent: one on this machine, or a tunnel"
    )
    which.add_argument("--no-agent", action="store_true", help="watch the node by itself")


def main(arguments: argparse.Namespace) -> int:
    unchecked: dict[str, str] = {}
    config, addresses = where_to_ask(arguments.config, unchecked)
    if hub := chosen_hub(arguments, config, agent=arguments.agent, no_agent=arguments.no_agent):
        return _of_hub(hub, arguments)
    if arguments.job is not None:
        raise UserError("a JOB takes a hub: give --hub URL, or try `gpuwhy doctor JOB`")
    if arguments.agent is not None:
        source = _named_agent(arguments.agent)
    else:
        agent = None if arguments.no_agent else AgentSource(addresses)
        source = EitherSource(agent, OwnSource(config))

    def latest() -> View | None:
        view = source.view()
        if view and not view.from_agent:
            return replace(view, unchecked={**unchecked, **view.unchecked})
        return view

    if screen.is_interactive() and not arguments.once:
        screen.show(latest)
        return 0
    told = not sys.stderr.isatty()
    while not ((early := latest()) and source.ready and (view := latest())):
        if early and early.watched > _QUIET_SECONDS and not told:
            told = True
            print("Watching a little longer, to see what the ranks wait for...", file=sys.stderr)
        time.sleep(0.05)
    screen.print_once(view)
    return 0 if view.live and any(gpu["reading"] for gpu in view.status["gpus"]) else COULD_NOT_RUN


def _of_hub(hub: Hub, arguments: argparse.Namespace) -> int:
    source = HubSource(hub, arguments.job)
    with hub.reading():
        if screen.is_interactive() and not arguments.once:
            screen.show(source.view)
            return 0
        view = source.view()
        assert view
        screen.print_once(view)
        return 0 if view.live and not doubts(view.status) else COULD_NOT_RUN


def _named_agent(given: str) -> EitherSource:
    address = agent_address(given)
    agent = AgentSource([address], any_host=True)
    source = EitherSource(agent, None)
    agent.ready.wait()
    if agent.view() is None:
        raise UserError(f"the agent at {address}: {agent.trouble}")
    return source
