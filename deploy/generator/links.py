"""An alert's links, as Prometheus templates."""

from gpuwhy.deploy.generator.queries import DETAIL, label, query, when

# A node's or the hub's page: its `external_url`, or else the address that Prometheus scrapes.
_PAGE = "{{ or (first .).Labels.url (first .).Labels.page }}"
_AGENT_S_PAGE = (
    f"{{{{ with {query('last_over_time(gpuwhy_web_info{NODE}[6m])')} }}}}{label('url')}"
    "{{ else }}http://{{ $labels.instance }}{{ end }}"
)


def finding_url() -> str:
    """The node's page stands in, if the alert began while no finding of it could be scraped."""
    return _on_its_page(f"/#{label('id')}", "/")


def runbook_url(code: str) -> str:
    return _on_its_page("", "") + f"/runbooks/{code}"


def dashboard_url(of_the_job: bool) -> str:
    """The Job or the Node dashboard. Grafana is at its default address unless one is given."""
    node = "node?var-instance={{ urlquery $labels.instance }}"
    job = "{{ with $labels.job_id }}job?var-job_id={{ urlquery . }}{{ else }}" + node + "{{ end }}"
    return (
        '{{ with query "fleet:gpuwhy_grafana:info" }}'
        '{{ . | first | label "url" | reReplaceAll "/+$" "" }}'
        "{{ else }}http://localhost:3000{{ end }}/d/gpuwhy-"
        + (job if of_the_job else node)
        + "{{ with $labels.cluster }}&var-cluster={{ urlquery . }}{{ end }}"
    )


def port_forward() -> str:
    """The command that opens a link to localhost, which is where the chart points by default."""
    port = '{{ . | first | label "url" | reReplaceAll ".*:([0-9]+).*" "$1" }}'
    return when(
        f"{DETAIL}{{ALERT,pod!='',url=~'https?://localhost:.*'}}",
        f" The links open after `kubectl port-forward -n {label('namespace')} {label('pod')} "
        f"{port}`.",
    )


def _on_its_page(path: str, otherwise: str) -> str:
    found = query(f"{DETAIL}{{ALERT}}")
    return (
        f"{{{{ with {found} }}}}{_PAGE}{path}{{{{ else }}}}{_AGENT_S_PAGE}{otherwise}{{{{ end }}}}"
    )
