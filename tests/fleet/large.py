"""A hub with many nodes and a long past, for its page and for the benchmark of its history."""

import random
from dataclasses import replace

from gpuwhy.collectors.agents.received import Receiver
from gpuwhy.daemon.config.schema import Config
from gpuwhy.daemon.hub import KNOWN
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.output import IncidentOutput
from gpuwhy.daemon.outputs.state import State
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.fleet.engine import FleetEngine
from gpuwhy.model.fleet import Fleet, Node
from gpuwhy.model.jobs import Holder, JobLabels, UnusedGpu
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from tests.rig.fleet import Layout

DAYS = 90
NOTEBOOK = Holder("kubernetes-0a1b", "bob", "jupyter", JobLabels(namespace="vision"))


class LargeHub:
    """One job runs on the first `large` nodes, and a job on each GPU of the `small` others."""

    def __init__(self, folder, large, small, wall_time):
        self.config, self.path = Config(state_dir=folder), folder / store.FILE
        self.layouts = [Layout(large)] * large + [Layout(large + small, small=True)] * small
        self.engine, self.output = FleetEngine(Settings()), IncidentOutput()
        self.time, self.booted = 1000.0, wall_time - 1000

    def nodes(self, hung=False, full=True):
        receiver = Receiver(KNOWN)
        for number, layout in enumerate(self.layouts):
            name, body = f"dgx{number:04}", layout.answer(number, hung and not layout.small, full)
            report = receiver.received(bytearray(body), name, self.time)
            if layout.small and number % 5 == 0:
                report = replace(report, unused=(UnusedGpu(7, "held", NOTEBOOK, self.time),))
            yield Node(name, f"{name}:19473", "", tuple(layout.job_ids(number)), report, self.time)

    def judged(self, nodes):
        """The next state, which the store has not yet been given."""
        self.time += 3
        fleet = Fleet(tuple(nodes), current=True)
        snapshot = Snapshot(self.time, self.booted + self.time, fleet=fleet)
        return State(snapshot, self.engine.step(snapshot), Settings(), (snapshot,), self.config)

    def fill(self, incidents, jobs, unused):
        """With so many older records, after the pattern of those that the store has now."""
        self.output.close()
        chance, now = random.Random(1), self.booted + self.time
        with store.opened(self.path) as database:
            incident, job, spell = (
                store.latest(database, table, user=["ada", "bob"])
                for table in ("incidents", "jobs", "unused")
            )

            def common(number, count):
                since, owner = now - DAYS * 86400 * (1 - number / count), number * jobs // count
                node = f"dgx{owner * 7 % len(self.layouts):04}"
                return {
                    "since": since,
                    "raised": since,
                    "last_seen": since + 60,
                    "until": since + 60,
                    "id": f"{chance.getrandbits(40):010x}",
                    "job_id": f"slurm-{100_000 + owner}.0",
                    "user": f"user{owner % 400}",
                    "account": f"lab{owner % 40}",
                    "node": node,
                    "nodes": [node],
                    **dict.fromkeys(("gpu_hours", "lost_gpu_hours"), chance.expovariate(1)),
                }

            def one(number):
                code, own = chance.choice(list(FINDINGS)), common(number, incidents)
                cause, gpu = chance.choice(FINDINGS[code].causes), chance.randrange(8)
                own |= {"code": code, "cause_code": cause, "blame": CAUSES[cause].blame}
                uuid = f"GPU-{own['node'][3:]}{gpu}a2c-51d0-4f3e-9b7a-0c6d8e1f2a3b"
                return incident | own | {"gpu_uuids": {uuid: gpu}, "stacks": [], "recording": None}

            alone = job | {"gpus_by_node": {}, "starts": {}, "gpu_count": 8}
            store.save(
                database,
                map(one, range(incidents)),
                (alone | common(number, jobs) for number in range(jobs)),
                (spell | common(number, unused) for number in range(unused)),
            )
        return queries.node_report(self.path, 0, lists=False)
