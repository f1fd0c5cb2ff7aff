"""Follows the counters in one job's output, and tells which of them is its training step."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats.custom import read_custom_progress
from gpuwhy.collectors.log_formats.framing import Unframer
from gpuwhy.collectors.log_formats.lines import line_end, line_start
from gpuwhy.collectors.log_formats.losses import Losses
from gpuwhy.collectors.log_formats.progress import Count, Loss, ProgressLine, plain, read_progress
from gpuwhy.collectors.log_formats.run_end import Epochs, Reach
from gpuwhy.collectors.log_formats.stage import Run, StageReader
from gpuwhy.collectors.log_formats.throughput import ThroughputReader
from gpuwhy.collectors.log_formats.trials import HINTS, Position, Trials
from gpuwhy.model.events import UserPattern
from gpuwhy.model.progress import AT_THE_TOTAL, Point, Progress, Stage

# Of each poll, only the end is read: matching every line is hundreds of times slower than tailing.
TAIL_BYTES = 32 << 10  # holds a whole record of a container runtime
TAIL_LINES = 48
_NOT_LETTERS = bytes(byte for byte in range(256) if not bytes([byte]).isalpha())
_LAST_FRAMES = 8  # of a bar that is drawn over and over: one from each of eight ranks
MAX_COUNTERS = 256
MOVES_TO_TAKE_OVER = 3
_SAME_TOTAL = 0.1  # by how much the lengths of two epochs may differ, as with a bucketing sampler

# Of a job that has ended: its last lines were lost among another's, or more may be its own.
Doubt = Literal["end_unseen", "may_have_gone_on"]


@dataclass(eq=False, slots=True)
class _Counter:
    """One kind of line that counts, in one file."""

    count: Count
    epoch: float | None
    training: bool
    identity: int
    trial: int  # the count of the job's trials when it was last read
    moves: int = 0
    lead: int = 0  # its moves since the training counter's last
    wraps: bool = False  # it has been seen to start again with a new epoch
    first_epoch: float | None = None  # the job's, when it first rose in a known one
    whole_run: bool = False  # it has risen through several epochs that other lines name
    seen_since_loss: bool = True
    run: Run = field(default_factory=Run)
    reach: Reach = field(default_factory=Reach)

    def is_before(self, epoch: float | None) -> bool:
        return (epoch or 0) > (self.epoch or 0)

    def rise_in(self, epoch: float | None) -> None:
        if epoch is not None and not self.run.fell:
            self.first_epoch = epoch if self.first_epoch is None else self.first_epoch
            self.whole_run = epoch >= self.first_epoch + 2

    def lags(self, step: int, again: bool) -> bool:
        """Whether a lower step is another rank's. `again`: it has been read in this poll."""
        return step > self.count.step // 2 and (again or step == self.count.step - 1)


