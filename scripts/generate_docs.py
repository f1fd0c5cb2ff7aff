"""Writes the reference pages that come from the catalogues: `make generate`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from prometheus_client import PROCESS_COLLECTOR

from gpuwhy.daemon.config.values import as_duration
from gpuwhy.daemon.outputs.metrics.catalogue import GROUPS, HTTP_REFUSED
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.thresholds import DURATION, THRESHOLDS, Threshold
from gpuwhy.model.settings import Settings

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- The rest of this page is written by `make generate`. -->\n"


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(*rows: Iterable[str]) -> str:
    head, *body = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def metrics() -> Iterator[str]:
    for group in GROUPS:
        yield f"## {group.title}"
        if group.identity:
            yield f"Every series carries {_code(group.identity)}."
        own = group is GROUPS[-1]
        listed = (*group.metrics, *[HTTP_REFUSED] * own)
        rows = [(m.full_name, m.kind, m.labels, m.help) for m in listed]
        if own:
            process = PROCESS_COLLECTOR.collect()
            rows += [(f.samples[0].name, f.type, (), f.documentation) for f in process]
        yield _table(
            ("Metric", "Type", "Labels", "Meaning"),
            *((f"`{name}`", kind, _code(labels), help) for name, kind, labels, help in rows),
        )


def findings() -> Iterator[str]:
    yield "## Codes"
    yield "Each code links to its runbook. The usual severity comes first."
    yield _table(
        ("Code", "Severity", "Raised when", "Quiet when", "Hides"),
        *(
            (
                f"[`{code}`](../deploy/prometheus/runbooks/{code}.md)",
                ", ".join(kind.severities),
                kind.raised_when,
                kind.quiet_when,
                _code(kind.hides),
            )
            for code, kind in FINDINGS.items()
        ),
    )
    yield "## Causes"
    yield _table(
        ("Cause", "Of", "Blame", "Explanation", "Remedy"),
        *(
            (
                f"`{name}`",
                _code(code for code, kind in FINDINGS.items() if name in kind.causes),
                cause.blame,
                cause.explanation,
                cause.remedy,
            )
            for name, cause in CAUSES.items()
        ),
    )


def _key_and_default(threshold: Threshold) -> tuple[str, str]:
    if threshold.is_time:
        return f"`{DURATION}`", as_duration(threshold.default * Settings().window)
    return f"`{threshold.name}`", f"{threshold.default:g}"


def configuration() -> Iterator[str]:
    yield _table(
        ("Rule", "Threshold", "Default", "Meaning"),
        *(
            (f"`{rule}`", *_key_and_default(threshold), threshold.meaning)
            for rule, thresholds in THRESHOLDS.items()
            for threshold in thresholds
        ),
    )


def pages() -> dict[Path, str]:
    """Each page as it should be: its written head, and its generated rest."""
    written = {}
    for generate in (metrics, findings, configuration):
        path = DOCS / f"{generate.__name__}.md"
        head = path.read_text().partition(MARK)[0]
        written[path] = head + MARK + "".join(f"\n{block}\n" for block in generate())
    return written


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
