"""What a thread does on each line: it runs Python, runs native code, or sleeps on something.

py-spy's recordings do not say. So the thread is looked at about as often as it is sampled, and
each look reads its line, its state and its line again.
"""

import struct
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from gpuwhy.collectors.stacks.interpreter import Place, ThreadState, find_thread_state
from gpuwhy.collectors.stacks.process import awaits_ranks
from gpuwhy.collectors.stacks.syscalls import Call
from gpuwhy.collectors.stacks.threads import Thread, Threads
from gpuwhy.collectors.torch.memory import Garbled, Memory
from gpuwhy.model.stacks import Frame, Sleep

_CLOSE_LOOKS = 3  # at each sleep on each line; later ones are taken to be the same
_SEARCHES = 5  # for the thread's state, as each can be torn


class Activity(NamedTuple):
    """As in `ProcessStack`."""

    holds_gil: bool = False
    state: str = ""
    sleep: Sleep = ""
    gloo_waits: bool = False
    file: str = ""
    mount: str = ""


class ActivityLog:
    """The looks at one thread."""

    def __init__(self, folder: str, thread: Thread, memory: Memory, maps: bytes) -> None:
        self._folder, self._thread, self._memory, self._maps = folder, thread, memory, maps
        self._state: ThreadState | None = None
        self._searches = 0
        self._seen: dict[tuple[str, str], list[Activity]] = defaultdict(list)
        self._sleeps: dict[tuple[object, ...], list[Activity]] = defaultdict(list)
        self._gil: set[int] = set()  # its futexes
        self.looks = 0
        self.awaiting = 0  # looks that found it asleep in the standard library, as on a queue

    def on(self, line: Frame) -> list[Activity]:
        return self._seen.get((line.place, line.function), [])

    def look(self) -> Activity:
        self._memory.renew()
        with suppress(Garbled, struct.error):
            if self._state is None and self._searches < _SEARCHES:
                self._searches += 1
                self._state = find_thread_state(self._memory, self._maps, self._thread.address)
            if self._state:
                return self._look(self._state)
        return Activity()

    def _look(self, state: ThreadState) -> Activity:
        place, thread = state.place(), Thread(self._folder, self._thread.host_id)
        activity = Activity(place.holds_gil, "R")
        if thread.state != "R":
            call = thread.call
            if state.place() == place:  # or it has run meanwhile
                activity = self._asleep(thread, call, place)
        if line := state.line(place):
            self._seen[line.place, line.function].append(activity)
            self.looks += 1
            self.awaiting += activity.sleep in ("poll", "lock") and line.package == "stdlib"
        return activity

    def _asleep(self, thread: Thread, call: Call, place: Place) -> Activity:
        futex = call.arguments[0] if call.name == "futex" else None
        if futex in self._gil:  # which it may await on any line, and which is dear to tell
            return Activity(state=thread.state)
        earlier = self._sleeps[place, thread.state, call.name, call.stack_pointer]
        if len(earlier) < _CLOSE_LOOKS:
            wait, threads = thread.wait, Threads(self._folder, thread.host_id)
            if futex and not wait.sleep:
                self._gil.add(futex)
            gloo = bool(wait.sleep) and awaits_ranks(threads, thread, self._maps)
            earlier.append(
                Activity(place.holds_gil, thread.state, wait.sleep, gloo, wait.file, wait.mount)
            )
        # A short sleep can end before it has been read.
        return max(reversed(earlier), key=lambda one: (bool(one.sleep), one.gloo_waits))
