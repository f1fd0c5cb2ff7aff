"""A cluster whose hub keeps its history in the real store."""

from dataclasses import replace

from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.state import State
from gpuwhy.model.fleet import Fleet, NodeGpu
from gpuwhy.model.jobs import JobLabels, UnusedGpu
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from tests.diagnosis.scene import SAMPLES_A_WINDOW, WINDOW
from tests.fleet.scene import Cluster


class KeptCluster(Cluster):
    def __init__(self, folder, *shape, **options):
        self.config, self.path = Config(state_dir=folder), folder / store.FILE
        self.output, self.unused_since = IncidentOutput(), {}
        super().__init__(*shape, **options)

    def jobs_are(self, *names, **fields):
        for scene in (self.scenes[name] for name in names or self.scenes):
            scene.jobs = {name: replace(job, **fields) for name, job in scene.jobs.items()}
        return self

    def launch(self):
        """The same job again, with new processes."""
        for number, scene in enumerate(self.scenes.values()):
            scene.job(first_rank=number * self.each, world_size=self.size, started=self.now)
        return self.train()

    def leave_unused(self, node, gpu, kind, holder):
        self.unused_since[node, gpu, kind, holder] = self.time
        return self

    @property
    def now(self):
        return 1.7e9 + self.time

    @property
    def state(self):
        fleet = Fleet(tuple(self.nodes.values()), current=True)
        snapshot = Snapshot(self.time, self.now, fleet=fleet)
        return State(snapshot, self.diagnosis, Settings(WINDOW), (snapshot,), self.config)

    def run(self, windows):
        for _ in range(max(round(windows * SAMPLES_A_WINDOW), 1)):
            if not self.nodes:
                self.jobs_are(started=self.now, labels=JobLabels(account="physics"))
            super().run(0)
            self.output.publish(self.state)
        return self

    def _node(self, name):
        node = super()._node(name)
        if node.problem:
            return node
        gpus = tuple(
            NodeGpu(n, card.uuid, card.model) for n, card in self.scenes[name].cards.items()
        )
        spells = self.unused_since.items()
        unused = [UnusedGpu(*key[1:], self.time - since) for key, since in spells if key[0] == name]
        return replace(node, report=replace(node.report, gpus=gpus, unused=tuple(unused)))

    def restart(self):
        self.output = IncidentOutput()
        return super().restart()

    def report(self, since=0):
        self.output.close()
        return queries.node_report(self.path, since)

    def job_report(self, name="train", runs=9):
        self.output.close()
        return queries.job_report(self.path, name, runs=runs)
