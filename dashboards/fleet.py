"""The Fleet dashboard. It reads recording rules and findings, never a series per GPU."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from gpuwhy.dashboards.findings import COLORS, FINDING, STANDING, active_findings, annotation
from gpuwhy.dashboards.frame import assemble
from gpuwhy.dashboards.panels import Line, Panel, ValueLabel, chart, data_origin, number
from gpuwhy.dashboards.promql import labelled, peak
from gpuwhy.dashboards.tables import NODE, Column, table

RULE_INTERVAL_SECONDS = 30  # of recording.rules.yml

_NO_RULES = "No agent, or no recording rules"
_AGENTS = "max by (instance) (job_instance:gpuwhy_agent:up)"
_NODES_BY_CODE = "code_severity:gpuwhy_finding_active:nodes"
_LOSING = f'{{code!~"{STANDING}"}}'
_LOSS_BY_CODE = f"code:gpuwhy_finding_lost_gpu_seconds:rate3m{_LOSING}"
_LOSS_BY_NODE = f"instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m{_LOSING}"
_WHAT_COUNTS = (
    "All of a hang counts, and of a slowdown what the job's usual pace would have saved. "
    "Standing risks are left out."
)


def build() -> Dashboard:
    return assemble(
        "Fleet",
        "What is wrong now, the worst nodes, and GPU-hours lost. Needs recording.rules.yml.",
        since="6h",
        annotations=[
            _anywhere("Critical", "critical", shown=True),
            _anywhere("Warnings", "warning", shown=False),
        ],
        top=[*_totals(), active_findings("")],
        rows={
            "Nodes": [_worst_nodes(), _blind_spots(), _standing_risks()],
            "Lost time": _lost_time(),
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


def _standing_risks() -> Panel:
    return table(
        "Standing risks",
        "How many nodes have each lasting condition now. These can slow, hang or break a job, but "
        "are not counted as lost time.",
        FINDING,
        Column("Nodes", expr=f'sum by (code) ({_NODES_BY_CODE}{{code=~"{STANDING}"}})', width=90),
        sort="Nodes",
        descending=True,
        absent="None reported",
    )


def _lost_time() -> list[Panel]:
    return [
        table(
            "GPU-hours lost by cause",
            f"GPU time lost to each kind of finding in the time range. {_WHAT_COUNTS}",
            FINDING,
            Column("GPU-hours", expr=_gpu_hours(_LOSS_BY_CODE, "code"), decimals=2, bar=True),
            sort="GPU-hours",
            descending=True,
            absent="None recorded",
        ),
        chart(
            "GPUs losing time",
            "GPUs lost to each kind of finding, as a mean over 3 minutes; the area is the lost "
            f"time. {_WHAT_COUNTS}",
            units.NoUnit,
            Line(_LOSS_BY_CODE, "{{code}}"),
            absent="None recorded",
            stacked=True,
        ),
    ]


def _load() -> list[Panel]:
    return [
        chart(
            "Mean utilization",
            "Share of time in which a kernel ran, over all GPUs. A hung job also reads 100%: if "
            "this stays high while power falls, GPUs are waiting.",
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
