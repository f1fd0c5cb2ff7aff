"""`gpuwhy clear`: end a hardware finding whose fault has been dealt with."""

import argparse
import time

from gpuwhy.collectors import requests
from gpuwhy.daemon.cli.doctor.node import look_at_node
from gpuwhy.daemon.cli.doctor.saved import SavedState, repeatable_id
from gpuwhy.daemon.cli.options import add_agent_config, agent_config, state_error, sudo_hint
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.checkpoint import peek_checkpoint
from gpuwhy.errors import UserError
from gpuwhy.model.faults import BLOCKED, CONDEMNED, RECOVERY, UNCLEARABLE, ClearRequest
from gpuwhy.model.findings import Finding
from gpuwhy.text import printable

_ANSWER_SECONDS = 2
_STAYS = {
    RECOVERY: "`gpu_needs_reset` stays until the driver stops asking for the GPU to be recovered",
    BLOCKED: "`driver_unresponsive` stays until the driver answers",
    **dict.fromkeys(CONDEMNED, "`memory_errors` stays for as long as the driver flags the card"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the finding's, as `gpuwhy doctor` shows it")
    add_agent_config(parser)


def main(arguments: argparse.Namespace) -> int:
    config = agent_config(arguments.config)
    try:
        finding = _find(config, arguments.id)
        requests.request_clear(config.state_dir, ClearRequest(finding.id, finding.signs))
    except OSError as error:
        raise state_error(config.state_dir, error) from None
    deadline = time.monotonic() + _ANSWER_SECONDS + 4 * config.interval
    while (
        waiting := requests.is_clearing(config.state_dir, finding.id)
    ) and time.monotonic() < deadline:
        time.sleep(0.1)
    print(f"Cleared {finding.code}: {printable(finding.summary, 300)}.")
    if waiting:
        print(
            f"No agent using {config.state_dir} answered. This holds for `gpuwhy doctor` now, "
            "and for the agent once it runs."
        )
    if stays := _what_stays(finding):
        print(f"{stays}.")
    return 0


def _find(config: Config, wanted: str) -> Finding:
    checkpoint = peek_checkpoint(config.state_dir, config.window, config.host.procfs)
    found = [f for f in checkpoint.findings if f.id == wanted] if checkpoint else []
    if not found:  # `doctor` may have shown one that no agent has
        state = look_at_node(config, SavedState.read(config))
        faults = [finding for finding in state.diagnosis.findings if finding.signs]
        found = [fault for fault in faults if wanted in (fault.id, repeatable_id(fault))]
    if not found:
        no_agent = (
            ""
            if checkpoint
            else f", and no agent has used {config.state_dir}{sudo_hint(config.state_dir)}"
        )
        raise UserError(
            f"no open hardware finding has the id '{printable(wanted, 40)}'{no_agent}; "
            "`gpuwhy doctor --node` lists them"
        )
    finding = found[0]
    if not finding.signs:
        raise UserError(
            f"{finding.code} can't be cleared: it ends by itself once its cause is gone"
        )
    if all(sign.name in UNCLEARABLE for sign in finding.signs):
        raise UserError(f"it can't be cleared: {_what_stays(finding)}")
    return finding


def _what_stays(finding: Finding) -> str:
    names = {sign.name for sign in finding.signs}
    return "; ".join(dict.fromkeys(text for name, text in _STAYS.items() if name in names))
