"""`gpuwhy doctor`: check this machine and its jobs, and say what is wrong."""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuwhy.daemon.cli.cluster.examination import gathered, tell_of_jobs
from gpuwhy.daemon.cli.cluster.hub import add_hub, chosen_hub
from gpuwhy.daemon.cli.doctor import node
from gpuwhy.daemon.cli.doctor.ask import ask_agent, ask_status, where_to_ask
from gpuwhy.daemon.cli.doctor.examination import Examination
from gpuwhy.daemon.cli.doctor.page import page
from gpuwhy.daemon.cli.doctor.privileged import with_own_acs_check
from gpuwhy.daemon.cli.doctor.saved import SavedState
from gpuwhy.daemon.cli.doctor.watch import watch_node
from gpuwhy.daemon.cli.local_agent import Unusable
from gpuwhy.daemon.cli.options import SERVICE_CONFIG
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.config.values import Address
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.recording import encode_recording
from gpuwhy.errors import COULD_NOT_RUN, UserError
from gpuwhy.text import duration, printable

_NODE_PATIENCE_SECONDS = 1.5  # for each of at most two addresses
_LAST_PATIENCE_SECONDS = 0.3
_ENOUGH_HISTORY = 3  # windows; the longest span that a rule judges


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "job",
        metavar="JOB",
        nargs="?",
        help="check this job on all its nodes: Slurm's number for it, its id or its name",
    )
    add_hub(parser)
    parser.add_argument(
        "--node", action="store_true", help="check only the machine, in under 5 s, for a scheduler"
    )
    parser.add_argument("--json", action="store_true", help="for scripts and health checks")
    parser.add_argument(
        "--config", metavar="FILE", help=f"the agent's; by default {SERVICE_CONFIG}, if it exists"
    )
    parser.add_argument("--save", metavar="FILE", help="also save a recording, for a bug report")


def main(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    if arguments.save is not None:
        _check_writable(Path(arguments.save))
    unchecked: dict[str, str] = {}
    config, addresses = where_to_ask(arguments.config, unchecked)
    if hub := chosen_hub(arguments, config, node=arguments.node, save=arguments.save):
        answer = hub.jobs(arguments.job, ranks=arguments.json and bool(arguments.job))
        with hub.reading():
            return tell_of_jobs(answer, str(hub), arguments.json)
    if arguments.job is not None:
        if arguments.node or arguments.save:
            raise UserError("--node and --save are for this machine, and do not go with a JOB")
        answer = gathered(arguments.job, arguments.config, arguments.json)
        source = "its nodes, through srun" if answer["source"] == "srun" else "this node alone"
        return tell_of_jobs(answer, source, arguments.json)

    if not config.logs.kernel:
        unchecked["the kernel log"] = "`logs.kernel` is turned off"

    examination: Examination | None
    if arguments.node:
        examination = _of_node(config, addresses, unchecked)
    elif examination := _from_agent(addresses, unchecked):
        examination = with_own_acs_check(examination, config)
    else:
        examination = watch_node(config, time.monotonic() - started)
    for subject, reason in unchecked.items():
        examination.note_unchecked(subject, reason)

    if arguments.json:
        about = {"source": examination.source, "observed_seconds": examination.seconds}
        print(json.dumps(examination.report | about, indent=1))
    else:
        print(page(examination))
    if arguments.save is not None:
        _save(examination, Path(arguments.save))
        if not arguments.json:
            print(f"\nSaved {printable(arguments.save)}; `gpuwhy replay` diagnoses it anywhere.")
    if examination.found_something:
        return 1
    return 0 if examination.gpus_were_read else COULD_NOT_RUN


def _of_node(config: Config, addresses: list[Address], unchecked: dict[str, str]) -> Examination:
    def ask(patience: float) -> Json | None:
        for address in addresses:
            try:
                if status := ask_status(address, patience):
                    return status
            except Unusable as error:
                unchecked[f"the findings of the agent on port {address.port}"] = str(error)
        return None

    saved = SavedState.read(config)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(ask, _NODE_PATIENCE_SECONDS)
        state = node.look_at_node(config, saved)
    agent = asked.result()
    if agent and state.snapshot.driver.state == "unresponsive":
        agent = ask(_LAST_PATIENCE_SECONDS) or agent  # has it read the GPUs meanwhile?
    return node.verdict(state, saved, agent)


def _from_agent(addresses: list[Address], unchecked: dict[str, str]) -> Examination | None:
    for address in addresses:
        subject = f"the history of the agent on port {address.port}"
        try:
            examination = ask_agent(address)
        except Unusable as error:
            unchecked[subject] = str(error)
            continue
        if examination is None:
            continue
        if examination.seconds >= _ENOUGH_HISTORY * examination.settings.window:
            return examination
        unchecked[subject] = (
            f"it has only {duration(examination.seconds)}, too little for some checks"
        )
        # That so young an agent has found nothing means nothing.
        return examination if examination.found_something else None
    return None


def _check_writable(path: Path) -> None:
    """Before the watch, rather than after it."""
    if os.path.isdir(path):
        raise UserError(f"--save: {path} is a folder; give a file name")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise UserError(f"--save: can't write to {path}: no such folder, or no permission")


def _save(examination: Examination, path: Path) -> None:
    try:
        path.write_bytes(encode_recording(examination.snapshots, examination.settings))
    except OSError as error:
        raise UserError(f"--save: {path}: {error.strerror}") from None
