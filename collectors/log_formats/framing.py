"""Takes lines out of container and JSON records, and joins those that a runtime split.

Inside a Docker record, a message is missed if Open MPI has put a tag in the middle of its anchor.
"""

import json
import re
from dataclasses import dataclass

from gpuwhy.collectors.log_formats.lines import MAX_LINE
from gpuwhy.collectors.log_formats.prefixes import Line

CRI_PIECE_ANCHORS = ("err P ", "out P ")
MAX_LINES_BETWEEN_PIECES = 1000

_CRI = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-][\d:]{5})) (stdout|stderr) ([PF])(?: |$)")
_DOCKER_PIECE = re.compile(rb'","stream":"(?<!\\n","stream":")')
_TEXT_KEYS = ("log", "MESSAGE", "message", "msg", "textPayload")
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"


def docker_pieces(lines: bytes) -> list[int]:
    """Where Docker records end with no newline. No literal anchor can express that."""
    if b"{" not in lines or b'{"log":"' not in lines:
        return []
    return [match.start() for match in _DOCKER_PIECE.finditer(lines)]


@dataclass(slots=True)
class _Piece:
    text: str
    offset: int
    patience: int = MAX_LINES_BETWEEN_PIECES


class Unframer:
    """Takes a stream's lines out of their Docker, CRI or JSON records."""

    def __init__(self) -> None:
        self.pieces: dict[str, _Piece] = {}  # by stream; while any waits, every line is needed
        self._open_record = ""  # the stream of a partial CRI record that a `\r` interrupted

    def earliest_offset(self) -> int | None:
        return min((piece.offset for piece in self.pieces.values()), default=None)

    def unframe(self, raw: bytes, offset: int) -> list[Line]:
        """The lines that `raw`, with its line end, completes."""
        text = raw.lstrip(_BYTE_ORDER_MARKS).decode(errors="replace")
        lines = self._expire() if self.pieces else []
        if self._open_record:
            return lines + self._cri_piece(self._open_record, text, offset)
        if text[10:11] == "T" and (cri := _CRI.match(text.rstrip("\r\n"))):
            time, stream, tag = cri.groups()
            if tag == "P":
                return lines + self._cri_piece(stream, text[cri.end() :], offset)
            return lines + self._complete(stream, text[cri.end() :], time)
        if text[:1] == "{" and '":' in text and (record := _json_record(text)):
            text, stream, time = record
            if stream and not text.endswith("\n"):
                return lines + self._hold(stream, text, offset)
            return lines + self._complete(stream, text, time)
        lines.append(Line(text.rstrip("\r\n")))
        return lines

    def flush(self) -> list[Line]:
        self._open_record = ""
        return [line for stream in list(self.pieces) for line in self._complete(stream, "", "")]

    def _cri_piece(self, stream: str, text: str, offset: int) -> list[Line]:
        self._open_record = stream if text.endswith("\r") else ""
        if text == "\n" and stream in self.pieces:  # the record ended in CRLF
            self.pieces[stream].text = self.pieces[stream].text.removesuffix("\r")
        return self._hold(stream, text.removesuffix("\n"), offset)

    def _hold(self, stream: str, text: str, offset: int) -> list[Line]:
        earlier = self.pieces.get(stream, _Piece("", offset))
        joined = earlier.text + text
        rest = joined.rfind("\r", 0, -1) + 1
        self.pieces[stream] = _Piece(joined[rest:][-MAX_LINE:], offset if rest else earlier.offset)
        return _split(joined[:rest], stream, "") if rest else []

    def _complete(self, stream: str, text: str, time: str) -> list[Line]:
        earlier = self.pieces.pop(stream, None)
        return _split(earlier.text + text if earlier else text, stream, time)

    def _expire(self) -> list[Line]:
        for piece in self.pieces.values():
            piece.patience -= 1
        return self.flush() if any(p.patience < 0 for p in self.pieces.values()) else []


def _split(text: str, stream: str, time: str) -> list[Line]:
    return [Line(line, stream, None, time) for line in re.split("[\r\n]+", text.strip("\r\n"))]


def _json_record(text: str) -> tuple[str, str, str] | None:
    """Text, stream and time. Only Docker's records have a stream."""
    try:
        record = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    for key in _TEXT_KEYS:
        if isinstance(record.get(key), str):
            stream, time = record.get("stream"), record.get("time")
            docker = text.startswith('{"log":"') and stream in ("stdout", "stderr")
            return record[key], stream if docker else "", time if isinstance(time, str) else ""
    return None
