import json
import os
import re
from contextlib import redirect_stderr

import pytest

from gpuwhy.log import log

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"


def test_an_event_is_one_line_of_json(capsys):
    log.warning("collector failing", problem="a\nb", gpus=(0, 1))
    entry = json.loads(capsys.readouterr().err)
    assert re.fullmatch(TIME, entry.pop("timestamp"))
    assert (entry.pop("event"), entry.pop("level")) == ("collector failing", "warning")
    assert entry == {"problem": "a\nb", "gpus": [0, 1]}


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_a_readable_line_in_which_text_stays_text(monkeypatch, no_colour):
    monkeypatch.setenv("NO_COLOR", no_colour)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = os.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "w") as stream, redirect_stderr(stream):
        log.error("stopped", problem="\x1b[2J")
        line = shown.readline().decode()
    plain = re.sub(r"\x1b\[[\d;]+m", "", line)
    assert (plain == line) == bool(no_colour)
    assert re.fullmatch(rf"{TIME} \[error +\] stopped +problem='\\x1b\[2J'\r\n", plain)


def test_a_full_disk_costs_only_the_line(capsys):
    with pytest.raises(OSError), open("/dev/full", "w") as full, redirect_stderr(full):
        log.info("lost")
        print("survived")  # closing the file is what raises
    assert capsys.readouterr().out == "survived\n"
