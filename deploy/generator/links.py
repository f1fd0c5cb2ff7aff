"""An alert's links, as Prometheus templates, and the rules that they read."""

from collections.abc import Sequence
from pathlib import Path
from string import Template

from gpuwhy.deploy.generator.queries import IDENTITY, label, query, when

_OWN_ADDRESS = "http://{{ $labels.instance }}"


def _series(group: str) -> str:
    return f"gpu:gpuwhy_{group}_link:info"


def link_rules(group: str, alerting: Sequence[str], joined: Sequence[str]) -> str:
    """For a group's alerts, which come from these series. Those of `joined` codes span nodes."""
    return Template(Path(__file__).with_suffix(".yml").read_text()).substitute(
        FOUND=f"gpu:gpuwhy_{group}_link:found",
        ALERTING=f"gpu:gpuwhy_{group}_link:wanted",
        LINK=_series(group),
        IDENTITY=", ".join(IDENTITY),
        TARGET="id, url, namespace, pod",  # the last two are the agent's, under the chart
        SERIES="\n      or ".join(alerting),
        JOINED=f'{{code=~"{"|".join(joined)}", job_id!=""}}',
    )


def finding_url(group: str) -> str:
    """The node's page stands in, if the alert began while no finding of it could be scraped."""
    return _url_or(f"{_series(group)}{{ALERT}}", f"{_page()}/")


def runbook_url(code: str) -> str:
    return f"{_page()}/runbooks/{code}"


def port_forward(group: str) -> str:
    """The command that opens a link to localhost, which is where the chart points by default."""
    port = '{{ . | first | label "url" | reReplaceAll ".*:([0-9]+)/.*" "$1" }}'
    return when(
        f"{_series(group)}{{ALERT,pod!='',url=~'https?://localhost:.*'}}",
        f" The links open after `kubectl port-forward -n {label('namespace')} {label('pod')} "
        f"{port}`.",
    )


def _page() -> str:
    return _url_or("last_over_time(gpuwhy_web_info{NODE}[6m])", _OWN_ADDRESS)


def _url_or(expression: str, otherwise: str) -> str:
    return f"{{{{ with {query(expression)} }}}}{label('url')}{{{{ else }}}}{otherwise}{{{{ end }}}}"
