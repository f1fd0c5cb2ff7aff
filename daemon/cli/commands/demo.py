"""`gpuwhy demo`: the agent on a simulated node.

While its clock runs fast, so does the GPU time of findings; the GPUs' counters follow real time.
"""

import argparse
import sys
import time
from dataclasses import replace

from gpuwhy.collectors.protocol import Position
from gpuwhy.daemon.agent import Agent
from gpuwhy.daemon.cli.options import add_server_options, flag, with_server_options
from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import Config, load_config
from gpuwhy.daemon.demo.console import DemoConsole
from gpuwhy.daemon.demo.history import DemoHistory
from gpuwhy.daemon.demo.stories import STORIES, find_story
from gpuwhy.daemon.demo.tour import Tour
from gpuwhy.daemon.outputs.log import LogOutput
from gpuwhy.daemon.publisher import OutputRow
from gpuwhy.log import hide_events
from gpuwhy.model.findings import NO_DIAGNOSIS, Diagnosis
from gpuwhy.model.snapshot import Snapshot

_POLLS_A_WINDOW = 6
_SHORTEST_INTERVAL = 0.05


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(story.name for story in STORIES)
    parser.add_argument(
        "story",
        metavar="STORY",
        nargs="?",
        help=f"{names}, or its number; without one, each is played in turn",
    )
    parser.add_argument("--list", action="store_true", help="describe the stories, and exit")
    parser.add_argument(
        "--speed",
        metavar="N",
        default="10",
        help="how many times faster than life the node runs (default 10)",
    )
    parser.add_argument("--config", metavar="FILE", help="for its server and diagnosis settings")
    add_server_options(parser)


def main(arguments: argparse.Namespace) -> int:
    if arguments.list or arguments.story == "list":
        for number, story in enumerate(STORIES, 1):
            print(f"{number}  {story.name:<14} {story.title} ({story.finding or 'no finding'})")
        return 0
    only = None if arguments.story is None else find_story(arguments.story)
    speed = flag("--speed", values.number(1, 1000), arguments.speed)

    def load() -> Config:
        config = with_server_options(load_config(arguments.config), arguments)
        often = max(config.window / _POLLS_A_WINDOW / speed, _SHORTEST_INTERVAL)
        return replace(config, interval=min(config.interval, often))

    tour = Tour(only)
    console, agent = DemoConsole(tour), Agent(load)
    if sys.stdout.isatty() and sys.stderr.isatty():
        hide_events("finding", "started")  # the console tells these, on the same screen
    console.welcome(agent.url, speed, only)
    told = OutputRow("demo", lambda: console, stops_on=(BrokenPipeError,))  # its reader has gone
    history = DemoHistory([only] if only else STORIES, agent.config.settings)
    outputs = [OutputRow("log", LogOutput), OutputRow("incidents", lambda: history), told]
    return agent.run(DemoFeed(tour, speed), outputs)


class DemoFeed:
    """Runs fast until there is something to see. A story that stays on then runs in real time."""

    def __init__(self, tour: Tour, speed: float) -> None:
        self._tour, self._speed = tour, speed
        self._time = time.monotonic()
        self.positions: dict[str, Position] = {}  # nothing outlives the demo

    def snapshot(self, config: Config, diagnosis: Diagnosis = NO_DIAGNOSIS) -> Snapshot:
        # By polls rather than by the clock: a busy machine plays the same story, only later.
        fast = min(config.interval * self._speed, config.window / _POLLS_A_WINDOW)
        self._time += config.interval if self._tour.holding else max(fast, config.interval)
        return self._tour.snapshot(self._time, time.time(), config.window)

    def close(self) -> None:
        """It holds no file or thread."""
