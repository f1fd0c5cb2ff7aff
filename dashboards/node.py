"""The Node dashboard: its findings first, then the readings behind them."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard, VariableSort

from gpuwhy.dashboards import gpus, links, network
from gpuwhy.dashboards.findings import active_findings, annotations, past_findings
from gpuwhy.dashboards.frame import assemble, several, variable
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
from gpuwhy.dashboards.tables import GPU, JOB, RANK, Column, table


def build() -> Dashboard:
    gpu = variable("gpu", "GPU", _series("gpu_info"), "gpu").sort(VariableSort.NUMERICAL_ASC)
    return assemble(
        "Node",
        "One node's findings, and the power, clocks, heat, links and errors of its GPUs.",
        since="1h",
        variables=[variable("instance", "Node", "gpuwhy_build_info", "instance"), several(gpu)],
        annotations=annotations(ON_NODE, "job_id", "gpu", risks=True),
        top=[
            active_findings(ON_NODE, GPU, RANK),
            *_status(),
            past_findings(ON_NODE, (12, 7)),
            _jobs(),
        ],
        rows={
            "Power, clocks and throttling": gpus.speed(),
            "Temperatures": gpus.temperatures(),
            "Load": gpus.load(),
            "NVLink": links.nvlink(),
            "PCIe": links.pcie(),
            "Network": network.ports(),
            "Errors": [*gpus.errors(), *links.errors()],
            "Agent": [_collectors()],
        },
    )


def _series(name: str) -> str:
    return f"gpuwhy_{name}{{{ON_NODE}}}"


def _status() -> list[Panel]:
    answering = f"max by (gpu) ({_series('gpu_up')})"
    return [
        data_origin(_series("simulated")),
        number(
            "Agent",
            "Whether Prometheus reaches the agent. While it is down, this page cannot show what "
            "is wrong.",
            f"max(up{{{ON_NODE}}} and on (job) last_over_time({_series('build_info')}[1d]))",
            looks=(ValueLabel("DOWN", "red"), ValueLabel("Up", "green")),
        ),
        number(
            "Collectors failing",
            "Sources that do not work in full. The timeline at the foot of the page names them.",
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
    ]


def _jobs() -> Panel:
    labels = "job_id, user, launcher"
    jobs = f"group by ({labels}) (last_over_time({_series('job_info')}[$__range]))"

    def each(expr: str) -> str:
        return f"{jobs} * on (job_id) group_left () {expr}"

    def latest(name: str) -> str:
        return f"max by (job_id) (last_over_time({_series(name)}[$__range]))"

    running = each(f"max by (job_id) ({_series('job_running')})")
    gone = f"0 * {jobs} and on () {_series('build_info')}"
    return table(
        "Jobs",
        "Jobs on this node in the time range. Click one for its dashboard. Ranks are counted on "
        "all its nodes. While a job's log is not in view, its stall warnings and errors go unseen.",
        JOB,
        Column("User", "user"),
        Column("Launcher", "launcher"),
        Column(
            "State",
            expr=f"{running} or {gone}",
            looks=by_number((ValueLabel("ended", "text"), ValueLabel("running", "green"))),
        ),
        Column("Ranks", expr=each(latest("job_ranks")), unit=units.NoUnit),
        Column(
            "Log",
            expr=each(latest("job_log_in_view")),
            looks=by_number((ValueLabel("not in view", "orange"), ValueLabel("in view", "text"))),
        ),
        sort="State",
        descending=True,
        absent="No job is reported",
        size=(12, 7),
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
