"""The real agent, started on a simulated node and watched through HTTP."""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path
from re import findall

from scripts.servers import free_port

WINDOW_S = 2
PATIENCE_S = 4 * WINDOW_S + 4  # no rule waits for more than four windows


def executable():
    return os.environ.get("GPUWHY") or str(Path(sys.executable).with_name("gpuwhy"))


def append(path, text):
    with open(path, "ab") as log:
        log.write(text if isinstance(text, bytes) else text.encode())


def until(what, condition, seconds=PATIENCE_S):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {what}"
        time.sleep(0.2)
    return result


class Agent:
    """`gpuwhy run` on a Node, seen only through HTTP."""

    def __init__(self, node, paths, interval, window, overrides):
        self.node, self.port = node, free_port()
        config = {
            "listen": f"127.0.0.1:{self.port}",
            "interval": interval,
            "state_dir": str(node.dir / "state"),
            "logs": {"paths": [str(p) for p in paths], "kernel": str(node.kernel_log)},
            "host": {"procfs": str(node.dir / "proc"), "sysfs": str(node.dir / "sys")},
            "diagnosis": {"window": window},
            **overrides,
        }
        (node.dir / "config.yaml").write_text(json.dumps(config))
        with (node.dir / "agent.err").open("ab") as out:
            command = [executable(), "run", "--config", node.dir / "config.yaml"]
            self.process = node.spawn(command, env=node.env, stdout=out, stderr=out)
        until("the agent answers", self._answers, 20)
        time.sleep(1.5)

    def _answers(self):
        if self.process.poll() is not None:
            raise AssertionError(
                "the agent exited: " + (self.node.dir / "agent.err").read_text()[-300:]
            )
        try:
            return self.get("/metrics")
        except OSError:
            return False

    def get(self, path, seconds=3):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}{path}", timeout=seconds) as reply:
            return reply.read().decode()

    def series(self, name, **labels):
        """[(labels, value)] of the series of gpuwhy_NAME that carry these labels."""
        found = []
        for line in self.get("/metrics").splitlines():
            if line.startswith((f"gpuwhy_{name}{{", f"gpuwhy_{name} ")):
                own = dict(findall(r'(\w+)="((?:[^"\\]|\\.)*)"', line))
                if all(own.get(k) == str(v) for k, v in labels.items()):
                    found.append((own, float(line.rsplit(" ", 1)[1])))
        return found

    def value(self, name, **labels):
        found = self.series(name, **labels)
        return sum(value for _, value in found) if found else None

    def rate(self, name, seconds=10, **labels):
        start, first = time.monotonic(), self.value(name, **labels)
        assert first is not None, f"no gpuwhy_{name} {labels}"
        time.sleep(seconds)
        return (self.value(name, **labels) - first) / (time.monotonic() - start)

    def findings(self, code=None):
        """Active findings with this code, or all above `info`."""
        active = json.loads(self.get("/api/v1/findings"))["findings"]
        return [f for f in active if (f["code"] == code if code else f["severity"] != "info")]

    def expect(self, code, says=(), **fields):
        def matches(f):
            text = json.dumps(f).lower()
            return all(f.get(k) == v for k, v in fields.items()) and all(
                word.lower() in text for word in says
            )

        try:
            found = until(
                f"{code} {fields} saying {list(says)}",
                lambda: [f for f in self.findings(code) if matches(f)],
            )
        except AssertionError as error:
            raise AssertionError(
                f"{error}; active: {[(f['code'], f['gpus'], f['ranks']) for f in self.findings()]}"
            ) from None
        assert found[0]["summary"] and found[0]["remedy"], f"{code} has no summary or remedy"
        until(
            f"gpuwhy_finding_active for {code}", lambda: self.value("finding_active", code=code), 2
        )
        return found[0]

    def expect_only(self, *codes, seconds=PATIENCE_S):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            others = [(f["code"], f["gpus"]) for f in self.findings() if f["code"] not in codes]
            assert not others, f"false alarm: {others}"
            time.sleep(0.3)
