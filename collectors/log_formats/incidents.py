"""Decides which of a stream's messages are echoes of one event."""

from dataclasses import dataclass, field

from gpuwhy.bounded import remember
from gpuwhy.collectors.digest import digest

# Ordinary output past which a job has plainly gone on, or been started again.
ECHO_BYTES = 8192
QUEUED_COLLECTIVES = 256  # how far past the stuck collective those that time out with it reach
ERROR_ECHO_SECONDS = 120
SIGNALLED_ERROR_SECONDS = 15  # a rank that has timed out keeps its connections for longer
KERNEL_BURST_SECONDS = 2
MARK_BYTES = 4096  # of ordinary output, for which a line such as "Shutting down" holds
_DAY = 86400


@dataclass(slots=True)
class Episode:
    """An incident that is still open to echoes."""

    incident: str
    ordinary_bytes: int
    seconds: float | None
    sequence: int | None = None
    operation: str = ""  # what the first reporter had called at `sequence`
    subgroup: bool = False
    fatal: bool = True
    only_signalled: bool = False  # no rank has said that it timed out itself
    reporters: dict[int | None, None] = field(default_factory=dict)
    # The global rank behind each watchdog message, whose echoes give only the rank in the group.
    messages: dict[tuple[int | None, int | None, str], int | None] = field(default_factory=dict)


class Incidents:
    """Gives a stream's messages their incident ids, the same for echoes."""

    def __init__(self, stream: str) -> None:
        self.ordinary_bytes = 0
        self.timeout: Episode | None = None
        self._stream = digest(stream)
        self._count = 0
        self._rounds: dict[str, int] = {}
        self._errors: dict[str, Episode] = {}
        self._bursts: dict[str, Episode] = {}
        self._marks: dict[str, int] = {}

    def new(self) -> str:
        self._count += 1
        return f"{self._stream}:{self._count}"

    def next_round(self, key: str) -> int:
        remember(self._rounds, key, self._rounds.get(key, 0) + 1)
        return self._rounds[key]

    def mark(self, name: str) -> None:
        self._marks[name] = self.ordinary_bytes

    def is_marked(self, name: str) -> bool:
        return name in self._marks and self.ordinary_bytes - self._marks[name] <= MARK_BYTES

    def recent_timeout(self) -> Episode | None:
        """The fatal timeout that the stream is still echoing."""
        episode = self.timeout
        return episode if episode and episode.fatal and self._is_recent(episode) else None

    def is_teardown(self, seconds: float | None) -> bool:
        """Whether a connection lost now is lost to a timeout.

        PyTorch signals any rank's NCCL error to the others as a "timeout". If a connection is lost
        within moments of that, it was no timeout.
        """
        episode = self.recent_timeout()
        dated = episode and episode.only_signalled and None not in (episode.seconds, seconds)
        if episode and dated and _gap(episode.seconds, seconds) <= SIGNALLED_ERROR_SECONDS:
            self.timeout = None
        return self.recent_timeout() is not None

    def recent_error(self) -> bool:
        return any(self._is_recent(episode) for episode in self._errors.values())

    def join_timeout(
        self, rank: int | None, sequence: int | None, seconds: float | None, patience: float
    ) -> Episode:
        """Named after the stuck collective alone, so that every rank's file gives the same name."""
        episode = self.timeout
        if episode is None or not self._continues(episode, rank, sequence, seconds, patience):
            name = "timeout" if sequence is None else f"timeout:{sequence}"
            episode = Episode(f"{name}#{self.next_round(name)}", 0, seconds, sequence)
            self.timeout = episode
        remember(episode.reporters, rank, None)
        episode.only_signalled = False
        return self._touch(episode, seconds)

    def join_error(self, code: str, seconds: float | None, *, after: tuple[str, ...] = ()) -> str:
        """The incident of a recent error with this code, or with one of those it comes `after`."""
        for earlier in (code, *after):
            episode = self._errors.get(earlier)
            if (
                episode
                and self._is_recent(episode)
                and _gap(episode.seconds, seconds) <= ERROR_ECHO_SECONDS
            ):
                break
        else:
            episode = Episode(self.new(), 0, seconds)
        self._errors[code] = self._touch(episode, seconds)
        return episode.incident

    def forget_errors(self, *codes: str) -> None:
        """The job has survived them, so the next one is news."""
        for code in codes:
            self._errors.pop(code, None)

    def join_burst(self, key: str, seconds: float | None, *, continues: bool = False) -> str:
        """One kernel fault prints several lines within moments."""
        episode = self._bursts.get(key)
        if episode is None or not (
            continues
            if seconds is None or episode.seconds is None
            else abs(seconds - episode.seconds) <= KERNEL_BURST_SECONDS
        ):
            episode = Episode(self.new(), 0, seconds)
            remember(self._bursts, key, episode, 256)
        return episode.incident

    def _continues(
        self,
        episode: Episode,
        rank: int | None,
        sequence: int | None,
        seconds: float | None,
        patience: float,
    ) -> bool:
        if _gap(episode.seconds, seconds) > max(patience, 60):
            return False
        if sequence is None or episode.sequence is None:
            return self._is_recent(episode)
        if rank not in episode.reporters:
            return sequence == episode.sequence or self._is_recent(episode)
        return self._is_recent(episode) and abs(sequence - episode.sequence) <= QUEUED_COLLECTIVES

    def _is_recent(self, episode: Episode) -> bool:
        return self.ordinary_bytes - episode.ordinary_bytes <= ECHO_BYTES

    def _touch(self, episode: Episode, seconds: float | None) -> Episode:
        episode.ordinary_bytes = self.ordinary_bytes
        if seconds is not None:
            episode.seconds = seconds
        return episode


def _gap(earlier: float | None, later: float | None) -> float:
    """Between two times of day, which may lie either side of midnight."""
    if earlier is None or later is None:
        return 0
    gap = abs(later - earlier) % _DAY
    return min(gap, _DAY - gap)
