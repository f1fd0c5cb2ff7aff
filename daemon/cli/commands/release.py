"""`gpuwhy release`: an open NVML blocks GPU resets and driver upgrades."""

import argparse
import time

from gpuwhy.collectors import requests as release
from gpuwhy.daemon.cli.options import add_agent_config, agent_config, flag, state_error, sudo_hint
from gpuwhy.daemon.config import values
from gpuwhy.errors import UserError
from gpuwhy.text import duration

_LONGEST_RELEASE = 24 * 3600
_ANSWER_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    when = parser.add_mutually_exclusive_group()
    when.add_argument("--for", dest="length", metavar="TIME", default="15m", help="default 15m")
    when.add_argument("--end", action="store_true", help="resume reading the GPUs now")
    add_agent_config(parser)


def main(arguments: argparse.Namespace) -> int:
    seconds = flag("--for", values.duration(1, _LONGEST_RELEASE), arguments.length)
    config = agent_config(arguments.config)
    state_dir = config.state_dir
    try:
        if arguments.end:
            release.withdraw(state_dir)
            print("The agent resumes reading the GPUs at its next poll.")
            return 0
        release.request(state_dir, seconds)
        deadline = time.monotonic() + _ANSWER_SECONDS + 4 * config.interval
        while not release.is_confirmed(state_dir):
            if time.monotonic() > deadline:
                release.withdraw(state_dir)
                raise UserError(
                    f"no agent using {state_dir} let go of the GPUs: it is not running, or is "
                    f"blocked in the driver{sudo_hint(state_dir)}"
                )
            time.sleep(0.1)
    except OSError as error:
        raise state_error(state_dir, error) from None
    print(f"The GPUs are released for {duration(seconds)}. `gpuwhy release --end` ends it sooner.")
    return 0
