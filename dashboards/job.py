"""The Job dashboard: every rank of one job, on whichever node it runs."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard, VariableHide

from gpuwhy.dashboards import lost_time, memory, mig, network, profile, progress
from gpuwhy.dashboards.findings import annotations, past_findings, shown
from gpuwhy.dashboards.frame import assemble, named_variable, several, variable
from gpuwhy.dashboards.panels import (
    Line,
    Panel,
    ValueLabel,
    by_number,
    chart,
    data_origin,
    number,
    timeline,
)
from gpuwhy.dashboards.promql import (
    IN_CLUSTER,
    copied,
    in_cluster,
    last_that_fits,
    numbered,
    one_of,
    peak,
    with_node,
)
from gpuwhy.dashboards.states import JOB_STATES, SILENT_SINCE, hub, job_state, silent_ranks
from gpuwhy.dashboards.tables import GPU, NAMED_NODE, NODE, RANK, Column, table, with_order
from gpuwhy.dashboards.verdict import FIRST_HAND, NOTHING_WRONG, all_findings, verdict
from gpuwhy.diagnosis.catalogue import FindingTrait, findings_with

STATE_LOOKS = {
    "computing": ValueLabel("computing", "green"),
    "spinning": ValueLabel("spinning", "orange"),
    "host_busy": ValueLabel("busy on the host", "blue"),
    "idle": ValueLabel("idle or ended", "#808080"),
    "asleep": ValueLabel("waiting, asleep", "yellow"),
}

_THIS_JOB = 'job_id="$job_id"'
_IN_JOB = f"{IN_CLUSTER}, {_THIS_JOB}"
# Without it, each query on a GPU would read the series of the whole fleet.
_ON_NODES = 'instance=~"$nodes"'
_SHARED = "It includes another job's loss while both have the same finding on one node."
_AMBIGUOUS = ValueLabel("Choose its cluster", "orange")
_SILENT = ValueLabel("its node is silent", "red")
_DELAYS: tuple[FindingTrait, ...] = ("stops_steps", "slowness", "slows_node")
# Findings whose ranks the others wait for.
_HOLDS_BACK = one_of("code", (c for t in _DELAYS for c in findings_with(t)))


def build() -> Dashboard:
    nodes = variable("nodes", "Nodes", _job("job_info"), "instance")
    findings, quiet = _findings(), [*JOB_STATES, _AMBIGUOUS]
    quiet[:2] = ValueLabel("It has ended", "text"), NOTHING_WRONG
    quiet[3] = ValueLabel("No progress. It may only be pausing", "orange")
    return assemble(
        "Job",
        "One job across its nodes: the verdict, who is waited for, and where a step goes.",
        since="1h",
        variables=[
            named_variable("job_id", "Job", _choices()),
            several(nodes).hide(VariableHide.HIDE_VARIABLE),
        ],
        annotations=annotations(_THIS_JOB, "rank"),
        top=[
            *verdict(findings, _one_state(), quiet),
            *(figure.span(3) for figure in _status()),
            _awaited_ranks(),
            _its_nodes(),
            all_findings(findings, (24, 5), "Cluster"),
            *progress.charts(_IN_JOB, "The job prints none, or its output is not read"),
        ],
        rows={
            "Ranks": [*_ranks(), progress.backward_passes(_IN_JOB)],
            "Where a step goes": profile.of_job(_IN_JOB),
            "Lost time": [
                past_findings(_THIS_JOB, (14, 7)),
                lost_time.by_cause(_hours_lost(), (10, 7), _SHARED),
            ],
            "Stalls": _stalls(),
            "The slowest GPU": _speed(),
            "Memory": memory.of_job(_IN_JOB),
            "Network": network.of_job(_ON_NODES),
            "MIG": [mig.of_job(_IN_JOB, _ON_NODES)],
        },
    )


def _choices() -> str:
    """Each job of the time range, as "pretrain, by ada (4711)"."""
    jobs = f"last_over_time({in_cluster('gpuwhy_job_owner_info')}[$__range])"
    words = copied(jobs, "choice", "job_name", "user", between=", by ")
    words = copied(words, "choice", "choice", "job_id", between=" (")
    return f'label_replace({words}, "choice", "$1)", "choice", "(?:, )?(.*)")'


def _findings() -> str:
    """A job that has stopped also has its nodes' faults, such as a port that is down."""
    faults = shown(_ON_NODES, 'job_id=""', 'severity="critical"', what="since")
    return f"{shown(_THIS_JOB, what='since')} or ({faults} and on () {_job('job_stalled')} == 1)"


