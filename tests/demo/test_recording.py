import copy
import dataclasses
import gzip
import json
import random
import typing
from dataclasses import replace

import pytest

from gpuwhy.daemon.demo.stories import STORIES
from gpuwhy.daemon.recording import encode_recording, load_recording, read_recording, writer
from gpuwhy.daemon.recording.fields import KEPT_FIELDS
from gpuwhy.daemon.recording.format import weight
from gpuwhy.daemon.recording.privacy import Anonymizer
from gpuwhy.errors import UserError
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import CollectorStatus, Snapshot, Unchecked
from tests.demo.support import lines_of, packed, play
from tests.fuzz import targets

STALL = play("stall", 3)
RECORDING = encode_recording(STALL, Settings())
LINES = lines_of(RECORDING)


def anonymous(snapshots):
    return tuple(kept(snapshot) for snapshot in map(Anonymizer().snapshot, snapshots))


def kept(snapshot):
    return replace(
        snapshot,
        counters={},
        unchecked=(),
        jobs=tuple(replace(job, name="") for job in snapshot.jobs),
        logs={
            job_id: replace(log, progress=log.progress and replace(log.progress, loss=None))
            for job_id, log in snapshot.logs.items()
        },
        collectors=tuple(
            CollectorStatus(each.name, each.up, dropped=each.dropped)
            for each in snapshot.collectors
        ),
    )


def refusal(data):
    with pytest.raises(UserError) as caught:
        read_recording(data, "file")
    assert str(caught.value).startswith("file: ") and str(caught.value).isprintable()
    return str(caught.value)


def test_snapshots_and_settings_come_back_whatever_follows_what():
    mixed = [snapshot for story in STORIES for snapshot in play(story, 3, step=15)]
    mixed += [
        Snapshot(0, 0),
        replace(mixed[0], gpus=(replace(mixed[0].gpus[0], reading=None),)),
    ] * 4
    random.Random(1).shuffle(mixed)
    mixed = [replace(snapshot, time=index / 3) for index, snapshot in enumerate(mixed)]
    settings = Settings(2.5, ("job_idle",), {"collective_hang": {"windows": 3}})
    recording = read_recording(encode_recording(mixed, settings))
    assert recording.snapshots == anonymous(mixed) and not recording.truncated
    assert dataclasses.asdict(recording.settings) == dataclasses.asdict(settings)


def test_a_new_read_of_the_slow_tier_stays_apart_from_one_handed_on():
    def reads(snapshots):
        return len({id(snapshot.gpus[0].health) for snapshot in snapshots})

    assert 1 < reads(read_recording(RECORDING).snapshots) == reads(STALL) < len(STALL)


def test_what_does_not_change_is_written_once():
    assert gzip.decompress(RECORDING).count(b"Tesla V100") == 8


def test_a_reading_that_is_no_number_becomes_unknown():
    gpu = STALL[0].gpus[0]
    odd = replace(gpu, reading=replace(gpu.reading, power_watts=float("nan")))
    [read] = read_recording(
        encode_recording([replace(STALL[0], gpus=(odd,))], Settings())
    ).snapshots
    assert read.gpus[0].reading.power_watts is None


def test_of_too_much_the_newest_is_kept(monkeypatch):
    monkeypatch.setattr(writer, "MAX_WEIGHT", sum(map(weight, STALL[-3:])) - 1)
    assert read_recording(encode_recording(STALL, Settings())).snapshots == anonymous(STALL[-2:])


def test_people_files_and_projects_are_not_named():
    last = next(snapshot for snapshot in STALL if snapshot.events)
    job = replace(last.jobs[0], user="private-ada", name="private.py")
    private = replace(
        last,
        jobs=(job, replace(job, on_demand=True)),
        collectors=(CollectorStatus("logs", False, "can't read /private/a b.log"),),
        unchecked=(Unchecked("the log /private/x", "no permission"),),
    )
    data = encode_recording([private], Settings())
    assert b"private" not in gzip.decompress(data) and b"/home" not in gzip.decompress(data)
    [read] = read_recording(data).snapshots
    assert [job.on_demand for job in read.jobs] == [False, True]
    assert read.events[0].file in read.logs[job.job_id].files


