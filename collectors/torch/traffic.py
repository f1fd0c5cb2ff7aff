"""How many bytes a rank passes to collectives, from the calls that its ring still holds.

Training makes the same calls in every step. Finding that round gives its bytes exactly, however
slow the steps are, and needs no counting from poll to poll.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import fmean, median
from typing import NamedTuple

from gpuwhy.collectors.torch.history import History
from gpuwhy.collectors.torch.memory import Garbled
from gpuwhy.collectors.torch.recorder import Payload, Row
from gpuwhy.model.collectives import Traffic

_MOST_DECODED = 768  # calls that are unlike any other
_SLIGHT = 0.02  # of all bytes: such calls, as for a logged loss, do not break a round
_RECENT = 10.0  # seconds, over which rounds are timed
_STALE = 60.0  # seconds, after which calls say nothing of the job unless its rounds are as long
_MOST_ALIKE = 128  # times that a round may repeat the same calls within itself
_EVEN = 0.3  # how far the times of rounds may stray, as a share of their length


class Call(NamedTuple):
    """One entry of the ring."""

    time: float  # Unix time
    payload: Payload
    group_size: int

    @property
    def sent_bytes(self) -> float:
        """That leave a rank when the members pass the data round a ring, as NCCL's tests count."""
        ranks = self.group_size
        factors = {
            "all_reduce": 2 * (ranks - 1) / ranks,
            "all_gather": ranks - 1,
            "reduce_scatter": (ranks - 1) / ranks,
            "all_to_all": (ranks - 1) / ranks,
        }
        return self.payload.size * factors.get(self.payload.operation, 1)


def read_traffic(history: History, world_size: int, wall_time: float) -> Traffic | None:
    """None if the ring shows too little of late. Raises Gone."""
    calls: list[Call] = []
    with suppress(Garbled):  # the job has written over the older ones
        for call in _newest_first(history, world_size):
            calls.append(call)
    sizes = Counter[Payload]()
    for call in calls:
        sizes[call.payload] += call.payload.size
    least = _SLIGHT * sizes.total()
    marks = [at for at, call in enumerate(calls) if sizes[call.payload] >= least]
    times = [calls[at].time for at in marks]
    length, count = _repetition([calls[at].payload for at in marks])
    # A short run of like calls may be no more than the layers of one step.
    if count and (2 * count > len(marks) or times[0] - times[count - 1] >= _RECENT):
        length *= _alike_in_a_round(times[:count:length])
        starts = times[:count:length]
        rounds = max(
            sum(starts[0] - start <= _RECENT for start in starts[1:]), min(3, len(starts) - 1)
        )
        seconds = median(starts[n] - starts[n + 1] for n in range(rounds))
        if seconds > 0 and wall_time - times[0] <= max(_STALE, 2 * seconds):
            own = calls[marks[0] : marks[rounds * length]]
            return _traffic(history, own, rounds, seconds, times[0] - times[count - 1])
    recent = [call for call in calls if wall_time - call.time <= _STALE]
    if len(recent) < 2 or (seconds := wall_time - recent[-1].time) <= 0:
        return None
    return _traffic(history, recent, 0, seconds, seconds)


def _newest_first(history: History, world_size: int) -> Iterator[Call]:
    """The calls that pass anything to other ranks."""
    recorder = history.recorder
    rows = list(map(Row._make, recorder.rows(recorder.ids)))[::-1]
    known: dict[object, Payload] = {}
    for row, outline in zip(rows, recorder.outlines(rows), strict=True):
        if rows[0].id - row.id >= len(rows):
            return  # some in between were written over
        group = history.groups.get(row.group_id)
        ranks = (group and len(group.members)) or world_size
        if not row.inputs or ranks < 2:
            continue
        # A send and a receive look the same but for their titles.
        key = (outline, row.inputs, row.sizes_count, row.point_to_point and recorder.title(row))
        if key not in known:
            if len(known) == _MOST_DECODED:
                return
            known[key] = recorder.payload(row.id)
        if known[key].size:
            yield Call(row.time / 1e9, known[key], ranks)


def _repetition(items: Sequence[object]) -> tuple[int, int]:
    """The period and the length of the longest beginning that goes round more than twice, or 0s.

    The borders are those of the Knuth-Morris-Pratt search.
    """
    borders, found = [0], (0, 0)
    for at in range(1, len(items)):
        border = borders[-1]
        while border and items[at] != items[border]:
            border = borders[border - 1]
        borders.append(border + (items[at] == items[border]))
        if at + 1 > 2 * (period := at + 1 - borders[-1]):
            found = period, at + 1
    return found


def _alike_in_a_round(times: Sequence[float]) -> int:
    """Equal buckets come in bursts, so a round is the fewest of them that take an even time."""
    times, best = times[: 4 * _MOST_ALIKE], None
    for count in range(1, min(_MOST_ALIKE, (len(times) - 1) // 2) + 1):
        lengths = [later - earlier for later, earlier in zip(times, times[count:], strict=False)]
        usual = median(lengths)
        stray = fmean(abs(length - usual) for length in lengths)
        if best and (best[1] == 1 or stray >= best[0]):
            break
        if stray <= _EVEN * usual:
            best = stray, count
    return best[1] if best else 1


def _traffic(
    history: History, calls: Sequence[Call], rounds: int, seconds: float, span: float
) -> Traffic:
    """With no `rounds`, the calls are all those of these seconds."""
    sent = Counter[tuple[str, str, int]]()
    for call in calls:
        sent[call.payload.operation, call.payload.dtype, call.group_size] += round(call.sent_bytes)
    return Traffic(
        round(seconds, 9),
        round(sum(call.payload.size for call in calls) / (rounds or 1)),
        round(sent.total() / (rounds or 1)),
        bool(rounds),
        round(span, 3),
        history.recorder.backend,
        *sent.most_common(1)[0][0],
    )
