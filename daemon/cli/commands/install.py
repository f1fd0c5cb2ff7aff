"""`gpuwhy install`: set up the systemd service, upgrade it, or remove it.

With `--root`, the program must have the same path in the image. In a chroot, give `--root /`.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

from gpuwhy.daemon.cli.install import package, plan, program, scrape
from gpuwhy.daemon.cli.install.system import System
from gpuwhy.daemon.cli.options import flag
from gpuwhy.daemon.config import values
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.web.config import load_web_config
from gpuwhy.errors import UserError
from gpuwhy.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--listen",
        metavar="HOST:PORT",
        help=f":PORT is every interface (default: as configured, or else {Config().listen})",
    )
    action.add_argument(
        "--uninstall",
        action="store_true",
        help="remove the service, its user and its state; recordings and edited files stay",
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
    parser.add_argument(
        "--root", metavar="DIR", help="work on the system image in DIR, and start nothing"
    )


def main(arguments: argparse.Namespace) -> int:
    if arguments.root == "":  # an unset shell variable must not mean this machine
        raise UserError("--root: expected a folder")
    system = System(None if arguments.root is None else Path(arguments.root).resolve())
    package.check(system, arguments.uninstall)
    checks = [system.check]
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
            _carry_out(plan.uninstall(system), arguments.dry_run)
        else:
            _install(system, arguments)
    except OSError as error:
        raise UserError(f"{error.filename or 'cannot write'}: {error.strerror}") from None
    for obstacle in obstacles:
        print(f"\nWithout --dry-run this would be refused: {printable(str(obstacle), 2000)}")
    return 0


def _install(system: System, arguments: argparse.Namespace) -> None:
    given = arguments.listen
    listen = None if given is None else flag("--listen", values.address, given)
    config = plan.wanted_config(system, listen)
    web_file = config.web_config_file
    web = load_web_config(web_file and str(system.path(web_file)))
    _carry_out(plan.install(system, program.command(), config.listen), arguments.dry_run)
    if system.image is None and not arguments.dry_run:
        print(f"\ngpuwhy is running: {scrape.await_answer(config.listen, web)}/")
    print(f"\n{scrape.advice(config.listen, web)}")


def _carry_out(planned: Iterable[plan.Step], dry_run: bool) -> None:
    steps = list(planned)  # decide everything before changing anything
    if not steps:
        print("Nothing to do.")
    for step in steps:
        print(f"{'would ' if dry_run else ''}{printable(step.what, 1000)}", flush=True)
        if not dry_run:
            step.do()
