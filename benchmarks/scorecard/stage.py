"""The machine on which jobs play: the real GPU or a stand-in, and one agent that watches it."""

import json
import os
import shutil
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from tests.rig.node import H100, TRAINING, WAITING, Node

REAL_GPU = bool(shutil.which("nvidia-smi"))
_STAND_INS = 4
_FRESH_S = 0.2


class Stage:
    """Several threads may ask it what the agent says, one for each job."""

    def __init__(self) -> None:
        self.node, self._lock = Node(H100, _STAND_INS), threading.Lock()
        self._shown: dict[int, tuple[list[int], bool]] = {}
        self._pids: defaultdict[str, set[int]] = defaultdict(set)  # by job_id, also once it ended
        self._findings: list[dict] = []
        self._asked_at = 0.0

    def start_agent(self, window: float) -> None:
        real = {}
        if REAL_GPU:
            self.node.env, real = dict(os.environ), {"host": {}, "logs": {"kernel": None}}
        interval = "1s" if window >= 10 else "500ms"
        self._agent = self.node.agent(interval=interval, window=f"{window}s", **real)
        model = self._agent.series("gpu_info")[0][0]["model"]
        self.gpu = model if REAL_GPU else "No GPU (a stand-in NVML)"

    def findings(self, pids: Collection[int]) -> list[dict]:
        """Those above `info` that are of the job with these processes, or of no job."""
        with self._lock:
            if time.monotonic() - self._asked_at > _FRESH_S:
                self._ask()
            own = {job for job, seen in self._pids.items() if not seen.isdisjoint(pids)}
            return [one for one in self._findings if one["job_id"] in own or not one["job_id"]]

    def recording(self) -> bytes:
        url = f"http://127.0.0.1:{self._agent.port}/api/v1/recording"
        with urllib.request.urlopen(url) as answer:
            return answer.read()

    def _ask(self) -> None:
        if not REAL_GPU:
            self._show_on_stand_in()
        status = json.loads(self._agent.get("/api/v1/status", 30))
        for job in status["jobs"]:
            self._pids[job["job_id"]].update(rank["pid"] for rank in job["ranks"])
        self._findings = [one for one in status["findings"] if one["severity"] != "info"]
        self._asked_at = time.monotonic()

    def _show_on_stand_in(self) -> None:
        self.node.mirror_proc()
        for gpu in range(_STAND_INS):
            marks = {
                pid: mark
                for mark in sorted(self.node.dir.glob(f"*/cues/gpu.{gpu}.*"))
                if Path(f"/proc/{(pid := int(mark.suffix[1:]))}/exe").exists()
            }
            busy = any(time.time() - mark.stat().st_mtime < 0.9 for mark in marks.values())
            before = self._shown.get(gpu, ([], False))
            if before != (list(marks), busy):
                self._shown[gpu] = list(marks), busy
                listed = dict.fromkeys(range(len(before[0]))) | dict(enumerate(marks))
                keys = {f"pid{place}": pid for place, pid in listed.items()}
                self.node.set(gpu, mem_used=bool(marks) * (40 << 30), **keys)
                self.node.load([gpu], TRAINING if busy else WAITING)
