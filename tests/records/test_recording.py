import gzip
from dataclasses import replace

from gpuwhy.daemon.recording import encode_recording, read_recording
from gpuwhy.model.collectives import Collective, Group, TorchRecords
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import Frame
from tests.records.support import CAPTURED, captured


def recorded(*records):
    snapshots = [Snapshot(time, time, records=one) for time, one in enumerate(records)]
    data = encode_recording(snapshots, Settings())
    return gzip.decompress(data), [one.records for one in read_recording(data).snapshots]


def test_records_come_back_whatever_follows_what():
    jobs = [tuple(captured(name).poll()) for name in CAPTURED["jobs"]]
    records = [{"a": one, "b": jobs[0]} for one in jobs] + [{}, {"b": jobs[1]}, {"b": jobs[1]}]
    assert recorded(*records)[1] == records


def test_names_and_folders_are_left_out():
    location = Frame("/home/ada/secret/train.py", 8, "step")
    call = Collective("nccl", "secret-experts", 1, "barrier", 0, location=location)
    records = TorchRecords(1, groups=(Group("nccl", call.group),), collectives=(call,))
    text, (read,) = recorded({"a": (records,)})
    assert b"secret" not in text and b"ada" not in text
    ((call,), (group,)) = read["a"][0].collectives, read["a"][0].groups
    assert (call.group, str(call.location)) == (group.name, "train.py:8 (`step`)")


def test_a_groups_members_are_written_once():
    group = Group("nccl", "0", tuple(range(4096)), True)
    polls = [
        {"a": (TorchRecords(1, "2.11", step, groups=(replace(group, queued=step),)),)}
        for step in range(100)
    ]
    text, read = recorded(*polls)
    assert text.count(b"4095") == 1 and read == polls
