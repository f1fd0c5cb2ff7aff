"""The last minutes of each GPU, thinned for the status page's charts."""

from itertools import groupby
from typing import Any

from gpuwhy.daemon.outputs.state import FULL_HISTORY, THINNED_SPACING, State
from gpuwhy.diagnosis.history.series import mean
from gpuwhy.model.gpus import Reading
from gpuwhy.model.snapshot import Snapshot

SPAN_WINDOWS = 20
_POINTS = 120
_SERIES = {  # and the decimals that are worth sending
    "utilization": 2,
    "power_watts": None,
    "sm_clock_hertz": None,
    "core_celsius": None,
    "nvlink_receive_rate": None,
    "nvlink_transmit_rate": None,
    "pcie_receive_rate": None,
    "pcie_transmit_rate": None,
}


def history_json(state: State) -> dict[str, Any]:
    """Each point is the mean of one step's polls, with every throttle reason seen in them."""
    now, window = state.snapshot, state.settings.window
    shown = [past for past in state.history if now.time - past.time <= SPAN_WINDOWS * window]
    young = now.time - shown[0].time <= FULL_HISTORY * window
    step = window * (FULL_HISTORY / _POINTS if young else THINNED_SPACING)
    steps = [list(polls) for _, polls in groupby(shown, lambda past: past.time // step)]
    return {
        "time": now.wall_time,
        "seconds_ago": [round(now.time - polls[-1].time, 2) for polls in steps],
        "gpus": {
            gpu.card.uuid: _series([_readings(polls, gpu.card.uuid) for polls in steps])
            for gpu in now.gpus
        },
    }


def _readings(polls: list[Snapshot], uuid: str) -> list[Reading]:
    return [g.reading for poll in polls for g in poll.gpus if g.reading and g.card.uuid == uuid]


def _series(steps: list[list[Reading]]) -> dict[str, object]:
    means = {
        name: [_mean(readings, name, decimals) for readings in steps]
        for name, decimals in _SERIES.items()
    }
    return {**means, "throttle_reasons": [_reasons(readings) for readings in steps]}


def _mean(readings: list[Reading], name: str, decimals: int | None) -> float | None:
    value = mean(getattr(reading, name) for reading in readings)
    return None if value is None else round(value, decimals)


def _reasons(readings: list[Reading]) -> list[str] | None:
    known = [r.throttle_reasons for r in readings if r.throttle_reasons is not None]
    return sorted(frozenset().union(*known)) if known else None
