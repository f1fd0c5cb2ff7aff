"""`gpuwhy mute`: a known fault is still shown, but notifies and pages nobody for a while."""

import argparse
import time

from gpuwhy.collectors import requests
from gpuwhy.daemon.cli.options import add_agent_config, agent_config, flag, state_error, sudo_hint
from gpuwhy.daemon.config import values
from gpuwhy.daemon.outputs.clock import moment
from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.errors import UserError
from gpuwhy.model.mutes import Mute
from gpuwhy.text import printable

_LONGEST = 90 * 24 * 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", metavar="CODE", nargs="?", help="without one, lists the mutes")
    parser.add_argument("--job", default="", help="only in this job: its id, or Slurm's")
    parser.add_argument("--gpu", metavar="N", type=int, help="only on this GPU")
    when = parser.add_mutually_exclusive_group()
    when.add_argument("--for", dest="length", metavar="TIME", help="such as 2h or 7d")
    when.add_argument("--end", action="store_true", help="end this mute now")
    add_agent_config(parser)


def main(arguments: argparse.Namespace) -> int:
    state_dir = agent_config(arguments.config).state_dir
    try:
        listing = arguments.code is None and not (arguments.length or arguments.end)
        mute = None if listing else _mute(arguments)
        if not state_dir.is_dir():
            raise UserError(
                f"no agent has used {state_dir}; --config names the agent's "
                f"file{sudo_hint(state_dir)}"
            )
        if mute is None:
            lines = [f"{_name(m)} until {moment(m.until)}" for m in requests.read_mutes(state_dir)]
            print("\n".join(lines) or "Nothing is muted.")
        elif not arguments.end:
            requests.request_mute(state_dir, mute)
            print(f"Muted {_name(mute)} until {moment(mute.until)}. It is still shown, as muted.")
        elif requests.end_mute(state_dir, mute):
            print(f"Ended the mute of {_name(mute)}.")
        else:
            raise UserError(f"there is no mute of {_name(mute)}; `gpuwhy mute` lists them")
    except OSError as error:
        raise state_error(state_dir, error) from None
    return 0


def _mute(arguments: argparse.Namespace) -> Mute:
    if arguments.code is None:
        raise UserError("CODE: name the finding, such as thermal_throttle")
    code = flag("CODE", values.one_of("finding", FINDINGS), arguments.code)
    if arguments.gpu is not None and not 0 <= arguments.gpu < 256:
        raise UserError("--gpu: expected a GPU's number, as `gpuwhy doctor` shows it")
    if not (arguments.end or arguments.length):
        raise UserError("say how long with --for, such as --for 2h")
    seconds = 0 if arguments.end else flag("--for", values.duration(1, _LONGEST), arguments.length)
    job = f"slurm-{arguments.job}" if arguments.job.replace(".", "").isdecimal() else arguments.job
    if job and "-" not in job and not arguments.end:  # as each id has; a name would mute nothing
        raise UserError("--job: expected Slurm's number, or a job's id as `gpuwhy doctor` shows it")
    return Mute(code, time.time() + seconds, job, arguments.gpu)


def _name(mute: Mute) -> str:
    job = f" in job {mute.job_id}" if mute.job_id else ""
    return printable(mute.code + job + ("" if mute.gpu is None else f" on GPU {mute.gpu}"))
