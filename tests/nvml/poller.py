"""An NvmlCollector in a process of its own, since a process can load only one NVML library."""

import ctypes
import pickle
import subprocess
import sys

from gpuwhy.collectors.protocol import Context
from gpuwhy.model.snapshot import Snapshot

SLOW_S = 15


class Poller:
    """Time is injected: each poll is a second after the last, unless it says otherwise."""

    def __init__(self, node):
        self.now = 1000.0
        self.events = []
        self._process = subprocess.Popen(
            [sys.executable, "-W", "error", __file__],
            env=node.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def stop(self):
        self._process.communicate(timeout=60)
        assert self._process.returncode == 0

    def ask(self, *request):
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def poll(self, after=1):
        self.now += after
        self.last = self.ask("poll", self.now)
        self.events += self.last.events
        return Snapshot(self.now, 0, **self.last.readings)

    def run(self, seconds):
        return [self.poll() for _ in range(seconds)]

    def run_unseen(self, seconds):
        self.ask("poll_unseen", [self.now + second + 1 for second in range(seconds)])
        self.now += seconds

    def settle(self):
        """Poll until everything, however rarely it is read, has been read again."""
        for _ in range(4):
            self.poll(SLOW_S)
        return self.run(3)[-1]


def serve():
    import pynvml

    from gpuwhy.collectors.nvml import collector as source

    # Real time passes between a poll's calls, which a loaded machine would turn into error.
    source.time = type("FrozenTime", (), {"monotonic": staticmethod(lambda: 0.0)})
    nvml = source.NvmlCollector(SLOW_S, graphics=True)

    def poll(now):
        return nvml.poll(Context(Snapshot(now, 0)))

    verbs = {
        "poll": poll,
        "poll_unseen": lambda times: len([poll(now).problem for now in times]),
        "close": nvml.close,
        "count": lambda name: ctypes.c_long.in_dll(pynvml.nvmlLib, f"fake_{name}").value,
    }
    earlier = None
    while sys.stdin.buffer.peek(1):
        verb, *arguments = pickle.load(sys.stdin.buffer)
        if pynvml.nvmlLib:
            pynvml.nvmlLib.fake_reload_now()
        if verb == "poll_beside_last":  # one pickle keeps the objects that they share identical
            reply = earlier, poll(*arguments)
        else:
            reply = earlier = verbs[verb](*arguments)
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
