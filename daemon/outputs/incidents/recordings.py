"""Gives each incident above info the path of its recording, which may be saved after its end."""

from functools import cache, partial

from gpuwhy.daemon.outputs.recorder import SHARED_EVERY, recording_at
from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.state import State

_LONGEST_WAIT = 2 * SHARED_EVERY  # windows


class AwaitedRecordings:
    """The incidents whose recordings have not been seen on the disk yet."""

    def __init__(self) -> None:
        # By id: when it was raised or worsened, as the wall clock then said, and monotonic.
        self._waiting: dict[str, tuple[float, float, Json]] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def expect(self, state: State, incident: Json, raised: float) -> None:
        if incident["severity"] != "info":
            age = abs(state.snapshot.wall_time - raised)
            self._waiting[incident["id"]] = raised, state.snapshot.time - age, incident

    def follow(self, incident: Json) -> None:
        """The same incident, as it is now."""
        if known := self._waiting.get(incident["id"]):
            self._waiting[incident["id"]] = known[0], known[1], incident

    def link(self, state: State) -> list[Json]:
        """Returns the incidents that it has changed."""
        linked, oldest = [], state.snapshot.time - _LONGEST_WAIT * state.settings.window
        find = cache(partial(recording_at, state))  # the hub raises many at one moment
        for name, (raised, asked, incident) in list(self._waiting.items()):
            if path := find(raised, incident["severity"] == "critical"):
                incident["recording"] = path
                linked.append(incident)
            if path or asked < oldest or not state.config.recordings.max_bytes:
                del self._waiting[name]
        return linked
