"""The Fleet dashboard. It reads recording rules and findings, never a series per GPU."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery
from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from gpuwhy.dashboards import lost_time, mig, network, progress
from gpuwhy.dashboards.findings import (
    ANSWERING,
    COLORS,
    FINDING,
    STANDING,
    annotation,
    shown,
    with_titles,
)
from gpuwhy.dashboards.frame import assemble
from gpuwhy.dashboards.panels import (
    Line,
    Panel,
    ValueLabel,
    by_number,
    chart,
    data_origin,
    in_thirds,
    number,
)
from gpuwhy.dashboards.promql import IN_CLUSTER, in_cluster, peak, with_node
from gpuwhy.dashboards.states import JOB_STATES, SILENT_SINCE, hub, job_state, silent_ranks
from gpuwhy.dashboards.tables import CLUSTER, JOB, NAMED_NODE, NODE, Column, table, with_order
from gpuwhy.dashboards.verdict import NOTHING_WRONG, all_findings, verdict

RULE_INTERVAL_SECONDS = 30  # of recording.rules.yml

_NO_RULES = "No agent, or no recording rules"
_AGENT_UP = in_cluster("job_instance:gpuwhy_agent:up")
_AGENTS = f"max by (instance) ({_AGENT_UP})"
_PORTS_DOWN = in_cluster("instance_device_port:gpuwhy_network_port:down")
_NODES_BY_CODE = "code_severity:gpuwhy_finding_active:nodes"
_LAG = "It is a minute or two behind the Node and Job dashboards."
_LOSING = f"{{{IN_CLUSTER}, {lost_time.COUNTED}}}"
_LOSS_BY_CODE = f"code:gpuwhy_finding_lost_gpu_seconds:rate3m{_LOSING}"
_LOSS_BY_NODE = f"instance_code:gpuwhy_finding_lost_gpu_seconds:rate3m{_LOSING}"


def build() -> Dashboard:
    findings = shown(what="since")
    quiet = (ValueLabel("An agent does not answer", "orange"), NOTHING_WRONG)
    answering = f"(0 * group({SILENT_SINCE}) or group({in_cluster(ANSWERING)}))"
    return assemble(
        "Fleet",
        "What is wrong now, silent nodes, jobs, and GPU-hours lost.",
        since="6h",
        annotations=[
            _anywhere("Critical", "critical", shown=True),
            _anywhere("Warnings", "warning", shown=False),
        ],
        top=[
            *verdict(findings, answering, quiet, "Cluster", "Job"),
            *(total.span(3) for total in _totals()),
            all_findings(findings, (24, 7), "Cluster", "Job"),
            _silent_nodes(),
            _blind_spots(),
            _jobs(),
        ],
        rows={
            "Nodes": [_worst_nodes(), _lasting_faults()],
            "Lost time": _lost_time(),
            "Network and MIG": _network_and_mig(),
            "Load": _load(),
        },
    )


def _anywhere(name: str, severity: str, shown: bool) -> AnnotationQuery:
    """One for each kind of finding: one for each node would bury the charts."""
    nodes = peak(in_cluster(_NODES_BY_CODE, f'severity="{severity}"'))
    found = annotation(name, severity, f"group by (code, severity) {nodes}", shown)
    return found.text_format("On at least one node").tag_keys("severity")


def _findings(severity: str) -> str:
    counts = in_cluster("instance_severity:gpuwhy_finding_active:count", f'severity="{severity}"')
    return f"sum by (instance) ({counts})"


def _sum(name: str) -> str:
    return f"sum({in_cluster(f'fleet:gpuwhy_{name}')})"


def _nodes_with(severity: str) -> str:
    found = shown(f'severity="{severity}"')
    return f"count(group by (instance) ({found})) or 0 * count({in_cluster(ANSWERING)})"


def _gpu_hours(rate: str, by: str) -> str:
    return f"sum by ({by}) (sum_over_time({rate}[$__range])) * {RULE_INTERVAL_SECONDS} / 3600"


def _totals() -> list[Panel]:
    return [
        *(
            number(
                f"Nodes: {severity}",
                f"Nodes with at least one {severity} finding now. A job's verdict counts once, "
                "for its culprit. Unknown if no agent answers.",
                _nodes_with(severity),
                alarm=COLORS[severity],
            )
            for severity in ("critical", "warning")
        ),
        number(
            "Nodes: silent",
            "Their agents have answered before and do not now, so their findings are unknown.",
            f"count({SILENT_SINCE}) or 0 * count({in_cluster(ANSWERING)})",
            alarm="red",
        ),
        number(
            "GPUs not answering",
            "Known GPUs that are lost, or whose driver hangs, on nodes whose agent answers.",
            f"{_sum('gpu_up:count')} - {_sum('gpu_up:sum')}",
            alarm="red",
        ),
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
        hub(),
        data_origin(in_cluster("fleet:gpuwhy_simulated:max"), absent=_NO_RULES),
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
        "first. A node loses time while it waits for another, too. The other columns are for now; "
        "click one to sort by it. Click a node for its dashboard. An empty cell is unknown.",
        NODE,
        figure("GPU-hours lost", f"{hours} or {zero}", decimals=2),
        figure("Critical", f"{_findings('critical')} or {zero}"),
        figure("Warnings", f"{_findings('warning')} or {zero}"),
        figure(
            "Utilization",
            in_cluster("instance:gpuwhy_gpu_utilization_ratio:avg"),
            units.PercentUnit,
        ),
        figure(
            "Hottest core", in_cluster("instance:gpuwhy_gpu_temperature_celsius:max"), units.Celsius
        ),
        sort="GPU-hours lost",
        descending=True,
        absent="No node reports a finding or lost time",
        size=(15, 9),
    )


def _silent_nodes() -> Panel:
    """The hub also knows of a node that Prometheus has stopped listing."""
    told = shown('code="node_silent"', what="since")
    since = f"min by (instance) ({SILENT_SINCE} or on (instance) {told})"
    jobs = f"{silent_ranks()} or {told} or on (instance) {SILENT_SINCE}"
    ran = Column("Jobs that it has stopped", "job_id", listed=True)
    rows = f"group by (cluster, instance, node, job_id) ({with_node(jobs)})"
    rows = with_order(f"{rows} * on (instance) group_left () (time() - {since})", ran)
    return table(
        "Silent nodes",
        "Nodes whose agent does not answer, the latest first. Either the node is down, frozen or "
        "cut off, or only its agent has stopped; then its jobs go on, and nothing on it can page.",
        *NAMED_NODE,
        CLUSTER,
        Column("Silent for", expr=rows, unit=units.Seconds, decimals=0, width=100),
        ran,
        sort="Silent for",
        absent="No node is reported silent",
        size=(12, 5),
    )


def _blind_spots() -> Panel:
    failing = f"max by (instance, node, collector) ({in_cluster('gpuwhy_collector_up')}) == 0"
    return table(
        "What cannot be seen",
        "Collectors that do not work in full. Findings that depend on them are missing from this "
        "page. The node's status page says what is wrong.",
        *NAMED_NODE,
        Column("Part", "collector"),
        Column("State", expr=with_node(failing), looks={"0": ValueLabel("failing", "red")}),
        sort="Node",
        absent="No collector is reported failing",
        size=(12, 5),
    )


def _lasting_faults() -> Panel:
    nodes = in_cluster(_NODES_BY_CODE, f'code=~"{STANDING}"')
    return table(
        "Lasting faults",
        "How many nodes now have each fault or risky setting that stays until it is mended. These "
        "can slow, hang or break a job, but are not counted as lost time.",
        FINDING,
        Column("Nodes", expr=f"sum by (code) ({nodes})", width=90),
        sort="Nodes",
        descending=True,
        absent="None reported",
        size=(9, 9),
    )


def _lost_time() -> list[Panel]:
    losing = chart(
        "GPUs losing time",
        "GPUs lost to each kind of finding, as a mean over 3 minutes; the area is the lost "
        f"time. {lost_time.WHAT_COUNTS}",
        units.NoUnit,
        Line(f"sum by (code) ({_LOSS_BY_CODE})", "{{code}}"),
        absent="None recorded",
        stacked=True,
    )
    return [lost_time.by_cause(_gpu_hours(_LOSS_BY_CODE, "code"), limit=_LAG), with_titles(losing)]


def _jobs() -> Panel:
    running = f"{in_cluster('gpuwhy_job_owner_info')}\n"
    running += f"  and on (instance, job_id) {in_cluster('gpuwhy_job_running')} == 1"
    labels = "cluster, job_id, job_name, user"
    jobs = f"group by ({labels}) ({running})"

    def beside(figure: str) -> str:
        return f"{jobs}\n* on (cluster, job_id) group_left () {figure}"

    def each(name: str) -> str:
        return beside(f"max by (cluster, job_id) ({in_cluster(f'gpuwhy_{name}')})")

    return table(
        "Running jobs",
        "At the end of the time range, those in the worst state first. Step, step time and "
        "loss are the last that the job printed, even if it hangs; they are empty if none is "
        "read. Click a job for its dashboard.",
        JOB._replace(width=None),
        Column("Name", "job_name"),
        Column("User", "user"),
        CLUSTER,
        Column("State", expr=beside(job_state('job_id!=""')), looks=by_number(JOB_STATES)),
        Column("Nodes", expr=f"count by ({labels}) (group by ({labels}, instance) ({running}))"),
        Column("Ranks", expr=each("job_ranks")),
        *progress.columns(each),
        sort="State",
        descending=True,
        absent="No running job is reported",
        size=(24, 8),
    )


def _traffic(way: str) -> str:
    return _sum(f"network_port_{way}_bytes:rate3m")


def _network_and_mig() -> list[Panel]:
    def instances(which: str) -> str:
        return f"sum by (profile) ({in_cluster(f'profile:gpuwhy_mig_instances:{which}')})"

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
    return in_thirds(
        chart(
            "GPUs answering",
            "How many GPUs the figures of this page cover.",
            units.NoUnit,
            Line(_sum("gpu_up:sum"), "All GPUs"),
            absent=_NO_RULES,
            steps=True,
        ),
        chart(
            "Mean utilization",
            "Share of time in which a kernel ran, over all GPUs that MIG has not split. A hung "
            "job also reads 100%: if this stays high while power falls, GPUs are waiting.",
            units.PercentUnit,
            Line(in_cluster("fleet:gpuwhy_gpu_utilization_ratio:avg"), "All GPUs {{cluster}}"),
            absent=_NO_RULES,
        ),
        chart(
            "GPU power",
            "What all GPUs draw together. It follows real work more closely than utilization "
            "does, but also falls when an agent goes down.",
            units.Watt,
            Line(_sum("gpu_power_watts:sum"), "All GPUs"),
            absent=_NO_RULES,
        ),
    )
