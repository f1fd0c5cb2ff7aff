"""Writes the reference pages that come from the catalogues: `make generate`."""

import argparse
import importlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from prometheus_client import PROCESS_COLLECTOR

from gpuwhy.daemon.cli import COMMANDS
from gpuwhy.daemon.outputs.metrics import dcgm
from gpuwhy.daemon.outputs.metrics.catalogue import GROUPS, HTTP_REFUSED, HUB
from gpuwhy.deploy.generator.runbooks import setting
from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.diagnosis.thresholds import all_thresholds

DOCS = Path(__file__).parents[1] / "docs"
SAMPLE_CONFIG = DOCS.parent / "deploy/config.yaml"
MARK = "<!-- The rest of this page is written by `make generate`. -->\n"


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def parser_of(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"gpuwhy {name}", add_help=False)
    module = f"gpuwhy.daemon.cli.commands.{name.replace('-', '_')}"
    importlib.import_module(module).add_arguments(parser)
    return parser


def commands() -> Iterator[str]:
    yield "## Every command"
    without = (name for name in COMMANDS if "--config" not in parser_of(name).format_usage())
    yield f"All but {_code(without)} take `--config FILE`."
    yield "\n".join(f"- `{_usage(name)}`: {purpose}." for name, purpose in COMMANDS.items())


def _usage(name: str) -> str:
    listed = (action for action in parser_of(name)._actions if action.help != argparse.SUPPRESS)
    own = (action for action in listed if "--config" not in action.option_strings)
    return " ".join(["gpuwhy", name, *map(_argument, own)])


def _argument(action: argparse.Action) -> str:
    value = [] if action.nargs == 0 else [action.metavar or action.dest.upper()]
    spelling = " ".join([*action.option_strings[-1:], *value])
    return spelling if action.required else f"[{spelling}]"


def metrics() -> Iterator[str]:
    for group in (*GROUPS, HUB):
        yield f"## {group.title}"
        if group.identity:
            yield f"Every series carries {_code(group.identity)}."
        listed = (*group.metrics, *[HTTP_REFUSED] * (group is GROUPS[-1]))
        yield "\n".join(_series(one.full_name, one.labels, one.help) for one in listed)
    process = (family.samples[0].name for family in PROCESS_COLLECTOR.collect())
    yield f"The usual {_code(process)} describe the agent's process."
    yield "## dcgm-exporter's names"
    yield f"Each follows `DCGM_FI_`, with dcgm-exporter's units and labels: {_code(dcgm.SERIES)}."


def _series(name: str, labels: Iterable[str], meaning: str) -> str:
    series = f"{name}{{{','.join(labels)}}}" if labels else name
    if name.endswith("_info"):  # the page's head says it for them all
        meaning = meaning.removesuffix(" Always 1.")
    return f"- `{series}`: {meaning}"


def findings() -> Iterator[str]:
    yield "\n".join(
        f"- [`{code}`](../deploy/prometheus/runbooks/{code}.md) ({', '.join(kind.severities)}): "
        f"{kind.title}."
        for code, kind in FINDINGS.items()
    )


def keys() -> Iterator[str]:
    """Each key of the sample configuration, with its default."""
    section, entry = "", r"^( *)#(\w+): ?(.*)"
    for indent, key, default in re.findall(entry, SAMPLE_CONFIG.read_text(), re.MULTILINE):
        if default:
            yield f"{section}.{key}: {default}" if indent else f"{key}: {default}"
        else:
            section = key


def configuration() -> Iterator[str]:
    yield "## Keys"
    yield "With their defaults. [The sample file](../deploy/config.yaml) explains each."
    yield f"{_code(keys())}."
    yield "## Thresholds"
    yield (
        "Set them under `diagnosis.thresholds`, by rule. Each runbook explains its own, and "
        "`activity` decides the [ranks' states](findings.md). Shares and ratios run from 0 to 1."
    )
    yield "\n".join(
        f"- [`{rule}`]({_explained_in(rule)}): {_code(setting(one)[0] for one in thresholds)}"
        for rule, thresholds in all_thresholds().items()
        if thresholds
    )


def _explained_in(rule: str) -> str:
    runbook = f"../deploy/prometheus/runbooks/{rule}.md"
    return runbook if rule in FINDINGS else "../diagnosis/history/activity.py"


def pages() -> dict[Path, str]:
    """Each page as it should be: its written head, and its generated rest."""
    written = {}
    for generate in (commands, configuration, findings, metrics):
        path = DOCS / f"{generate.__name__}.md"
        head = path.read_text().partition(MARK)[0]
        written[path] = head + MARK + "".join(f"\n{block}\n" for block in generate())
    return written


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
