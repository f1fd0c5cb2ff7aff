"""One job on several nodes, each with its own diagnosis and clock, and the hub that reads them."""

from gpuwhy.collectors.agents.received import Receiver
from gpuwhy.daemon.hub import KNOWN
from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.node_report import encoded, node_report
from gpuwhy.diagnosis.catalogue import remedy
from gpuwhy.diagnosis.fleet.engine import FleetEngine
from gpuwhy.model.fleet import Fleet, Node
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from tests.diagnosis.scene import SAMPLES_A_WINDOW, WINDOW
from tests.diagnosis.stacks import BACKWARD, ITEM, StackScene
from tests.rig.cards import H100, IDLE, SPINNING, TRAINING, WAITING


class Cluster:
    """Rank r is on GPU r % each of node r // each. With `public`, the hub has no credentials."""

    def __init__(self, nodes=3, each=2, *groups, public=False, backend="nccl"):
        self.each, self.size, self.backend = each, nodes * each, backend
        self.caller, self.time = Caller(operator=not public), 500.0
        self.engine, self.diagnosis = FleetEngine(Settings(WINDOW)), None
        self.scenes, self.nodes, self.raised = {}, {}, []
        self.silent, self.unread, self.slow = {}, set(), {}
        for number in range(nodes):
            scene = StackScene(H100, each).job(first_rank=number * each, world_size=self.size)
            scene.time = 90_000.0 * number
            scene.recording(*groups, backend=backend)
            self.scenes[f"node{number + 1}"] = scene
        self.train().run(3)

    def on(self, ranks):
        """Each scene that has some of these ranks, with those."""
        for number, scene in enumerate(self.scenes.values()):
            if own := [rank for rank in ranks if rank // self.each == number]:
                yield scene, own

    def others(self, *ranks):
        return [rank for rank in range(self.size) if rank not in ranks]

    def stand(self, ranks, load, *stacks, **rates):
        for scene, own in self.on(ranks):
            scene.passing -= set(own)
            scene.load([rank % self.each for rank in own], load).stand(own, *stacks, **rates)
        return self

    def train(self):
        self.stand(self.others(), TRAINING, ITEM)
        for scene, own in self.on(self.others()):
            scene.record(own, collectives=()).passing = set(own)
        return self

    def wait(self, ranks, operation="all_reduce", **call):
        for scene, own in self.on(ranks):
            scene.queue(own, operation, **call)
        if self.backend == "gloo":
            return self.stand(ranks, WAITING, BACKWARD)
        return self.stand(ranks, SPINNING, ITEM, cpu_seconds=1)

    def end(self, *names):
        for name in names or self.scenes:
            scene = self.scenes[name]
            scene.jobs.clear()
            scene.load(scene.all, IDLE).passing = set()
        return self

    def silence(self, name):
        self.silent[name] = self.time + 15  # a scrape, and its timeout
        return self

    def restart(self):
        self.engine = FleetEngine(Settings(WINDOW), None, self.diagnosis.findings)
        return self

    def run(self, windows):
        for _ in range(max(round(windows * SAMPLES_A_WINDOW), 1)):
            self.time += WINDOW / SAMPLES_A_WINDOW
            self.nodes = {name: self._node(name) for name in self.scenes}
            fleet = Fleet(tuple(self.nodes.values()), current=True)
            self.snapshot = Snapshot(self.time, 1.7e9 + self.time, fleet=fleet)
            self.diagnosis = self.engine.step(self.snapshot)
            self.raised += [f for f in self.diagnosis.raised if f.severity != "info"]
        assert all(f.summary and f.evidence and remedy(f) for f in self.diagnosis.findings)
        return self

    def _node(self, name):
        old, scene = self.nodes.get(name), self.scenes[name]
        if name not in self.silent:
            scene.run(0)
        if name in self.slow:  # to answer: it stays as the hub last knew it
            return self.slow[name]
        if name in self.silent or name in self.unread:
            since = self.silent.get(name, float("inf"))
            return Node(
                name,
                old.instance,
                job_ids=old.job_ids,
                report=old.report,
                heard_at=old.heard_at,
                problem="it did not answer within 3 s",
                silent_since=since if since <= self.time else None,
            )
        state = State(Snapshot(scene.time, 0), scene.diagnosis, scene.settings, ())
        self.sent = encoded(node_report(state, self.caller))
        report = Receiver(KNOWN).received(bytearray(self.sent), name, self.time)
        return Node(name, f"{name}:19473", "", tuple(scene.jobs), report, self.time)

    def alarms(self):
        return [finding for finding in self.diagnosis.findings if finding.severity != "info"]

    def verdict_within(self, seconds):
        """The first, which is the only one."""
        began = self.time
        while not self.run(0).alarms():
            assert self.time - began < seconds, "no verdict"
        (verdict,) = self.alarms()
        return verdict

    def keeps(self, verdict, windows):
        """No new page, and no other labels, which would be one."""
        raised = len(self.raised)
        for _ in range(round(windows * SAMPLES_A_WINDOW)):
            assert list(map(labels, self.run(0).alarms())) == [labels(verdict)]
        assert self.raised[raised:] == []
        return self.alarms()[0]


def labels(finding):
    return finding.code, finding.severity, finding.cause, finding.node, finding.ranks
