"""Small YAML files as people really save them, with one-line errors."""

import difflib
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import Any

import yaml

from gpuwhy.encoding import decode_text
from gpuwhy.errors import UserError
from gpuwhy.text import printable

MAX_BYTES = 256 * 1024
MAX_NESTING = 16
MAX_ALIASES = 100


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Refuse a repeated key, which PyYAML would let silently replace the first."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.tag == "tag:yaml.org,2002:merge":
                raise yaml.MarkedYAMLError(None, None, "<< is not supported", key.start_mark)
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_limited(path: str | Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{printable(str(path))}: cannot read it: {error.strerror}") from None


def parse_yaml(data: bytes, source: str) -> object:
    """The document in `data`, or None if it is empty. `source` names it in errors."""
    if len(data) > MAX_BYTES:
        raise UserError(f"{source}: larger than the limit of {MAX_BYTES // 1024} KiB")
    text = ""
    try:
        text = decode_text(data)
        _check_shape(text, source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = printable(error.problem or "cannot be parsed")
        raise UserError(f"{source}: line {line}: {problem}{_hint(text, line)}") from None
    # PyYAML's constructors let these through for a malformed date, number or tagged value.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise UserError(f"{source}: not YAML text: {printable(str(error))}") from None


def unknown(what: str, name: object, valid: Collection[str]) -> str:
    """The complaint about `name`, with the valid name nearest to it."""
    text = printable(name if isinstance(name, str) else shown(name), 60)
    nearest = difflib.get_close_matches(text.lower(), valid, n=1, cutoff=0)
    return f"unknown {what} '{text}'" + (f"; the nearest is '{nearest[0]}'" if nearest else "")


def shown(value: object) -> str:
    """A value for an error message. Aliases can make a collection far too large to print."""
    if isinstance(value, list | dict | set):
        return "a list" if isinstance(value, list) else "a mapping"
    if isinstance(value, int) and value.bit_length() > 64:
        return "a huge number"
    return "nothing" if value is None else printable(repr(value), 60)


def _check_shape(text: str, source: str) -> None:
    depth = aliases = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > MAX_NESTING:
            raise UserError(f"{source}: nested deeper than the limit of {MAX_NESTING} levels")
        if aliases > MAX_ALIASES:
            raise UserError(f"{source}: more aliases than the limit of {MAX_ALIASES}")


def _hint(text: str, line: int) -> str:
    content = "".join(text.splitlines()[line - 1 : line])
    if "\t" in content:
        return " (YAML takes spaces, not tabs)"
    if content.startswith("```"):
        return " (remove the ``` lines around the settings)"
    before, found, _ = text.partition("\N{NO-BREAK SPACE}")
    if found and (where := len(f"{before}.".splitlines())) <= line:
        return f" (line {where} has a no-break space: type an ordinary one)"
    if "*" in content or "[:" in content:
        return " (put a value that starts with * or [ in quotes)"
    return ""
