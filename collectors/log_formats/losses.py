"""Follows a job's losses, wherever they are read."""

from dataclasses import replace

from gpuwhy.collectors.log_formats.progress import Loss
from gpuwhy.model.progress import Divergence, Point


class Losses:
    """The last loss, and since when none has been finite."""

    def __init__(self, trial: int = 0) -> None:
        self.trial = trial
        self.value: float | None = None
        self.divergence: Divergence | None = None
        self.count = 0
        self._name: str | None = None  # of the loss that is printed apart from the step
        self._last: Point | None = None
        self._last_good: Point | None = None

    def add(self, loss: Loss, point: Point) -> None:
        repeated = point == self._last and point.step is not None  # a redraw, or another rank
        new_epoch = self._last is not None and (point.step or 0) < (self._last.step or 0)
        self._last, self.count = point, self.count + 1
        if not loss.diverged:
            self.value, self.divergence = loss.value, None
            if not loss.nan_gradients:
                self._last_good = point
        elif self.divergence is None:
            self.value = None
            self.divergence = Divergence(
                point, self._last_good, 1, loss.masked, of_one_mean=loss.by_keras
            )
        elif not repeated:
            old = self.divergence
            of_one_mean = old.of_one_mean and not new_epoch
            self.divergence = replace(old, reports=old.reports + 1, of_one_mean=of_one_mean)

    def skip(self) -> None:
        """Some were not read, so the next that is not finite may not be the first."""
        self._last_good = None

    def add_apart(self, loss: Loss, point: Point) -> None:
        if self._name is None or not loss.name:
            self._name = loss.name
        if loss.name != self._name:
            return
        last = self._last
        if point.step is None and last and last.step is not None and last.epoch != point.epoch:
            # Two losses with no step between them were held in a buffer, so the step is too late.
            early = replace(last, step=None)
            if self._last_good == last:
                self._last_good = early
            if self.divergence and self.divergence.first == last:
                self.divergence = replace(self.divergence, first=early)
        self.add(loss, point)
