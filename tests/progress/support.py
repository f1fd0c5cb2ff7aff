"""Progress lines as trainers print them. The cases are model-written and model-labelled."""

import json
from pathlib import Path

from gpuwhy.collectors.log_formats.progress_tracker import ProgressTracker
from gpuwhy.diagnosis.history.progress import ProgressHistory
from tests.diagnosis.scene import SAMPLES_A_WINDOW, Scene
from tests.rig.cards import H100, TRAINING

CASES = json.loads((Path(__file__).parents[1] / "data/progress-cases.json").read_text())
WINDOW = 30


def printed(case, step, loss="0.4375"):
    values = {"STEP": step, "LOSS": loss, "TOTAL": 5000, "PERCENT": step // 50, "RATE": "9.99"}
    text = CASES[case]["text"].replace("@SECONDS@", "0.10")
    for name, value in values.items():
        text = text.replace(f"@{name}@", str(value))
    return text


def bar(step, total, label="", postfix=""):
    return (
        f"\r{label}{step * 100 // total:3}%|██  | {step}/{total} [00:11<00:37, 9.99it/s{postfix}]"
    )


class Job:
    """A job's output and its history, polled once a second of a made-up clock."""

    def __init__(self, patterns=(), window=WINDOW, interval=1):
        self.tracker, self.history = ProgressTracker(patterns), ProgressHistory()
        self.window, self.interval = window, interval
        self.time, self.polled, self.step, self.slowdowns, self.unread = 0.0, 0.0, 0, [], {}

    @property
    def latest(self):
        return self.history.latest

    def prints(self, text, then=1.0, file="log"):
        self.unread[file] = self.unread.get(file, "") + text
        return self.waits(then)

    def waits(self, seconds):
        self.time += seconds
        while self.polled + self.interval <= self.time + 1e-9:
            self.polled += self.interval
            for file, text in self.unread.items():
                self.tracker.feed(file, text.encode())
            self.unread = {}
            self.history.update(self.polled, self.tracker.progress(), self.window)
            self.slowdowns += filter(None, [self.history.slowdown])
        return self

    def trains(self, steps, seconds, every=1):
        """`seconds` is a number, or gives one for a step."""
        for _ in range(steps):
            self.step += 1
            self.waits(seconds(self.step) if callable(seconds) else seconds)
            if self.step % every == 0:
                self.prints(f"step {self.step} loss 2.5\n", 0)
        return self


class Trainer:
    """A job on a node, which makes one backward pass a step and prints what `line` gives for it."""

    def __init__(self, line, step=0):
        self.scene = Scene(H100, 1).job().load([0], TRAINING)
        self.line, self.step = line, step
        self.time = self.done = self._owed = 0.0

    @property
    def track(self):
        return self.scene.engine._history.jobs["train"]

    def trains(self, windows, seconds, work=1):
        """`work` is that of a step, such as its tokens."""
        self.seconds, self.work = seconds, work
        self.scene.passes(seconds)
        for _ in range(round(windows * SAMPLES_A_WINDOW)):
            self._owed += WINDOW / SAMPLES_A_WINDOW
            while self._owed >= seconds:
                self._owed, self.time = self._owed - seconds, self.time + seconds
                self.step, self.done = self.step + 1, self.done + work
                self.scene.prints(self.line(self))
            self.scene.run(0)
        return self
