"""An alert's links, as Prometheus templates, and the rules that they read."""

from collections.abc import Sequence
from pathlib import Path
from string import Template

from gpuwhy.deploy.generator.queries import IDENTITY, label, query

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
        SERIES="\n      or ".join(alerting),
        JOINED=f'{{code=~"{"|".join(joined)}", job_id!=""}}',
    )


def finding_url(group: str, code: str) -> str:
    """By its id. An older agent gives none, and its page is asked to look the finding up."""
    look_up = (
        f"{_OWN_ADDRESS}/#code={code}"
        "{{ with $labels.job_id }}&job={{ urlquery . }}{{ end }}"
        "{{ with $labels.gpu }}&gpu={{ . }}{{ end }}"
        '&at={{ query "time()" | first | value | printf "%.0f" }}'
    )
    return _url_or(f"{_series(group)}{{ALERT}}", look_up)


def runbook_url(code: str) -> str:
    page = _url_or("last_over_time(gpuwhy_web_info{NODE}[6m])", _OWN_ADDRESS)
    return f"{page}/runbooks/{code}"


def _url_or(expression: str, otherwise: str) -> str:
    return f"{{{{ with {query(expression)} }}}}{label('url')}{{{{ else }}}}{otherwise}{{{{ end }}}}"
