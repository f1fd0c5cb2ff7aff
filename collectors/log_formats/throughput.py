"""Reads the rate of work that a trainer prints: tokens, samples or FLOPs a second, never steps."""

import re
import zlib
from dataclasses import replace
from itertools import chain, islice
from statistics import harmonic_mean
from typing import NamedTuple

from gpuwhy.collectors.log_formats.progress import IS, ProgressLine, is_about_other_work
from gpuwhy.model.progress import Throughput

# All of these see the line in lower case.
_HINT = re.compile(r"/(?<!it/) ?s|per[ _-]?[sgd]|ps(?<!teps)|fu\b|flop|throughput|tgs|_s(?:ec)?\b")
_NUMBER = r"(?P<number>\d{1,12}(?:,\d{3}){0,4}(?:\.\d{1,20})?(?:e[-+]?\d{1,2})?)"
_THINGS = (
    r"(?:tok(?:en)?|sample|example|im(?:g|age)?|frame|word|seq(?:uence)?|sent(?:ence)?|clip"
    r"|pixel|patche|char|utt(?:erance)?|graph|row|item|flop)s?"
)
_A_SECOND = r"(?:[ _]?/[ _]?|[ _-]?per[ _-]?)(?:(?:gpu|device)(?:/|[ _]per[ _]))?s(?:ec(?:ond)?)?"
_NAME = (
    rf"(?P<name>{_THINGS}{_A_SECOND}|(?<![a-z])(?:{_THINGS}_s(?:ec)?|[tgp]flops?|[mh]fu"
    r"|[twfsi]ps|tgs|throughput))(?![a-z])"
)
_NO_OTHER_UNIT = (
    r"(?!\.?\d| ?(?:(?:it|iter|step|batch|update)[a-z]{0,7} ?(?:/|per)|(?:m?s|[kmg]i?b)\b))"
)
# `tokens/s/gpu: 6,214`, `throughput per GPU (TFLOP/s/GPU): 388.2`, `tokens_per_second=6.2k`
_NAME_FIRST = re.compile(
    rf"{_NAME}(?:(?:/|[ _]per[ _])(?:gpu|device|chip|rank))?(?:[ _]?\(?(?:avg|mean|%)\)?)?\)?"
    rf"(?:{IS}| {{2,40}}\| ){_NUMBER}(?P<scale>[km](?![a-z]))?{_NO_OTHER_UNIT}"
)
# `6214 tok/s`, `34.2% bf16 MFU`, and timm's `0.412s, 621.36/s`
_NUMBER_FIRST = re.compile(
    rf"(?<![\w.]){_NUMBER}(?P<scale>[km])?(?: ?% ?(?:\w{{2,6}} )?| ?)"
    rf"(?:{_NAME}(?![\"']? ?[:=(]|{IS}[\d.,]{{1,30}}{_NO_OTHER_UNIT})|/s(?![a-z]))"
)
_WORDS_BEFORE = re.compile(r"(?:[a-z]+ )?[a-z_/. -]{0,24}$")
_NOT_TRAININGS = re.compile(
    r"val|test|peak|max|min|best|theor|target|promised|load|data|read|disk|gen|prompt|rollout"
    r"|infer|decod|prefill|output|input(?!.tok)|video|render|[^a-z]e(?:ps)?$"
)
_MEAN = re.compile(r"avg|average|mean|running|overall|cumul|smooth")
_READ = 8  # lines of a poll, and figures of a line
_SCALES = {"k": 1e3, "m": 1e6}


class _Rate(NamedTuple):
    """Of two that a job prints, the lesser is followed: a mean comes last."""

    mean: bool
    name: str
    value: float
    resolution: float


class ThroughputReader:
    """Follows one of the rates that a job prints, the same one whenever it starts to read."""

    def __init__(self) -> None:
        self._latest: _Rate | None = None
        self._values: list[float] = []  # of this poll
        self._throughput: Throughput | None = None

    @property
    def has_news(self) -> bool:
        return bool(self._values)

    def read(self, text: str, line: ProgressLine | None) -> None:
        """`text` is in lower case, without colours."""
        count = line.counter if line else None
        if (
            len(self._values) >= _READ
            or (count and count.work == "other")
            or not _HINT.search(text)
        ):
            return
        rate, latest = min(_rates(text), default=None, key=lambda one: one[:2]), self._latest
        if rate is None or (latest and rate[:2] > latest[:2]):
            return
        if not (line and line.loss) and is_about_other_work(text):
            return
        if latest and rate[:2] < latest[:2]:
            self._values = []
        elif rate == latest and count and count.name == "bar":
            return  # a bar redraws a figure until the job sets another
        self._latest = rate
        self._values.append(rate.value)

    def throughput(self) -> Throughput | None:
        """Ends the poll."""
        if self._latest and self._values:
            mean, name, _, resolution = self._latest
            kind = zlib.crc32(f"{mean} {name}".encode())
            # Slow steps last longer, so they weigh more.
            new = Throughput(kind, harmonic_mean(self._values), resolution)
            old, self._values = self._throughput, []
            self._throughput = replace(new, reports=old.reports + 1) if old else new
        return self._throughput


def _rates(text: str) -> list[_Rate]:
    rates = []
    for match in islice(chain(_NAME_FIRST.finditer(text), _NUMBER_FIRST.finditer(text)), _READ):
        found = _WORDS_BEFORE.search(text, max(match.start() - 32, 0), match.start())
        before = found[0] if found else ""
        digits, _, exponent = match["number"].replace(",", "").partition("e")
        scale = _SCALES.get(match["scale"], 1) * 10.0 ** int(exponent or 0)
        value, resolution = float(digits) * scale, scale / 10 ** len(digits.partition(".")[2])
        if 1e-9 < value < 1e19 and not _NOT_TRAININGS.search(before):
            mean = bool(_MEAN.search(before + match[0]))
            rates.append(_Rate(mean, f"{match['name']} {before.strip()}", value, resolution))
    return rates
