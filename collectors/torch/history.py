"""Follows one recorder from poll to poll: the groups that it has used, and the calls left open."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

from gpuwhy.collectors.torch.locations import Locations
from gpuwhy.collectors.torch.memory import require
from gpuwhy.collectors.torch.recorder import PIECE, Recorder, Row
from gpuwhy.model.collectives import Collective

MOST_GROUPS = 32  # the newest
_MOST_OPEN = 24
_MOST_EXAMINED = 64  # open entries of one group
_MOST_MEMBERS = 1 << 16  # in all its groups
_LONGEST_BATCH = 256
_FEW = 16  # new entries in a poll, at which the job may be about to hang


@dataclass(eq=False)
class Membership:
    """One process's part in one process group. A later group may have the same name."""

    history: "History"
    group_id: int
    name: str
    default: bool
    members: tuple[int, ...]
    generation: int  # how many groups of this name it has been seen in
    first_time: int  # of its entries, in Unix nanoseconds
    last_time: int = 0
    queued: int = 0
    last_retired: int = -1  # an entry's id
    # A collective that is captured in a CUDA graph is numbered and not recorded, and one that is
    # replayed is neither. So the members' numbers may differ with nothing wrong.
    has_gaps: bool = False
    read_through: bool = False  # no entry has been skipped since its last
    recent: dict[int, Row] = field(default_factory=dict)  # by sequence, to be compared


