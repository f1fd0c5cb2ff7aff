"""Reads the step, total and loss from one line."""

import math
import re
from typing import Literal, NamedTuple

from gpuwhy.collectors.log_formats.prefixes import without_colours, without_labels

MAX_TEXT = 4096

# `unnamed` is a counter that does not say what it counts; `other` is work that is not training.
Work = Literal["training", "unnamed", "other"]


class Count(NamedTuple):
    """A counter of work, as one line shows it."""

    name: str  # with `total`, tells it from the job's other counters
    step: int
    total: int | None
    work: Work


class Loss(NamedTuple):
    """A training loss, as one line shows it."""

    name: str
    value: float
    nan_gradients: bool = False
    by_keras: bool = False  # which prints the mean of the epoch so far

    @property
    def masked(self) -> bool:
        """Hugging Face's Trainer leaves NaN out of its mean, which is then 0."""
        return self.value == 0 and self.nan_gradients

    @property
    def diverged(self) -> bool:
        return self.masked or not math.isfinite(self.value)


class ProgressLine(NamedTuple):
    """What one line says of progress."""

    counter: Count | None
    loss: Loss | None
    epoch: float | None = None
    epochs: int | None = None  # in all


# All of these see the line in lower case.
_WHOLE = r"(\d{1,3}(?:,\d{3}){1,3}(?!\d)|\d{1,12})"
_FLOAT = r"([-+]?(?:nan|inf(?:inity)?|(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:e[-+]?\d{1,3})?))"
IS = r"""["']?(?:\s{0,20}(?:[:=#]|->))?\s{0,20}(?:["'\[(]\s{0,20})?"""
_OF_TOTAL = rf"(?:\s{{0,20}}(?:/|of)\s{{0,20}}{_WHOLE})?"
_NO_UNIT = r"(?![\w%]|\.\d|:\d\d| ?m?s\b)"
_SCALED = r"(\d{1,12}(?:\.\d{1,3})?[kmgt]?)"
_BAR_GLYPH = "[━╸╺─█]"