def _one_state() -> str:
    clusters = f"count(group by (cluster) ({_job('job_info')})) > 1"
    return f"({len(JOB_STATES)} * group({clusters}) or max({job_state(_THIS_JOB)}))"


def _job(name: str, *matchers: str) -> str:
    return f"gpuwhy_{name}{{{', '.join((_IN_JOB, *matchers))}}}"


def _nodes(name: str, *matchers: str) -> str:
    return f"gpuwhy_{name}{{{', '.join((_ON_NODES, *matchers))}}}"


def _in_state(state: str) -> str:
    """The agent calls a rank idle whether or not it sleeps inside a collective."""
    idle, waiting = _job("rank_state", 'state="idle"'), _job("rank_waiting")
    if state == "asleep":
        return f"({idle} and on (instance, rank) {waiting})"
    if state == "idle":
        return f"({idle} unless on (instance, rank) {waiting})"
    return _job("rank_state", f'state="{state}"')


def _state() -> str:
    return numbered(map(_in_state, STATE_LOOKS), by="instance, rank")


def _own(expr: str) -> str:
    """The values for the GPUs that the job is running on, with their ranks."""
    held = f"{_job('rank_info')} and on (instance) {_job('job_running')} == 1"
    return (
        f"max by (instance, gpu) ({expr})\n"
        f"* on (instance, gpu) group_right () group by (instance, gpu, rank) ({held})"
    )


def _status() -> list[Panel]:
    ranked, unranked = _job("rank_info", 'rank!=""'), _job("rank_info", 'rank=""')
    seen = f"group by (instance, rank) ({ranked}) or group by (instance, gpu) ({unranked})"
    return [
        number(
            "State",
            "At the end of the time range. A job is no longer reported soon after it ends: to "
            "see the tables for an old one, end the time range while it ran. Jobs of several "
            "clusters can have one id.",
            _one_state(),
            looks=(*JOB_STATES, _AMBIGUOUS),
            absent="Not reported",
        ),
        number(
            "Nodes seen",
            "Nodes whose agent reports this job.",
            f"count(group by (instance) ({_job('job_info')}))",
        ),
        number("Ranks", "The job's size, as its launcher gives it.", f"max({_job('job_ranks')})"),
        number(
            "Ranks not seen",
            "Ranks that no agent reports: their node has no agent or is down, or they have not "
            "opened a GPU. They are missing from the panels below.",
            f"clamp_min(max({_job('job_ranks')}) - count({seen}), 0)",
            alarm="orange",
        ),
        number(
            "Output",
            "Whether any agent reads the job's output. If none does, steps, stall warnings and "
            "errors go unseen; a hang is still found from the GPUs.",
            f"max({_job('job_log_in_view')})",
            looks=(ValueLabel("Not read", "orange"), ValueLabel("Read", "text")),
        ),
        lost_time.total(_hours_lost(), f"last_over_time({_job('job_info')}[$__range])", _SHARED),
        hub(),
        data_origin(_nodes("simulated")),
    ]


