"""Whether a job went on after trouble, as far as its log shows."""

import re
from collections.abc import Iterable

from gpuwhy.bounded import remember
from gpuwhy.collectors.log_formats.progress import Count, is_about_other_work, plain, read_progress
from gpuwhy.model.events import Event

# That any work has come to its end, which a job that had died would not say.
_WORK_DONE = re.compile(
    r"(?i)\b(?:train(?:ing)?|fine-?tuning|run|evaluation|epochs?) (?:is |has |was )?"
    r"(?:complete|finished|done)|\b(?:finished|completed|done) (?:training|successfully)"
    r"|successfully (?:finished|completed)|exits successfully|train_runtime|Trainer\.fit` stopped"
    r"|^\W{0,8}(?:all )?(?:done|finished)\W{0,8}$"
)
_STEP = re.compile(r"(?i)(?:\b|_)(?:step|iter|iteration|it|epoch|batch|update)s?\W{1,4}(\d{1,12})")
_LOSS = re.compile(r"(?i)loss\W{1,4}(\d[\d.]{0,12})")
_BAR = re.compile(r"\| {0,8}(\d{1,12})/(\d{1,12}) \[")
_SERVED = re.compile(r'"POST [^"]{1,200}" 200|Avg generation throughput: [1-9]|Decode batch')
_SEARCHING = re.compile(r"Batch size \d{1,9} (?:failed|succeeded), trying|Finished batch size f")
_TRIES_AGAIN = re.compile(
    r"(?i)\b(?:retry(?:ing)?|trying again|restarting|resuming)\b(?! (?:in \d|download|request))"
    r"|\b(?:reducing|halving|lowering|smaller) (?:the )?batch"
)
# What a batch script prints whether or not its command ran.
_OF_A_SCRIPT = re.compile(
    r"(?i)\b(?:job|end(?:ed)?|finish(?:ed)?|exit\w*|elapsed|duration)\b|:\d\d [A-Z ]{3,8} \d{4}"
)
# A dead job's last words often hold its last step and loss.
_SUMMARY = re.compile(r"wandb: |NCCL INFO|COMET |\b(?:srun|slurmstepd): ")
# And it may take thousands of frames of a spinner, or of a bar, to upload its logs.
_UPLOAD = re.compile(
    r"(?i)upload|syncing|synchroniz|pushing|\[neptune\]|clearml|B/s\b|[\u2800-\u28ff]"
    r"|^\W{0,4}[-\\|/] ?(?:[a-z]+ing\b|$)|ing\b[^|]{0,80}\.\.\. ?[-\\|/]\s{0,8}$"
)
_NO_LETTERS = re.compile(r"[\W\d_]+")
_NO_SYMBOLS = re.compile(r"[\w\s]+")
_READ = 400
_MOST_COUNTERS = 64

# Signs of progress that it takes, and lines of any other output, after trouble that is…
_IN_PASSING = (1, 2)  # …a shell's complaint of a command, after which a script goes on
_CAUGHT = (1, 100)  # …of a kind that a job often survives
_RAISED = (2, 1000)  # …a fault or an uncaught exception: other ranks may still finish a step
_ENDED = (3, 1000)  # …a timeout, or a launcher's word that the job has ended


def shows_progress(text: str) -> bool:
    return bool(_BAR.search(text) or (_STEP.search(text) and _LOSS.search(text)))


def _count_in(text: str) -> Count | None:
    line = read_progress(text)
    return line.counter if line else None


class Survival:
    """Watches the lines after trouble, until they show that the job went on."""

    def __init__(self) -> None:
        self.needed: tuple[int, int] | None = None  # None while there is nothing to watch
        self._progress: set[object] = set()
        self._bars: dict[str, str] = {}
        self._lines = 0
        self._named_a_step = False
        self._last_line = "", ""  # its letters, and its symbols
        self._died = False  # a process has, so whatever begins now may be the script's next command
        self._is_new: dict[tuple[str, int | None], bool] = {}  # by counter: it began after that

    def note(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.library == "kernel" or (event.kind == "notice" and event.code != "rank_exit"):
                continue
            needed = _RAISED if event.fatal or event.kind != "failure" else _CAUGHT
            if event.library == "shell" and event.code == "exception" and not event.fatal:
                needed = _IN_PASSING
            if event.detail == "small_shm":  # the batches that were ready still make steps
                needed = _ENDED
            if event.code in ("exit", "stop", "rank_exit") or (
                event.kind == "stall" and event.fatal
            ):
                needed = _ENDED
            self._died |= event.fatal or needed == _ENDED
            self.needed = max(needed, self.needed or needed)
            self._progress, self._bars, self._lines, self._named_a_step = set(), {}, 0, False

    def interrupted(self, text: str) -> None:
        """Take in a line of trouble, which is often printed at the end of the bar under way."""
        if _BAR.search(text, 0, _READ) and (count := _count_in(text[:_READ])):
            remember(self._is_new, (count.name, count.total), False, _MOST_COUNTERS)

    def went_on(self, text: str) -> bool:
        """Take in a line that is no trouble."""
        if self.needed is None:
            return False
        text, (signs, lines) = text[:_READ], self.needed
        if _UPLOAD.search(text) and not _LOSS.search(text):
            return False
        if self._died and self._is_other_work(text):
            return False
        signs_off = self.needed == _IN_PASSING and _OF_A_SCRIPT.search(text)
        self._lines += not self._spins(text) and "wandb: " not in text and not signs_off
        if not _SUMMARY.search(text):
            self._died = self._died and not _TRIES_AGAIN.search(text)
            self._read(text)
        # A batch script says that it has finished whatever became of its job.
        finished = self.needed <= _CAUGHT and _WORK_DONE.search(text)
        finished = finished or (self.needed != _ENDED and _SEARCHING.search(text))
        if finished or len(self._progress) >= signs or self._lines >= lines:
            self.needed, self._died, self._is_new = None, False, {}
        return self.needed is None

    def _is_other_work(self, text: str) -> bool:
        """Whether it counts work that is not training, and that began only after the trouble."""
        count = _count_in(text)
        if count is None:
            return bool(_LOSS.search(text)) and is_about_other_work(plain(text))
        if count.work == "training" or (count.work == "unnamed" and count.name != "bar"):
            return False
        if (key := (count.name, count.total)) not in self._is_new:
            first = 0 if count.name == "bar" else 1
            remember(self._is_new, key, count.step <= first, _MOST_COUNTERS)
        return self._is_new[key]

    def _spins(self, text: str) -> bool:
        """Whether it is the last line again with other symbols, as a spinner's frames are."""
        letters, symbols = self._last_line
        self._last_line = _NO_LETTERS.sub("", text), _NO_SYMBOLS.sub("", text)
        return self._last_line[0] == letters and self._last_line[1] != symbols

    def _read(self, text: str) -> None:
        if bar := _BAR.search(text):
            # A bar is drawn once more as its process ends, so only one that moves counts.
            done, total = bar.groups()
            if self._bars.get(total, done) != done or done == total:
                self._progress.add((self._lines if done == total else done, total))
            self._bars[total] = done
        elif steps := _STEP.findall(text):
            # An exception's message can run on over lines that name a step or a batch.
            lone = self.needed == _CAUGHT and not self._named_a_step and not _LOSS.search(text)
            self._named_a_step = True
            self._progress.update(() if lone else [tuple(steps)])
        elif loss := _LOSS.search(text):
            self._progress.add(loss[1])
        elif _SERVED.search(text):
            self._progress.add(self._lines if self.needed != _ENDED else None)