_WORTH_READING = re.compile(r"loss|step|iter|epoch|batch|update|\d/ *[\d?]|\[\d\d:")
_TQDM = re.compile(rf"(?<![\w.]){_SCALED}(?:/(?:{_SCALED}|\?)| ?[a-z]{{1,12}}) \[\d+:\d\d[:<,]")
_DRAWN_BAR = re.compile(
    rf"{_BAR_GLYPH} +{_SCALED}/{_SCALED}"  # Rich and Ultralytics
    rf"|(?<![\w.])(?<!epoch )(\d{{1,12}})/(?:(\d{{1,12}})|unknown)"
    rf" (?:{_BAR_GLYPH}|\[[=>.]{{5}}|(?:- )?\d+s )"
)
_BEFORE_BAR = re.compile(r"\d%|\||" + _BAR_GLYPH)
_YOLO_ROW = re.compile(rf"(?<!\S)(\d{{1,6}})/(\d{{1,6}}) +[\d.]{{1,8}}g +{_FLOAT} ")
_NAMED_COUNTER = re.compile(
    r"(?<![a-z_])(?<![a-z]/)(?<!per )(?<!micro )(?:train(?:er|ing)?[_/]|num_|cur(?:rent)?_)?"
    r"(global[_ ]?steps?|steps?|iter(?:ation)?s?|itr?|(?:mini)?batch|updates?)"
    rf"(?:_(?:idx|id|num)|/max_steps|\((?:train|val|test)\))?{IS}{_WHOLE}{_OF_TOTAL}{_NO_UNIT}"
)
_EPOCH_AND_BATCH = re.compile(r"\[(\d{1,6}), +(\d{1,12})\] loss")
# Beside a loss: `120 steps`, ESPnet's `101-120batch`, `step_120`, and Flax's `writer.py:48] [120]`.
_UNNAMED_STEP = re.compile(
    rf"(?<![\w.:=,])(?<![:=] ){_WHOLE}(?: (?:steps|iterations|batches|updates)(?![\w/])|batch:)"
    rf"|(?:\bstep_|\bepisode:? |\.py:\d{{1,5}}\] \[){_WHOLE}"
)
_FRACTION = re.compile(
    r"(\[ *)?(?<![\w./:-])(\d{1,12}) */ *(\d{1,12})(?![\w/]|\.\d| \d\d:\d\d:\d\d| ?[gm]i?b)"
)
_EPOCH = re.compile(
    rf"(?<![a-z_])epoch(?:\([a-z]+\))?{IS}(\d{{1,9}}(?:\.\d{{1,20}})?)(?:/(\d{{1,9}}))?"
)
_WHEN = (
    r"(?: is| (?:at|after|for) [a-z]{0,10} ?[\d,/]{1,25}(?: [a-z]{1,10})?(?= ?[:=]| is)(?: is)?)?"
)
_WRAPPER = r"(?:(?:[a-z]{2,5}\.)?(?:tensor|array|float\d\d)\(\[?)?"
_LOSS = re.compile(
    rf"loss([a-z_/]{{0,30}}| train|\.item\(\)| ?\([a-z ]{{1,16}}\))"
    rf"{_WHEN}{IS}{_WRAPPER}{_FLOAT}(?![\w%])"
)
_KEY_AND_VALUE = re.compile(r'"(?:key|name|metric|tag)": ?"([^"]{1,60})", ?"value":')  # MLPerf's
# Some jobs print their own source, or their settings as a call.
_SOURCE_CODE = re.compile(
    r"\s{2,80}(?:[\w.\[\]]{1,80} ?[*+]?= ?)?[\w.]{1,80}\(.*[),:]\s*(?:#.*)?$"
    r"|\s{0,80}(?!(?:global_)?(?:step|iter|iteration|epoch) )"
    r"[\w.]{1,80} [*+]?= [^|,:]{0,200}(?:#.*)?$"
)
_ASSIGNED = re.compile(r"(?:lr|rate|decay|scale|weight|ratio|momentum|eps)\w{0,20}[\"']? ?[:=] ?$")
_LOSS_PREFIX = re.compile(r"(?:([a-z]+) )?([\w/.-]*)$")
_KERAS = re.compile(r"s/step - |\] - eta: ")
_NAN_GRADIENTS = re.compile(rf"g(?:rad[_ ]?)?norm{IS}-?(?:nan|inf)")
# Megatron omits a loss that is not finite. With a loss scale of 1, no smaller one can mend it.
_NAN_ITERATIONS = re.compile(
    r"number of nan iterations: +[1-9]|loss scale: 1\.0 \| grad norm: (?:nan|inf)"
    r"|grad norm: (?:nan|inf) \|.{0,200}skipped iterations: +0\b"
)

_MAIN_LOSS = re.compile(
    r"(?:(?:train|training|total|lm|avg|mean|reduced|step|loss|\.item\(\))?[_/ ]?)*"
)
AUXILIARY_LOSS = re.compile(r"(?<![a-z])(?<!cross.)(?:z|aux|kl|entropy|balancing|reg)(?![a-z])")
NO_TRAINING_LOSS = re.compile(
    r"(?<![a-z])(?:e?val(?!ue)|test|dev(?![a-z])|best|min(?![a-z])|packet|scal|weight|coef)"
)
_WORD = r"(?<![\w/.-])(?:{})(?![\w/-]|\.\w)"
_EVALUATING = r"val|valid(?:at[a-z]+)?|eval(?:uat[a-z]+)?|test(?:ing)?|sanity|predict[a-z]*"
_EVALUATION = re.compile(_WORD.format(rf"(?:{_EVALUATING})(?:_(?:step|iter|batch|epoch))?"))
# These say so wherever they stand in the line.
_EVALUATION_TAG = re.compile(
    rf"[(\[](?:{_EVALUATING})[)\]]|(?<![\w/])(?:split|phase|mode|stage){IS}(?:{_EVALUATING})\b"
)
_EVALUATION_FIGURE = re.compile(rf"(?:{_EVALUATING}) (?:loss|acc)")
_OTHER_LOSS = re.compile(r"quantizing|calibrating|^\W*(?:dev|inference): ")  # not training's
_OTHER_WORK = re.compile(
    r"(?<![a-z])(?:(?:down|up)?load|sav(?:e|ing)|checkpoint|resum|restor|fetch|extract|generat"
    r"|tokeniz|map\b|filter|(?:pre)?process|prepar|pack|convert|cach|captur|sampling|denois"
    r"|infer|decod|prefill|compil|scann|index|build|writing|skipping|embedding|encoding|copying"
    r"|computing|shuffling|finding|benchmark|shard\b)"
)
_MONITOR = re.compile(
    r"heartbeat|monitor|watchdog|keep-?alive|health|poll|retry|attempt|waiting|sleep|http/|request"
)
_TRAINING = re.compile(
    r"(?<![a-z])(?:(?:pre)?train(?![\w-]*\.[a-z]|(?:ing)?[ _](?:data|set|split|file))"
    r"|epoch|fine-?tun|lr\b|learning.(?:rate|iter)|grad|ppl|perplexity"
    r"|reward|mfu|tflop|global.?step|consumed|samples ?(?:/|per) ?s)"
)
_STEP_LABEL = re.compile(r"(?:step|iter|iteration)s?\W*$")
_LETTERS = re.compile(r"[a-z]{2}")
_LAUNCHER_TAG = re.compile(
    r"^\S+ std(?:out|err) [pf] |\[[^\[\]]*\](?:<std...>)?|\([\w.]* ?pid=[^()]*\)"
)
_SCALES = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_CURSOR_UP = "\x1b[A"  # ends each frame of a bar that is drawn inside another


