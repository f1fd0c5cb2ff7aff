"""The folder in which the tasks of one launch agree who speaks: empty files, each made only once.

It is in the user's state folder, which a cluster's nodes share with the home folder. Making a file
that must not exist is atomic on NFS and Lustre too, and only the file server's clock is read.
"""

import math
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

from gpuwhy.collectors.digest import digest
from gpuwhy.collectors.jobs.environment import is_step, parse_environment, rank_variables
from gpuwhy.daemon.cli.watch.blocking import Disk

_KEPT_SECONDS = 86400  # since its last task was alive
_TOUCH_SECONDS = 600
_LOOK_SECONDS = 0.25
_ANSWER_SECONDS = 5  # for the file server
_LAUNCH = (
    "SLURM_JOB_ID SLURM_STEP_ID SLURM_RESTART_COUNT PMIX_NAMESPACE OMPI_MCA_ess_base_jobid "
    "TORCHELASTIC_RESTART_COUNT"
)


def join_launch(parent: Path) -> "Claims | None":
    """None unless srun or Open MPI started this among several tasks. Raises OSError."""
    env = parse_environment(Path("/proc/self/environ").read_bytes())
    scheme, launch = rank_variables(env), digest(*map(os.environ.get, _LAUNCH.split()))
    unique = is_step(env) or {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"} & env.keys()
    if not (scheme and unique and int(env[scheme.size]) > 1):
        return None
    task, size = int(env[scheme.rank]), int(env[scheme.size])
    claims = Claims(Disk(_ANSWER_SECONDS).call(lambda: _enter(parent, launch, task)), task, size)
    if claims.is_first:
        claims.prune()
    return claims


def _enter(parent: Path, launch: str, task: int) -> Path:
    parent.mkdir(0o700, parents=True, exist_ok=True)
    # A task may watch several commands in turn.
    for folder in (parent / f"{launch}-{turn}" for turn in count()):
        for name in ("came", "left"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (folder / "came" / str(task)).touch(exist_ok=False)
            break
    return folder


class Claims:
    """One task's hold on the folder. Where that fails, the task takes itself to be alone."""

    def __init__(self, folder: Path, task: int, size: int) -> None:
        self._folder, self._task, self._size = folder, task, size
        self._held: dict[str, float] = {}  # each with when it was last renewed
        self._began = self._touched = time.monotonic()
        self._came: set[str] = set()
        self._call = Disk(_ANSWER_SECONDS).call
        self.is_first = task == 0

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    def take(self, name: str, lasts: float = math.inf) -> bool:
        """Or renew it. Another task's claim `lasts` so many seconds after its last renewal."""
        path, now = self._folder / digest(name), time.monotonic()
        try:
            if name not in self._held:
                with suppress(FileNotFoundError):
                    if self._has_lapsed(name, lasts):
                        self._call(path.unlink)
                self._call(partial(path.touch, exist_ok=False))
            elif now - self._held[name] > lasts / 4:
                self._call(path.touch)
            else:
                return True
        except FileExistsError:
            return False
        except OSError:
            return True
        self._held[name] = now
        return True

    def has(self, name: str, lasts: float = math.inf) -> bool:
        """By a listing, as NFS remembers for a while that a name was not found."""
        with suppress(OSError):
            return digest(name) in self._listed("") and not self._has_lapsed(name, lasts)
        return False

    def leave(self, failed: bool) -> None:
        with suppress(OSError):
            self._call((self._folder / "left" / f"{self._task}{'-failed' * failed}").touch)

    def all_came(self) -> bool:
        if len(self._came) < self._size:
            self._came = self._listed("came")
        return len(self._came) >= self._size

    def has_first_or_last(self) -> bool:
        """Of the launch's tasks. Also true of a folder that can't be read."""
        came = self._listed("came")
        return not (came and came.isdisjoint(("0", str(self._size - 1))))

    def all_finished(self) -> bool:
        """Every task that is seen here, of which one is the first."""
        came = self._listed("came") or {str(self._task)}
        return "0" in came and came <= self._listed("left") | {str(self._task)}

    def keep_alive(self) -> None:
        if time.monotonic() - self._touched > _TOUCH_SECONDS:
            self._touched = time.monotonic()
            with suppress(OSError):
                self._call(partial(os.utime, self._folder))

    def prune(self) -> None:
        """The folders of launches that are long over."""

        def remove() -> None:
            now = self._servers_time()
            for folder in self._folder.parent.iterdir():
                if now - folder.stat().st_mtime > _KEPT_SECONDS:
                    shutil.rmtree(folder, ignore_errors=True)

        with suppress(OSError):
            Disk(_ANSWER_SECONDS).call(remove)

    def _has_lapsed(self, name: str, lasts: float) -> bool:
        path = self._folder / digest(name)
        return lasts < math.inf and (
            self._call(lambda: self._servers_time() - _changed_at(path)) > lasts
        )

    def _servers_time(self) -> float:
        (own := self._folder / "came" / str(self._task)).touch()
        return _changed_at(own)

    def _listed(self, name: str) -> set[str]:
        try:
            return set(self._call(lambda: os.listdir(self._folder / name)))
        except OSError:
            return set()


def wait_for(done: Callable[[], bool], seconds: float) -> bool:
    """Until another task has done something, or for `seconds`. Returns whether it has."""
    deadline = time.monotonic() + seconds
    while not (result := done()) and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
    return result


def _changed_at(path: Path) -> float:
    """To open it makes NFS ask the server."""
    with path.open("rb") as file:
        return os.fstat(file.fileno()).st_mtime
