"""One word for how a job is doing, and one for the hub."""

from gpuwhy.dashboards.findings import ANSWERING, shown
from gpuwhy.dashboards.panels import Panel, ValueLabel, number
from gpuwhy.dashboards.promql import in_cluster, last_that_fits, one_of
from gpuwhy.diagnosis.catalogue import findings_with

# From 0. A job is in the last state that fits it.
JOB_STATES = (
    ValueLabel("Ended", "text"),
    ValueLabel("Running", "green"),
    ValueLabel("Has a warning", "orange"),
    ValueLabel("No progress", "orange"),
    ValueLabel("In trouble", "red"),
    ValueLabel("Hung", "red"),
    ValueLabel("Died", "red"),
    ValueLabel("Node silent", "red"),
)
SILENT_SINCE = in_cluster("instance:gpuwhy_agent_silent:since")
_JOB = "cluster, job_id"


def silent_ranks(*matchers: str) -> str:
    return in_cluster("gpu:gpuwhy_rank_silent:info", *matchers)


def job_state(job: str, nodes: str = "") -> str:
    """By cluster and job, its place in `JOB_STATES`. `nodes` matches those whose word counts."""
    scope = (job, nodes) if nodes else (job,)
    reported = f"max by ({_JOB}) ({in_cluster('gpuwhy_job_running', *scope)})"

    def any_of(*selectors: str) -> str:
        return f"group by ({_JOB}) ({' or '.join(selectors)})"

    def while_running(*selectors: str) -> str:
        return f"({any_of(*selectors)} and {reported} == 1)"

    stalled = f"{in_cluster('gpuwhy_job_stalled', *scope)} == 1"
    waits = in_cluster("gpuwhy_rank_waiting", *scope)
    critical, stops = 'severity="critical"', one_of("code", findings_with("stops_steps"))
    # The agent's own finding still counts where it is muted, or the rules are not loaded.
    own = in_cluster("gpuwhy_finding_active", *scope, stops, 'severity!="info"')
    died = any_of(shown(job, 'code="job_failed"'))
    flags = (
        reported,
        while_running(shown(job, 'severity="warning"')),
        while_running(stalled, waits, own),
        while_running(shown(job, critical)),
        while_running(shown(job, critical, stops)),
        f"({died} unless {reported} == 1)",
        any_of(silent_ranks(*scope), shown(job, 'code="node_silent"')),
    )
    return last_that_fits(flags)


def hub() -> Panel:
    """A hub with no `cluster` label serves every cluster."""

    def own(name: str, *matchers: str) -> str:
        return name + "{" + ", ".join(('cluster=~"($cluster)?"', *matchers)) + "}"

    hubs, blind = own("gpuwhy_hub_info"), own("gpuwhy_collector_up", 'collector="agents"')
    unread = own("gpuwhy_hub_agents", 'state="unread"')
    at_work = f"{hubs} unless on (instance) ({blind} == 0 or {unread} > 0)"
    return number(
        "Hub",
        "The hub gives one verdict for a job on many nodes. Without one, each agent speaks for "
        "itself, so a verdict comes later and may name no node. A blind one cannot read "
        "Prometheus or some agents. One that is down is forgotten after a day.",
        f"3 * group({at_work}) or 2 * group({hubs}) or group(last_over_time({hubs}[1d]))\n"
        f"or 0 * group({in_cluster(ANSWERING)})",
        looks=(
            ValueLabel("None", "text"),
            ValueLabel("DOWN", "red"),
            ValueLabel("Partly blind", "orange"),
            ValueLabel("At work", "green"),
        ),
    )
