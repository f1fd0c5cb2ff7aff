"""Real hubs under a real Prometheus, with simulated agents and a webhook."""

import json
import os
import subprocess
import time
from contextlib import ExitStack, closing

import pytest

from scripts.servers import free_port, stop
from tests.fleet.mocks import LAYOUT, PATIENCE, Agents
from tests.notifications.receivers import webhook
from tests.rig.agent import executable, until
from tests.rig.fleet import LINE
from tests.rig.servers import prometheus

WINDOW = 2


class Site:
    def __init__(self, stack, folder):
        self.stack, self.folder, self.hubs = stack, folder, {}
        self.agents = stack.enter_context(closing(Agents()))
        self.webhook = stack.enter_context(webhook())
        self.ports = {"first": free_port(), "second": free_port()}
        hubs = [{"targets": [f"127.0.0.1:{port}" for port in self.ports.values()]}]
        scraped = [
            {"job_name": "gpuwhy", "static_configs": LAYOUT.targets(self.agents.server_port)},
            {"job_name": "hub", "static_configs": hubs},
        ]
        config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": scraped}
        self.prometheus = stack.enter_context(prometheus(folder / "prometheus", config))
        all_there = f"count(gpuwhy_build_info) == {LAYOUT.nodes}"
        until("every agent is scraped", lambda: self.prometheus.query(all_there), PATIENCE)

    def start(self, name, **env):
        config = {
            "listen": f"127.0.0.1:{self.ports[name]}",
            "interval": 0.2,
            "state_dir": str(self.folder / name),
            "diagnosis": {"window": WINDOW},
            "prometheus": {"url": self.prometheus.url},
            "notify": [{"url": self.webhook.url}],
        }
        (path := self.folder / f"{name}.yaml").write_text(json.dumps(config))
        with (self.folder / f"{name}.log").open("w") as log:
            command = [executable(), "hub", "--config", path]
            hub = subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log)
        self.stack.callback(stop, hub)
        self.hubs[name] = hub
        at_work = f'gpuwhy_hub_working_since_seconds{{instance="{config["listen"]}"}}'
        self.logs(name, "started")
        until(f"the {name} hub works", lambda: self.prometheus.query(at_work), PATIENCE)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def logs(self, name, words):
        until(f"the {name} hub logs {words}", lambda: words in self.log(name), PATIENCE)

    def titles(self, count):
        """Once there are that many, and more have had time to come."""
        until(f"{count} messages", lambda: len(self.webhook.took) >= count, PATIENCE)
        time.sleep(2 * WINDOW)
        return [message["title"] for message in self.webhook.took]


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(stack, tmp_path)


@pytest.mark.slow
def test_a_hang_is_one_message_through_a_restart_and_its_recording_replays(site):
    site.agents.hung, (node, rank) = True, LAYOUT.culprit
    site.start("first")
    (title,) = site.titles(1)
    assert f"rank {rank}, data.py:{LINE}" in title and f"job llm on gpu{node}" in title
    stop(site.hubs["first"])
    site.start("first")
    assert site.titles(1) == [title] and "finding raised" not in site.log("first")
    site.agents.hung = False
    assert site.titles(2)[1:] == [title.replace("Critical", "Over")]
    (recording,) = (site.folder / "first/recordings").iterdir()
    done = subprocess.run(
        [executable(), "replay", "--json", recording], capture_output=True, check=False
    )
    (found,) = json.loads(done.stdout)["findings"]
    assert (found["code"], found["ranks"]) == ("collective_hang", [rank])


@pytest.mark.slow
def test_two_hubs_send_once_and_the_second_goes_on_when_the_first_dies(site):
    site.start("first")
    site.start("second")
    site.logs("second", "an older hub sends")
    site.agents.hung = True
    site.logs("second", "finding raised")
    (title,) = site.titles(1)
    site.hubs["first"].kill()
    site.logs("second", "taking over")
    site.agents.hung = False
    assert site.titles(2) == [title, title.replace("Critical", "Over")]


@pytest.mark.slow
def test_the_second_hub_sends_what_the_first_cannot(site):
    site.start("first", http_proxy=f"http://127.0.0.1:{free_port()}", no_proxy="")
    site.start("second")
    site.logs("second", "an older hub sends")
    site.agents.hung = True
    (title,) = site.titles(1)
    assert title.startswith("Critical") and "taking over" in site.log("second")
