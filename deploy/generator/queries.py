"""Pieces of Prometheus templates that ask for a fact about the alert's node, GPU or job."""

import re

IDENTITY = ("cluster", "instance", "code", "severity", "job_id", "gpu", "rank", "cause")
DETAIL = "gpu:gpuwhy_finding_detail:info"  # by an alert's IDENTITY: its link and line of code
_SELECTORS = {
    "ALERT": IDENTITY,
    "NODE": ("instance",),
    "GPU": ("instance", "gpu"),
    "JOB_HERE": ("instance", "job_id"),
    "RANK_HERE": ("instance", "job_id", "rank"),
    "JOB": ("cluster", "job_id"),
    "RANK": ("cluster", "job_id", "rank"),
}


def query(expression: str) -> str:
    """Run PromQL in which NODE, GPU and so on stand for matchers of the alert's own labels."""
    arguments: list[str] = []

    def matchers(match: re.Match[str]) -> str:
        labels = _SELECTORS[match[0]]
        arguments.extend(f"$labels.{name}" for name in labels)
        return ",".join(f"{name}=%q" for name in labels)

    text = re.sub(rf"\b({'|'.join(_SELECTORS)})\b", matchers, expression)
    return f'printf "{text}" {" ".join(arguments)} | query'


def when(expression: str, text: str) -> str:
    return f"{{{{- with {query(expression)} }}}}{text}{{{{ end }}}}"


def number(expression: str, text: str, digits: int = 0) -> str:
    """`text` with the result in place of `#`, or nothing if there is none."""
    value = f'{{{{ . | first | value | printf "%.{digits}f" }}}}'
    return when(expression, text.replace("#", value))


def label(name: str) -> str:
    return f'{{{{ . | first | label "{name}" }}}}'


def each(name: str) -> str:
    return (
        f'{{{{ range $i, $s := sortByLabel "{name}" . }}}}{{{{ if $i }}}},{{{{ end }}}} '
        f"{{{{ $s.Labels.{name} }}}}{{{{ end }}}}"
    )
