import gzip
import json
import math
from pathlib import Path

from gpuwhy.daemon.demo.simulation import simulate
from gpuwhy.daemon.demo.stories import find_story
from gpuwhy.daemon.pipeline import Pipeline
from gpuwhy.model.settings import Settings

START = 1_800_000_000
WINDOW = 30
VERSION_1 = Path(__file__).parent.parent / "data/recordings/version-1.jsonl.gz"


def play(story, windows, step=5, lasts=math.inf, start=START, **options):
    story = find_story(story) if isinstance(story, str) else story
    times = [float(time) for time in range(start, start + round(windows * WINDOW) + 1, step)]
    return list(simulate(story, times, lasts=lasts * WINDOW, **options))


def states(snapshots, settings=None):
    return map(Pipeline(settings or Settings()).step, snapshots)


def alarms(findings):
    return [finding for finding in findings if finding.severity != "info"]


def lines_of(recording):
    return [json.loads(line) for line in gzip.decompress(recording).splitlines()]


def packed(lines):
    return gzip.compress("".join(json.dumps(line) + "\n" for line in lines).encode(), 1)
