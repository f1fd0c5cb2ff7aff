"""An alert's text, as Prometheus templates.

Facts come from `query`, not from joins in the alert's expression: a fact that is missing or that
changes can then neither hide the alert nor make it a new one. Each optional clause begins with
`{{-` and brings its own space.
"""

from collections.abc import Callable

from gpuwhy.deploy.generator.queries import DETAIL, each, label, number, query, when
from gpuwhy.diagnosis.catalogue import (
    CAUSES,
    FINDINGS,
    causes_with,
    filled_remedy,
    findings_with,
    usual_retry,
)
from gpuwhy.diagnosis.rules.hardware.throttling import COOLER_POWER_RATIO

WAITS = findings_with("collective_wait")
_SLOWING = findings_with("slows_node")


def _of_job(expression: str) -> str:
    return f"{expression} and on (gpu) gpuwhy_rank_info{{JOB_HERE}}"


_SM_CLOCK = "gpuwhy_gpu_clock_hertz{GPU,clock='sm'}"
_CLOCKS = (
    number(f"{_SM_CLOCK} / 1e6", " SM clock # MHz"),
    number(f"gpuwhy_gpu_clock_max_hertz{{GPU}} / 1e6 and {_SM_CLOCK}", " of at most # MHz"),
    when(_SM_CLOCK, "."),
    number("gpuwhy_gpu_power_watts{GPU}", " Power # W."),
    number("gpuwhy_gpu_power_limit_watts{GPU}", " Limit # W."),
    number(
        "gpuwhy_gpu_power_default_limit_watts{GPU} > gpuwhy_gpu_power_limit_watts{GPU}",
        " Default limit # W.",
    ),
    number("gpuwhy_gpu_temperature_celsius{GPU,sensor='core'}", " Core # °C."),
    number("gpuwhy_gpu_temperature_celsius{GPU,sensor='memory'}", " Memory # °C."),
)
_NVLINK_RATE = "sum by (gpu) (irate(gpuwhy_nvlink_transmit_bytes_total{NODE}[5m]))"
_PCIE_RATE = "irate(gpuwhy_pcie_transmit_bytes_total{NODE}[5m])"
_TRAFFIC = (
    number(f"avg({_of_job(_PCIE_RATE)}) / 1e9", " Each GPU sends # GB/s over PCIe.", 1),
    number(f"min({_of_job('gpuwhy_pcie_width_lanes{NODE}')})", " Narrowest PCIe link: x#."),
    number(f"avg({_of_job(_NVLINK_RATE)}) / 1e9", " Each sends # GB/s over NVLink.", 1),
)
_PORTS_DOWN = when(
    "gpuwhy_network_port_up{NODE} < gpuwhy_network_port_was_up{NODE}",
    f" Network ports down:{each('device')}.",
)
_WAIT = (
    _PORTS_DOWN,
    number(
        "count(group by (rank) ("
        "gpuwhy_rank_waiting{JOB} or gpuwhy_rank_state{JOB,state='spinning'} == 1))",
        " Ranks waiting: #.",
    ),
    number("max(gpuwhy_job_ranks{JOB})", " Ranks in the job: #."),
    when(
        "gpuwhy_rank_state{RANK_HERE,rank!=''} == 1",
        ' This rank is {{ $state := . | first | label "state" }}'
        '{{ if eq $state "spinning" }}waiting for the others'
        '{{ else if eq $state "host_busy" }}busy on its CPU, disk or network'
        "{{ else }}{{ $state }}{{ end }}.",
    ),
    when("gpuwhy_stall_fatal{JOB,job_id!=''} == 1", " Its log reports a fatal timeout."),
)
_STEP_TIME = "max(gpuwhy_job_step_seconds{JOB})"
_PACE = (
    when("gpuwhy_finding_active{JOB,code='job_slowdown'}", " The job has slowed down."),
    number(_STEP_TIME, " A step takes # s.", 2),
)
_XIDS = (
    number("gpuwhy_gpu_last_xid{GPU}", " Latest: Xid #."),
    when(
        "gpuwhy_gpu_xid_errors_total{GPU} > 0",
        "{{ if gt (len .) 1 }} Xids since the agent started:" + each("xid") + ".{{ end }}",
    ),
)
_FACTS: dict[str, tuple[str, ...]] = {
    "thermal_throttle": _CLOCKS,
    "power_brake": _CLOCKS,
    "clocks_limited": _CLOCKS,
    "straggler": _CLOCKS,
    "collective_stall": (
        *_WAIT,
        number(
            "sum(gpuwhy_stall_warnings_total{NODE}) > 1",
            " This node has logged # stall warnings since its agent started.",
        ),
        number(
            "gpuwhy_finding_gpu_seconds_total{NODE,code='collective_stall'} / 60 >= 1",
            " Stalls have cost this node # GPU-minutes so far.",
        ),
    ),
    "collective_hang": _WAIT,
    "nvlink_unused": (*_TRAFFIC, *_PACE),
    "communication_bound": (*_TRAFFIC, *_PACE),
    "memory_growth": (
        number("gpuwhy_job_memory_left_seconds{JOB_HERE} / 60", " It runs out in about # min."),
    ),
    "host_pressure": (
        when(
            "group by (rank) (gpuwhy_rank_info{JOB_HERE,rank!=''})",
            f" Its ranks there:{each('rank')}.",
        ),
    ),
    "input_starved": (
        number(
            f"100 * avg({_of_job('avg_over_time(gpuwhy_gpu_utilization_ratio{NODE}[2m])')})",
            " Mean utilisation #%.",
        ),
    ),
    "nvlink_down": (when("gpuwhy_nvlink_up{GPU} == 0", f" Links down:{each('link')}."),),
    "nvlink_errors": (
        when(
            "sum by (link) (increase(gpuwhy_nvlink_errors_total{GPU}[10m])) > 0",
            f" Links with new errors:{each('link')}.",
        ),
    ),
    "pcie_degraded": (
        number("gpuwhy_pcie_width_lanes{GPU}", " Width x#."),
        number("gpuwhy_pcie_max_width_lanes{GPU}", " Best width x#."),
        number("gpuwhy_pcie_generation{GPU}", " Generation #."),
        number("gpuwhy_pcie_max_generation{GPU}", " Best generation #."),
    ),
    "network_down": (_PORTS_DOWN,),
    "network_errors": (
        when(
            "sum by (device) (increase(gpuwhy_network_port_errors_total{NODE}[10m])) > 0",
            f" Devices with new errors:{each('device')}.",
        ),
    ),
    "xid_error": _XIDS,
    "gpu_lost": _XIDS,
    "gpu_needs_reset": _XIDS,
    "memory_errors": (
        number(
            "gpuwhy_gpu_ecc_errors_total{GPU,type='uncorrected'}",
            " Uncorrectable errors since the driver loaded: #.",
        ),
    ),
}

