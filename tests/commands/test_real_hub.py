"""From a machine with no driver, through a real hub and Prometheus, to real agents and ranks."""

import json

import pytest

from scripts.servers import stop
from tests.commands.support import Site, gpuwhy
from tests.rig.node import until
from tests.stacks.support import marked


@pytest.mark.slow
def test_a_hang_as_a_login_node_sees_it(tmp_path):
    with Site(tmp_path) as site:
        site.start().hang()
        until("it hangs", lambda: site.ask("doctor", "4711").returncode == 1, 90)
        (found,) = (f for f in site.json("doctor", "4711")["findings"] if f["severity"] != "info")
        assert (found["code"], found["node"], found["ranks"]) == ("collective_hang", "node2", [3])

        (config := tmp_path / "login.yaml").write_text(json.dumps({"hub": site.url}))
        for words in ("stacks 4711", "top --once", "report 4711"):
            done = gpuwhy(*words.split(), "--config", config)
            assert done.returncode == 0 and "driver" not in done.text, done.text
            assert f"rank.py:{marked('lock')}" in done.text and "3 on node2" in done.text
        (run,) = (word for word in site.ask("report", "--jobs", "4712").text.split() if "@" in word)
        assert run.endswith("@node2") and "run4712" in site.ask("report", run).text
        other = site.ask("doctor", "4712")
        assert other.returncode == 0 and "4711" not in other.text.replace(site.url, "")

        stop(site.hub)
        done = gpuwhy("doctor", "4711", "--config", config)
        assert done.returncode == 2 and "nothing listens there" in done.text
