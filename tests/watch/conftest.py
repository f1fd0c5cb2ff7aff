import json

import pytest

from tests.notifications.receivers import webhook
from tests.rig.node import RTX4090, Node, executable, free_port


@pytest.fixture
def node():
    with Node(RTX4090, 2) as node:
        config = {
            "listen": f"127.0.0.1:{free_port()}",
            "interval": "100ms",
            "state_dir": str(node.dir / "state"),
            "logs": {"kernel": str(node.kernel_log)},
            "host": {"sysfs": str(node.dir / "sys")},
            "diagnosis": {"window": 1},
        }
        node.config = node.dir / "watch.yaml"
        node.config.write_text(json.dumps(config))
        node.watch = [executable(), "watch", "--config", str(node.config), "--"]
        yield node


@pytest.fixture
def phone(node):
    with webhook() as phone:
        to = {"url": phone.url, "severity": "warning", "finished": True}
        node.config.write_text(json.dumps(json.loads(node.config.read_text()) | {"notify": [to]}))
        yield phone
