"""The catalogue's metrics of the node as a whole: stalls, findings and the agent itself."""

import sys
from collections.abc import Callable, Iterable

from gpuwhy import __version__
from gpuwhy.daemon.outputs.metrics.metric import Metric, Value
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.findings import Culprit, Finding
from gpuwhy.model.settings import PATIENCE
from gpuwhy.model.snapshot import CollectorStatus
from gpuwhy.text import printable

MAX_CULPRITS = 64  # series for one finding
_STALLING_LIBRARIES = ("horovod", "pytorch", "gloo", "custom")
_FAILING_LIBRARIES = ("pytorch", "nccl", "gloo", "horovod", "custom")


def _active(findings: Iterable[Finding]) -> dict[tuple[str | int | None, ...], Value]:
    return {
        (f.code, f.severity, f.job_id, culprit.gpu, culprit.rank, f.cause): 1
        for f in findings
        for culprit in f.culprits[:MAX_CULPRITS] or (Culprit(),)
    }


def _ids(state: State) -> dict[tuple[str | int | None, ...], Value]:
    return {(*labels, f.id): 1 for f in state.diagnosis.findings for labels in _active([f])}


def _ages(state: State) -> dict[tuple[str, str], Value]:
    oldest_last = sorted(state.diagnosis.findings, key=lambda finding: finding.age_seconds)
    return {(f.code, f.job_id): round(f.age_seconds, 3) for f in oldest_last}


def _ranks(field: str) -> Callable[[State], dict[tuple[str, int], Value]]:
    return lambda state: {
        (finding.job_id, rank): 1
        for finding in state.diagnosis.findings
        for rank in getattr(finding, field)[:MAX_CULPRITS]
    }


def _fatal(state: State) -> dict[str, Value]:
    return {finding.job_id: 1 for finding in state.diagnosis.findings if finding.fatal}


def _collector(name: str, help: str, read: Callable[[CollectorStatus], Value]) -> Metric[State]:
    return Metric(
        name,
        help,
        lambda state: {status.name: read(status) for status in state.snapshot.collectors},
        ("collector",),
    )


STALLS: tuple[Metric[State], ...] = (
    Metric(
        "stall_warnings_total",
        "Stall warnings in logs, each counted once, however many ranks print it.",
        lambda s: {**dict.fromkeys(_STALLING_LIBRARIES, 0), **s.diagnosis.totals.stall_warnings},
        ("library",),
    ),
    Metric(
        "stall_missing_rank",
        "A rank that a log names as missing. It may be on another node. Always 1.",
        _ranks("missing_ranks"),
        ("job_id", "rank"),
    ),
    Metric(
        "stall_suspect_rank",
        "A rank that a stalled or hung job probably waits for. Always 1.",
        _ranks("suspect_ranks"),
        ("job_id", "rank"),
    ),
    Metric("stall_fatal", "A stall that ended in a fatal timeout. Always 1.", _fatal, ("job_id",)),
    Metric(
        "log_errors_total",
        "Errors in jobs' logs, without those that follow from them.",
        lambda s: {**dict.fromkeys(_FAILING_LIBRARIES, 0), **s.diagnosis.totals.log_errors},
        ("library",),
    ),
)

FINDINGS: tuple[Metric[State], ...] = (
    Metric(
        "finding_active",
        "An active finding, once for each rank or GPU that it names. Labels that don't apply are "
        "empty. Always 1.",
        lambda state: _active(state.diagnosis.findings),
        ("code", "severity", "job_id", "gpu", "rank", "cause"),
    ),
    Metric(
        "finding_muted",
        "The same, for an active finding that an operator has muted. Always 1.",
        lambda state: _active(f for f in state.diagnosis.findings if f.muted_until),
        ("code", "severity", "job_id", "gpu", "rank", "cause"),
    ),
    Metric("finding_age_seconds", "How long it has been active.", _ages, ("code", "job_id")),
    Metric(
        "finding_gpu_seconds_total",
        "GPU time spent under a finding, counting every local GPU of the job that it affects.",
        lambda state: state.diagnosis.totals.gpu_seconds,
        ("code",),
    ),
    Metric(
        "diagnosis_warming_up",
        "1 just after the agent starts, when findings may still be missing.",
        lambda state: state.diagnosis.warming_up,
    ),
    Metric(
        "finding_lost_gpu_seconds_total",
        "GPU time lost: all of a hang, and the extra time of a slowdown.",
        lambda state: state.diagnosis.totals.lost_gpu_seconds,
        ("code",),
    ),
    Metric(
        "finding_location_info",
        "The line of the job's own code that a finding names, such as data.py:88. Always 1.",
        lambda state: {
            (f.code, f.job_id, printable(f.location.place, 100)): 1
            for f in state.diagnosis.findings
            if f.location
        },
        ("code", "job_id", "location"),
    ),
    Metric(
        "finding_id_info",
        "An active finding's id, which `/#ID` opens on the status page. Always 1.",
        _ids,
        ("code", "severity", "job_id", "gpu", "rank", "cause", "id"),
    ),
    Metric(
        "diagnosis_window_seconds",
        "The setting diagnosis.window.",
        lambda state: state.settings.window,
    ),
    Metric(
        "diagnosis_patience_seconds",
        "How long ranks may wait for a working rank before it is critical.",
        lambda state: PATIENCE * state.settings.window,
    ),
)

AGENT: tuple[Metric[State], ...] = (
    Metric(
        "build_info",
        "The agent's version. Always 1.",
        lambda _: {(__version__, sys.version.split()[0]): 1},
        ("version", "python_version"),
    ),
    Metric(
        "driver_info",
        "The driver's version. Always 1.",
        lambda s: {(d.version, d.cuda_version): 1} if (d := s.snapshot.driver).version else {},
        ("version", "cuda_version"),
    ),
    Metric(
        "web_info",
        "The `external_url`, if one is set. Always 1.",
        lambda state: {url: 1} if (url := state.config.external_url) else {},
        ("url",),
    ),
    Metric("simulated", "1 if the data is the demo's, not real.", lambda s: s.snapshot.simulated),
    Metric(
        "nvml_released",
        "1 while the agent has let go of the GPUs on request.",
        lambda state: state.snapshot.driver.state == "released",
    ),
    _collector("collector_up", "Whether the collector works, in full.", lambda c: c.up),
    _collector(
        "collector_last_success_timestamp_seconds",
        "When it last returned data.",
        lambda collector: collector.last_success,
    ),
    _collector(
        "collector_duration_seconds",
        "How long its last poll took.",
        lambda collector: round(collector.duration_seconds, 6),
    ),
    Metric(
        "collector_dropped_total",
        "What it refused or dropped at a limit.",
        lambda state: {
            (collector.name, limit): count
            for collector in state.snapshot.collectors
            for limit, count in collector.dropped.items()
        },
        ("collector", "limit"),
    ),
    Metric(
        "notifications_total",
        "Messages that were sent, were never confirmed or were dropped, and tries that failed.",
        lambda state: state.output_counts.get("notifications"),
        ("outcome",),
    ),
    Metric(
        "output_duration_seconds",
        "How long the output took over the last poll.",
        lambda state: {name: round(took, 6) for name, took in state.output_seconds.items()},
        ("output",),
    ),
)
