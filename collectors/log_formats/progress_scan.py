"""Finds whether a whole log ends with a diverged loss, reading few of its lines."""

from collections.abc import Sequence

from gpuwhy.collectors.log_formats.lines import MAX_LINE, line_end, line_start
from gpuwhy.collectors.log_formats.progress_tracker import ProgressTracker
from gpuwhy.model.events import UserPattern
from gpuwhy.model.progress import Divergence

_PIECE_BYTES = 256 << 10
_LINES_TRIED = 12  # of each piece, from its end
_PIECES_KEPT = 4


class DivergenceScan:
    """Judges each piece of a log by its last loss, and keeps those around the last good one."""

    def __init__(self, patterns: Sequence[UserPattern] = ()) -> None:
        self._tracker = ProgressTracker(patterns)
        own = [one.contains.encode() for one in patterns if one.kind == "progress"]
        self._anchors = [*own, b"oss"]  # of loss and Loss
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._last_good = b""
        self._diverged: list[bytes] = []

    def feed(self, block: bytes) -> None:
        self._unread.append(block)
        self._unread_bytes += len(block)
        if self._unread_bytes >= _PIECE_BYTES:
            piece = b"".join(self._unread)
            end = line_start(piece, 0, len(piece))
            self._unread = [piece[end:][-MAX_LINE:]]
            self._unread_bytes = len(self._unread[0])
            self._judge(piece, end)

    def finish(self) -> Divergence | None:
        piece = b"".join(self._unread) + b"\n"
        self._judge(piece, len(piece))
        if not self._diverged:
            return None
        for piece in (self._last_good, *self._diverged):
            self._tracker.read_lines("", piece.splitlines())
        progress = self._tracker.progress()
        return progress.divergence if progress else None

    def _judge(self, piece: bytes, end: int) -> None:
        diverged = self._last_loss_diverged(piece, end)
        if diverged is False:
            self._last_good, self._diverged = piece[:end], []
        elif diverged and len(self._diverged) < _PIECES_KEPT:
            self._diverged.append(piece[:end])

    def _last_loss_diverged(self, piece: bytes, end: int) -> bool | None:
        # The last lines are tried whatever they hold: Ultralytics' rows don't name their columns.
        for tried in range(_LINES_TRIED):
            at = end - 2 if tried < 3 else max(piece.rfind(one, 0, end) for one in self._anchors)
            if at < 0:
                break
            end = line_start(piece, 0, at)
            line = self._tracker.read(piece[end : line_end(piece, at)].decode(errors="replace"))
            if line and line.loss:
                return line.loss.diverged
        return None
