"""The command line. Each command is a module with `add_arguments` and `main`."""

import argparse
import gc
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from gpuwhy import __version__
from gpuwhy.collectors.jobs.connector import subscribe
from gpuwhy.daemon.cli import sudo
from gpuwhy.errors import COULD_NOT_RUN, UserError
from gpuwhy.libc import drop_net_admin
from gpuwhy.text import printable

COMMANDS = {
    "run": "start the agent",
    "hub": "start the hub, which gives one verdict for a job on many nodes",
    "doctor": "check this machine, or a job on all its nodes, and say what is wrong",
    "top": "show the findings, GPUs and jobs of this node or of the fleet, live",
    "scan": "find the first error, and the rank behind it, in a job's logs",
    "stacks": "show which line each rank of a job is on",
    "profile": "say where a running job's time goes, and what would make it faster",
    "watch": "run a job, diagnose it meanwhile, and report at its end",
    "report": "show what happened to a job, compare two runs, or sum up the incidents",
    "demo": "start the agent on a simulated node",
    "replay": "diagnose a recording again",
    "check-config": "check a configuration file",
    "install": "set up the systemd service, or remove it",
    "assets": "write out the dashboards, alert rules and example scripts",
    "notify": "send a test message to each destination",
    "mute": "silence a known fault for a while",
    "clear": "end a hardware finding after the repair",
    "release": "make the agent let go of the GPUs for a while, for a reset or a driver upgrade",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_without_logins(message))


def _without_logins(text: str) -> str:
    """A hub's URL may hold a password, also where it was typed in the wrong place."""
    return re.sub(r"(?<=://)\S*@|(?<![^\s'=])[^\s/:'=]+:(?!//)\S+@", "***@", text)


def _module(command: str, own_process: bool) -> ModuleType:
    """Loads a command. Keeping the garbage collector off its modules saves a quarter of the start.

    It costs some memory, which matters more to the agent.
    """
    name = f"gpuwhy.daemon.cli.commands.{command.replace('-', '_')}"
    if not own_process or command == "run":
        return importlib.import_module(name)
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # The unit grants CAP_NET_ADMIN for this one call. It goes before anything is read or started.
    if words[:1] == ["run"]:
        subscribe()
    if words[:1] in (["run"], ["check-config"]):
        drop_net_admin()
    if os.geteuid() == 0 and os.stat(sys.prefix).st_uid != 0:
        sys.dont_write_bytecode = True  # root's files would keep the owner from upgrading this copy
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = _Parser(prog="gpuwhy", description="Says why a training job is stuck, dead or slow.")
    parser.add_argument("--version", action="version", version=f"gpuwhy {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if words[:1] == [name]:  # only this one is imported, which keeps the agent small
            module = _module(name, own_process=argv is None)
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    arguments = parser.parse_args(words or ["--help"])
    try:
        status: int = arguments.main(arguments)
        sys.stdout.flush()
        if words[0] == "doctor" and sys.stdout.isatty() and (advice := sudo.advice(words)):
            print(printable(_without_logins(advice), 1000), file=sys.stderr)
    except UserError as error:
        advice = sudo.advice(words) if re.search("try sudo|takes root", str(error)) else ""
        message = f"{error}; {advice}" if advice else str(error)
        print(f"gpuwhy: {printable(_without_logins(message), 2000)}", file=sys.stderr)
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # such as `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
