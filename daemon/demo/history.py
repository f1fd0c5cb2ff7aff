"""What `gpuwhy report` is told of the demo's jobs. It is all in memory."""

import time
from collections.abc import Iterable

from gpuwhy.daemon.demo.simulation import simulate
from gpuwhy.daemon.demo.stories import Story
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State, Unsaved
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.model.settings import Settings

_MOST_KEPT = 32  # jobs, and as many incidents: a few rounds of the stories
_TRIAL_WINDOWS = 10  # for which the run on one GPU was tried
_POLLS_A_WINDOW = 10
_DAY = 86400


class DemoHistory:
    """The output that keeps the jobs that are played, and the earlier runs that they mention."""

    def __init__(self, stories: Iterable[Story], settings: Settings) -> None:
        self.unsaved: Unsaved | None = None
        self._played = IncidentOutput(in_memory=True, most=_MOST_KEPT)
        earlier = filter(None, (story.on_one_gpu for story in stories))
        self._earlier = [job for story in earlier for job in tried_yesterday(story, settings)]

    def publish(self, state: State) -> None:
        self._played.publish(state)
        if played := self._played.unsaved:
            self.unsaved = Unsaved("", played.incidents, [*self._earlier, *played.jobs])


def tried_yesterday(story: Story, settings: Settings) -> list[Json]:
    """Its record, from the same diagnosis as any other job's."""
    pipeline, kept, window = Pipeline(settings), IncidentOutput(in_memory=True), settings.window
    start, polls = time.time() - _DAY, range((_TRIAL_WINDOWS + 1) * _POLLS_A_WINDOW)
    times = (start + window * poll / _POLLS_A_WINDOW for poll in polls)
    for snapshot in simulate(story, times, window=window, lasts=_TRIAL_WINDOWS * window):
        kept.publish(pipeline.step(snapshot))
    return list(kept.unsaved.jobs) if kept.unsaved else []
