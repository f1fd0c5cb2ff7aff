"""One incident out of the many lines that continue or echo it."""

from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.model.events import Event


def merged(first: Event, echo: Event) -> Event:
    """`first`, with what `echo` adds to it."""
    if first.kind == "failure":
        return echo  # it holds all that the earlier lines said
    return replace(
        first,
        # PyTorch names an NCCL error first, and its kind only on a later line.
        code=echo.code if first.code == "nccl_error" else first.code,
        missing_ranks=_union(first.missing_ranks, echo.missing_ranks),
        reporting_ranks=_union(first.reporting_ranks, echo.reporting_ranks),
        ready_ranks=_union(first.ready_ranks, echo.ready_ranks),
        world_size=first.world_size or echo.world_size,
        subgroup=first.subgroup or echo.subgroup,
        reporters_hidden=first.reporters_hidden or echo.reporters_hidden,
        fatal=first.fatal or echo.fatal,
        waited_seconds=first.waited_seconds or echo.waited_seconds,
        repeat_seconds=first.repeat_seconds or echo.repeat_seconds,
        operation=first.operation or echo.operation,
        sequence=echo.sequence if first.sequence is None else first.sequence,
        detail=first.detail or echo.detail,
    )


def merge_echoes(events: Iterable[Event]) -> list[Event]:
    """One event for each incident, in order of first appearance."""
    incidents: dict[object, Event] = {}
    for position, event in enumerate(events):
        key = (event.job_id, event.kind, event.incident) if event.incident else position
        incidents[key] = merged(incidents[key], event) if key in incidents else event
    return list(incidents.values())


def _union(ranks: tuple[int, ...], more: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted({*ranks, *more})) if more else ranks
