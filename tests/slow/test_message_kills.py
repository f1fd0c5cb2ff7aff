"""The real agent, killed twenty times while incidents open and end."""

import random
import re
import time
from collections import Counter
from dataclasses import replace

import pytest

from gpuwhy.daemon.outputs.checkpoint import peek_checkpoint
from gpuwhy.daemon.outputs.notifications.outbox import load_outbox
from tests.notifications.receivers import webhook
from tests.rig.agent import executable, until
from tests.rig.node import H100, TRAINING, Node

pytestmark = pytest.mark.slow

HOT = replace(TRAINING, power=0.4, clock=0.25, reasons=0x20, temp=88)
GPUS = 5


def test_twenty_kills_lose_no_message_and_repeat_none():
    chance = random.Random(15)
    with Node(H100, GPUS) as node, webhook() as hook:
        for gpu in range(GPUS):
            node.job([gpu], launcher=None, name=f"job{gpu}")
        node.load(range(GPUS), TRAINING)
        process, state = node.agent(notify=[hook.url], window="1s").process, node.dir / "state"

        def kill_within(seconds):
            nonlocal process
            time.sleep(chance.uniform(0, seconds))
            assert process.poll() is None
            process.kill(), process.wait()
            hook.status = chance.choice([200, 200, 503])
            command = [executable(), "run", "--config", node.dir / "config.yaml"]
            process = node.spawn(command, env=node.env)

        def is_hot():
            findings = peek_checkpoint(state, 1, str(node.dir / "proc")).findings
            return any(finding.code == "thermal_throttle" for finding in findings)

        for gpu in range(GPUS):
            for load in (HOT, TRAINING):
                node.load([gpu], load)
                kill_within(3)
                until("the agent sees it", lambda load=load: is_hot() == (load is HOT), 60)
                kill_within(1.5)  # about when the message is made and sent
        hook.status = 200

        def all_is_sent():
            outbox = load_outbox(state)[0]
            return not (outbox.incidents or outbox.pending)

        until("nothing is left", all_is_sent, 60)
    titles = [m["message"] if "Digest" in m["title"] else m["title"] for m in hook.took]
    told = Counter(re.findall(r"(Critical|Over|Closed): Heat.*: GPU (\d)", "\n".join(titles)))
    assert told == {(word, str(gpu)): 1 for word in ("Critical", "Over") for gpu in range(GPUS)}
