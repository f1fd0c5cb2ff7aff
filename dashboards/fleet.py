"""The Fleet dashboard. It reads recording rules and findings, never a series per GPU."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from gpuwhy.dashboards import lost_time, mig, network, progress
from gpuwhy.dashboards.findings import (
    COLORS,
    FINDING,
    STANDING,
    active_findings,
    annotation,
    with_titles,
)
from gpuwhy.dashboards.frame import assemble
from gpuwhy.dashboards.panels import Line, Panel, ValueLabel, by_number, chart, data_origin, number
from gpuwhy.dashboards.promql import labelled, numbered, peak
from gpuwhy.dashboards.tables import JOB, NODE, Column, table
from gpuwhy.model.findings import SEVERITIES

RULE_INTERVAL_SECONDS = 30  # of recording.rules.yml

_NO_RULES = "No agent, or no recording rules"
_AGENT_UP = "job_instance:gpuwhy_agent:up"
_AGENTS = f"max by (instance) ({_AGENT_UP})"
_PORTS_DOWN = "instance_device_port:gpuwhy_network_port:down"
_NODES_BY_CODE = "code_severity:gpuwhy_finding_active:nodes"
_LAG = "It is a minute or two behind the Node and Job dashboards."
_LOSING = f"{{{lost_time.COUNTED}}}"
_LOSS_BY_CODE = f"code:gpuwhy_finding_lost_gpu_seconds:rate3m{_LOSING}"
_LOSS_BY_NODE = f"instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m{_LOSING}"


def build() -> Dashboard:
    return assemble(
        "Fleet",
        "What is wrong now, the worst nodes, jobs, and GPU-hours lost. Needs recording.rules.yml.",
        since="6h",
        annotations=[
            _anywhere("Critical", "critical", shown=True),
            _anywhere("Warnings", "warning", shown=False),
        ],
        top=[*(total.span(3) for total in _totals()), active_findings(NODE, JOB)],
        rows={
            "Nodes": [_worst_nodes(), _blind_spots(), _lasting_faults()],
            "Lost time": _lost_time(),
            "Jobs": [_jobs()],
            "Network and MIG": _network_and_mig(),
            "Load": _load(),
        },
    )


def _anywhere(name: str, severity: str, shown: bool) -> AnnotationQuery:
    """One for each kind of finding: one for each node would bury the charts."""
    nodes = peak(f'{_NODES_BY_CODE}{{severity="{severity}"}}')
    found = annotation(name, severity, f"group by (code, severity) {nodes}", shown)
    return found.text_format("On at least one node").tag_keys("severity")


def _findings(severity: str) -> str:
    return (
        "sum by (instance) "
        f'(instance_severity:gpuwhy_finding_active:count{{severity="{severity}"}})'
    )


def _gpu_hours(rate: str, by: str) -> str:
    return f"sum by ({by}) (sum_over_time({rate}[$__range])) * {RULE_INTERVAL_SECONDS} / 3600"


def _totals() -> list[Panel]:
    return [
        data_origin("fleet:gpuwhy_simulated:max", absent=_NO_RULES),
        *(
            number(
                f"Nodes: {severity}",
                f"Nodes with at least one {severity} finding now. Unknown if no agent answers.",
                f"count({_findings(severity)}) or 0 * count({_AGENTS} == 1)",
                alarm=COLORS[severity],
            )
            for severity in ("critical", "warning")
        ),
        number(
            "Agents down",
            "Agents that have answered before and do not now. Their nodes' findings are unknown.",
            f"sum(1 - {_AGENTS})",
            alarm="red",
        ),
        number(
            "GPUs not answering",
            "Known GPUs that are lost, or whose driver hangs, on nodes whose agent answers.",
            "fleet:gpuwhy_gpu_up:count - fleet:gpuwhy_gpu_up:sum",
            alarm="red",
        ),
        number("GPUs answering", "How many GPUs these figures cover.", "fleet:gpuwhy_gpu_up:sum"),
        number(
            "Ports down",
            "InfiniBand, RoCE and EFA ports that have been up since boot and are down now.",
            f"count({_PORTS_DOWN}) or 0 * {_traffic('transmit')}",
            alarm="red",
            absent="No port is reported",
        ),
        lost_time.total(
            _gpu_hours(_LOSS_BY_CODE, "code"),
            known=f"max_over_time({_AGENT_UP}[$__range]) == 1",
            limit=_LAG,
        ),
    ]


def _worst_nodes() -> Panel:
    hours = _gpu_hours(_LOSS_BY_NODE, "instance")
    # No `topk`: it would break ties differently for each column.
    troubled = f"({hours} or {_findings('critical')} or {_findings('warning')})"
    zero = f"0 * ({_AGENTS} == 1)"

    def figure(title: str, expr: str, unit: str = units.NoUnit, decimals: int = 0) -> Column:
        expr = f"max by (instance) ({expr})\nand on (instance) {troubled}"
        return Column(title, expr=expr, unit=unit, decimals=decimals)

    return table(
        "Worst nodes",
        "Nodes that lost GPU time in the time range or have a finding now, the greatest loss "
        "first. The other columns are for now; click one to sort by it. Click a node for its "
        "dashboard. An empty cell is unknown.",
        NODE,
        figure("GPU-hours lost", f"{hours} or {zero}", decimals=2),
        figure("Critical", f"{_findings('critical')} or {zero}"),
        figure("Warnings", f"{_findings('warning')} or {zero}"),
        figure("Utilization", "instance:gpuwhy_gpu_utilization_ratio:avg", units.PercentUnit),
        figure("Hottest core", "instance:gpuwhy_gpu_temperature_celsius:max", units.Celsius),
        sort="GPU-hours lost",
        descending=True,
        absent="No node reports a finding or lost time",
        size=(24, 9),
    )


def _blind_spots() -> Panel:
    silent = labelled(f"{_AGENTS} == 0", "collector", "the whole agent")
    return table(
        "What cannot be seen",
        "Agents that are down, and collectors that do not work in full. Findings that depend on "
        "them are missing from this page. The node's status page says what is wrong.",
        NODE._replace(width=None),
        Column("Part", "collector"),
        Column(
            "State",
            expr=f"{silent} or max by (instance, collector) (gpuwhy_collector_up) == 0",
            looks={"0": ValueLabel("failing", "red")},
        ),
        sort="Node",
        absent="No failure is reported",
    )


def _lasting_faults() -> Panel:
    return table(
        "Lasting faults",
        "How many nodes now have each fault or risky setting that stays until it is mended. These "
        "can slow, hang or break a job, but are not counted as lost time.",
        FINDING,
        Column("Nodes", expr=f'sum by (code) ({_NODES_BY_CODE}{{code=~"{STANDING}"}})', width=90),
        sort="Nodes",
        descending=True,
        absent="None reported",
    )


def _lost_time() -> list[Panel]:
    losing = chart(
        "GPUs losing time",
        "GPUs lost to each kind of finding, as a mean over 3 minutes; the area is the lost "
        f"time. {lost_time.WHAT_COUNTS}",
        units.NoUnit,
        Line(_LOSS_BY_CODE, "{{code}}"),
        absent="None recorded",
        stacked=True,
    )
    return [lost_time.by_cause(_gpu_hours(_LOSS_BY_CODE, "code"), limit=_LAG), with_titles(losing)]


def _jobs() -> Panel:
    running = "group by (instance, job_id, user) (gpuwhy_job_info)\n"
    running += "  and on (instance, job_id) gpuwhy_job_running == 1"

    jobs = f"group by (job_id, user) ({running})"

    def beside(figure: str) -> str:
        return f"{jobs}\n* on (job_id) group_left () {figure}"

    def each(name: str) -> str:
        return beside(f"max by (job_id) (gpuwhy_{name})")

    levels = SEVERITIES[::-1]
    worst = numbered((f'gpuwhy_finding_active{{severity="{s}"}}' for s in levels), by="job_id")
    looks = [ValueLabel("none"), *(ValueLabel(level, COLORS[level]) for level in levels)]
    return table(
        "Running jobs",
        "At the end of the time range, those with the worst finding first. Step, step time and "
        "loss are the last that the job printed, even if it hangs; they are empty if none is "
        "read. Click a job for its dashboard.",
        JOB._replace(width=None),
        Column("User", "user"),
        Column("Finding", expr=f"{beside(worst)} or 0 * {jobs}", looks=by_number(looks)),
        Column("Nodes", expr=f"count by (job_id, user) ({running})"),
        Column("Ranks", expr=each("job_ranks")),
        *progress.columns(each),
        sort="Finding",
        descending=True,
        absent="No running job is reported",
        size=(24, 9),
    )


def _traffic(way: str) -> str:
    return f"fleet:gpuwhy_network_port_{way}_bytes:rate3m"


def _network_and_mig() -> list[Panel]:
    def instances(which: str) -> str:
        return f"sum by (profile) (profile:gpuwhy_mig_instances:{which})"

    return [
        network.ports_down(f"group by (instance, device, port) ({_PORTS_DOWN})"),
        chart(
            "Network traffic",
            "Over all InfiniBand, RoCE and EFA ports, as a mean over 3 minutes: received above "
            "the axis, sent below.",
            units.BytesPerSecondSI,
            Line(_traffic("receive"), "received"),
            Line(_traffic("transmit"), "sent", mirrored=True),
            absent=network.NO_PORTS,
            size=(8, 8),
        ),
        table(
            "MIG instances",
            "How many there are of each size, and how many of those hold a process. A node's "
            "dashboard lists its own.",
            mig.PROFILE,
            Column("Instances", expr=instances("count")),
            Column("In use", expr=instances("in_use")),
            sort="Profile",
            absent=mig.NO_MIG,
            size=(8, 8),
        ),
    ]


def _load() -> list[Panel]:
    return [
        chart(
            "Mean utilization",
            "Share of time in which a kernel ran, over all GPUs that MIG has not split. A hung "
            "job also reads 100%: if this stays high while power falls, GPUs are waiting.",
            units.PercentUnit,
            Line("fleet:gpuwhy_gpu_utilization_ratio:avg", "All GPUs"),
            absent=_NO_RULES,
        ),
        chart(
            "GPU power",
            "What all GPUs draw together. It follows real work more closely than utilization "
            "does, but also falls when an agent goes down.",
            units.Watt,
            Line("fleet:gpuwhy_gpu_power_watts:sum", "All GPUs"),
            absent=_NO_RULES,
        ),
    ]
