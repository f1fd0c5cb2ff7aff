"""Options that several commands share."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import Config
from gpuwhy.errors import UserError

Value = TypeVar("Value")

SERVICE_CONFIG = "/etc/gpuwhy/config.yaml"
SERVICE_STATE_DIR = "/var/lib/gpuwhy"


def flag(name: str, read: Callable[[object], Value], given: object) -> Value:
    """A flag's value, read as the configuration's would be."""
    try:
        return read(given)
    except ValueError as error:
        raise UserError(f"{name}: {error}") from None


def add_server_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--listen", metavar="HOST:PORT", help=f"default {Config().listen}")
    parser.add_argument(
        "--web.config.file",
        dest="web_config_file",
        metavar="FILE",
        help="TLS and basic authentication, in the Prometheus exporter-toolkit's format",
    )


def with_server_options(config: Config, arguments: argparse.Namespace) -> Config:
    if arguments.listen is not None:
        config = replace(config, listen=flag("--listen", values.address, arguments.listen))
    return replace(config, web_config_file=arguments.web_config_file or config.web_config_file)
