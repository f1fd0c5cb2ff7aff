"""A finding's runbook. Impact and Diagnosis are written in the file itself, and are kept."""

import re

from gpuwhy.deploy.generator.annotations import causes_of
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS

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
    return "\n\n".join(parts) + "\n"
