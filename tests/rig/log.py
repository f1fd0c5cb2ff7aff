"""The agent's log, as a list."""

import json
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock


@contextmanager
def capture_logs():
    entries = []
    stream = SimpleNamespace(
        write=lambda line: entries.append(json.loads(line)), flush=sys.stderr.flush, isatty=bool
    )
    with mock.patch("gpuwhy.log.sys", SimpleNamespace(stderr=stream)):
        yield entries
