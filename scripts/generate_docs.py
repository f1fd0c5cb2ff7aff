"""Writes the reference pages that come from the catalogues: `make generate`."""

import argparse
import importlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from prometheus_client import PROCESS_COLLECTOR

from gpuwhy.collectors.jobs.environment import SHAPES
from gpuwhy.daemon.cli import COMMANDS
from gpuwhy.daemon.config.values import as_duration
from gpuwhy.daemon.outputs.metrics import dcgm
from gpuwhy.daemon.outputs.metrics.catalogue import GROUPS, HTTP_REFUSED, HUB
from gpuwhy.diagnosis.catalogue import FINDINGS
from gpuwhy.diagnosis.thresholds import DURATION, THRESHOLDS, Threshold
from gpuwhy.model.settings import Settings

DOCS = Path(__file__).parents[1] / "docs"
SAMPLE_CONFIG = DOCS.parent / "deploy/config.yaml"
MARK = "<!-- The rest of this page is written by `make generate`. -->\n"


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(*rows: Iterable[str]) -> str:
    head, *body = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def parser_of(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"gpuwhy {name}", add_help=False)
    module = f"gpuwhy.daemon.cli.commands.{name.replace('-', '_')}"
    importlib.import_module(module).add_arguments(parser)
    return parser


def commands() -> Iterator[str]:
    for name, purpose in COMMANDS.items():
        parser = parser_of(name)
        yield f"## gpuwhy {name}"
        yield f"{purpose[0].upper()}{purpose[1:]}."
        listed = [action for action in parser._actions if action.help != argparse.SUPPRESS]
        if listed:
            yield "\n".join(map(_argument, listed))


def _argument(action: argparse.Action) -> str:
    value = [] if action.nargs == 0 else [action.metavar or action.dest.upper()]
    spelling = " ".join([*action.option_strings[-1:], *value])
    return f"- `{spelling}`" + (f": {action.help % vars(action)}" if action.help else "")


def metrics() -> Iterator[str]:
    for group in (*GROUPS, HUB):
        yield f"## {group.title}"
        if group.identity:
            yield f"Every series carries {_code(group.identity)}."
        own = group is GROUPS[-1]
        yield _table(
            ("Metric", "Meaning"),
            *(
                (_series(metric.full_name, metric.labels), metric.help)
                for metric in (*group.metrics, *[HTTP_REFUSED] * own)
            ),
        )
    process = (family.samples[0].name for family in PROCESS_COLLECTOR.collect())
    yield f"The usual {_code(process)} describe the agent's process."
    yield "## dcgm-exporter's names"
    yield f"Each follows `DCGM_FI_`, with dcgm-exporter's units and labels: {_code(dcgm.SERIES)}."


def _series(name: str, labels: Iterable[str]) -> str:
    return f"`{name}{{{','.join(labels)}}}`" if labels else f"`{name}`"


def findings() -> Iterator[str]:
    yield _table(
        ("Code", "Severity", "Raised when"),
        *(
            (
                f"[`{code}`](../deploy/prometheus/runbooks/{code}.md)",
                ", ".join(kind.severities),
                kind.raised_when,
            )
            for code, kind in FINDINGS.items()
        ),
    )


def keys() -> Iterator[tuple[str, str, str]]:
    """Each key of the sample configuration, its default, and the last comment above it."""
    section = comment = ""
    entry = r"((?:^ *# .*\n)*)^( *)#(\w+): ?(.*)"
    for above, indent, key, default in re.findall(entry, SAMPLE_CONFIG.read_text(), re.MULTILINE):
        comment = " ".join(line.strip(" #") for line in above.splitlines()) or comment
        if default:
            yield f"`{section}.{key}`" if indent else f"`{key}`", f"`{default}`", comment
        else:
            section = key


def _key_and_default(threshold: Threshold) -> tuple[str, str]:
    if threshold.is_time:
        return f"`{DURATION}`", as_duration(threshold.default * Settings().window)
    return f"`{threshold.name}`", f"{threshold.default:g}"


def configuration() -> Iterator[str]:
    yield "## Keys"
    yield _table(("Key", "Default", "Meaning"), *keys())
    yield "## Thresholds"
    yield (
        "Set them under `diagnosis.thresholds`, by rule. Shares and ratios run from 0 to 1. "
        "`activity` decides the [ranks' states](findings.md), on which several rules rest."
    )
    yield _table(
        ("Rule", "Threshold", "Default", "Meaning"),
        *(
            (f"`{rule}`", *_key_and_default(threshold), threshold.meaning)
            for rule, thresholds in THRESHOLDS.items()
            for threshold in thresholds
        ),
    )


def security() -> Iterator[str]:
    yield "## Variables that are kept"
    yield f"{_code(sorted(SHAPES))}."


def pages() -> dict[Path, str]:
    """Each page as it should be: its written head, and its generated rest."""
    written = {}
    for generate in (commands, configuration, findings, metrics, security):
        path = DOCS / f"{generate.__name__}.md"
        head = path.read_text().partition(MARK)[0]
        written[path] = head + MARK + "".join(f"\n{block}\n" for block in generate())
    return written


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
