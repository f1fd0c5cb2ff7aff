"""Panels on the instances into which MIG splits a GPU."""

from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.gpus import series
from gpuwhy.dashboards.panels import Line, Panel, chart
from gpuwhy.dashboards.tables import CLUSTER, GPU, JOB, NODE, Column, table

NO_MIG = "No MIG instance is reported"
PROFILE = Column("Profile", "profile")

_INSTANCE = Column("MIG instance", "gpu_instance")
_KEY = "gpu, gpu_instance, profile"
_EACH = "GPU {{gpu}}, instance {{gpu_instance}} ({{profile}})"
_FIGURES = (
    ("Memory in use", "mig_memory_used_bytes", units.BytesIEC),
    ("Memory", "mig_memory_total_bytes", units.BytesIEC),
    ("SM activity", "mig_sm_active_ratio", units.PercentUnit),
)
_READING = "SM activity is the share of the instance that works; it needs Hopper or later."


def _each(name: str) -> str:
    return f"max by ({_KEY}) ({series(name)})"


def of_node() -> list[Panel]:
    placed = (
        f"(group by ({_KEY}, cluster, job_id) ({series('mig_job_info')})\n"
        f"  or on ({_KEY}) group by ({_KEY}) ({series('mig_info')}))"
    )
    return [
        table(
            "MIG instances",
            f"Each instance, once for each job on it. A split GPU has no utilization. {_READING}",
            GPU,
            _INSTANCE,
            PROFILE,
            JOB,
            CLUSTER._replace(hidden=True),
            Column("Processes", expr=_beside(placed, _KEY, _each("mig_processes"))),
            *(
                Column(title, expr=_beside(placed, _KEY, _each(name)), unit=unit)
                for title, name, unit in _FIGURES
            ),
            sort="GPU",
            absent=NO_MIG,
            size=(24, 7),
        ),
        chart(
            "MIG activity",
            "The share of each instance's own SMs that is at work.",
            units.PercentUnit,
            Line(_each("mig_sm_active_ratio"), _EACH),
            absent="No MIG instance reports it: it needs Hopper or later",
        ),
        chart(
            "MIG memory in use",
            "A job runs out of memory when its own instance is full, whatever the GPU has left.",
            units.BytesIEC,
            Line(_each("mig_memory_used_bytes"), _EACH),
            absent=NO_MIG,
        ),
    ]


def of_job(job: str, nodes: str) -> Panel:
    key = f"instance, {_KEY}"
    placed = f"group by ({key}) (gpuwhy_mig_job_info{{{job}}})"

    def figure(name: str) -> str:
        return _beside(placed, key, f"max by ({key}) (gpuwhy_{name}{{{nodes}}})")

    return table(
        "MIG instances",
        f"The instances that the job runs on. The figures include other jobs on them. {_READING}",
        NODE,
        GPU,
        _INSTANCE,
        PROFILE,
        *(Column(title, expr=figure(name), unit=unit) for title, name, unit in _FIGURES),
        sort="Node",
        absent="The job is on no MIG instance that is reported",
        size=(24, 6),
    )


def _beside(rows: str, key: str, figure: str) -> str:
    return f"{rows}\n* on ({key}) group_left () {figure}"
