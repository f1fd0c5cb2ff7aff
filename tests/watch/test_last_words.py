"""`watch` quotes the error in which a failed job's output ends, as `scan` does."""

from gpuwhy.daemon.cli.watch.last_words import LastWords
from gpuwhy.daemon.cli.watch.own_job import Command
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot


def test_only_what_the_job_wrote_is_quoted(tmp_path):
    (log := tmp_path / "log").write_text("error: of an earlier run\n")
    words = LastWords([str(log)])
    assert words.error([]) is None
    assert words.error([b"step 1 loss 2.0\n", b"error: no shards\n"]) == "error: no shards"
    with log.open("a") as file:
        file.write("fatal: no index\ngpuwhy: a note\n")
    assert words.error([]) == "fatal: no index"


def test_the_quotation_is_private():
    command, snapshot = Command(7, "python"), Snapshot(0.0, 0.0)
    command.status, command.last_error = 1, "error: no shards"
    (finding,) = command.narrowed(Engine(Settings()).step(snapshot), snapshot).findings
    assert finding.in_full().summary.endswith("ends in an error: error: no shards")
    assert "shards" not in f"{finding.summary}{finding.evidence}"
