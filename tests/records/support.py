"""Made-up memory that is laid out as PyTorch's, and a job whose ranks have it."""

import json
import struct
from pathlib import Path

from gpuwhy.collectors.torch.job import JobRecords
from gpuwhy.collectors.torch.layouts import LAYOUTS
from gpuwhy.collectors.torch.memory import Memory
from gpuwhy.collectors.torch.process import Torch

BASE = 0x7F00_0000_0000
WALL = 1_800_000_000  # Unix time when the monotonic clock was at 0
DTYPES = {"Byte": 0, "Int": 3, "Long": 4, "Half": 5, "Float": 6, "BFloat16": 15}
CAPTURED = json.loads((Path(__file__).parents[1] / "data/nccl-records.json").read_text())


def words(*values):
    return struct.pack(f"{len(values)}q", *values)


class Heap:
    def __init__(self):
        self.data, self.bytes_read = bytearray(8), 0
        self.before_read = lambda: None

    def add(self, data):
        self.data += data + bytes(-len(data) % 8)
        return BASE + len(self.data) - len(data) - -len(data) % 8

    def write(self, address, data):
        self.data[address - BASE : address - BASE + len(data)] = data

    def string(self, text):
        data = text if isinstance(text, bytes) else text.encode()
        return words(self.add(data), len(data), 0, 0)

    def vector(self, data):
        begin = self.add(data)
        return words(begin, begin + len(data))

    def tree(self, items):
        """The root of a std::map with these items, which are in order."""
        if not items:
            return 0
        middle = len(items) // 2
        children = self.tree(items[:middle]), self.tree(items[middle + 1 :])
        return self.add(words(0, 0, *children) + items[middle])

    def pread(self, size, address):
        self.before_read()
        self.bytes_read += size
        if not BASE <= address <= BASE + len(self.data) - size:
            raise OSError
        return bytes(self.data[address - BASE : address - BASE + size])


