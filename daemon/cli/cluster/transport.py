"""A node's part as lines of srun's output, which mixes the nodes' lines and breaks long ones."""

import base64
import json
import re
import zlib
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from gpuwhy.model.fleet import FORMAT, NodeReport
from gpuwhy.model.settings import Settings

Kind = Literal["doctor", "stacks"]

_WIDTH = 700  # with the node's name, under the 1024 bytes that srun keeps together
_LINE = re.compile(r"gpuwhy-part (\S+) ([\w+/=]+|\.)$", re.ASCII | re.MULTILINE)
_END = "."


@dataclass(frozen=True)
class Part:
    """What one node has to say."""

    report: NodeReport | None = None
    settings: Settings = field(default_factory=Settings)  # that it was judged by
    watched_seconds: float = 0.0  # if no agent gave it
    problem: str = ""  # why there is no report


def lines(node: str, part: Part) -> list[str]:
    """Not by msgspec alone, which refuses a name that is not UTF-8."""
    data = json.dumps(msgspec.to_builtins(part), ensure_ascii=False).encode(errors="replace")
    text = base64.b64encode(zlib.compress(data)).decode()
    pieces = [text[at : at + _WIDTH] for at in range(0, len(text), _WIDTH)]
    return [f"gpuwhy-part {node} {piece}" for piece in (*pieces, _END)]


def parts(output: str) -> dict[str, Part]:
    """By node, those that are whole. Other lines, such as a task prolog's, are passed over."""
    pieces: dict[str, list[str]] = {}
    for node, piece in _LINE.findall(output):
        pieces.setdefault(node, []).append(piece)
    return {node: _decoded("".join(own[:-1])) for node, own in pieces.items() if own[-1] == _END}


def _decoded(text: str) -> Part:
    try:
        part = msgspec.json.decode(zlib.decompress(base64.b64decode(text)), type=Part)
        if not part.report or part.report.format == FORMAT:
            return part
    except (ValueError, zlib.error, msgspec.MsgspecError):
        pass
    return Part(problem="its answer can't be read; it may have another version of gpuwhy")
