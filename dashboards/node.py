"""The Node dashboard: its findings first, then the readings behind them."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard, VariableSort

from gpuwhy.dashboards import gpus, links, lost_time, mig, network, progress
from gpuwhy.dashboards.findings import annotations, past_findings, shown
from gpuwhy.dashboards.frame import assemble, named_variable, several, variable
from gpuwhy.dashboards.gpus import ON_NODE
from gpuwhy.dashboards.panels import (
    Line,
    Panel,
    ValueLabel,
    by_number,
    data_origin,
    number,
    timeline,
)
from gpuwhy.dashboards.promql import copied, in_cluster, with_node
from gpuwhy.dashboards.states import JOB_STATES, SILENT_SINCE, job_state
from gpuwhy.dashboards.tables import CLUSTER, JOB, Column, table
from gpuwhy.dashboards.verdict import NOTHING_WRONG, all_findings, verdict

_HOURS_LOST = f"max by (code) (increase({lost_time.counter(ON_NODE)}[$__range]) > 0) / 3600"
_NO_STEPS = "None is read here: see the job's own dashboard"


def build() -> Dashboard:
    gpu = variable("gpu", "GPU", _series("gpu_info"), "gpu").sort(VariableSort.NUMERICAL_ASC)
    agents = f"last_over_time({in_cluster('gpuwhy_build_info')}[$__range]) or {SILENT_SINCE}"
    # A job that waits here has its culprit on another node.
    of_jobs = shown('job_id!=""', what="since") + f" and on (cluster, job_id) {_series('job_info')}"
    findings = f"{shown(ON_NODE, what='since')} or ({of_jobs})"
    quiet = (ValueLabel("Its agent does not answer", "red"), NOTHING_WRONG)
    return assemble(
        "Node",
        "One node's findings, jobs and ports, and the power, heat, links and errors of its GPUs.",
        since="1h",
        variables=[
            named_variable("instance", "Node", copied(with_node(agents), "choice", "node")),
            several(gpu),
        ],
        annotations=annotations(ON_NODE, "job_id", "gpu", risks=True),
        top=[
            *verdict(findings, _agent_up(), quiet, "Job", "GPU"),
            *(figure.span(3) for figure in _status()),
            all_findings(findings, (24, 5), "Job"),
            _jobs(),
            past_findings(ON_NODE, (14, 7)),
            lost_time.by_cause(_HOURS_LOST, (10, 7)),
        ],
        rows={
            "Progress": progress.charts(ON_NODE, _NO_STEPS, legend="{{job_id}}"),
            "Power, clocks and throttling": gpus.speed(),
            "Temperatures": gpus.temperatures(),
            "Load": gpus.load(),
            "MIG": mig.of_node(),
            "NVLink": links.nvlink(),
            "PCIe": links.pcie(),
            "Network": network.of_node(),
            "Errors": [*gpus.errors(), *links.errors()],
            "Agent": [_collectors()],
        },
    )


def _series(name: str) -> str:
    return f"gpuwhy_{name}{{{ON_NODE}}}"


def _agent_up() -> str:
    return f"max(up{{{ON_NODE}}} and on (job) last_over_time({_series('build_info')}[1d]))"


def _status() -> list[Panel]:
    answering = f"max by (gpu) ({_series('gpu_up')})"
    return [
        data_origin(_series("simulated")),
        number(
            "Agent",
            "Whether Prometheus reaches the agent. While it is down, this page cannot show what "
            "is wrong.",
            _agent_up(),
            looks=(ValueLabel("DOWN", "red"), ValueLabel("Up", "green")),
        ),
        number(
            "Collectors failing",
            "Sources that do not work in full. The row called Agent names them.",
            f"sum(1 - max by (collector) ({_series('collector_up')}))",
            alarm="orange",
        ),
        number(
            "NVML",
            "Released after `gpuwhy release`, which lets a GPU be reset. No GPU is read until "
            "the agent takes hold again.",
            f"max({_series('nvml_released')})",
            looks=(ValueLabel("Not released", "text"), ValueLabel("Released", "orange")),
        ),
        number(
            "GPUs not answering",
            "Known GPUs that are lost, or whose driver hangs. Their lines in the charts stop.",
            f"sum(1 - {answering})",
            alarm="red",
        ),
        number("GPUs answering", "GPUs that the agent can read now.", f"sum({answering})"),
        number(
            "Ports down",
            "InfiniBand, RoCE and EFA ports that have been up since boot and are down now.",
            f"sum(max by (device, port) ({_series('network_port_up')} < bool "
            f"{_series('network_port_was_up')}))",
            alarm="red",
            absent="No port is reported",
        ),
        lost_time.total(_HOURS_LOST, known=f"last_over_time({_series('build_info')}[$__range])"),
    ]


def _jobs() -> Panel:
    labels = "cluster, job_id, user, launcher"
    jobs = f"group by ({labels}) (last_over_time({_series('job_info')}[$__range]))"

    def each(expr: str) -> str:
        return f"{jobs} * on (job_id) group_left () {expr}"

    def latest(name: str) -> str:
        return f"max by (job_id) (last_over_time({_series(name)}[$__range]))"

    state = f"{jobs} * on (cluster, job_id) group_left () " + job_state('job_id!=""', ON_NODE)
    gone = f"0 * {jobs} and on () {_series('build_info')}"
    return table(
        "Jobs",
        "Jobs on this node in the time range. Click one for its dashboard. Ranks are counted on "
        "all its nodes. If a job's output is not read, its steps, loss, stall warnings and errors "
        "go unseen.",
        JOB,
        CLUSTER._replace(hidden=True),
        Column("User", "user"),
        Column("Launcher", "launcher"),
        Column(
            "State",
            expr=f"{state} or {gone}",
            looks=by_number(JOB_STATES),
        ),
        Column("Ranks", expr=each(latest("job_ranks")), unit=units.NoUnit),
        *progress.columns(lambda name: each(latest(name))),
        Column(
            "Output",
            expr=each(latest("job_log_in_view")),
            looks=by_number((ValueLabel("not read", "orange"), ValueLabel("read", "text"))),
        ),
        sort="State",
        descending=True,
        absent="No job is reported",
        size=(24, 5),
    )


def _collectors() -> Panel:
    return timeline(
        "Collectors",
        "Whether each source worked in full. Findings that depend on a failing one may be "
        "missing; a gap in every row means that the agent was down.",
        Line(f"min by (collector) ({_series('collector_up')})", "{{collector}}"),
        by_number((ValueLabel("failing", "red"), ValueLabel("working", "green"))),
        size=(24, 6),
    )
