"""Finds the files under the globs, as they come and go."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from gpuwhy.collectors.logs.files import FollowedFile, FollowedFiles
from gpuwhy.collectors.logs.follower import original_paths
from gpuwhy.collectors.logs.opening import Folder, Listing, Refused, identity_of, locate
from gpuwhy.collectors.logs.pool import Pool
from gpuwhy.collectors.logs.positions import Cursor, GlobPosition, Moment

MAX_FILES = 4096
MAX_FOLDERS = 4096  # for one glob
FOLDERS_A_POLL = 250
NEW_FILES_A_POLL = 2048
RELIST_POLLS = 30  # some file systems don't stamp a folder when it changes
RETRY_POLLS = 3
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")

_COMPRESSED = Refused(0, "compressed")
_NO_MATCH = Refused(0, "there is no such file yet")


class _Match(NamedTuple):
    pattern: str
    history_before: float  # a Unix time; infinite where no clock is needed to decide
    rotation: bool = False  # it was found beside a rotated log, and need not match the glob


class GlobFinder:
    """Has the files under the globs followed, and decides from where."""

    def __init__(
        self,
        patterns: Sequence[str],
        known: Mapping[str, GlobPosition],
        files: FollowedFiles,
        interval: float,
    ) -> None:
        self._files = files
        self._interval = interval
        self._globs = {one: known.get(one) or GlobPosition(Moment.now()) for one in patterns}
        self._folders: dict[str, set[Folder]] = {pattern: set() for pattern in patterns}
        self._pending: dict[str, _Match] = {}
        self._left_out: dict[str, set[str]] = {}  # by folder: paths past the limit
        self._trouble: dict[Folder, dict[str, tuple[Exception, _Match | None]]] = {}  # by path
        self._sources: dict[str, Folder] = {}  # of the pending paths
        self._lister: Pool[Folder, Listing | None] = Pool("log-folders", interval, Folder.mount)
        self._locator: Pool[str, os.stat_result] = Pool("log-paths", interval, os.path.dirname)
        for pattern in self._globs:
            self._add(Folder.root(pattern, first_pass=pattern not in known))

    def update(self, now: float, deadline: float) -> None:
        folders = [folder for group in self._folders.values() for folder in group]
        due = sorted(folders, key=lambda folder: folder.looked)[:FOLDERS_A_POLL]
        due = self._list(due, now, deadline)
        while due and time.monotonic() < deadline:
            due = self._list(due, now, deadline)
        self.adopt(now, deadline)

    def look_again(self, file: FollowedFile, vacated: str | None, rotations: Iterable[str]) -> None:
        """A file was renamed, deleted or rewritten: see what took its place or its content."""
        if file.pattern is None:
            return
        if vacated is not None:
            self._pending[vacated] = _Match(file.pattern, -math.inf)
        since = self._globs[file.pattern].since.earliest()
        for path in rotations:
            self._pending.setdefault(path, _Match(file.pattern, since, rotation=True))

    def adopt(self, now: float, deadline: float) -> list[FollowedFile]:
        """Start following the paths that are waiting, and return the new files."""
        paths = islice(self._pending, NEW_FILES_A_POLL)
        outcomes = self._locator.run(lambda path: locate(path).status, paths, now, deadline)
        if not outcomes:
            return []
        by_name = defaultdict(list)
        for known in self._files.by_identity.values():
            by_name[known.name].append(known)
        added = []
        for path, outcome in outcomes.items():
            match, folder = self._pending.pop(path), self._sources.pop(path, None)
            if isinstance(outcome, Exception):
                if folder is not None and folder in self._trouble:
                    self._trouble[folder][path] = (outcome, match)
                    if not isinstance(outcome, Refused):
                        folder.refreshed = now - (RELIST_POLLS - RETRY_POLLS) * self._interval
            elif file := self._follow(path, outcome, match, by_name, now):
                added.append(file)
        self._keep_to_limit()
        return added

    def trouble(self) -> Iterator[tuple[str, Exception]]:
        for paths in self._trouble.values():
            for path, (error, _) in paths.items():
                if not isinstance(error, FileNotFoundError):
                    yield path, error
        for pattern, folders in self._folders.items():
            if all(one.refreshed > -math.inf and not one.has_files for one in folders):
                yield pattern, _NO_MATCH

    def blocked(self, now: float) -> list[str]:
        return [one.path for one in self._lister.blocked(now)] + self._locator.blocked(now)

    def positions(self) -> dict[str, GlobPosition]:
        unsettled = {os.path.dirname(path) for path in self._pending} | set(self._left_out)
        return {
            pattern: GlobPosition(
                glob.since,
                tuple({one.path for one in self._folders[pattern] if one.listed} - unsettled),
            )
            for pattern, glob in self._globs.items()
        }

    def close(self) -> None:
        self._lister.close()
        self._locator.close()

    def _list(self, folders: list[Folder], now: float, deadline: float) -> list[Folder]:
        """Look at these folders, and return the new ones below them."""
        stale = now - RELIST_POLLS * self._interval
        outcomes = self._lister.run(lambda f: f.look(f.refreshed < stale), folders, now, deadline)
        for folder in folders[: len(folders) - self._lister.left_over]:
            folder.looked = now
        new: list[Folder] = []
        followed: set[str | None] = set()
        for folder, outcome in outcomes.items():
            if outcome is None or folder not in self._folders[folder.pattern]:
                continue
            if isinstance(outcome, Exception):
                self._trouble[folder] = {folder.path: (outcome, None)}
                continue
            if outcome.files and not followed:
                followed = {file.path for file in self._files.by_identity.values()}
            self._take_files(folder, outcome, followed)
            new += self._take_folders(folder, outcome)
            self._files.moved |= folder.listed != (outcome.identity is not None)
            folder.identity, folder.listed = outcome.identity, outcome.identity is not None
            folder.first_pass, folder.refreshed = False, now
            folder.has_files = bool(outcome.files)
        return new

    def _take_files(self, folder: Folder, listing: Listing, followed: set[str | None]) -> None:
        if folder.first_pass:
            history_before = math.inf
        elif folder.listed and folder.identity in (None, listing.identity):
            history_before = -math.inf
        else:  # a new folder, or one that has just been mounted or made readable
            history_before = self._globs[folder.pattern].since.earliest()
        left_out = self._left_out.pop(folder.path, set()).intersection(listing.files)
        if left_out:
            self._left_out[folder.path] = left_out
        earlier = self._trouble.get(folder, {})
        trouble = self._trouble[folder] = {}
        for path in listing.files:
            if path.endswith(COMPRESSED):
                trouble[path] = (_COMPRESSED, None)
            elif path not in followed and path not in left_out:
                if path not in self._pending or self._pending[path].rotation:
                    _, first_match = earlier.get(path, (None, None))
                    self._pending[path] = first_match or _Match(folder.pattern, history_before)
                self._sources[path] = folder
        self._files.dropped["files"] += listing.cut

    def _take_folders(self, folder: Folder, listing: Listing) -> list[Folder]:
        group, new = self._folders[folder.pattern], []
        for key in folder.children.keys() - listing.folders:
            self._forget(folder.children.pop(key))
        for key in listing.folders:
            if key in folder.children:
                continue
            if len(group) >= MAX_FOLDERS:
                self._files.dropped["folders"] += 1
                break
            child = Folder(folder.pattern, *key, first_pass=folder.first_pass)
            folder.children[key] = child
            self._add(child)
            new.append(child)
        return new

    def _add(self, folder: Folder) -> None:
        folder.listed = folder.path in self._globs[folder.pattern].folders
        self._folders[folder.pattern].add(folder)

    def _forget(self, folder: Folder) -> None:
        below = [folder]
        while below:
            gone = below.pop()
            below += gone.children.values()
            self._folders[gone.pattern].discard(gone)
            self._trouble.pop(gone, None)
            self._left_out.pop(gone.path, None)

    def _follow(
        self,
        path: str,
        status: os.stat_result,
        match: _Match,
        by_name: Mapping[str, list[FollowedFile]],
        now: float,
    ) -> FollowedFile | None:
        if file := self._files.by_identity.get(identity_of(status)):
            if file.path is None:
                file.follower.path, file.pattern = path, match.pattern
                file.unnamed_since = math.inf
                self._files.touched.add(file)
            return None
        history = status.st_mtime < match.history_before
        if history and match.rotation:
            return None
        cursor = self._files.earlier_cursor(path, status.st_size, status.st_mtime)
        if history:
            cursor = Cursor(status.st_size, modified=status.st_mtime)
        file = self._files.add(identity_of(status), path, cursor, now)
        file.follower.path, file.pattern = path, match.pattern
        if history:
            file.grew = -math.inf
        else:
            originals = [one for name in original_paths(path) for one in by_name.get(name, ())]
            file.follower.originals = tuple(one.follower for one in originals)
            file.may_be_copy = bool(originals)
            for original in originals:
                original.looked = -math.inf  # its truncation must be noticed first
        return file

    def _keep_to_limit(self) -> None:
        """Leave out the files that were written longest ago."""
        globbed = [one for one in self._files.by_identity.values() if one.path and not one.writers]
        globbed.sort(key=lambda file: (file.grew, file.cursor.modified), reverse=True)
        for file in globbed[MAX_FILES:]:
            assert file.path is not None and file.pattern is not None
            self._files.remove(file)
            self._files.dropped["files"] += 1
            self._left_out.setdefault(os.path.dirname(file.path), set()).add(file.path)
            if file.grew > -math.inf:  # it was read, and a restart must not read it again
                self._globs[file.pattern] = GlobPosition(Moment.now())
