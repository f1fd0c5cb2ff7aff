"""A job's wait-for graph, folded to a few boxes and put in words, so that outputs only draw it.

Its size does not grow with the job's.
"""

from dataclasses import dataclass
from typing import Literal

from gpuwhy.model.stacks import Frame

# What a wait ends at.
TreeKind = Literal[
    "root",  # ranks that the analysis blames
    "mismatch",  # members of one group that made different calls
    "cycle",  # ranks that wait for one another
    "silent",  # the ranks of a node that answers nobody
    "awaited",  # ranks that others wait for, and that are not blamed
    "unheard",  # ranks that no report speaks of
    "joined",  # calls from which no rank is missing
    "unknown",  # ranks that wait, for nobody knows whom
]


@dataclass(frozen=True, slots=True)
class Edge:
    """How the ranks of a box wait. Its parts follow their names as one sentence."""

    verb: str  # "wait in", "waits on", "may be waiting"
    call: str  # "`all_reduce`", "a lock", or empty
    group: str  # "number 49 of the group of ranks 0-3", "of 40 groups of 250 ranks", or empty
    whom: str  # "for rank 3"
    known: bool = True  # and not inferred, for want of PyTorch's records


@dataclass(frozen=True, slots=True)
class Box:
    """Ranks that wait alike, or that hold the others up alike."""

    ranks: str  # "ranks 0-2, 5", or "9,960 ranks (0-999, …)"
    count: int
    place: str = ""  # at the hub: "on gpu3", or "on 1,245 nodes"
    doing: str = ""  # follows their names: "is blocked on a lock"
    cause: str = ""  # a code in the catalogue, where `doing` may name a file, a host or a program
    line: Frame | None = None  # if they all have the same
    mark: Literal["root", "likely root", ""] = ""
    # A waiter's leads to the box above it. A head's leads to the next head, and round to the first.
    edge: Edge | None = None
    depth: int = 0  # 1 waits for the heads; 2 for the last box of depth 1 before it; and so on


@dataclass(frozen=True, slots=True)
class WaitTree:
    """The boxes at which a wait ends, and those that wait for them, directly or not."""

    kind: TreeKind
    title: str  # empty where the boxes say it all
    heads: tuple[Box, ...]
    waiters: tuple[Box, ...] = ()  # each followed by those that wait for it


@dataclass(frozen=True, slots=True)
class WaitGraph:
    """Every rank of the job is in one box, or in one note."""

    trees: tuple[WaitTree, ...]  # the one with the root first
    notes: tuple[str, ...] = ()