class ProgressTracker:
    """Is fed the end of what each of a job's files has gained, and then asked, once a poll."""

    def __init__(self, patterns: Sequence[UserPattern] = ()) -> None:
        self._patterns = [pattern for pattern in patterns if pattern.kind == "progress"]
        self._open_lines: dict[str, bytes] = {}  # by file
        self._counters: dict[tuple[str, str, int | None], _Counter] = {}
        self._training: _Counter | None = None
        # The counters read in this poll, each as it stood before; None for a new one.
        self._before: dict[_Counter, tuple[int, float | None] | None] = {}
        self._fallen: set[_Counter] = set()
        self._losses, self._has_new_loss = Losses(), False
        self._progress: Progress | None = None
        self._stage = StageReader()
        self._epochs = Epochs()
        self._trials = Trials()
        self._throughput = ThroughputReader()
        self.doubts: dict[str, Doubt] = {}  # by file

    @property
    def stage(self) -> Stage | None:
        stage, doubts, last = self._stage.stage, self.doubts.values(), self._progress
        # Hugging Face's bar does not say that it counts the whole run; the epochs beside it do.
        if stage is None and self._epochs.fractional and last and last.run_total:
            stage = "last_step" if last.run_step == last.run_total else None
        unsure = "may_have_gone_on" in doubts or (doubts and stage == "mid_training")
        return None if unsure else stage

    @property
    def has_steps(self) -> bool:
        return self._training is not None

    def feed(self, file: str, tail: bytes) -> None:
        """A `tail` of TAIL_BYTES or more is taken to begin in the middle of a line."""
        lines, redrawn = self._split(file, tail)
        # A new trial may print its whole model after its name.
        named = _with_any(HINTS, b"".join(lines[: -TAIL_LINES - redrawn]))
        for text in _texts(named):
            self._trials.read(plain(text), self.read(text))
        self.read_lines(file, _without_old_frames(lines[-TAIL_LINES - redrawn :]))

    def feed_to_next_run(self, file: str, tail: bytes) -> bytes | None:
        """Reads as far as the line at which training begins again, and returns the rest, if any."""
        lines, redrawn = self._split(file, tail)
        for index, raw in enumerate(lines):
            if any(self._begins_again(file, self.read(text)) for text in _texts([raw])):
                return b"".join(lines[index : len(lines) - redrawn]) + self._open_lines.pop(file)
            self.read_lines(file, [raw])
        return None

    def _begins_again(self, file: str, line: ProgressLine | None) -> bool:
        if not (line and (count := line.counter)):
            return False
        if known := self._counters.get((file, count.name, count.total)):
            restarts = known.training or count.name == "epoch"
            earlier = line.epoch is not None and line.epoch < (known.epoch or 0) - 1
            fell = count.step < known.count.step and not known.lags(count.step, again=True)
            return restarts and (earlier or (fell and not known.is_before(line.epoch)))
        if count.name == "epoch":  # one with a loss sums up the steps before it
            return not line.loss and self._stage.stage in AT_THE_TOTAL
        own = (one for key, one in self._counters.items() if key[0] == file and one.training)
        return count.work == "training" and any(count.step < one.count.step for one in own)

    def _split(self, file: str, tail: bytes) -> tuple[list[bytes], bool]:
        """The lines that can be read, and whether the last is a bar that has not ended its line."""
        if len(tail) < TAIL_BYTES:
            lines = (self._open_lines.get(file, b"") + tail).splitlines(keepends=True)
        else:
            lines = tail.splitlines(keepends=True)[1:]
        open_line = lines.pop() if lines and not lines[-1].endswith((b"\n", b"\r")) else b""
        # A bar never ends its line, but is written whole. Any other may be cut inside a number.
        redrawn = bool(open_line and lines and lines[-1].endswith(b"\r"))
        remember(self._open_lines, file, open_line[-TAIL_BYTES:], MAX_COUNTERS)
        return [*lines, open_line] if redrawn else lines, redrawn

    def read_lines(self, file: str, lines: Iterable[bytes]) -> None:
        for text in _texts(lines):
            line, words = self.read(text), plain(text)
            self._trials.read(words, line)
            if line:
                self._take(file, line, "best" in words)
            self._stage.read(words, line)
            self._throughput.read(words, line)

    def _take(self, file: str, line: ProgressLine, looks_back: bool) -> None:
        if not looks_back or (line.counter and line.counter.name != "epoch"):
            self._epochs.read(line)
        if line.counter:
            self._count(file, line.counter, line, looks_back)
        trains = line.loss or (line.counter and line.counter.work == "training")
        if trains and self._losses.trial != self._trials.count:
            self._losses = Losses(self._trials.count)
        if line.loss:
            self._has_new_loss = True
            self._loss(line, line.loss)

    def read(self, text: str) -> ProgressLine | None:
        for pattern in self._patterns:
            if pattern.contains in text and (line := read_custom_progress(pattern, text)):
                return line
        return read_progress(text)

    def progress(self) -> Progress | None:
        """Ends the poll. None until the output has shown anything of its training."""
        losses, old = self._losses, self._progress or Progress()
        news = self._has_new_loss or self._throughput.has_news or self._trials.count != old.trials
        if not (self._before or news):
            return self._progress
        moved = {
            counter: before
            for counter, before in self._before.items()
            if before and (counter in self._fallen or before != (counter.count.step, counter.epoch))
        }
        self._choose(list(moved))
        new_loss = self._progress is not None and losses.value not in (None, old.loss)
        new = replace(
            old,
            loss=losses.value,
            divergence=losses.divergence,
            moves=old.moves + bool(moved or new_loss),
            interruptions=old.interruptions + any(not counter.training for counter in moved),
            throughput=self._throughput.throughput(),
            trials=self._trials.count,
        )
        if training := self._training:
            _, step, total, _ = training.count
            place = training.reach.in_run(training.count, self._epochs)
            run_step, run_total = (not self._stage.has_parts_to_come and place) or (None, None)
            new = replace(
                new,
                step=step,
                total=total,
                run_step=run_step,
                run_total=run_total,
                counter=training.identity,
            )
            if training in moved:
                new = self._advanced(new, training, *moved[training])
        self._before, self._fallen, self._has_new_loss, self._progress = {}, set(), False, new
        return new

    def _count(self, file: str, count: Count, line: ProgressLine, looks_back: bool) -> None:
        """`looks_back`: the line may name an earlier step, such as the best so far."""
        key, epoch = (file, count.name, count.total), line.epoch
        counter = self._counters.pop(key, None)
        earlier = counter or self._with_another_total(file, count)
        if earlier and not counter and _is_near(earlier.count.total, count.total):
            counter = self._counters.pop((file, count.name, earlier.count.total))
            counter.count = counter.count._replace(total=count.total)
        if earlier and not (looks_back and count.name == "epoch"):
            self._trials.count += self._starts_a_trial(earlier, count, epoch)
        moved = counter is None or count.step != counter.count.step
        if counter is None:
            identity = zlib.crc32(f"{count.name} {count.total}".encode())
            counter = _Counter(count, epoch, False, identity, self._trials.count)
            self._before[counter] = None
        remember(self._counters, key, counter, MAX_COUNTERS)
        step, again = counter.count.step, counter in self._before
        self._before.setdefault(counter, (step, counter.epoch))
        counter.training |= count.work == "training"
        counter.seen_since_loss, counter.trial = True, self._trials.count
        new_epoch = counter.is_before(epoch)
        if count.step < step:
            if not new_epoch and counter.lags(count.step, again):
                return
            counter.wraps |= new_epoch
            self._fallen.add(counter)
        elif count.step > step:
            counter.rise_in(self._trials.epoch)
        counter.run.move(count.step - step, new_epoch)
        counter.reach.follow(count, self._epochs)
        self._stage.count(count, line, counter.run, counter.training, moved)
        counter.count, counter.epoch = count, counter.epoch if epoch is None else epoch
        if counter.training and self._training is None:
            self._training = counter

    def _with_another_total(self, file: str, count: Count) -> _Counter | None:
        """The training counter, if this is the same kind of line starting again."""
        known = self._training
        if not known or count.work != "training" or count.step >= known.count.step:
            return None
        return known if self._counters.get((file, count.name, known.count.total)) is known else None

    def _starts_a_trial(self, counter: _Counter, count: Count, epoch: float | None) -> bool:
        trial, was = self._trials.count, counter.count
        goes_on = count.step >= was.step and (epoch or 0) >= (counter.epoch or 0)
        if goes_on or counter.trial != trial or not counter.training:
            return False
        before = Position(was.step, was.total, counter.epoch)
        now = Position(count.step, count.total, epoch)
        whole_run = counter.whole_run or self._stage.stage in ("own_word", "early_word")
        # While a slower counter goes on, this one is an inner loop's.
        return self._trials.starts_again(count.name, before, now, whole_run) and not any(
            one.training and 0 < one.moves <= counter.moves and not one.run.fell
            for one in self._counters.values()
            if one.trial == trial and one.count.name not in ("epoch", count.name)
        )

    def _loss(self, line: ProgressLine, loss: Loss) -> None:
        if line.counter and line.counter.name != "epoch":
            self._losses.add(loss, Point(line.counter.step, line.epoch))
            return
        # A loss on a line of its own shows that the longest bar beside it is training.
        seen = [one for one in self._counters.values() if one.seen_since_loss]
        beside = [one for one in seen if one.count.work != "other" and one.count.name != "epoch"]
        if beside and not any(one.training for one in beside):
            longest = max(beside, key=lambda one: one.count.total or 0)
            longest.training = True
            self._training = self._training or longest
        for one in seen:
            one.seen_since_loss = False
        step = self._training.count.step if self._training in beside and self._training else None
        self._losses.add_apart(loss, Point(step, line.epoch))

    def _choose(self, moved: Sequence[_Counter]) -> None:
        """Of several counters of training, the one that moves most often is the step."""
        for counter in moved:
            counter.moves, counter.lead = counter.moves + 1, counter.lead + 1
        current = self._training
        if current and current not in moved:
            enough = MOVES_TO_TAKE_OVER if current.moves else 1
            rivals = (one for one in moved if one.training and one.lead >= enough)
            self._training = next(rivals, current)
        if self._training in moved:
            for counter in self._counters.values():
                counter.lead = 0

    def _advanced(
        self, progress: Progress, counter: _Counter, step: int, epoch: float | None
    ) -> Progress:
        made, total = counter.count.step - step, counter.count.total
        epochs = int((counter.epoch or 0) - (epoch or 0)) if counter.wraps else 0
        if epochs > 0 and total:
            made += epochs * total
            progress = replace(progress, interruptions=progress.interruptions + 1)
        elif epochs or counter in self._fallen or step == 0:  # from 0, it may be a resumption
            return replace(progress, jumps=progress.jumps + 1)
        return replace(progress, steps_made=(progress.steps_made + max(made, 0)) % 2**62)


def _is_near(total: int | None, other: int | None) -> bool:
    return bool(total and other and abs(total - other) <= _SAME_TOTAL * total)


def _without_old_frames(lines: Sequence[bytes]) -> Iterator[bytes]:
    """Of a bar's frames that differ only in their numbers, the first and last few say it all."""
    for letters, run in groupby(lines, _letters_of_frame):
        frames = list(run)
        yield from [frames[0], *frames[1:][-_LAST_FRAMES:]] if letters else frames


def _letters_of_frame(line: bytes) -> bytes:
    return line.translate(None, _NOT_LETTERS) if line.endswith(b"\r") else b""


def _with_any(hints: Sequence[bytes], text: bytes) -> list[bytes]:
    """The last line that holds each."""
    starts = {line_start(text, 0, at) for hint in hints if (at := text.rfind(hint)) >= 0}
    return [text[start : line_end(text, start)] for start in sorted(starts)]


def _texts(lines: Iterable[bytes]) -> Iterator[str]:
    for line in lines:
        if line.startswith(b'{"log":"'):
            frames = Unframer().unframe(line, 0)[-TAIL_LINES // 4 :]
            yield from (frame.text for frame in frames)
        elif len(line) > 4:
            yield line.decode(errors="replace")
