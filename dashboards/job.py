"""The Job dashboard: every rank of one job, on whichever node it runs."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard, VariableHide

from gpuwhy.dashboards import lost_time, memory, mig, network, profile, progress
from gpuwhy.dashboards.findings import active_findings, annotations, past_findings
from gpuwhy.dashboards.frame import assemble, several, variable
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
from gpuwhy.dashboards.promql import numbered, peak
from gpuwhy.dashboards.tables import GPU, NODE, RANK, Column, table

STATE_LOOKS = {
    "computing": ValueLabel("computing", "green"),
    "spinning": ValueLabel("spinning", "orange"),
    "host_busy": ValueLabel("busy on the host", "blue"),
    "idle": ValueLabel("idle or ended", "#808080"),
    "asleep": ValueLabel("waiting, asleep", "yellow"),
}

_IN_JOB = 'job_id="$job_id"'
# Without it, each query on a GPU would read the series of the whole fleet.
_ON_NODES = 'instance=~"$nodes"'
_SHARED = "It includes another job's loss while both have the same finding on one node."
_BASES = (ValueLabel("probably late", "orange"), ValueLabel("missing, says a log", "red"))


def build() -> Dashboard:
    nodes = variable("nodes", "Nodes", _job("job_info"), "instance")
    return assemble(
        "Job",
        "One job across its nodes: where a step goes, what each rank does, who is waited for.",
        since="1h",
        variables=[
            variable("job_id", "Job", "gpuwhy_job_info", "job_id"),
            several(nodes).hide(VariableHide.HIDE_VARIABLE),
        ],
        annotations=annotations(_IN_JOB, "rank"),
        top=[
            *(figure.span(3) for figure in _status()),
            lost_time.total(
                _hours_lost(), f"last_over_time({_job('job_info')}[$__range])", _SHARED
            ).span(6),
            active_findings(NODE, scope=_IN_JOB, nodes=_ON_NODES),
        ],
        rows={
            "Where a step goes": profile.of_job(_IN_JOB),
            "Progress": [
                *progress.charts(_IN_JOB, "The job prints none, or its output is not read"),
                progress.backward_passes(_IN_JOB),
            ],
            "Lost time": [
                past_findings(_IN_JOB, (14, 7)),
                lost_time.by_cause(_hours_lost(), (10, 7), _SHARED),
            ],
            "Ranks": _ranks(),
            "Stalls": _stalls(),
            "The slowest GPU": _speed(),
            "Memory": memory.of_job(_IN_JOB),
            "Network": network.of_job(_ON_NODES),
            "MIG": [mig.of_job(_IN_JOB, _ON_NODES)],
        },
    )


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
        data_origin(_nodes("simulated")),
        number(
            "State",
            "At the end of the time range. A job is no longer reported soon after it ends: to "
            "see the tables for an old one, end the time range while it ran.",
            f"max({_job('job_running')})",
            looks=(ValueLabel("Ended", "text"), ValueLabel("Running", "green")),
            absent="Not reported",
        ),
        number(
            "Nodes",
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
    ]


def _hours_lost() -> str:
    """What its nodes lost to each kind of finding, at the times when this job had one."""
    rate = f"max by (instance, code) (irate({lost_time.counter(_ON_NODES)}[3m]) > 0)"
    own = f"{rate} and on (instance, code) {_job('finding_active')}"
    return f"sum by (code) (sum_over_time(({own})[$__range:30s])) * 30 / 3600"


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


def _awaited(missing: str, suspect: str) -> str:
    """By rank: 2 if a log names it; 1 if an agent, or the join across nodes, suspects it."""
    named = f"2 * group by (rank) ({missing}) or group by (rank) ({suspect})"
    stuck = _job("finding_active", 'code=~"collective_hang|collective_stall"')
    spinning = _in_state("spinning")
    # No agent can name a rank of another node, so here the states of all nodes are compared.
    waiting = f"({spinning} == 1 or {_job('rank_waiting')})"
    ranked = _job("rank_state", 'rank!=""')  # as a number, no rank would show as 0
    not_waiting = (
        f"(group by (rank) ({ranked}) unless on (rank) {waiting})\n"
        f"  and on () {stuck} and on () {waiting} unless on () {missing}"
    )
    return f"(\n  {named}\n  or {not_waiting}\n)"


def _stalls() -> list[Panel]:
    missing, suspect = _job("stall_missing_rank"), _job("stall_suspect_rank")
    awaited = _awaited(missing, suspect)
    placed = f"group by (instance, gpu, rank) ({_job('rank_info')})"
    warnings = f"max by (instance, library) ({_nodes('stall_warnings_total')})"
    return [
        table(
            "Who is waited for",
            "The ranks that the others wait for at the end of the time range, and where they "
            "run, even if the warning came from another node. No node means that no agent sees "
            "the rank.",
            RANK,
            NODE,
            GPU,
            Column(
                "Evidence",
                expr=f"{placed} * on (rank) group_left () {awaited}\nor on (rank) {awaited}",
                looks=by_number(_BASES, first=1),
            ),
            Column(
                "Doing",
                expr=f"{placed} * on (instance, rank) group_left () ({_state()} > 0)\n"
                f"and on (rank) {awaited}",
                looks=by_number(list(STATE_LOOKS.values()), first=1),
            ),
            sort="Rank",
            absent="No late rank is reported",
            size=(10, 8),
        ),
        timeline(
            "Missing ranks",
            "When each rank was waited for. The same rank at regular times is probably "
            "evaluation or a checkpoint; a bar that does not end is a hang.",
            Line(_awaited(peak(missing), peak(suspect)), "Rank {{rank}}"),
            by_number(_BASES, first=1),
            absent="None reported",
            size=(8, 8),
        ),
        chart(
            "Stall warnings",
            "A running total: each step up is one warning. It is counted by node, so it includes "
            "other jobs on this job's nodes.",
            units.NoUnit,
            Line(f"sum by (library) ({warnings}) > 0", "{{library}}"),
            absent="None reported",
            size=(6, 8),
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
