"""A real job's profile, from its process to the report at its end and to a comparison."""

import json
import re
import subprocess
import sys
from dataclasses import replace

from tests.rig.node import TRAINING, executable
from tests.watch.support import start, words

TRAIN = """
import os, sys, time
def wait_for_metrics(seconds):
    time.sleep(seconds)  # my secret
print(os.getpid(), flush=True)
step, seconds = 0, float(sys.argv[1])
while (step := step + 1) < 100 or not os.path.exists(sys.argv[2]):
    wait_for_metrics(seconds)
    print(f"step {step} loss 2.5", flush=True)
"""


def test_the_report_at_a_jobs_end_names_its_line_and_the_next_run_is_set_against_it(node):
    (script := node.dir / "train.py").write_text(TRAIN)

    def watched(seconds):
        watch = start(node, sys.executable, script, seconds, node.dir / "stop")
        node.set(1, pid0=int(watch.stdout.readline()))
        node.load([1], replace(TRAINING, util=40, sm_active=35))
        return watch

    slow = watched("0.05")
    next(line for line in slow.stderr if b"input_starved" in line)  # which waits for a profile
    (node.dir / "stop").touch()
    told = words(slow.communicate()[1]).partition("Where its time went")[2]
    assert re.search(r"(5[5-9]|60)% of each step is lost in train.py:4", told), told  # sampled
    assert "my secret" not in told
    assert "That line sleeps" in told.partition("Most worth changing")[2]
    assert b"my secret" not in (node.dir / "state/watch/incidents.sqlite").read_bytes()
    assert "Most worth changing" in words(watched("0.005").communicate()[1])
    command = [executable(), "report", "last", "--against", "last~1", "--config", node.config]
    found = json.loads(subprocess.check_output([*command, "--json"]))
    assert "times faster than B" in found["verdict"]
    assert found["runs"][1]["lines"][0]["function"] == "wait_for_metrics"