class History:
    """Each method raises Garbled or Gone."""

    def __init__(self, recorder: Recorder, locations: Locations) -> None:
        self.recorder, self._locations = recorder, locations
        self.groups: dict[int, Membership] = {}  # by id
        self.current: list[Membership] = []  # those that no later one has replaced
        self._unwatched = False
        # Gloo lists the members of its last group under no name. The first is the default one.
        self.unnamed_size = 0
        self._generations = Counter[str]()
        self._epoch = 0
        self._read_to: int | None = None
        self._skipped = range(0)
        self._open: dict[int, Row] = {}  # by id
        self._now = self._clock_offset = 0.0
        # What has been worked out, in this poll and in the one before.
        self._calls: list[dict[int, tuple[Collective, ...]]] = [{}, {}]
        self._sides: list[dict[tuple[int, int], int | None]] = [{}, {}]

    def update(self, budget: int, now: float, wall_time: float) -> None:
        """Reads `budget` new entries at most, the newest, until the job slows down."""
        recorder = self.recorder
        recorder.refresh()
        ids, self._now, self._clock_offset = recorder.ids, now, wall_time - now
        self._calls, self._sides = [{}, self._calls[0]], [{}, self._sides[0]]
        if recorder.epoch != self._epoch or ids.stop < (self._read_to or 0):
            self._epoch, self._read_to, self._skipped = recorder.epoch, None, range(0)
            self._open, self._calls, self._sides = {}, [{}, {}], [{}, {}]
            for group in self.groups.values():
                group.recent, group.last_retired = {}, -1
        first_read, start = self._read_to is None, self._read_to or 0
        new = range(max(start, ids.start, ids.stop - budget), ids.stop)
        if new.start > start or first_read:
            self._skipped = range(self._skipped.start if self._skipped else start, new.start)
            for group in self.groups.values():
                group.read_through = False
        self._recheck()
        if self._skipped and (first_read or len(new) <= _FEW):
            self._take_late(range(max(self._skipped.start, ids.start), self._skipped.stop))
            self._skipped = range(0)
        self._take(new)
        self._read_to, self._unwatched = ids.stop, self._is_unwatched()
        if self._unwatched:
            self._open = dict(sorted(self._open.items())[-2:])

    @property
    def waits_block(self) -> bool:
        """With TORCH_NCCL_BLOCKING_WAIT there is no watchdog, so no entry is ever retired.

        One entry alone may as well be a first call, in which NCCL connects.
        """
        return self._unwatched and len(self._open) > 1

    def waits(self, age: float) -> list[Collective]:
        """The oldest open call of each kind, if it has this age."""
        old = sorted(row for row in self._open.values() if self.has_age(row, age))
        oldest: dict[object, Row] = {}
        for group in self.current if old and not self._unwatched else ():
            own = [row for row in old if row.group_id == group.group_id]
            for row in islice(self._uncaptured(group, own), _MOST_EXAMINED):
                oldest.setdefault(self._kind(row), row)
        calls = (call for row in sorted(oldest.values()) for call in self.calls(row.id))
        return list(islice(calls, _MOST_OPEN))

    def has_age(self, row: Row, age: float) -> bool:
        return row.time <= (self._now + self._clock_offset - age) * 1e9

    def side(self, group: Membership, sequence: int) -> tuple[Collective, ...]:
        """Its own call of a collective, if the ring still has it."""
        if sequence > group.queued:
            return ()
        key = (group.group_id, sequence)
        if key not in self._sides[0]:
            known = self._sides[1]
            self._sides[0][key] = known[key] if key in known else self._search(*key)
        number = self._sides[0][key]
        return () if number is None or number not in self.recorder.ids else self.calls(number)

    def calls(self, number: int) -> tuple[Collective, ...]:
        """An entry's call, or each send and receive of the batch that it ends."""
        calls = self._calls[0].get(number) or self._calls[1].get(number) or self._decode(number)
        if calls and calls[0].open != (is_open := number in self._open):
            calls = tuple(replace(call, open=is_open) for call in calls)
        self._calls[0][number] = calls
        return calls

    def all_rows(self, group: Membership) -> dict[int, Row]:
        """Like its `recent`, from the whole ring."""
        rows = map(Row._make, self.recorder.rows(self.recorder.ids))
        own = (row for row in rows if row.group_id == group.group_id)
        return {row.sequence: row for row in own if self._is_collective(row)}

    def _take(self, ids: range) -> None:
        """This loop is most of the collector's work, so it takes the rows as plain tuples."""
        nccl, groups = self.recorder.backend == "nccl", self.groups
        for row in self.recorder.rows(ids):
            number, group_id, sequence, _, _, event, time, to_peer, inputs, _, _, _, _, retired = (
                row
            )
            group = groups.get(group_id) or self._join(Row._make(row))
            if group is None:
                continue
            group.last_time = time
            if retired:
                group.last_retired = number
            elif event or not nccl:
                self._open[number] = Row._make(row)
            if not to_peer and (inputs or not nccl):
                if nccl and sequence > group.queued + 1 and group.read_through:
                    group.has_gaps = True
                group.recent[sequence], group.queued, group.read_through = row, sequence, True
        require(all(group.queued < 1 << 62 for group in groups.values()))

    def _take_late(self, ids: range) -> None:
        """Of entries that were skipped, what a hang needs: their groups, and which are open."""
        for row in map(Row._make, self.recorder.rows(ids)):
            if group := self.groups.get(row.group_id) or self._join(row):
                group.last_time = max(group.last_time, row.time)
                if self._is_collective(row):
                    group.queued = max(group.queued, row.sequence)
                if row.retired:
                    group.last_retired = max(group.last_retired, row.id)
                elif not self.recorder.is_batched(row):
                    self._open[row.id] = row

    def _recheck(self) -> None:
        held = sorted(number for number in self._open if number in self.recorder.ids)
        still = set[int]()
        for _, piece in groupby(held, lambda number: number // PIECE):
            numbers = list(piece)
            rows = self.recorder.rows(range(numbers[0], numbers[-1] + 1))
            still.update(row[0] for row in rows if not row[-1])
        for number in held:
            if number not in still and (group := self.groups.get(self._open[number].group_id)):
                group.last_retired = max(group.last_retired, number)
        self._open = {number: self._open[number] for number in held if number in still}

    def _is_unwatched(self) -> bool:
        """Whether NCCL's watchdog has never been given any of the calls."""
        if self.recorder.backend != "nccl" or not self._open:
            return False
        if any(group.last_retired >= 0 for group in self.groups.values()):
            return False
        return self.recorder.watchdog(min(self._open.values()).group_id) == "unused"

    def _join(self, row: Row) -> Membership | None:
        if len(self.groups) >= MOST_GROUPS:
            if row.group_id < min(self.groups):
                return None
            # Ids rise, so the oldest goes, unless it is the default group.
            current = {group.group_id for group in self.current if group.default}
            gone = self.groups.pop(min(self.groups.keys() - current or self.groups))
            if all(group.name != gone.name for group in self.groups.values()):
                del self._generations[gone.name]
        found = self.recorder.group(row.id)
        room = _MOST_MEMBERS - sum(len(group.members) for group in self.groups.values())
        members = found.members if len(found.members) <= room else ()
        if found.default and not members:
            unnamed = self.recorder.members(b"")
            self.unnamed_size = len(unnamed) if unnamed == tuple(range(len(unnamed))) else 0
        self._generations[found.name] += 1
        generation = self._generations[found.name]
        group = Membership(
            self, row.group_id, found.name, found.default, members, generation, row.time
        )
        self.groups[row.group_id] = group
        # A new default group ends all earlier ones. One with no name can't be told from others.
        first = max((one.group_id for one in self.groups.values() if one.default), default=0)
        live = (one for id_, one in sorted(self.groups.items()) if id_ >= first and one.name)
        self.current = list({one.name: one for one in live}.values())
        return group

    def _is_collective(self, row: Row) -> bool:
        """The end of a batch of sends carries the number of the collective before it."""
        return not row.point_to_point and bool(row.inputs or self.recorder.backend == "gloo")

    def _kind(self, row: Row) -> object:
        """A group runs its collectives in order, but sends to each peer apart from the others."""
        if row.point_to_point and row.inputs:
            return row.group_id, self.recorder.title(row)
        return row.group_id, self._is_collective(row)

    def _uncaptured(self, group: Membership, rows: list[Row]) -> Iterator[Row]:
        """Without the calls that were only captured in a CUDA graph, which nothing retires.

        Of those, PyTorch records the `_coalesced` collectives, and lone sends and receives.
        """
        recorder, nccl = self.recorder, self.recorder.backend == "nccl"
        drained = nccl and rows and recorder.watchdog(group.group_id) != "busy"
        for row in rows:
            overtaken = row.id < group.last_retired
            if not nccl or recorder.ends_batch(row):
                captured = False
            elif row.point_to_point:
                # The last, if it follows no other, may be the call in which the host is blocked.
                blocks = row.id == recorder.ids.stop - 1 and row.id - 1 not in self._open
                captured = bool(drained) and not overtaken and not blocks
            else:
                captured = (drained or overtaken) and recorder.title(row).endswith(b"_coalesced")
            if not captured:
                yield row

    def _search(self, group_id: int, sequence: int) -> int | None:
        """The id of the entry that is retired when a collective is done: its last."""
        last = None  # the end of a batch, if the entry before it turns out to be a part of one
        for row in self._backwards(self.recorder.ids):
            if row.group_id != group_id:
                continue
            if not self._is_collective(row):
                last = None if row.point_to_point else row.id
            elif row.sequence > sequence:
                last = None
            elif row.sequence < sequence:
                break
            else:
                return last if last is not None and self.recorder.is_batched(row) else row.id
        return None

    def _backwards(self, ids: range) -> Iterator[Row]:
        for stop in range(ids.stop, ids.start, -PIECE):
            piece = list(self.recorder.rows(range(max(stop - PIECE, ids.start), stop)))
            yield from map(Row._make, reversed(piece))

    def _decode(self, number: int) -> tuple[Collective, ...]:
        recorder = self.recorder
        row = recorder.row(number)
        parts = self._batch(row) if recorder.ends_batch(row) or recorder.is_batched(row) else [row]
        calls: dict[object, Collective] = {}
        for part in parts[:_MOST_OPEN] if parts and parts[0].point_to_point else parts[:1]:
            call = recorder.call(part.id, self._clock_offset)
            call = replace(
                call,
                queued_at=round(min(call.queued_at, self._now), 4),
                peer=self._global_rank(row.group_id, call.peer),
                location=self._locations.of(recorder.traceback(part.id)),
            )
            calls.setdefault((call.operation, call.peer), call)
        return tuple(calls.values())

    def _batch(self, end: Row) -> list[Row]:
        """The calls of a batch, in order, up to this entry."""
        ids = range(max(end.id - _LONGEST_BATCH, self.recorder.ids.start), end.id + 1)
        parts: list[Row] = []
        for row in self._backwards(ids):
            if row.group_id == end.group_id:
                if self.recorder.is_batched(row) and row.sequence == end.sequence:
                    parts.append(row)
                elif row.id != end.id:
                    break
        return parts[::-1]

    def _global_rank(self, group_id: int, rank: int | None) -> int | None:
        group = self.groups.get(group_id)
        if rank is None or group is None:
            return None
        if not group.members:
            return rank if group.default else None
        return group.members[rank] if rank < len(group.members) else None
