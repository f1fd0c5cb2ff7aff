"""Whole log files as people keep them: plain, gzipped, or on standard input."""

import contextlib
import gzip
import io
import os
import re
import shlex
import stat
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import cast

from gpuwhy.errors import UserError
from gpuwhy.text import byte_size, printable

STANDARD_INPUT = "-"
BLOCK_SIZE = 256 * 1024
MAX_UNPACKED = 2**30
MAX_FOLDER_ENTRIES = 100_000

_LOG_NAME = re.compile(
    r"(?:\.(?:log|out|err|txt|stdout|stderr|[oe]\d+)|^(?:std(?:out|err)|dmesg|(?:log|rank)[\w-]*))"
    r"(?:\.\d+)?(?:\.gz)?$"
)

_GZIP = b"\x1f\x8b"
_MOST_COMPRESSION = 1032  # that gzip can reach
_HEAD = 512
# By how a file begins, once it is out of its gzip: what it is, and what to do.
_NOT_A_LOG = {
    rb"\x1f\x8b": "is gzipped twice: try `zcat {file} | gpuwhy scan -`",
    rb"\xfd7zXZ": "is compressed with xz: try `xzcat {file} | gpuwhy scan -`",
    rb"BZh\d1AY": "is compressed with bzip2: try `bzcat {file} | gpuwhy scan -`",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd: try `zstdcat {file} | gpuwhy scan -`",
    rb"PK(\x03\x04|\x05\x06)": "is a zip archive: run `unzip {file}`, and scan the logs in it",
    rb".{257}ustar(  )?\0": "is a tar archive: run `tar -xf {file}`, and scan the logs in it",
    rb"LPKSHHRH": "is a binary journal: try `journalctl --file {file} | gpuwhy scan -`",
    rb'.{0,3}\{"format": ?"gpuwhy-recording"': "is a recording: use `gpuwhy replay {file}`",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "is an image, not text: scan the log that it shows",
    rb"%PDF-|\x7fELF|SQLite format 3\0": "is not text: scan the file that the job wrote",
}
_JUDGED_BYTES = 4 * 2**20
_LEAST_TEXT = 0.25
# Twelve characters in a row with no control character or invalid byte are rare by chance.
_TEXT = re.compile(r"[^\x01-\x06\x0e-\x1a\x1c-\x1f\ufffd]{12,}|\A\ufffd{0,2}[\s -~\ufeff]+\Z")


def logs_named(names: Iterable[str]) -> list[str]:
    """These files, and the logs in these folders. All are checked before any is read."""
    files = [file for name in names for file in (_logs_in(name) if _is_folder(name) else [name])]
    for name in files:
        # Not by opening it: closing a named pipe again would end its writer.
        if name != STANDARD_INPUT and not os.access(name, os.R_OK):
            raise UserError(f"cannot read {printable(name)}: Permission denied")
    return list(dict.fromkeys(files))


def _is_folder(name: str) -> bool:
    if name == STANDARD_INPUT:
        if sys.stdin is None:
            raise UserError("standard input is closed")
        return False
    try:
        return stat.S_ISDIR(os.stat(name).st_mode)
    except OSError as error:
        raise UserError(f"cannot read {printable(name)}: {error.strerror}") from None


def _logs_in(folder: str) -> list[str]:
    """By their names: a run's folder also holds its code and its checkpoints."""

    def refuse(error: OSError) -> None:
        raise UserError(f"cannot read {printable(error.filename)}: {error.strerror}")

    logs: list[str] = []
    entries = 0
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (os.path.join(parent, name) for name in files if _LOG_NAME.search(name))
        logs += filter(os.path.isfile, paths)
        if (entries := entries + len(folders) + len(files)) > MAX_FOLDER_ENTRIES:
            raise UserError(
                f"{printable(folder)} holds over {MAX_FOLDER_ENTRIES:,} files: name a smaller one"
            )
    if not logs:
        raise UserError(
            f"{printable(folder)} holds no file named like a log (*.log, *.out, *.err, *.txt, "
            "stderr, stdout): name the files to read"
        )
    return sorted(logs)


class LogFile:
    """One file to scan. Whatever stops it being read as a log is a UserError."""

    def __init__(self, name: str) -> None:
        self.label = "standard input" if name == STANDARD_INPUT else name
        self.holds_events = False  # set by the reader: then it is a log, whatever else it holds
        self._name = name
        self._descriptor = -1

    def blocks(self) -> Iterator[bytes]:
        head, sample = b"", bytearray()
        for block in self._unpacked():
            if len(head) < _HEAD:
                head += block[:_HEAD]
                self._check_kind(head)
            yield block
            if len(sample) < _JUDGED_BYTES:
                sample += block.translate(None, b"\0")
                if len(sample) >= _JUDGED_BYTES:
                    self._check_text(sample)
        if head and len(sample) < _JUDGED_BYTES:
            self._check_text(sample)

    def share_read(self) -> float | None:
        """While `blocks` is running; None for a pipe."""
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return None
        return os.lseek(self._descriptor, 0, os.SEEK_CUR) / status.st_size

    def _unpacked(self) -> Iterator[bytes]:
        try:
            with contextlib.ExitStack() as stack:
                if self._name == STANDARD_INPUT:
                    raw = cast(io.BufferedReader, sys.stdin.buffer)
                else:
                    raw = stack.enter_context(open(self._name, "rb"))
                self._descriptor = raw.fileno()
                if raw.peek(2).startswith(_GZIP):
                    self._check_unpacked_size(raw)
                    yield from self._gunzipped(raw)
                else:
                    yield from iter(lambda: raw.read1(BLOCK_SIZE), b"")
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or f"it is cut short or corrupt ({error})"
            raise UserError(
                f"cannot read all of {printable(self.label)}: {printable(reason)}"
            ) from None

    def _gunzipped(self, raw: io.BufferedReader) -> Iterator[bytes]:
        source, size = gzip.GzipFile(fileobj=raw), 0
        # read1 hands over all that a truncated archive holds before it fails.
        while block := source.read1(BLOCK_SIZE):
            if (size := size + len(block)) > MAX_UNPACKED:
                raise self._refusal(
                    f"unpacks past the limit of {byte_size(MAX_UNPACKED)}: "
                    "to read it all the same, run `zcat {file} | gpuwhy scan -`"
                )
            yield block

    def _check_unpacked_size(self, raw: io.BufferedReader) -> None:
        """Unpacking alone is quick, where parsing up to the limit can take minutes."""
        if os.fstat(self._descriptor).st_size * _MOST_COMPRESSION > MAX_UNPACKED and raw.seekable():
            start = raw.tell()
            with contextlib.suppress(OSError, EOFError, zlib.error):  # reported when it is read
                for _ in self._gunzipped(raw):
                    pass
            raw.seek(start)

    def _check_kind(self, head: bytes) -> None:
        for signature, problem in _NOT_A_LOG.items():
            if re.match(signature, head, re.DOTALL):
                raise self._refusal(problem)

    def _check_text(self, sample: bytearray) -> None:
        text = sample.decode(errors="replace")
        readable = sum(map(len, _TEXT.findall(text)))
        if not self.holds_events and readable <= _LEAST_TEXT * len(text):
            raise self._refusal(
                "is binary data, not text: if a log is in it, try `strings {file} | gpuwhy scan -`"
            )

    def _refusal(self, problem: str) -> UserError:
        file = "FILE" if self._name == STANDARD_INPUT else shlex.quote(printable(self._name))
        return UserError(f"{printable(self.label)} {problem.format(file=file)}")
