"""Which story is on: one that stays, or each in turn, over and over."""

import math
from itertools import count

from gpuwhy.daemon.demo.simulation import Simulation
from gpuwhy.daemon.demo.stories import STORIES, Story
from gpuwhy.model.snapshot import Snapshot

# In windows.
_READING_TIME = 4
_CLEARING_TIME = 4  # every finding has cleared by then, so none is left on the next machine


class Tour:
    """Chooses the simulation that the demo is playing."""

    def __init__(self, only: Story | None, seed: int = 0) -> None:
        self._coming = (
            Simulation(story, story.told + _READING_TIME, seed + lap)
            for lap in count()
            for story in STORIES
        )
        self.playing = Simulation(only, math.inf, seed) if only else next(self._coming)

    @property
    def holding(self) -> bool:
        """Whether the story has been told, and stays on."""
        return self.playing.lasts == math.inf and self.playing.age >= self.playing.story.told

    def snapshot(self, time: float, wall_time: float, window: float) -> Snapshot:
        clearing = _CLEARING_TIME if self.playing.story.finding else 0
        if self.playing.age >= self.playing.lasts + clearing:
            self.playing = next(self._coming)
        return self.playing.snapshot(time, wall_time, window)
