"""The Node dashboard's panels on the GPUs themselves."""

from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.panels import Line, Panel, ValueLabel, by_number, chart, in_thirds, timeline
from gpuwhy.dashboards.promql import numbered, peak
from gpuwhy.dashboards.tables import GPU, Column, table

ON_NODE = 'instance="$instance"'
EACH_GPU = "GPU {{gpu}}"
RUNNING_TOTAL = "A running total: a flat line is history, and a step up is a new error."

# Least serious first. The driver sets hw_slowdown along with either of the last two.
THROTTLE_LOOKS = {
    "gpu_idle": ValueLabel("idle", "#808080"),
    "display_clocks": ValueLabel("display clocks", "super-light-blue"),
    "sync_boost": ValueLabel("sync boost", "light-blue"),
    "reliability": ValueLabel("reliability", "super-light-purple"),
    "board_limit": ValueLabel("board limit", "super-light-yellow"),
    "applications_clocks": ValueLabel("clock setting", "blue"),
    "sw_power_cap": ValueLabel("power cap", "yellow"),
    "sw_thermal": ValueLabel("heat (software)", "orange"),
    "hw_slowdown": ValueLabel("hardware slowdown", "light-red"),
    "hw_thermal": ValueLabel("heat (hardware)", "dark-red"),
    "hw_power_brake": ValueLabel("power brake", "purple"),
}


def series(name: str, *matchers: str) -> str:
    """A metric of the chosen GPUs."""
    selection = ", ".join((ON_NODE, 'gpu=~"$gpu"', *matchers))
    return f"gpuwhy_{name}{{{selection}}}"


def by_gpu(name: str, *matchers: str) -> str:
    return f"max by (gpu) ({series(name, *matchers)})"


def speed() -> list[Panel]:
    reasons = (peak(series("gpu_throttle_active", f'reason="{r}"')) for r in THROTTLE_LOOKS)
    throttled = series("gpu_throttle_seconds_total", 'reason!="gpu_idle"')
    return [
        chart(
            "Power against limit",
            "Draw, with the enforced limit dashed. A training GPU runs near its limit. One that "
            "is busy far below it is waiting or throttled.",
            units.Watt,
            Line(by_gpu("gpu_power_watts"), EACH_GPU),
            Line(by_gpu("gpu_power_limit_watts"), f"{EACH_GPU} limit", limit=True),
        ),
        chart(
            "SM clock against maximum",
            "The compute clock, with its maximum dashed. A busy GPU well below its siblings "
            "holds back its job; the timeline below says why. Idle GPUs slow down by design.",
            units.Hertz,
            Line(by_gpu("gpu_clock_hertz", 'clock="sm"'), EACH_GPU),
            Line(by_gpu("gpu_clock_max_hertz", 'clock="sm"'), f"{EACH_GPU} maximum", limit=True),
        ),
        timeline(
            "Throttle reasons",
            "The most serious reason that held down each GPU's clock. Idle and the power cap are "
            "normal; heat, hardware slowdown and the power brake are not. A gap is unknown.",
            Line(numbered(reasons, by="gpu"), EACH_GPU),
            by_number((ValueLabel("none", "green"), *THROTTLE_LOOKS.values())),
            size=(24, 8),
        ),
        chart(
            "Share of time throttled",
            "Each reason but idleness, while it is above zero. It comes from counters, so it "
            "shows throttling that comes and goes between scrapes.",
            units.PercentUnit,
            Line(
                f"clamp_max(max by (gpu, reason) (rate({throttled}[$__rate_interval])) > 0, 1)",
                EACH_GPU + " {{reason}}",
            ),
            absent="No throttling is reported",
        ),
        chart(
            "Memory clock against maximum",
            "The memory clock, with its maximum dashed. Under load it should be at or just below "
            "the maximum.",
            units.Hertz,
            Line(by_gpu("gpu_clock_hertz", 'clock="memory"'), EACH_GPU),
            Line(
                by_gpu("gpu_clock_max_hertz", 'clock="memory"'), f"{EACH_GPU} maximum", limit=True
            ),
        ),
    ]