def text_fields(hint, name=""):
    if hint is str:
        yield name
    elif dataclasses.is_dataclass(hint):
        for field in KEPT_FIELDS[hint.__name__]:
            inner = typing.get_type_hints(hint)[field]
            yield from text_fields(inner, f"{hint.__name__}.{field}")
    elif typing.get_origin(hint) is not typing.Literal:
        for inner in typing.get_args(hint):
            yield from text_fields(inner, name)


def with_a_new_field(value, seen):
    """`value`, as if every class of the model had gained a field."""
    if isinstance(value, tuple):
        return tuple(with_a_new_field(item, seen) for item in value)
    if isinstance(value, dict):
        return {key: with_a_new_field(item, seen) for key, item in value.items()}
    if not dataclasses.is_dataclass(value):
        return value
    kind = type(value)
    if kind not in seen:
        extra = [("added", str, "")]
        seen[kind] = dataclasses.make_dataclass(kind.__name__, extra, bases=(kind,), frozen=True)
    fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    return seen[kind](**with_a_new_field(fields, seen), added="private")


def test_a_new_field_of_any_class_is_left_out():
    snapshot, seen = next(snapshot for snapshot in STALL if snapshot.events), {}
    grown = with_a_new_field(snapshot, seen)
    assert grown.jobs[0].workers[0].added == "private" and len(seen) > 12
    assert encode_recording([grown], Settings()) == encode_recording([snapshot], Settings())


def test_every_text_that_is_kept_has_been_judged_for_privacy():
    """List a new one as harmless, or replace it in privacy.py."""
    replaced = "Job.user JobLog.files Event.file Frame.file ProcessStack.file ProcessStack.mount"
    replaced += " Group.name Collective.group AwaitedThread.file AwaitedThread.mount"
    replaced += """
        Node.name Node.instance Node.cluster Node.problem Worker.node Culprit.node RankTime.node
        JobReport.user Finding.user Finding.node Finding.variant Finding.summary Finding.evidence
        Sign.summary Resource.phrase Breakdown.verdict Advice.problem Advice.change
    """
    harmless = """
        Driver.version Driver.cuda_version Driver.problem Card.uuid Card.model Card.pci_bus_id
        Card.architecture Card.thresholds_celsius Peer.path Reading.throttle_reasons Link.errors
        Job.job_id Job.launcher JobSetup.nccl_settings Snapshot.logs Snapshot.losses
        Event.incident Event.detail
        Event.operation Event.pci_bus_id Event.timestamp Event.job_id Host.kernel Host.slots
        Slot.iommu_unknown Slot.acs_bridges Slot.acs_unknown CollectorStatus.name
        CollectorStatus.dropped Port.device Port.kind Port.physical_state Port.errors Port.saturated
        Event.exception Event.raised_as Event.raised_from Event.mistake Port.board
        MigInstance.profile Health.recovery Health.fabric_faults Host.pci_gpus
        Snapshot.records TorchRecords.version Collective.operation Collective.dtype
        Snapshot.pressure Snapshot.memory Mount.device Mount.kind Traffic.operation Traffic.dtype
        Snapshot.stacks Snapshot.profiles Frame.function ProcessStack.program ProcessStack.state
        Node.job_ids JobReport.job_id RankStatus.call Resource.cause Outcome.cause LostLine.cause
        Advice.cause Finding.id Finding.code Finding.cause Finding.job_id Finding.ended_by
        Sign.device Sign.name Sign.code Sign.cause
    """
    assert set(text_fields(Snapshot)) == {*replaced.split(), *harmless.split()}