def _hours_lost() -> str:
    """What its nodes lost while it had a finding. Nodes that wait are charged to the culprit's."""
    rate = f"max by (instance, code) (irate({lost_time.counter(_ON_NODES)}[3m]) > 0)"
    lost = f"({rate} and on (instance, code) {_job('finding_active')})"
    cause = f"topk(1, group by (code) ({shown(_THIS_JOB, _HOLDS_BACK, FIRST_HAND)}))"
    following = f"({lost} unless on (instance, code) {shown(_THIS_JOB, FIRST_HAND)})"
    charged = (
        f"{cause} * on () group_left () sum({following})\n"
        f"or ({lost} unless ({following} and on () {cause}))"
    )
    return f"sum by (code) (sum_over_time(({charged})[$__range:30s])) * 30 / 3600"


def _ranks() -> list[Panel]:
    return [
        timeline(
            "What each rank does",
            "A rank waits for the others spinning or asleep. When most wait, look at those that do "
            "not: they are being waited for. Busy on the host is evaluation, a checkpoint or "
            "loading on the CPU or disk. A gap is unknown.",
            Line(f"{_state()} > 0", "Rank {{rank}} on {{instance}}"),
            by_number(list(STATE_LOOKS.values()), first=1),
            size=(24, 12),
        ),
        chart(
            "Ranks by state",
            "The timeline above as counts, for jobs too large to read row by row. A healthy job "
            "is mostly computing.",
            units.NoUnit,
            *(
                Line(f"sum(max by (instance, rank) ({_in_state(state)}))", text, color=color)
                for state, (text, color) in STATE_LOOKS.items()
            ),
            stacked=True,
            steps=True,
            size=(24, 6),
        ),
        chart(
            "Late at collectives",
            "How long after its group's first rank on the same node each rank joins a collective, "
            "for the ten latest. The others wait for the highest line. It shows a rank that is "
            "slow on the host, not a slow GPU.",
            units.Seconds,
            Line(f"topk(10, max by (rank) ({_job('rank_late_seconds')}))", "Rank {{rank}}"),
            absent="PyTorch's record of collectives is off, or is not read",
            size=(24, 6),
        ),
    ]


def _named() -> str:
    return shown(_THIS_JOB, _HOLDS_BACK, 'rank!=""')  # as a number, no rank would show as 0


def _placed(of: str) -> str:
    return f"group by (instance, node, {of}) ({_job('rank_info')} or {silent_ranks(_THIS_JOB)})"


def _awaited_ranks() -> Panel:
    """A log can name a rank of another node, so each is placed by the agent that sees it."""
    placed, named = f"({_placed('gpu, rank')} and on (rank) {_named()})", _named()
    looks = [ValueLabel("not known"), *STATE_LOOKS.values(), _SILENT]
    doing = (
        f"{len(looks) - 1} * {placed} and on (instance) {silent_ranks(_THIS_JOB)}\n"
        f"or {placed} * on (instance, rank) group_left () {_state()} or 0 * {placed}"
    )
    return table(
        "Who is waited for",
        "The ranks that a finding names as holding the job back, at the end of the time range. "
        "No node means that no agent sees the rank.",
        RANK,
        *NAMED_NODE,
        GPU,
        Column(
            "Doing",
            expr=f"{with_node(doing)}\nor on (rank) 0 * group by (rank) ({named})",
            looks=by_number(looks),
        ),
        sort="Rank",
        absent="No rank is named",
        size=(10, 6),
    )


