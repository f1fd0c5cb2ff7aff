"""`gpuwhy notify --test`: prove that each destination gets its messages."""

import argparse
import os
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor

from gpuwhy.daemon.cli.options import SERVICE_CONFIG, add_agent_config, agent_config
from gpuwhy.daemon.cli.secret_urls import exposure_warnings
from gpuwhy.daemon.config.destinations import Destination
from gpuwhy.daemon.outputs.notifications.delivery import Delivery
from gpuwhy.daemon.outputs.notifications.order import UNCONFIRMED, Outcome
from gpuwhy.daemon.outputs.notifications.outbox import Message
from gpuwhy.daemon.outputs.notifications.output import MOST_AT_ONCE
from gpuwhy.errors import UserError
from gpuwhy.hostname import own_hostname


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--test", action="store_true", required=True, help="send a message to each destination"
    )
    add_agent_config(parser)


def main(arguments: argparse.Namespace) -> int:
    path = arguments.config or SERVICE_CONFIG
    if os.path.exists(path) and not os.access(path, os.R_OK):
        raise UserError(f"{path}: Permission denied; try sudo")
    config = agent_config(arguments.config)
    for warning in exposure_warnings(path, config):
        print(f"gpuwhy: {warning}", file=sys.stderr)
    destinations = config.notify
    if not destinations:
        raise UserError(f"{path} has no destination under `notify:`, so nothing is ever sent")
    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        outcomes = list(pool.map(_test, destinations))
    for index, (destination, outcome) in enumerate(zip(destinations, outcomes, strict=True)):
        print(f"{destination.name(index)}: {_verdict(outcome)}")
    return int(any(outcome.problem or outcome.unconfirmed for outcome in outcomes))


def _verdict(outcome: Outcome) -> str:
    if outcome.problem and outcome.sent:
        return f"FAILED to close the test's incident: {outcome.problem}"
    if outcome.problem or outcome.unconfirmed:
        return f"FAILED: {outcome.problem or UNCONFIRMED}"
    if not outcome.sent:
        return "not tried: the URL is valid, but a test would open an incident that stays open"
    return "sent, and its incident closed" if outcome.tracker else "sent"


def _test(destination: Destination) -> Outcome:
    body = f"You will hear of {destination.severity} findings"
    body += " and worse" * (destination.severity != "critical")
    body += f" in the jobs of {', '.join(destination.users)}" * bool(destination.users)
    body += f" whose blame is {' or '.join(destination.blame)}" * bool(destination.blame)
    body += ", and of each job's end" * destination.finished
    title = f"Test: gpuwhy on {own_hostname()}"
    message = Message("test", "info", title, f"{body}.", id=secrets.token_hex(6))
    return Delivery(destination, own_hostname(), [message]).outcome()
