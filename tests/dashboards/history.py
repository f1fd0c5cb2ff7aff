"""Gives a Prometheus a past: scrapes, and what the shipped rules would have recorded of them.

Some rules read their own last result, which promtool's backfill cannot give them. So each is
asked in turn, and its answer written back, with the markers that end a series.
"""

import re
import struct
import urllib.error
import urllib.request
from collections import defaultdict
from functools import cache

import yaml

from gpuwhy.daemon.outputs.metrics.output import MetricsOutput
from tests.dashboards.boards import RULES
from tests.dashboards.grafana import STEP
from tests.rig.servers import prometheus

_STALE = struct.pack("<Q", 0x7FF0000000000002)
_LABEL = re.compile(r'(\w+)="([^"]+)"')  # a scrape drops the empty ones
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def scraped(state):
    """What Prometheus gets from an agent or a hub in that state; with none, it is down."""
    if state is None:
        return "up 0\n"
    metrics = MetricsOutput()
    metrics.publish(state)
    return metrics.render()[0].decode() + "up 1\n"


def _seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60}[duration[-1]]


@cache
def recording_rules():
    """Of all the shipped files, each with the seconds between its turns."""
    return [
        (rule, _seconds(group.get("interval", f"{STEP}s")))
        for file in sorted(RULES.parent.glob("*.rules.yml"))
        for group in yaml.safe_load(file.read_text())["groups"]
        for rule in group["rules"]
        if "record" in rule
    ]


@cache
def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def _series(labels, values):
    """A TimeSeries of the remote write protocol. `values` are by time, and None is stale."""
    pairs = (_field(1, k.encode()) + _field(2, v.encode()) for k, v in sorted(labels) if v)
    doubles = ((at, _STALE if v is None else struct.pack("<d", float(v))) for at, v in values)
    samples = (_field(2, b"\x09" + v + b"\x10" + _varint(at * 1000)) for at, v in doubles)
    return _field(1, b"".join((*(_field(1, pair) for pair in pairs), *samples)))


def _write(server, series):
    if body := b"".join(series):
        as_snappy = _varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body
        headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
        request = urllib.request.Request(f"{server.url}/api/v1/write", as_snappy, headers)
        _DIRECT.open(request, timeout=120).close()


def _scraped_series(scrapes):
    found = defaultdict(dict)
    for labels, time, text in scrapes:
        target = tuple(labels.items())
        for line in text.splitlines():
            if not line.startswith("#"):
                selector, _, value = line.rpartition(" ")
                values = found[target, selector]
                values[time], values[time + STEP] = value, None
    for (target, selector), values in found.items():
        name = "__name__", selector.partition("{")[0]
        yield _series((name, *target, *_LABEL.findall(selector)), values.items())


def _answer(server, rule, time):
    try:
        return server.query(rule["expr"], time=time)
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{rule['record']}, at {time}: {error.read().decode()}") from None


def _record(server, start, end):
    before = defaultdict(dict)
    for time in range(start, end + 3 * STEP, STEP):
        for number, (rule, interval) in enumerate(recording_rules()):
            if (time - start) % interval == 0:
                own = {**rule.get("labels", {}), "__name__": rule["record"]}
                found = _answer(server, rule, time) if time <= end else ()
                now = {frozenset((one["metric"] | own).items()): one["value"][1] for one in found}
                changes = dict.fromkeys(before[number]) | now
                _write(server, (_series(key, [(time, value)]) for key, value in changes.items()))
                before[number] = now


def backfill(folder, start, end, scrapes):
    """Returns the folder of data. Each scrape is a target's labels, a time and a text."""
    with prometheus(folder, {}, ["--web.enable-remote-write-receiver"]) as server:
        _write(server, _scraped_series(scrapes))
        _record(server, start, end)
    return server.data
