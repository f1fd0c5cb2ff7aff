"""What stands in for a name or a path in a recording."""

from dataclasses import replace
from typing import TypeVar

from gpuwhy.model.collectives import Collective, Group
from gpuwhy.model.stacks import AwaitedThread, ProcessStack

_Stack = TypeVar("_Stack", ProcessStack, AwaitedThread)

_LONGEST_GROUP_NUMBER = 4  # digits
_LONGEST_KIND = 100  # characters, of a file system's


class Names:
    """For one recording, in which each user, file, node and process group keeps its number."""

    def __init__(self) -> None:
        self._known: dict[str, dict[str, str]] = {}

    def of(self, kind: str, name: str) -> str:
        """`user-1`, for the first of the kind `user`. An empty name stays empty."""
        known = self._known.setdefault(kind, {})
        return name and (known.get(name) or known.setdefault(name, f"{kind}-{len(known) + 1}"))

    def group(self, group: Group) -> Group:
        name = self._group_name(group.name)
        return group if name == group.name else replace(group, name=name)

    def collective(self, call: Collective) -> Collective:
        location = call.location and call.location.without_folders()
        return replace(call, group=self._group_name(call.group), location=location)

    def _group_name(self, name: str) -> str:
        """PyTorch numbers its groups, but a job may name them."""
        is_number = len(name) <= _LONGEST_GROUP_NUMBER and name.isdecimal()
        return name if is_number else self.of("group", name)


def without_folders(stack: ProcessStack) -> ProcessStack:
    return replace(_without_paths(stack), thread=stack.thread and _without_paths(stack.thread))


def _without_paths(stack: _Stack) -> _Stack:
    """The line is the point of a recording, so files and functions keep their names."""
    kind = stack.mount.rpartition(" ")[2][:_LONGEST_KIND]
    return replace(
        stack,
        frames=tuple(frame.without_folders() for frame in stack.frames),
        file=stack.file.rpartition("/")[2],
        mount=kind and f"a mount {kind}",
    )