def plain(line: str) -> str:
    """As the patterns see it."""
    return without_colours(line[:MAX_TEXT]).lower()


def is_about_other_work(text: str) -> bool:
    return bool(_EVALUATION.search(text) or _OTHER_WORK.search(text) or "train_runtime" in text)


def read_progress(line: str) -> ProgressLine | None:
    text = plain(line)
    if not _WORTH_READING.search(text):
        return None
    if '"value"' in text:
        text = _KEY_AND_VALUE.sub(r'"\1":', text)
    loss = _loss(text)
    if not loss and _SOURCE_CODE.match(text):
        return None
    named_epoch = _EPOCH.search(text)
    epoch = float(named_epoch[1]) if named_epoch else None
    epochs = int(named_epoch[2]) if named_epoch and named_epoch[2] else None
    if bar := _TQDM.search(text) or _DRAWN_BAR.search(text):
        if row := _YOLO_ROW.search(text, 0, bar.start()):
            epoch, epochs, loss = float(row[1]), int(row[2]), Loss("", float(row[3]))
        count: Count | None = _bar_count(text, bar, loss, nested=_CURSOR_UP in line)
        if count and count.step == 0 and loss and epoch is not None:
            return None  # emptied for the next epoch, and still labelled as the last was
    else:
        count = _line_count(text, named_epoch, loss)
    if count is None:
        # With no step beside it, a loss must be plainly the training loss, and not a setting.
        surely = loss and (not loss.name or "train" in loss.name) and "train_runtime" not in text
        evaluation = _EVALUATION.search(text, 0, max(text.find("loss"), 0))
        return ProgressLine(None, loss, epoch) if surely and not evaluation else None
    return ProgressLine(count, loss if count.work == "training" else None, epoch, epochs)


def _loss(text: str) -> Loss | None:
    """The main loss, whose name is empty; or else the first of its parts, a penalty last."""
    parts = []
    for match in _LOSS.finditer(text):
        before = _LOSS_PREFIX.search(text, max(match.start() - 40, 0), match.start())
        word, prefix = before.groups("") if before else ("", "")
        name = prefix + match[1]
        if NO_TRAINING_LOSS.search(name if prefix else f"{word} {name}"):
            continue
        if not prefix and AUXILIARY_LOSS.fullmatch(word) and "cross" not in text:
            name = word + name
        if not _MAIN_LOSS.sub("", name):
            parts = [("", match[2])]
            break
        parts.append((name, match[2]))
    if not parts:
        return Loss("", math.nan) if _NAN_ITERATIONS.search(text) else None
    name, value = min(parts, key=lambda part: _unlikeliness_of_part(part[0]))
    by_keras = " - loss: " in text and bool(_KERAS.search(text))
    return Loss(name, float(value), bool(_NAN_GRADIENTS.search(text)), by_keras)


