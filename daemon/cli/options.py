"""Options that several commands share."""

import argparse
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from gpuwhy.collectors.jobs import processes
from gpuwhy.daemon.cli.secret_urls import PUBLIC_CONFIG
from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import Config, load_config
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


def add_server_options(
    parser: argparse.ArgumentParser, default: values.Address | None = None
) -> None:
    listen = default or Config().listen
    parser.add_argument("--listen", metavar="HOST:PORT", help=f"default {listen}")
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


def add_agent_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="the agent's, if it is not the service")


def agent_address(given: str) -> values.Address:
    """Of `--agent`. The status page's URL will do too."""
    return flag("--agent", values.address, re.sub(r"^https?://|/[^/]*$", "", given))


def agent_config(path: str | None) -> Config:
    """The configuration at `path`, or else the service's, with the agent's state folder."""
    service = path is None and os.path.exists(SERVICE_CONFIG)
    source = SERVICE_CONFIG if service else path
    if (
        source == SERVICE_CONFIG
        and os.path.exists(source)
        and not os.access(source, os.R_OK, effective_ids=True)
    ):
        source = PUBLIC_CONFIG if os.path.exists(PUBLIC_CONFIG) else source
    config = load_config(source)
    by_default = config.state_dir == Config().state_dir and path in (None, SERVICE_CONFIG)
    if by_default and os.path.isdir(SERVICE_STATE_DIR):
        # The service learns its folder from systemd, not from its configuration.
        return replace(config, state_dir=Path(SERVICE_STATE_DIR))
    return config


def user_name() -> str:
    """As the agent names this user's jobs, whatever $USER says."""
    return processes.user_name(os.getuid())


def sudo_hint(state_dir: Path) -> str:
    """sudo changes the home folder, and with it the folder of an agent that is not the service."""
    lost = os.environ.get("SUDO_USER") and state_dir == Config().state_dir
    return "; if you started the agent yourself, leave out sudo" if lost else ""


def state_error(state_dir: Path, error: OSError) -> UserError:
    hint = "; try sudo" if isinstance(error, PermissionError) else ""
    return UserError(f"{state_dir}: {error.strerror}{hint}")
