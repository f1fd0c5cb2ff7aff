"""`gpuwhy top` on a pseudo-terminal, and through a pipe."""

import os
import re
import signal
import subprocess
import termios
from contextlib import suppress
from threading import Thread

from tests.rig.agent import executable, until

PLAIN = {"TERM": "xterm", "LC_ALL": "C.UTF-8", "NO_COLOR": "", "COLUMNS": "80"}
PATIENCE_S = 30


def once(*words, env=os.environ, **variables):
    command = [executable(), "top", *words]
    env = {**env, **PLAIN, **variables}
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=PATIENCE_S, check=False
    )


class Terminal:
    def __init__(self, *words, env=os.environ, **variables):
        self._master, self.slave = os.openpty()
        self.modes, self.written = termios.tcgetattr(self.slave), b""
        self._set_size(80, 24)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = subprocess.Popen(
            [executable(), "top", *words], env={**env, **PLAIN, **variables}, **streams
        )
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.slave)
        self._reader.join()
        os.close(self._master)

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._master, 65536):
                self.written += data

    def _set_size(self, columns, rows):
        subprocess.run(
            ["stty", "cols", str(columns), "rows", str(rows)], stdin=self.slave, check=True
        )
        self.rows = rows

    def resize(self, columns, rows):
        self._set_size(columns, rows)
        self.process.send_signal(signal.SIGWINCH)

    def type(self, keys):
        os.write(self._master, keys)

    def screen(self):
        """The last frame, once it is whole: each of its lines begins by placing the cursor."""
        last = self.written.decode(errors="replace").rpartition("\x1b[1;1H")[2]
        lines = re.split(r"\x1b\[\d+;1H", re.sub(r"\x1b\[[\d;]*m", "", last))
        return "\n".join(lines) if len(lines) == self.rows else ""

    def shows(self, *texts, without="\0"):
        def fitting():
            screen = self.screen()
            return all(text in screen for text in texts) and without not in screen and screen

        try:
            return until(f"the screen shows {texts}", fitting, PATIENCE_S)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.screen() or self.written[-2000:]}") from None

    def is_as_it_was(self):
        until("it leaves the screen", lambda: self.written.endswith(b"\x1b[?1049l\x1b[?25h"))
        return until("the modes are restored", lambda: termios.tcgetattr(self.slave) == self.modes)
