"""`gpuwhy install`: set up the systemd service, upgrade it, or remove it.

With `--root`, the program must have the same path in the image. In a chroot, give `--root /`.
"""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from gpuwhy.daemon.cli.install import package, plan, program, scrape
from gpuwhy.daemon.cli.install.services import AGENT, HUB, Service
from gpuwhy.daemon.cli.install.system import System
from gpuwhy.daemon.cli.options import flag
from gpuwhy.daemon.config import values
from gpuwhy.daemon.outputs.web.config import load_web_config
from gpuwhy.errors import UserError
from gpuwhy.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--listen",
        metavar="HOST:PORT",
        help=f":PORT is every interface (default: as configured, or else {AGENT.listen})",
    )
    action.add_argument(
        "--uninstall",
        action="store_true",
        help="remove the services, their users and their state; recordings and edited files stay",
    )
    parser.add_argument(
        "--hub", action="store_true", help=f"only the hub's service, by default on {HUB.listen}"
    )
    parser.add_argument("--prometheus", metavar="URL", help="for the hub to ask")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument(
        "--root", metavar="DIR", help="work on the system image in DIR, and start nothing"
    )


def main(arguments: argparse.Namespace) -> int:
    if arguments.root == "":  # an unset shell variable must not mean this machine
        raise UserError("--root: expected a folder")
    system = System(None if arguments.root is None else Path(arguments.root).resolve())
    if arguments.prometheus is not None and (arguments.uninstall or not arguments.hub):
        raise UserError("--prometheus is for setting up the hub, with --hub")
    service = HUB if arguments.hub else AGENT
    package.check(system, service, arguments.uninstall)
    checks: list[Callable[[], None]] = [partial(system.check, service)]
    if system.is_ours and not arguments.uninstall and not package.is_installed(system):
        checks.insert(0, program.check)  # first, as sudo would not cure it
    obstacles = []
    try:
        for check in checks:
            try:
                check()
            except UserError as error:
                if not arguments.dry_run:
                    raise
                obstacles.append(error)
        if arguments.uninstall:
            services = [HUB] if arguments.hub else [HUB, AGENT]
            _carry_out(plan.uninstall(system, services), arguments.dry_run)
        else:
            _install(system, service, arguments)
    except OSError as error:
        raise UserError(f"{error.filename or 'cannot write'}: {error.strerror}") from None
    for obstacle in obstacles:
        print(f"\nWithout --dry-run this would be refused: {printable(str(obstacle), 2000)}")
    return 0


def _install(system: System, service: Service, arguments: argparse.Namespace) -> None:
    listen, url = arguments.listen, arguments.prometheus
    listen = None if listen is None else flag("--listen", values.address, listen)
    url = None if url is None else flag("--prometheus", values.page_url, url)
    config = plan.wanted_config(system, service, listen, url)
    web_file = config.web_config_file
    web = load_web_config(web_file and str(system.path(web_file)))
    steps = [*plan.install(system, service, program.command(), config)]
    if service == AGENT and system.path(HUB.unit_file).exists() and system.is_enabled(HUB):
        # An upgrade has replaced the program under it too.
        steps += plan.install(system, HUB, program.command(), plan.wanted_config(system, HUB))
    _carry_out(steps, arguments.dry_run)
    if system.image is None and not arguments.dry_run:
        print(f"\n{service.name} is running: {scrape.await_answer(config.listen, web)}/")
    print(f"\n{scrape.advice(service, config.listen, web)}")


def _carry_out(planned: Iterable[plan.Step], dry_run: bool) -> None:
    steps = list(planned)  # decide everything before changing anything
    if not steps:
        print("Nothing to do.")
    for step in steps:
        print(f"{'would ' if dry_run else ''}{printable(step.what, 1000)}", flush=True)
        if not dry_run:
            step.do()
