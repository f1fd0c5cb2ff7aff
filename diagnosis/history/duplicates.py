"""Merges the log lines that continue or repeat one message, as each rank prints its own copy."""

from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.model.events import Event


def merged(first: Event, duplicate: Event) -> Event:
    """`first`, with what `duplicate` adds to it."""
    if first.kind == "failure":
        return duplicate  # it holds all that the earlier lines said
    return replace(
        first,
        # PyTorch names an NCCL error first, and its kind only on a later line.
        code=duplicate.code if first.code == "nccl_error" else first.code,
        missing_ranks=_union(first.missing_ranks, duplicate.missing_ranks),
        reporting_ranks=_union(first.reporting_ranks, duplicate.reporting_ranks),
        ready_ranks=_union(first.ready_ranks, duplicate.ready_ranks),
        world_size=first.world_size or duplicate.world_size,
        subgroup=first.subgroup or duplicate.subgroup,
        reporters_hidden=first.reporters_hidden or duplicate.reporters_hidden,
        fatal=first.fatal or duplicate.fatal,
        waited_seconds=first.waited_seconds or duplicate.waited_seconds,
        repeat_seconds=first.repeat_seconds or duplicate.repeat_seconds,
        operation=first.operation or duplicate.operation,
        sequence=duplicate.sequence if first.sequence is None else first.sequence,
        detail=first.detail or duplicate.detail,
        mistake=first.mistake or duplicate.mistake,
        gpu_memory=first.gpu_memory or duplicate.gpu_memory,
    )


def merge_duplicates(events: Iterable[Event]) -> list[Event]:
    """One event for each incident, in order of first appearance."""
    incidents: dict[object, Event] = {}
    for position, event in enumerate(events):
        key = (event.job_id, event.kind, event.incident) if event.incident else position
        incidents[key] = merged(incidents[key], event) if key in incidents else event
    return list(incidents.values())


def _union(ranks: tuple[int, ...], more: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted({*ranks, *more})) if more else ranks
