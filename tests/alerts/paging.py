"""Prometheus and Alertmanager with the shipped rules and routing, and what reaches the webhook."""

import time
from contextlib import contextmanager

from scripts.stack import monitoring
from tests.rig.agent import until
from tests.rig.servers import binary

DEADLINE_S = 90
# Longer than a scrape, an evaluation and the routing's group_wait together.
SETTLING_S = 10


class Inbox(list):
    def about(self, status="firing", **labels):
        """The notifications with this status whose alerts all carry these labels."""
        wanted = labels.items()
        return [n for n in self if n["status"] == status and wanted <= n["commonLabels"].items()]

    def wait(self, status="firing", **labels):
        what = f"a {status} notification with {labels}"
        return until(what, lambda: self.about(status, **labels), DEADLINE_S)[0]


@contextmanager
def paging(folder, ports, unexpected="agent_down|stale_data"):
    binary("prometheus"), binary("alertmanager")
    inbox, targets = Inbox(), [f"127.0.0.1:{port}" for port in ports]
    with monitoring(folder, targets, inbox.append, job="not-the-usual-name") as (prometheus, _):
        until("the first scrapes", lambda: len(prometheus.query("up")) == len(ports), DEADLINE_S)
        yield inbox, prometheus
        assert not prometheus.query(f"ALERTS{{code=~'{unexpected}'}}")
        assert "Evaluating rule failed" not in prometheus.log.read_text()
    assert "error expanding template" not in str(inbox)


def text(notification):
    return "\n".join(value for a in notification["alerts"] for value in a["annotations"].values())


def named(notification):
    """(node, rank, GPU) of each alert in it."""
    labels = [alert["labels"] for alert in notification["alerts"]]
    return sorted((each["instance"], each.get("rank"), each.get("gpu")) for each in labels)


def links(notification):
    """Each alert's link to its finding, which its text gives too."""
    notes = [alert["annotations"] for alert in notification["alerts"]]
    assert all(f" {each['finding_url']} " in each["description"] for each in notes)
    return {each["finding_url"] for each in notes}


def links_of(agent, **fields):
    """To the agent's active findings with these fields."""
    found = [finding for finding in agent.findings() if fields.items() <= finding.items()]
    return {f"http://127.0.0.1:{agent.port}/#{finding['id']}" for finding in found}


def horovod_warning(rank):
    return (
        time.strftime("[%Y-%m-%d %H:%M:%S.302538: W horovod/common/stall_inspector.cc:107] ")
        + "One or more tensors were submitted to be reduced, gathered or broadcasted by subset of "
        "ranks and are waiting for remainder of ranks for more than 60 seconds. This may indicate "
        "that different ranks are trying to submit different tensors or that only subset of ranks "
        f"is submitting tensors, which will cause deadlock. \nMissing ranks:\n{rank}: [fc.bias]\n"
    )


def pytorch_timeout(rank):
    return (
        f"[E ProcessGroupNCCL.cpp:737] [Rank {rank}] Watchdog caught collective operation timeout: "
        "WorkNCCL(SeqNum=70412, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 602303 milliseconds "
        "before timing out.\n"
    )
