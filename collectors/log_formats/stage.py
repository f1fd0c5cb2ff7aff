"""Whether a job's output, as it stands, shows that its training has reached its end."""

import re
from dataclasses import dataclass

from gpuwhy.collectors.log_formats.prefixes import without_labels
from gpuwhy.collectors.log_formats.progress import Count, ProgressLine
from gpuwhy.collectors.log_formats.run_end import may_name_the_last
from gpuwhy.model.progress import Stage

# A bare "done" may be of anything, such as a checkpoint.
_SAYS_FINISHED = re.compile(
    r"(?:\b(?:training|fine-?tuning)|(?<![a-z] )\brun) (?:is |has |was |successfully )?"
    r"(?:completed?|finished|done)\b(?! (?:for|on|with)\b(?! \d{1,9} (?:epoch|step|iteration)s))"
    r"|\b(?:training|fine-?tuning) (?:has )?(?:ended|succeeded)\b|\bend of training\W{0,40}$"
    r"|\b(?:script|experiment|pipeline|program|benchmark|inference|all [a-z]+s) (?:has |have )?"
    r"(?:completed|finished) successfully|(?:^|[]:-] )\W{0,8}(?:successfully (?:completed|finished)"
    r"|(?:completed|finished) successfully|all done)\W{0,8}$"
    r"|\boptimization finished!"
    r"|\b(?:job|training|script) (?:exited|ended|finished|completed) with (?:exit )?"
    r"(?:code|status):? 0\b|\bmax\w{0,4}[ _](?:step|iter|epoch).{0,40}\bstopping training"
    r"|\b(?:finished|completed|done) (?:training|fine-?tuning)(?! (?!in |after |at |succ)[a-z])"
)
# Trainers and batch scripts print these however they end, so they mean nothing after trouble.
_SIGNS_OFF = re.compile(
    r"\btotal training time\b|\btraining (?:time|took) \d+:\d\d:\d\d|(?<![a-z] )\bjob "
    r"(?:is |has |was |successfully )?(?:completed?|finished|done)\b(?! (?:for|on|with)\b)"
)
# With `date`'s output, or a time: a script says so even of a job that was killed.
_DATED = re.compile(r"\b(?:completed?|finished|done|ended)(?: at| on|:)[\w ,:/-]{0,30}\d:\d\d")
_TROUBLE = re.compile(
    r"traceback \(most|(?:^|\] )terminated\s*$|^fatal\b|\bsigterm(?: received|\))"
)
_BAR = re.compile(r"^.*(?:it/s|s/it)[^\]]{0,200}\]")  # the next line is printed right after it
_OF_A_PART = re.compile(
    r"\b(?:epoch|fold|stage|phase|round|trial|seed|task)\W{0,3}\d|\b(?:when|once|until|if|not)\b"
    r"|warm-?up|tokenizer|\d%"
)
_PART = re.compile(
    r"\b(?:fold|stage|phase|round|trial|seed|task) ?\[?(\d{1,6}) ?(?:/|of) ?(\d{1,6})\b"
)
# Hugging Face's Trainer, Lightning, Ultralytics, Slurm's epilogs; verl, OpenPCDet, Ray, torchrun;
# timm; and any early stop.
_TRAINER_ENDS = re.compile(
    r"train_runtime|trainer\.fit` stopped|\d epochs completed in|\bstate ?[:=] ?completed\b"
    r"|final validation metrics|\*end training |^job '\S+' succeeded|worker group successfully fin"
    r"|(?:^|[]:-] )early stop(?:ping|ped) (?:triggered|at epoch|after \d)"
    r"|\*\*\* best metric: |signaling trainer to stop"
    r"|(?:^|\] |\binfo\W{1,4}|\bepoch \d{1,6}: )early stopping(?:[.!]{0,3}\s*$"
    r"|\W{1,3}(?:no improvement|\S{1,40} (?:did|has) not improve)(?!.*\d ?(?:/|of|out of) ?\d))"
)
# What a script's `echo` does not know: a status, or why training stopped.
_GIVES_A_REASON = re.compile(r"(?:code|status):? 0\b|stopping training|early")
_MLPERF = re.compile(
    r':::ml[lp].*\b(?:(run_stop)(?!.*"(?:abort|fail|success": false))|run_start|init_start)\b'
)
# Diffusers' and verl's, which count the whole run.
_FULL_BARS_OF_THE_RUN = ("steps: 100%", "training progress: 100%")
_IN_STEPS_OF_THE_RUN = "ms step_avg:"  # modded-nanogpt's, which has no epochs
_ONE_RANK_DONE = re.compile(r"\] process \d+ exits successfully")  # DeepSpeed's
_TRAINS_AGAIN = re.compile(
    r"\b(?:start(?:ing)?|begin(?:ning)?|running) (?:training|fine-?tuning)\b"
    r"|\b(?:start|beginn)ing (?:stage|phase|fold|round|trial|seed) \d"
    r"|[*=#-]{3} training (?!metrics|summary|result|stat|loss|time)\w"
)
_BEGINS_A_RUN = re.compile(r"(?<!up)load|fetch|map\b|tokeniz|process|prepar|cach")
HINTS = (
    *("complete", "finished", "done", "ended", "succe", "train_runtime", "` stopped"),
    *("training", "tuning", "early stop", ":::ml", "final valid", "exited with"),
    *("traceback (", "terminated", "fatal", "sigterm"),
    *("best metric", "trainer to stop", "starting ", "beginning "),
)
WHOLE_RUN = ("step", "iter", "global", "update", "fraction")  # a bar is often an epoch's
_OF_EITHER = ("step", "steps", "iter", "iters")  # the run's, or an epoch's that is not named
_NEARLY = 0.98  # of the total