_IS_SIMULATED = "last_over_time(gpuwhy_simulated{NODE}[6m]) == 1"  # also when a scrape has failed
_SIMULATED = when(_IS_SIMULATED, "[SIMULATED] ").replace("{{-", "{{", 1)
_IS_SECOND_HAND = "eq $labels.cause " + " ".join(f'"{c}"' for c in causes_with("second_hand"))
_GPU_WORD = '{{ or $labels.gpu "GPU" }}'
# A wait's own GPU is that of the awaited rank, if any, and need not be the one to reset.
_GPU_OF_LINK = (
    "{{ with " + query("gpuwhy_finding_active{JOB_HERE,code='nvlink_down'}") + " }}"
    '{{ range $i, $s := sortByLabel "gpu" . }}{{ if $i }},{{ end }}{{ $s.Labels.gpu }}{{ end }}'
    "{{ else }}GPU{{ end }}"
)
# A job's user can choose its id, so it goes into a command only if a shell leaves it as it is.
_JOB_WORD = '{{ if match "^[[:word:].-]+$" $labels.job_id }} {{ $labels.job_id }}{{ end }}'
_ADVISED_WATTS = {
    "power_limit": "gpuwhy_gpu_power_default_limit_watts{GPU}",
    "hot_core": f"{COOLER_POWER_RATIO} * gpuwhy_gpu_power_limit_watts{{GPU}}",
}


def _line(text: str) -> str:
    """`text` with the line of code in place of `#`, if the finding names one."""
    return when(f"{DETAIL}{{ALERT,location!=''}}", text.replace("#", label("location")))