def _unlikeliness_of_part(name: str) -> tuple[bool, bool]:
    """`actor/loss` is the sum of `actor/pg_loss` and the like."""
    whole = "/" in name and not _MAIN_LOSS.sub("", name.partition("/")[2])
    return bool(AUXILIARY_LOSS.search(name)), not whole


def _bar_count(text: str, bar: re.Match[str], loss: Loss | None, nested: bool) -> Count:
    step, *total = (number for number in bar.groups() if number)
    label = _BEFORE_BAR.split(without_labels(text[: bar.start()]), maxsplit=1)[0].rstrip(
        "0123456789"
    )
    work: Work
    # A label may have several parts, and show the last evaluation's figures beside the loss.
    whole_label = text[: bar.start()]
    if loss:
        whole_label = _EVALUATION_FIGURE.sub("", label)
    if _EVALUATION.search(whole_label) or "b/s" in text or _OTHER_LOSS.search(label):
        work = "other"
    elif loss:
        work = "training"
    elif _OTHER_WORK.search(label) or " examples/s" in text:
        work = "other"
    elif _TRAINING.search(label) or _STEP_LABEL.search(label):
        work = "training"
    else:
        named = _LETTERS.search(_LAUNCHER_TAG.sub("", label))
        work = "other" if named or nested else "unnamed"
    name = "other bar" if work == "other" else "bar"
    return Count(name, _scaled(step), _scaled(total[0]) if total else None, work)


def _line_count(text: str, epoch: re.Match[str] | None, loss: Loss | None) -> Count | None:
    if not (found := _counter(text, epoch, loss)):
        return None
    name, start, step, total = found
    work: Work
    if (
        _EVALUATION.search(text, 0, start)
        or _EVALUATION_TAG.search(text)
        or _OTHER_LOSS.search(text, 0, start)
    ):
        work = "other"
    elif loss:
        work = "training"
    elif _MONITOR.search(text):
        return None
    elif _OTHER_WORK.search(text, 0, start) or _EVALUATION.search(text) or _LOSS.search(text):
        work = "other"
    elif _TRAINING.search(text) and name not in ("steps", "iterations", "updates"):
        work = "training"
    elif name == "step":
        alone = not _LETTERS.search(text.replace("step", ""))
        work = "training" if alone else "unnamed"
    elif total and name != "fraction":
        work = "unnamed"
    else:
        return None
    name = f"other {name}" if work == "other" else name
    return Count(name, _whole(step), _whole(total) if total else None, work)


def _counter(
    text: str, epoch: re.Match[str] | None, loss: Loss | None
) -> tuple[str, int, str, str | None] | None:
    """The name, place, step and total of the likeliest of the line's counters."""
    if named := min(_NAMED_COUNTER.finditer(text), key=_unlikeliness, default=None):
        return named[1], named.start(2), named[2], named[3]
    if pair := _EPOCH_AND_BATCH.search(text):
        return "batch", pair.start(), pair[2], None
    fractions = [
        match
        for match in _FRACTION.finditer(text)
        if int(match[2]) <= int(match[3])
        and not (epoch and match.start(2) == epoch.start(1))
        and not _ASSIGNED.search(text, max(match.start() - 40, 0), match.start())
    ]
    if fractions:
        fraction = next((match for match in reversed(fractions) if match[1]), fractions[0])
        return "fraction", fraction.start(), fraction[2], fraction[3]
    bare = _UNNAMED_STEP.search(text) if loss else None
    # `epoch 3, 500 steps, loss 0.4` sums up an epoch.
    if bare and not epoch:
        return "step", bare.start(), bare[1] or bare[2], None
    if epoch and epoch[1].isdigit():
        return "epoch", epoch.start(1), epoch[1], epoch[2]
    return None


def _unlikeliness(match: re.Match[str]) -> tuple[bool, bool, bool]:
    name = match[1]
    return not match[3], not name.startswith("global"), name not in ("step", "iter", "iteration")


def _whole(number: str) -> int:
    return int(number.replace(",", ""))


def _scaled(number: str) -> int:
    return min(round(float(number.rstrip("kmgt")) * _SCALES.get(number[-1], 1)), 10**15)
