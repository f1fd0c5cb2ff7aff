"""A finding's runbook. Impact and Diagnosis are written in the file itself, and are kept."""

import re

from gpuwhy.deploy.generator.annotations import causes_of
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.thresholds import DURATION, Threshold, all_thresholds
from gpuwhy.model.settings import Settings
from gpuwhy.text import as_duration

_DELIVERY = {"critical": "pages", "warning": "is sent without paging", "info": "is not sent"}


def runbook(code: str, existing: str) -> str:
    kind = FINDINGS[code]
    written = re.search(
        r"^## Impact\n.*^## Diagnosis\n.*?(?=^## Mitigation|\Z)", existing, re.M | re.S
    )
    if written is None:
        raise SystemExit(f"Write '## Impact' and '## Diagnosis' in the runbook {code}.md first.")
    delivery = "; ".join(f"`{severity}` {_DELIVERY[severity]}" for severity in kind.severities)
    parts = [
        f"# {kind.title}",
        "## Meaning",
        kind.raised_when,
        f"**Quiet when:** {kind.quiet_when}",
        f"The finding is `{code}`: {delivery}.",
        written[0].strip(),
        "## Mitigation",
        "Find the alert's `cause` label below. The node's status page has these commands with the "
        "GPU and PID filled in.",
    ]
    for name in causes_of(code):
        parts += [f"### `{name}`", CAUSES[name].explanation, CAUSES[name].remedy]
    if thresholds := all_thresholds().get(code):
        rows = ("- `{}` ({}): {}".format(*setting(one), one.meaning) for one in thresholds)
        where = f"Set these under `diagnosis.thresholds.{code}`. Their defaults are in brackets."
        parts += ["## Thresholds", where, "\n".join(rows)]
    return "\n\n".join(parts) + "\n"


def setting(threshold: Threshold) -> tuple[str, str]:
    """Its key and its default, as the configuration spells them."""
    if threshold.is_time:
        return DURATION, as_duration(threshold.default * Settings().window)
    return threshold.name, f"{threshold.default:g}"