def summary(code: str) -> list[str]:
    title = FINDINGS[code].title
    opening = [f"{_SIMULATED}{title}:"]
    if code in WAITS:
        is_named = query("gpuwhy_stall_missing_rank{RANK}")
        opening = [
            _SIMULATED,
            '{{- if eq $labels.cause "rank_working" }}A job waits for a rank that is still busy',
            "{{- else }}" + title + "{{ end }}:",
            "{{- if or $labels.rank $labels.gpu }}",
            "{{- if " + is_named + " }} it waits for",
            "{{- else }} it probably waits for{{ end }}{{ end }}",
        ]
    if code == "job_slowdown":
        opening = [f"{_SIMULATED}{title}", number(_STEP_TIME, " to # s a step", 2) + ":"]
    runs_here = query("last_over_time(gpuwhy_rank_info{RANK_HERE}[5m])")
    return [
        *opening,
        "{{- with $labels.rank }} rank {{ . }},{{ end }}",
        "{{- with $labels.gpu }} GPU {{ . }},{{ end }}",
        "{{- if $labels.node }}",
        "{{- if $labels.gpu }}",
        f"{{{{- else if and $labels.rank (not ({runs_here})) }}}} "
        "whose GPU is not known; reported by",
        f"{{{{- else if {_IS_SECOND_HAND} }}}} reported by{{{{ end }}}}"
        if set(FINDINGS[code].causes) & set(causes_with("second_hand"))
        else "{{- end }}",
        "node {{ $labels.node }}{{ if $labels.job_id }},{{ end }}{{ end }}",
        "{{- with $labels.job_id }} job {{ . }}{{ end }}",
        when(
            "gpuwhy_job_info{JOB_HERE,user!=''} or "
            "instance:gpuwhy_job_owner:info{JOB,NODE,user!=''}",
            f" of {label('user')}",
        ),
        _line(", in #"),
    ]


def description(code: str, link: str) -> list[str]:
    model = f" GPU {{{{ $labels.gpu }}}}: {label('model')} at {label('pci_bus_id')}."
    gpus = when(
        "group by (gpu) (gpuwhy_rank_info{JOB_HERE,gpu!=''})",
        f" The job's GPUs there:{each('gpu')}.",
    )
    on_it = "" if code == "node_silent" else " or `gpuwhy doctor` on the node"
    return [
        "{{ with $labels.node }}On node {{ . }}.{{ else }}No one node is to blame.{{ end }}",
        when(_IS_SIMULATED, " This node is simulated; nothing real is wrong."),
        when("gpuwhy_gpu_info{GPU}", model),
        "{{- if not $labels.gpu }}",
        gpus,
        "{{- end }}",
        _line(" Line of code: #."),
        *_FACTS.get(code, ()),
        *(_PACE if code in _SLOWING else ()),
        *_causes(code),
        f"Evidence and PIDs: {link}{{{{ if $labels.node }}}}{on_it}{{{{ end }}}}.",
    ]


def _watts(cause: str) -> str:
    if cause not in _ADVISED_WATTS:
        return ""
    value = '{{ . | first | value | printf "%.0f" }}'
    return "{{ with " + query(_ADVISED_WATTS[cause]) + " }}" + value + "{{ else }}WATTS{{ end }}"


def causes_of(code: str) -> list[str]:
    """Where the hub finds the node of a `remote_rank`, it calls that `rank_stuck`."""
    causes = FINDINGS[code].causes
    return list(dict.fromkeys((*causes, "rank_stuck") if "remote_rank" in causes else causes))


def blame(code: str) -> list[str]:
    """The label, which follows from the cause."""
    return _by_cause(code, lambda name: CAUSES[name].blame)


def retry(code: str) -> list[str]:
    """Only for a wait: a death's own can differ from its cause's."""
    return _by_cause(code, usual_retry)


def _by_cause(code: str, word: Callable[[str], str]) -> list[str]:
    causes: dict[str, list[str]] = {}
    for name in causes_of(code):
        causes.setdefault(word(name), []).append(f'"{name}"')
    lines = [
        f"{{{{- {'else if' if index else 'if'} eq $labels.cause {' '.join(names)} }}}}{who}"
        for index, (who, names) in enumerate(causes.items())
    ]
    return [*lines, "{{- else }}unknown{{ end }}"]


def _causes(code: str) -> list[str]:
    lines: list[str] = []
    for name in causes_of(code):
        cause = CAUSES[name]
        gpu = _GPU_OF_LINK if code in WAITS and name == "link_down" else _GPU_WORD
        lines += [
            f'{{{{- {"else if" if lines else "if"} eq $labels.cause "{name}" }}}}',
            f"Likely cause: {cause.explanation}",
            f"Next step: {filled_remedy(name, gpu, _JOB_WORD, (), _watts(name))}",
        ]
    return [
        *lines,
        "{{- else }}",
        "Likely cause: {{ $labels.cause }}, which these rules are too old to explain.",
        "Next step: Read the runbook, and update the rules with `gpuwhy assets`.",
        "{{- end }}",
    ]