@pytest.mark.parametrize("whole", [RECORDING, gzip.decompress(RECORDING)], ids=["gzip", "text"])
def test_a_truncated_recording_is_read_as_far_as_it_goes(whole):
    expected, counts = anonymous(STALL), []
    for size in [*range(len(whole) // 2, len(whole) - 9, len(whole) // 20), len(whole) - 3]:
        recording = read_recording(whole[:size])
        counts.append(len(recording.snapshots))
        assert recording.truncated and recording.snapshots == expected[: counts[-1]]
    assert counts == sorted(counts) and counts[-1] >= len(STALL) - 1


def test_one_cut_at_its_start_says_so():
    assert "truncated" in refusal(RECORDING[:20])
    assert "no snapshot: it is truncated" in refusal(RECORDING[:600])
    assert "holds no snapshot" in refusal(packed([LINES[0] | {"snapshots": 0}]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_unpacked_recording_reads_alike(encoding):
    text = gzip.decompress(RECORDING).decode().replace("\n", "\r\n")
    assert read_recording(text.encode(encoding)) == read_recording(RECORDING)


def test_fields_from_a_later_release_are_skipped():
    lines = copy.deepcopy(LINES)
    lines[0]["later"] = lines[1]["later"] = lines[1]["gpus"][0]["reading"]["later"] = [{"x": 1}]
    assert read_recording(packed(lines)) == read_recording(RECORDING)


def test_a_newer_version_is_refused_whatever_it_holds():
    said = refusal(packed([{"format": "gpuwhy-recording", "version": 3}, "anything"]))
    assert "version 3" in said and "upgrade gpuwhy" in said


@pytest.mark.parametrize(
    "data",
    [b"", b"step 1 loss 2\n", b"{}", b"[" * 10**5, gzip.compress(b"text", mtime=0), b"\xff\xfe\0"],
)
def test_other_files_are_refused(data):
    assert "not a gpuwhy recording" in refusal(data)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path, says in ((tmp_path / "none", "No such file"), (tmp_path, "Is a directory")):
        with pytest.raises(UserError, match=says):
            load_recording(path)


def test_a_wrong_checksum_is_refused():
    assert "checksum" in refusal(RECORDING[:-8] + bytes(4) + RECORDING[-4:])


@pytest.mark.parametrize("filler", [b" ", b"{}\n"])
def test_a_decompression_bomb_is_refused(filler):
    header = json.dumps(LINES[0]).encode() + b"\n"
    assert "larger than" in refusal(gzip.compress(header + filler * (2**26 // len(filler)), 1))


def test_a_large_node_repeated_by_empty_lines_is_refused():
    large = LINES[1] | {"gpus": LINES[1]["gpus"] * 32}
    assert "larger than" in refusal(packed([LINES[0], large, *[{}] * 1000]))
    assert "larger than" in refusal(packed([*LINES[:2], *[{}] * 5000]))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"time": "soon"}, "time is not valid: expected `float`, got `str`"),
        ({"time": 5}, "time runs backwards"),
        ({"time": float("nan")}, "time is out of range"),
        ({"wall_time": 1e18}, "wall_time is not valid: expected `float` <= 1"),
        ({"simulated": 1}, "simulated is not valid: expected `bool`"),
        ({"driver": None}, "driver is not valid: expected `object`"),
        ({"driver": {"state": ["ok"]}}, "driver.state is not valid"),
        ({"driver": {"state": "\x1b"}}, "driver.state is not valid: invalid enum value"),
        ({"gpus": [{}] * 9}, "gpus is not valid: object missing required field `card`"),
        ({"gpus": [{}] * 300}, "gpus is not valid: expected `array` of length <= 256"),
        ({"gpus": [{"card": {"index": 1.5}}]}, "gpus.card.index is not valid: expected `int`"),
        ({"jobs": [{"world_size": 10**12}]}, "jobs.world_size is not valid: expected `int` <= 1"),
        ({"jobs": [{"job_id": "x" * 5000}]}, "jobs.job_id is longer than 4096"),
        ([], "it is not valid: expected `object`"),
    ],
)
def test_a_bad_value_is_named(change, says):
    assert f"damaged in line 3: {says}" in refusal(packed([*LINES[:2], change]))


def leaves(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list) and key not in ("peers", "links"):
            yield from leaves(value)


@pytest.mark.parametrize("seed", range(3))
def test_odd_values_are_refused_or_diagnosed_and_never_crash(seed):
    chance = random.Random(seed)
    odd = [None, 0, -1, 1, 10**6, 2**64, 1e-29, -1e19, [], {}, "", "\x1b\ud800", True, [0, 0]]
    for original in map(lines_of, targets._small_recordings()):
        for _ in range(15):
            lines = copy.deepcopy(original)
            node, key = chance.choice(list(leaves(lines[:2] if chance.random() < 0.7 else lines)))
            node[key] = copy.copy(chance.choice(odd))
            targets.recording(packed(lines))
