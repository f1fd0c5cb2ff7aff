"""What `gpuwhy scan` cannot read is refused, and never passed off as a healthy log."""

import gzip
import io
import random
import subprocess
import sys
import tarfile
import zipfile

import pytest

from gpuwhy.collectors.log_formats import files
from gpuwhy.daemon.cli import main
from tests.demo.support import VERSION_1
from tests.log_formats.support import watchdog

TIMEOUT = watchdog(0).encode()
STEPS = "époque 1, step 20: loss 2.0 |██  |\n" * 100
JUNK = random.Random(1).randbytes(5000)


def tar(data):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("train.log")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("train.log", data)
    return packed.getvalue()


NOT_LOGS = {
    "tar": (tar(TIMEOUT), "tar -xf"),
    "tar of gzip": (tar(gzip.compress(TIMEOUT)), "tar -xf"),
    "gzip of tar": (gzip.compress(tar(TIMEOUT)), "tar -xf"),
    "twice": (gzip.compress(gzip.compress(TIMEOUT)), "gzipped twice"),
    "zip": (zipped(TIMEOUT), "unzip"),
    "recording": (VERSION_1.read_bytes(), "gpuwhy replay"),
    "unpacked recording": (gzip.decompress(VERSION_1.read_bytes()), "gpuwhy replay"),
    "png": (b"\x89PNG\r\n\x1a\n" + JUNK, "an image"),
    "random": (JUNK, "binary data"),
    "little random": (JUNK[:40], "binary data"),
    "much random": (JUNK * 1000, "binary data"),
    "gzip of random": (gzip.compress(JUNK), "binary data"),
    "zeros": (bytes(5000), "binary data"),
}


@pytest.fixture
def scan(tmp_path, capsys):
    def run(data, *options):
        (tmp_path / "file").write_bytes(data)
        return main(["scan", *options, str(tmp_path / "file")]), *capsys.readouterr()

    return run


@pytest.mark.parametrize("options", [(), ("--json",)])
@pytest.mark.parametrize("name", NOT_LOGS)
def test_it_exits_2_with_the_reason(scan, name, options):
    data, reason = NOT_LOGS[name]
    status, out, err = scan(data, *options)
    assert (status, out, err.count("\n")) == (2, "", 1) and reason in err


@pytest.mark.parametrize("name", ["tar of gzip", "twice", "random"])
def test_so_it_does_on_standard_input(name):
    data, reason = NOT_LOGS[name]
    command = [sys.executable, "-m", "gpuwhy", "scan", "-"]
    done = subprocess.run(command, input=data, capture_output=True, check=False)
    assert (done.returncode, done.stdout) == (2, b"") and reason in done.stderr.decode()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: JUNK + b"\n" + text.encode() + JUNK[:500],
        lambda text: bytes(5 * 2**20) + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("latin-1", "replace"),
        lambda text: ("损失下降\n" * 2000 + text).encode(),
    ],
    ids=["junk", "hole", "utf-16", "latin-1", "chinese"],
)
def test_an_untidy_log_is_read(scan, save):
    assert (scan(save(STEPS))[0], scan(save(STEPS + watchdog(0)))[0]) == (0, 1)


def test_a_short_log_and_a_message_among_junk_are_read(scan):
    assert scan(b"ok\n")[0] == scan("ok\n".encode("utf-16"))[0] == 0
    assert scan(JUNK + b"\n" + TIMEOUT + JUNK)[0] == 1


def test_only_a_compressed_file_has_a_limit_and_is_refused_unparsed(scan, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED", 300_000)
    data = TIMEOUT + STEPS.encode() * 200
    status, out, err = scan(gzip.compress(data))
    assert (status, out) == (2, "") and "unpacks past the limit" in err
    assert scan(data)[0] == scan(gzip.compress(data[:300_000]))[0] == 1
