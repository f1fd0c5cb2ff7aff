"""What the fuzzer calls. Each target raises if its parser breaks a promise."""

import contextlib
import gzip
import json
import struct
import zlib
from pathlib import Path

from gpuwhy.errors import UserError

DATA = Path(__file__).parent.parent / "data"
FOUND = DATA / "fuzz"


def logs(data):
    """No exception, and the same result wherever a read ends."""
    from tests.log_formats.support import new_parser, parse

    whole, split = new_parser(), new_parser()
    cut = zlib.crc32(data) % (len(data) + 1)
    assert parse(data, (), whole) == parse(data, (cut // 2, cut), split)
    assert whole.ordinary_bytes == split.ordinary_bytes <= len(data)
    assert whole.held_bytes == 0


def progress(data):
    """Whatever a job prints, its figures can be shown, recorded and read back."""
    from gpuwhy.daemon.recording.changes import changes
    from gpuwhy.decoding import decode
    from gpuwhy.model.progress import Progress
    from tests.progress.support import Job

    job, size = Job(window=2), 20 + zlib.crc32(data) % 200
    for start in range(0, len(data), size):
        job.tracker.feed("log", data[start : start + size])
        if latest := job.waits(1).latest:
            recorded = json.dumps([changes(latest), latest.loss], allow_nan=False)
            assert decode(Progress, json.loads(recorded)[0]).step == latest.step
        assert job.history.step_seconds is None or job.history.step_seconds > 0


def failures(data):
    """Whatever a log holds, `scan` judges it, and says nothing that drives a terminal."""
    from gpuwhy.collectors.log_formats.ending import ending_of
    from gpuwhy.daemon.cli.commands.timeline import timeline
    from gpuwhy.daemon.outputs.report import finding_json
    from gpuwhy.diagnosis.catalogue import FINDINGS
    from gpuwhy.diagnosis.postmortem import diagnose_events
    from tests.log_formats.support import new_parser

    parser = new_parser()
    events = parser.feed(data) + parser.end()
    texts = [*ending_of("", data).last_lines, *timeline(events, several_files=False)]
    for finding in diagnose_events(events):
        assert finding.cause in FINDINGS[finding.code].causes
        json.dumps(finding_json(finding))
        texts += [finding.summary, *finding.evidence]
    assert "".join(texts).isprintable()


def config(data):
    from gpuwhy.daemon.config.schema import parse_config

    with contextlib.suppress(UserError):
        parse_config(data, "fuzz.yaml")


def recording(data):
    """Whatever the reader lets through can be diagnosed and printed."""
    from gpuwhy.daemon.cli.commands import replay
    from gpuwhy.daemon.recording import read_recording

    with contextlib.suppress(UserError):
        read = read_recording(data)
        settings = replay.recorded_settings(read, "fuzz")
        outcome = replay.replay(read.snapshots, settings)
        assert replay.as_text(read, settings, outcome).replace("\n", "").isprintable()
        json.dumps(replay.as_json(read, outcome), allow_nan=False)


def records(data):
    """Whatever a job writes over its recorder, what is read is bounded, and can be recorded."""
    from gpuwhy.daemon.recording import encode_recording, read_recording
    from gpuwhy.model.settings import Settings
    from gpuwhy.model.snapshot import Snapshot
    from tests.records.support import BASE, CAPTURED, captured, words

    names, data = list(CAPTURED["jobs"]), data.ljust(2, b"\0")
    ranks, snapshots = captured(names[data[0] % len(names)], capacity=12), []
    if data[1] & 1:
        ranks.poll()
    for start in range(2, len(data) - 4, 5):
        rank, place, kind, value = struct.unpack_from("<BHBB", data, start)
        heap = ranks[rank % len(ranks)].heap
        others = value, -value, BASE + 32 * value, 1 << value % 63
        heap.write(BASE + place % (len(heap.data) // 8) * 8, words(others[kind % 4]))
        if kind < 32:
            ranks.poll()
    for _ in range(2):
        snapshots.append(Snapshot(ranks.now, 0, records={"job": tuple(ranks.poll())}))
    for record in snapshots[-1].records["job"]:
        assert len(record.collectives) <= 48 and len(record.groups) <= 32
        assert not (record.unrecorded and (record.groups or record.collectives))
        assert all((c.group + c.operation + c.dtype).isprintable() for c in record.collectives)
    assert len(read_recording(encode_recording(snapshots, Settings())).snapshots) == 2


def symbols(data):
    """Any file can be searched for PyTorch's symbols."""
    from gpuwhy.collectors.torch.libraries import CPU_LIBRARY, SYMBOLS
    from gpuwhy.collectors.torch.symbols import find_symbols
    from gpuwhy.libc import memory_file

    with memory_file("library") as file:
        file.write(data), file.flush()
        assert (
            find_symbols(file.fileno(), SYMBOLS[CPU_LIBRARY]).keys() <= SYMBOLS[CPU_LIBRARY].keys()
        )


TARGETS = {
    "records": records,
    "symbols": symbols,
    "logs": logs,
    "failures": failures,
    "progress": progress,
    "config": config,
    "recording": recording,
}

CONFIG = b"""listen: 127.0.0.1:19473
interval: 250ms
state_dir: /var/lib/gpuwhy
logs:
  paths: [/var/log/train/*.log]
  discover: true
  kernel: null
  patterns:
    - {name: ring, kind: stall, contains: still waiting, regex: 'for (?P<missing_ranks>\\d+)'}
host: &host {procfs: /proc, sysfs: /sys}
diagnosis:
  window: !!float 30
  disable: [job_idle]
"""


def _small_recordings():
    """A few snapshots of each demo story, cut down to two GPUs."""
    from dataclasses import replace

    from gpuwhy.daemon.demo.simulation import simulate
    from gpuwhy.daemon.demo.stories import STORIES
    from gpuwhy.daemon.recording import encode_recording
    from gpuwhy.model.settings import Settings

    for story in STORIES:
        small = replace(story, ranks=2, machine=replace(story.machine, gpus=2))
        snapshots = list(simulate(small, range(10**9, 10**9 + 120, 15), lead=0))
        yield encode_recording(snapshots, Settings())


def seeds(target):
    if target in ("logs", "failures"):
        return [path.read_bytes()[-4000:] for path in sorted(DATA.glob("*-cases/*.log"))]
    if target == "progress":
        from tests.progress.support import CASES, printed

        steps = [(7, "0.5"), (8, "nan"), (9, "inf"), (1, "2.5E+00")]
        return ["".join(printed(case, *step) for step in steps).encode() for case in CASES]
    if target == "records":
        return [bytes([job, job]) + bytes(range(job, 40 + job)) for job in range(9)]
    if target == "symbols":
        from tests.records.library import build

        return [build()]
    if target == "recording":
        packed = list(_small_recordings())
        return [packed[0], *map(gzip.decompress, packed)]
    return [CONFIG, CONFIG.decode().encode("utf-16"), b"a: 2001-01-01\nb: 0x1f\nc: 1:30\n<<: {}"]