class Rank:
    """One process, with one recorder."""

    def __init__(self, backend="nccl", version="2.11.0", layout=None, capacity=2000):
        self.backend, self.capacity, self.heap = backend, capacity, Heap()
        self.layout = layout = layout or LAYOUTS[".".join(version.split(".")[:2])]
        self.now, self.count, self.written, self.sequences, self.statuses = 100.0, 0, 0, {}, {}
        self.recorder = self.heap.add(b"\1" + bytes(319))
        self.ring = self.heap.add(bytes(capacity * layout.entry_size))
        self.counter = self.heap.add(words(0))
        addresses = {"backward_passes": self.counter, backend: self.heap.add(words(self.recorder))}
        self.torch = Torch(Memory(self.heap.pread), version, addresses, [backend])
        self._write_head()

    def _write_head(self):
        end = self.ring + min(self.written, self.capacity) * self.layout.entry_size
        head = words(self.ring, end, end, self.capacity, self.written % self.capacity, self.count)
        self.heap.write(self.recorder + self.layout.entries, head)

    def reset(self):
        self.count = 0
        self.heap.write(self.recorder + self.layout.epoch, words(self.written))
        self._write_head()

    def set_passes(self, count):
        self.heap.write(self.counter, words(count))

    def set_members(self, members):
        heap = self.heap
        items = [
            heap.string("") + heap.string(name) + heap.vector(words(*ranks))
            for name, ranks in sorted(members.items())
        ]
        heap.write(self.recorder + self.layout.members + 16, words(heap.tree(items)))

    def set_status(self, group_id, given, completed, given_name="A", completed_name="A"):
        heap = self.heap
        names = heap.string(given_name) + heap.string("") + heap.string(completed_name)
        self.statuses[group_id] = heap.add(words(given, -1, completed) + names)
        items = [words(*item) for item in sorted(self.statuses.items())]
        heap.write(self.recorder + self.layout.statuses + 16, words(heap.tree(items)))

    def call(self, operation="all_reduce", sizes=(4,), dtype="Float", group="0", **given):
        """Queues a collective, and returns its entry's address."""
        group_id = given.pop("group_id", None)
        group_id = int(group) if group_id is None else group_id
        sequence = self.sequences[group_id] = given.pop(
            "sequence", self.sequences.get(group_id, 0) + 1
        )
        retired, inputs = given.pop("retired", True), given.pop("inputs", 1)
        if not retired or group_id not in self.statuses:
            self.set_status(group_id, sequence, sequence - (not retired))
        entry = {
            "group_id": group_id, "group": group, "sequence": sequence, "peer_sequence": 0,
            "description": "default_pg" if group == "0" else "undefined", "retired": retired,
            "title": f"{self.backend}:{operation}", "sizes": [sizes] * inputs, "dtypes": [dtype],
            "event": self.backend == "nccl" and not retired, "point_to_point": False,
            "time": self.now,
        }  # fmt: skip
        return self.record(**entry | given)

    def record(self, **entry):
        heap, layout = self.heap, self.layout
        address = self.ring + self.written % self.capacity * layout.entry_size
        sizes = [size for tensor in entry["sizes"] for size in tensor]
        inline = address + layout.sizes + 16
        fields = {
            0: words(self.count),
            layout.group_id: words(entry["group_id"]),
            layout.description: heap.string(entry["description"]),
            layout.name: heap.string(entry["group"]),
            layout.sequence: words(entry["sequence"], entry["peer_sequence"]),
            layout.operation: heap.string(entry["title"]),
            layout.end_event: words(entry["event"] and BASE),
            layout.time: words(WALL * 10**9 + round(entry["time"] * 1e9), 600_000),
            layout.point_to_point: bytes([entry["point_to_point"]]),
            layout.ranks_of_inputs: words(
                heap.add(words(*map(len, entry["sizes"]))), len(entry["sizes"])
            ),
            layout.input_types: heap.vector(bytes(DTYPES[name] for name in entry["dtypes"])),
            layout.sizes: words(inline, len(sizes), *sizes)
            if len(sizes) <= 8
            else words(heap.add(words(*sizes)), len(sizes)),
            layout.thread_name: heap.string("python"),
            layout.retired: bytes([entry["retired"]]),
        }
        for offset, data in fields.items():
            heap.write(address + offset, data)
        self.count, self.written = self.count + 1, self.written + 1
        self._write_head()
        return address

    def retire(self, address):
        self.heap.write(address + self.layout.retired, b"\1")
        self.heap.write(address + self.layout.end_event, words(0))


class Ranks(list):
    """A job's local ranks."""

    def __init__(self, count, backend="nccl", **options):
        super().__init__(Rank(backend, **options) for _ in range(count))
        self.now, self.budget, self.numbers = 100.0, 256, list(range(count))
        self._records = JobRecords(age=1)
        if backend == "nccl":
            self.set_members({"0": range(count)})

    def set_members(self, members):
        for rank in self:
            rank.set_members(members)

    def call(self, *arguments, times=1, **options):
        for rank in self * times:
            rank.call(*arguments, **options)

    def poll(self, seconds=1.5, jitter=0.0, profiled=False):
        self.now += seconds
        for rank in self:
            rank.now = self.now
            rank.torch.update(self.budget, self.now, WALL + self.now + jitter)
        torches = {pid: rank.torch for pid, rank in enumerate(self)}
        if profiled:
            self._records.measure(torches, len(self), WALL + self.now)
        return self._records.read(torches, dict(enumerate(self.numbers)))

    def calls(self, seconds=1.5):
        """Of each rank, in short."""
        records = self.poll(seconds)
        assert not any(record.unrecorded for record in records)
        return [list(map(in_short, record.collectives)) for record in records]


def in_short(call):
    peer = "" if call.peer is None else f" {call.peer}"
    return f"{call.group}#{call.sequence} {call.operation}{peer}{'' if call.open else ' done'}"


def captured(name, **options):
    """The ranks of a real NCCL job, as they were at its end."""
    ranks = Ranks(len(CAPTURED["jobs"][name]), **options)
    for rank, real in zip(ranks, CAPTURED["jobs"][name], strict=True):
        rank.set_members(real["members"])
        for group_id, status in real["statuses"].items():
            rank.set_status(int(group_id), *status)
        for entry in real["entries"]:
            rank.record(**dict(zip(CAPTURED["columns"], entry, strict=True)))
    return ranks
