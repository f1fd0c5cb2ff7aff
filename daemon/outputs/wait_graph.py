"""A wait graph as JSON, and that as a tree of text."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpuwhy.decoding import encode
from gpuwhy.model.stacks import Frame
from gpuwhy.model.wait_graph import WaitGraph
from gpuwhy.text import capitalized

Json = dict[str, Any]


class Row(NamedTuple):
    """A sentence, and the branches that go before its first line and before its others."""

    first: str
    rest: str
    text: str
    mark: str = ""  # that `text` begins with, if it is of a root


def wait_graph_json(graph: WaitGraph | None) -> Json | None:
    plain: Json | None = encode(graph)
    return plain


def wait_rows(graph: Json) -> Iterator[Row]:
    """The root comes first, and under each box go those that wait for it."""
    for tree in graph["trees"]:
        if tree["title"]:
            yield Row("", "", tree["title"])
        heads, waiters = tree["heads"], tree["waiters"]
        for number, head in enumerate(heads):
            last = number == len(heads) - 1 and not waiters
            first, rest = ("└ " if last else "├ " if number else "┌ "), ("  " if last else "│ ")
            if len(heads) == 1:
                first, rest = "", ("  " if last else "│ ")
            mark = head["mark"] and f"{head['mark'].upper()} "
            yield Row(first, rest, mark + _sentence(head), mark)
        yield from _branches(waiters)
    yield from (Row("", "  ", note) for note in graph["notes"])


def _branches(waiters: Sequence[Json]) -> Iterator[Row]:
    trunks: list[str] = []
    for number, box in enumerate(waiters):
        depth, later = box["depth"], [other["depth"] for other in waiters[number + 1 :]]
        last = next((other for other in later if other <= depth), 0) != depth
        del trunks[max(depth - 1, 0) :]
        first = "".join(trunks) + ("└─ " if last else "├─ ")
        trunks.append("   " if last else "│  ")
        has_waiters = later[:1] == [depth + 1]
        yield Row(first, "".join(trunks) + ("│ " if has_waiters else "  "), _sentence(box))


def _sentence(box: Json) -> str:
    words = [box["ranks"], box["place"], box["line"] and f"({Frame(**box['line']).place})"]
    if edge := box["edge"]:
        call = " ".join(filter(None, (edge["verb"], edge["call"], edge["group"])))
        words += [call if edge["known"] else f"{call},", edge["whom"]]
    return capitalized(" ".join(filter(None, [*words, box["doing"]])))
