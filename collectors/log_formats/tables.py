"""Reads the tables that lie beside this module."""

import pkgutil
from typing import TypeVar

import msgspec
import yaml

_Table = TypeVar("_Table")


def read_table(name: str, shape: type[_Table]) -> _Table:
    text = pkgutil.get_data(__package__, name) or b""
    return msgspec.convert(yaml.load(text, yaml.CSafeLoader), shape)
