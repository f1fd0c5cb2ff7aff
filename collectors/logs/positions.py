"""What a restart needs in order to go on where the last run stopped."""

from dataclasses import dataclass, field

from gpuwhy.collectors.logs.clock import Moment
from gpuwhy.collectors.logs.followed import Claim, Followed, FollowedFiles
from gpuwhy.collectors.logs.globbed import Watch
from gpuwhy.collectors.logs.marks import Mark
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import JobFile

_MAX_OFFSET = 2**62


@dataclass(frozen=True, slots=True)
class Position:
    device: int
    inode: int
    name: str
    mark: Mark
    spent: Mark | None = None
    path: str | None = None
    pattern: str | None = None
    outputs: tuple[JobFile, ...] = ()


@dataclass(frozen=True, slots=True)
class Positions:
    first_start: Moment
    globs: dict[str, Watch] = field(default_factory=dict)
    files: tuple[Position, ...] = ()
    remembered: dict[str, Mark] = field(default_factory=dict)
    unacknowledged: tuple[Event, ...] = ()

    def __post_init__(self) -> None:
        marks = [mark for one in self.files for mark in (one.mark, one.spent) if mark]
        marks += self.remembered.values()
        if not all(0 <= mark.held <= mark.offset < _MAX_OFFSET for mark in marks):
            raise ValueError("an offset is out of range")


def positions_of(files: FollowedFiles) -> tuple[Position, ...]:
    return tuple(_position(file) for file in files.by_identity.values() if _is_placed(file))


def restore(state: Positions, files: FollowedFiles, patterns: set[str], now: float) -> None:
    files.remembered = dict(state.remembered)
    for one in state.files:
        globbed = one.pattern in patterns
        if not globbed and not one.outputs:
            files.remember(one.path or one.name, one.mark)
            continue
        file = files.add((one.device, one.inode), one.name, one.mark, now)
        file.spent = one.spent
        file.follower.remember(one.spent)
        if globbed:
            file.follower.handle.path, file.pattern = one.path, one.pattern
        for output in one.outputs:
            file.claims[output.job_id] = Claim(output, now, restored=True)
            file.follower.handle.output = output


def _is_placed(file: Followed) -> bool:
    """Until its history has been skipped, a file's mark would have all of that read again."""
    return not file.follower.originals and not (file.joining and file.joining.unwatched)


def _position(file: Followed) -> Position:
    outputs = tuple(claim.output for claim in file.claims.values())
    return Position(
        *file.identity, file.name, file.mark, file.spent, file.path, file.pattern, outputs
    )
