"""`gpuwhy check-config`: would the agent, or the hub, accept this file?"""

import argparse
import sys

from gpuwhy.daemon.cli.secret_urls import exposure_warnings
from gpuwhy.daemon.config.schema import load_config
from gpuwhy.daemon.credentials import load_credentials
from gpuwhy.daemon.outputs.web.caller import operators_problem
from gpuwhy.daemon.outputs.web.config import load_web_config
from gpuwhy.errors import UserError
from gpuwhy.text import as_duration, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")


def main(arguments: argparse.Namespace) -> int:
    config = load_config(arguments.file)
    load_web_config(config.web_config_file)
    load_credentials(config)
    if problem := operators_problem(config):
        raise UserError(f"{printable(arguments.file)}: {problem}")
    for warning in exposure_warnings(arguments.file, config):
        print(f"gpuwhy: {warning}", file=sys.stderr)
    print(
        f"{printable(arguments.file)}: valid. Listens on {config.listen}, polls every "
        f"{as_duration(config.interval)}; diagnosis.window is {as_duration(config.window)}."
    )
    return 0