def is_sign_off(text: str) -> bool:
    """Whether a line in lower case says that the job is over, as a script's `echo` may."""
    return bool(_SAYS_FINISHED.search(text) or _SIGNS_OFF.search(text))


@dataclass(slots=True)
class Run:
    """What one counter has done since it was first read."""

    stride: int = 0  # of its last move; 0 if it has yet to move
    fell: bool = False  # so it starts again, as in each epoch
    spans_epochs: bool = False

    def move(self, steps: int, new_epoch: bool) -> None:
        self.stride = steps if steps > 0 else self.stride
        self.fell |= steps < 0
        self.spans_epochs |= steps > 0 and new_epoch


class StageReader:
    """Is given the job's lines in order.

    Whatever work follows a sign of the end undoes it, but an evaluation only while it lasts.
    """

    def __init__(self) -> None:
        self._last_step = self._said_so = self._mid_training = False
        self._unsure = False  # that its last step is more than an epoch's
        self._far = False  # from the end of its training, at its last step
        self._by_trainer = False  # it has said that it stops, in words that no script prints
        self._evaluates = False  # since it said that it had finished
        self._troubled = False  # since its last step
        self._run_stopped = False  # by MLPerf's log, in which figures of steps may still follow
        self._epoch: tuple[float, int | None] | None = None  # the latest, and of how many
        self._from_zero = False  # it has summed up an epoch 0
        self._part = 0, 0  # the same, of folds, stages or the like

    @property
    def stage(self) -> Stage | None:
        if self._run_stopped:
            return "own_word"
        if not self.has_parts_to_come and (self._said_so or self._last_step):
            word: Stage = "early_word" if self._far and not self._by_trainer else "own_word"
            return word if self._said_so else "last_count" if self._unsure else "last_step"
        return "mid_training" if self._mid_training else None

    @property
    def has_parts_to_come(self) -> bool:
        return self._part[0] < self._part[1]

    def read(self, text: str, line: ProgressLine | None) -> None:
        """Any line, in lower case and without colours, after `count` if it has a counter."""
        self._mid_training &= line is not None
        if (found := _PART.search(text)) and (part := (int(found[1]), int(found[2]))) != self._part:
            self._part = part
            self._last_step = self._said_so = self._evaluates = False
        if self._evaluates and line and (count := line.counter):
            done = count.total is not None and count.step >= count.total
            self._evaluates = not _BEGINS_A_RUN.search(text)
            self._said_so |= self._evaluates and done
        if line and line.counter and line.counter.step == line.counter.total and not self._epoch:
            full = without_labels(text).startswith(_FULL_BARS_OF_THE_RUN)
            full |= _IN_STEPS_OF_THE_RUN in text
            self._last_step |= full
            self._unsure &= not full
        if not any(hint in text for hint in HINTS):
            return
        text = _BAR.sub("", without_labels(text))
        self._troubled |= bool(_TROUBLE.search(text))
        says = _SAYS_FINISHED.search(text) or (not self._troubled and _SIGNS_OFF.search(text))
        if _TRAINS_AGAIN.search(text) and not says:
            self._last_step = self._said_so = self._evaluates = False
        if mlperf := _MLPERF.search(text):
            self._run_stopped = bool(mlperf[1])
        only_a_script = self._far and (self._troubled or _DATED.search(text))
        whole = says and not _OF_A_PART.search(text) and not only_a_script
        by_trainer = bool(_TRAINER_ENDS.search(text) or (whole and _GIVES_A_REASON.search(text)))
        if whole or by_trainer or (_ONE_RANK_DONE.search(text) and not self._far):
            self._said_so, self._evaluates = True, True
            self._by_trainer |= by_trainer

    def count(
        self, count: Count, line: ProgressLine, run: Run, training: bool, moved: bool
    ) -> None:
        step, total = count.step, count.total
        if line.epoch is not None:
            self._epoch = line.epoch, line.epochs
        self._troubled &= not moved
        self._by_trainer &= not (moved and training)
        # A loop that returns from its very last step leaves its bar one short, and draws it again.
        left_short = line.epochs and line.epoch == line.epochs and step + 1 == total
        if moved and (total is None or step < total) and not left_short:
            self._said_so = False
        # A job that prints every hundredth step may not print its last.
        far = total and run.stride and step + 2 * run.stride < total and step < _NEARLY * total
        self._mid_training = training and bool(far)
        self._evaluates &= not training or not moved
        if count.work != "other":
            self._far = bool(far)
        if not training:
            return
        if count.name == "epoch" and line.loss:  # it sums one up; any other line begins one
            self._from_zero |= step == 0
            self._last_step = step >= self._last_epoch(total) if total else self._last_step
            self._unsure &= not total
        elif count.name == "epoch" or not total:
            self._last_step = False
        else:
            self._last_step = step >= total and self._counts_to_the_end(count, run)
            self._unsure = self._epoch is None and count.name in _OF_EITHER

    def _last_epoch(self, total: int) -> int:
        return total - 1 if self._from_zero and not may_name_the_last(total) else total

    def _counts_to_the_end(self, count: Count, run: Run) -> bool:
        epoch, epochs = self._epoch or (None, None)
        if epoch is not None and epochs:
            return epoch >= epochs or (run.spans_epochs and not run.fell)
        if run.fell:
            return False
        return count.name.startswith(WHOLE_RUN) if epoch is None else run.spans_epochs
