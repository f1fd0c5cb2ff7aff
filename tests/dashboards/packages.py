"""Dashboards as Grafana's own npm packages read them. The scripts are in npm/."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

FOLDER = Path(__file__).with_name("npm")


def cells(table, *columns):
    return [tuple(row.get(column, "") for column in columns) for row in table["rows"]]


def request(view, board=None):
    """A `View`, as the scripts take it."""
    times = {"start": view.start, "end": view.end, "step": view.step}
    return {"board": board or view.board, "url": view.server.url, "chosen": view.chosen, **times}


def schema_problems(board):
    command = ["node", FOLDER / "schema.js"]
    return json.loads(subprocess.check_output(command, input=json.dumps(board), text=True))


@contextmanager
def grafana():
    """Gives a function from a `View` to what its panels and annotations hold, and the errors."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["node", FOLDER / "panels.js"], **pipes) as process:

        def see(view, board=None):
            print(json.dumps(request(view, board)), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield see