def temperatures() -> list[Panel]:
    def lines(sensor: str, thresholds: str) -> tuple[Line, Line]:
        limits = series("gpu_temperature_threshold_celsius", f'threshold=~"{thresholds}"')
        return (
            Line(by_gpu("gpu_temperature_celsius", f'sensor="{sensor}"'), EACH_GPU),
            Line(f"min by (threshold) ({limits})", "{{threshold}}", limit=True),
        )

    return in_thirds(
        chart(
            "Core temperature",
            "With the lowest of the cards' limits dashed. A cool core does not rule out heat: "
            "trust the throttle reasons, as the memory or a hot spot may be at its limit.",
            units.Celsius,
            *lines("core", "core_max|slowdown"),
        ),
        chart(
            "Memory temperature",
            "With the lowest of the cards' limits dashed. Most cards without HBM report none.",
            units.Celsius,
            *lines("memory", "memory_max"),
            absent="These GPUs report no memory temperature",
        ),
        chart(
            "Fan speed",
            "The speed that the driver asks for, of the maximum. A blocked fan still reads high.",
            units.PercentUnit,
            Line(by_gpu("gpu_fan_speed_ratio"), EACH_GPU),
            absent="These GPUs report no fan",
        ),
    )


def load() -> list[Panel]:
    return in_thirds(
        chart(
            "Utilization",
            "Share of time in which any kernel ran. A GPU that waits in a hung collective also "
            "reads 100%, so compare it with power and activity. A GPU that MIG has split has "
            "none: see the MIG row.",
            units.PercentUnit,
            Line(by_gpu("gpu_utilization_ratio"), EACH_GPU),
        ),
        chart(
            "SM and tensor activity",
            "How much of the GPU really works. Low activity at full utilization means waiting "
            "or exchanging data.",
            units.PercentUnit,
            Line(by_gpu("gpu_activity_ratio", 'unit="sm"'), f"{EACH_GPU} SM"),
            Line(by_gpu("gpu_activity_ratio", 'unit="tensor"'), f"{EACH_GPU} tensor"),
            absent="Not reported: needs GPM, on Hopper or later",
        ),
        chart(
            "Memory in use",
            "With the smallest card's size dashed. Frameworks cache memory, so a high, flat line "
            "is normal; one that keeps climbing ends out of memory.",
            units.BytesIEC,
            Line(by_gpu("gpu_memory_used_bytes"), EACH_GPU),
            Line(f"min({series('gpu_memory_total_bytes')})", "installed", limit=True),
        ),
    )


def errors() -> list[Panel]:
    def count(title: str, name: str) -> Column:
        return Column(title, expr=f"sum by (gpu) (max by (gpu, cause) ({series(name)}))")

    flag = by_number((ValueLabel("no", "text"), ValueLabel("yes", "red")))
    pending = f"{by_gpu('gpu_row_remap_pending')} or {by_gpu('gpu_page_retirement_pending')}"
    return in_thirds(
        chart(
            "Xid errors",
            "Faults that the driver reported since the agent started. A line begins at the first "
            "one, and each step up is another.",
            units.NoUnit,
            Line(
                f"max by (gpu, xid) ({series('gpu_xid_errors_total')})", EACH_GPU + " Xid {{xid}}"
            ),
            absent="No Xid is reported",
            steps=True,
        ),
        chart(
            "ECC errors",
            f"Since the driver loaded. {RUNNING_TOTAL} Any new uncorrected one is serious.",
            units.NoUnit,
            Line(f"max by (gpu, type) ({series('gpu_ecc_errors_total')})", EACH_GPU + " {{type}}"),
            absent="Not reported: no ECC, or it is off",
            steps=True,
        ),
        table(
            "Memory repairs",
            "Rows (Ampere and later) or pages (earlier) taken out of use. A pending repair needs "
            "a reset; a failed one probably needs a new GPU. An empty cell is not reported.",
            GPU,
            count("Rows", "gpu_remapped_rows"),
            count("Pages", "gpu_retired_pages"),
            Column("Pending", expr=pending, looks=flag),
            Column("Failed", expr=by_gpu("gpu_row_remap_failed"), looks=flag),
            sort="GPU",
            absent="These GPUs report no repairs",
        ),
    )