def _its_nodes() -> Panel:
    def nodes(expr: str) -> str:
        return f"group by (instance) ({expr})"

    named = f"{_job('rank_info')} and on (rank) {_named()}"
    blamed = shown(_THIS_JOB, FIRST_HAND, 'rank=""', 'severity=~"critical|warning"')
    down = f"last_over_time({_job('job_running')}[$__range]) == 1 and on (instance) {SILENT_SINCE}"
    states = {
        ValueLabel("running", "text"): f"max by (instance) ({_job('job_running')})",
        ValueLabel("waiting, or no progress", "orange"): nodes(f"{_job('job_stalled')} == 1"),
        ValueLabel("named by a finding", "red"): nodes(f"{named} or {blamed}"),
        ValueLabel("SILENT", "red"): nodes(down),
    }
    # A node that is silent has only its past.
    past = f"last_over_time({_job('rank_info')}[$__range]) and on (instance) {SILENT_SINCE}"
    ranks = f"group by (instance, node, rank) ({_job('rank_info')} or {past})"
    rows = f"{ranks} * on (instance) group_left () {last_that_fits(states.values())}"
    listed = RANK._replace(title="Ranks", listed=True, width=None)
    node, instance = NAMED_NODE
    return table(
        "Its nodes",
        "Those that are silent or named by a finding come before those that only wait. Click one "
        "for its dashboard.",
        node._replace(width=190),
        instance,
        Column(
            "State",
            expr=with_order(with_node(rows), listed),
            looks=by_number((JOB_STATES[0]._replace(text="ended"), *states)),
            width=190,
        ),
        listed,
        sort="State",
        descending=True,
        order=("Node",),
        size=(14, 6),
    )


def _stalls() -> list[Panel]:
    warnings = f"max by (instance, library) ({_nodes('stall_warnings_total')})"
    return [
        timeline(
            "Missing ranks",
            "When each rank was waited for. The same rank at regular times is probably "
            "evaluation or a checkpoint; a bar that does not end is a hang.",
            Line(f"group by (rank) {peak(_named())}", "Rank {{rank}}"),
            {"1": ValueLabel("waited for", "red")},
            absent="None reported",
        ),
        chart(
            "Stall warnings",
            "A running total: each step up is one warning. It is counted by node, so it includes "
            "other jobs on this job's nodes.",
            units.NoUnit,
            Line(f"sum by (library) ({warnings}) > 0", "{{library}}"),
            absent="None reported",
            steps=True,
        ),
    ]


def _speed() -> list[Panel]:
    clock, best = (
        _nodes(name, 'clock="sm"') for name in ("gpu_clock_hertz", "gpu_clock_max_hertz")
    )
    utilization = _nodes("gpu_utilization_ratio")
    # An idle GPU lowers its clock by design.
    share = _own(f"{clock} / {best} and ignoring (clock) {utilization} > 0.5")
    power = _own(f"{_nodes('gpu_power_watts')} / {_nodes('gpu_power_limit_watts')}")

    def spread(expr: str) -> tuple[Line, ...]:
        return (
            Line(f"min({expr})", "lowest", color="orange"),
            Line(f"quantile(0.5, {expr})", "median", color="green"),
            Line(f"max({expr})", "highest", color="blue"),
        )

    def beside(title: str, expr: str, unit: str) -> Column:
        return Column(title, expr=f"{expr}\nand {share}", unit=unit, decimals=0)

    return [
        table(
            "Slowest GPUs",
            "The job's busy GPUs at the end of the time range, lowest clock first. Every step "
            "waits for the slowest, so one well below the rest sets the pace. Click its node to "
            "see why.",
            RANK,
            NODE,
            GPU,
            Column("Clock, of maximum", expr=share, unit=units.PercentUnit, decimals=0),
            beside("Power, of limit", power, units.PercentUnit),
            beside("Core", _own(_nodes("gpu_temperature_celsius", 'sensor="core"')), units.Celsius),
            sort="Clock, of maximum",
            absent="None of the job's GPUs is reported busy",
            size=(24, 8),
        ),
        chart(
            "SM clock, of maximum",
            "Over the job's busy GPUs. A gap between the lowest and the median is a straggler; "
            "if all fall together, look for a shared cause such as cooling or power.",
            units.PercentUnit,
            *spread(share),
            absent="None of the job's GPUs is reported busy",
        ),
        chart(
            "Power, of limit",
            "Over the job's GPUs. Waiting draws little: if the highest stays up while the median "
            "falls, one rank works and the rest wait for it.",
            units.PercentUnit,
            *spread(power),
        ),
    ]
