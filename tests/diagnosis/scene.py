"""A node as the diagnosis sees it, with no clock: tests set the scene, then let windows pass."""

import itertools
import json
from dataclasses import replace

from gpuwhy.collectors.log_formats.progress_tracker import ProgressTracker
from gpuwhy.decoding import decode, encode
from gpuwhy.diagnosis.catalogue import FINDINGS, remedy
from gpuwhy.diagnosis.engine import Engine
from gpuwhy.model.collectives import TorchRecords
from gpuwhy.model.events import Event
from gpuwhy.model.gpus import THROTTLE_REASONS, Card, Driver, Gpu, Health, Link, Peer, Reading
from gpuwhy.model.host import Host, Slot
from gpuwhy.model.jobs import Job, JobLog, JobSetup, Worker
from gpuwhy.model.saved import SavedJob
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from tests.rig import cards
from tests.rig.cards import A100, A6000, B200, H100, IDLE, RTX3080, RTX4090, V100

WINDOW = 30
SAMPLES_A_WINDOW = 15
NODES = [(H100, 8), (B200, 4), (A100, 2), (V100, 8), (A6000, 4), (RTX3080, 4), (RTX4090, 2)]
_incidents = itertools.count()


def node_id(value):
    return getattr(value, "name", str(value)).split()[-1]


def horovod(*missing, **fields):
    fields = {"waited_seconds": 60, "repeat_seconds": 60, **fields}
    incident = str(next(_incidents))
    return Event("stall", "horovod", "horovod_stall", incident, missing_ranks=missing, **fields)


def timeout(rank, **fields):
    fields = {"incident": "timeout", "fatal": True, "waited_seconds": 600, **fields}
    return Event("stall", "pytorch", "watchdog_timeout", reporting_ranks=(rank,), **fields)


def fault(code, *ranks):
    return Event("error", "pytorch", code, str(next(_incidents)), reporting_ranks=ranks)


def notice(code, *ranks, **fields):
    return Event("notice", "nccl", code, reporting_ranks=ranks, **fields)


def xid(number, gpu, library="kernel"):
    incident = str(next(_incidents)) if library == "kernel" else ""
    return Event("error", library, "xid", incident, xid=number, pci_bus_id=cards.pci_bus_id(gpu))


class Printer:
    """A job's output, read by the real tracker."""

    def __init__(self):
        self.tracker, self.done, self.printed, self.text = ProgressTracker(), 0.0, 0, ""
        self.seconds, self.every, self.loss = None, 1, 2.5

    def progress(self, elapsed):
        self.done += elapsed / self.seconds if self.seconds else 0
        step = int(self.done + 1e-9) // self.every * self.every
        for one in range(self.printed + 1, step + 1):
            self.text += f"step {one}/1000000 | loss {self.loss}\n"
        self.tracker.feed("log", self.text.encode())
        self.printed, self.text = max(step, self.printed), ""
        return self.tracker.progress()


class Scene:
    def __init__(self, card, count, iommu="off", virtual=False, **settings):
        self.card, self.all = card, range(count)
        self.settings = Settings(window=WINDOW, **settings)
        self.engine = Engine(self.settings)
        self.time, self.driver = 0.0, Driver("ok", card.driver)
        self.jobs, self.logs, self.chatty, self.events, self.lost = {}, {}, set(), [], set()
        self.raised, self.cleared, self.diagnosis = [], [], None
        self.clear_requests = ()
        self.cards = {gpu: self._card(gpu) for gpu in self.all}
        self.healths = {gpu: self._health(gpu) for gpu in self.all}
        self.readings, self.printers, self.pressure = {}, {}, {}
        self.pass_counts, self.pass_seconds = {}, {}  # by pid
        self.load(self.all, IDLE)
        slots = {cards.pci_bus_id(gpu): Slot(iommu, "", (), "", 16) for gpu in self.all}
        self.host = Host("6.8", "amd", virtual, True, slots)

    def _card(self, gpu):
        card, geforce = self.card, "GeForce" in self.card.name
        linked = {gpu ^ peer for peer in card.peers} or set(self.all if card.links else ())
        return Card(
            gpu,
            cards.uuid(gpu),
            card.name,
            cards.pci_bus_id(gpu),
            geforce=geforce,
            default_power_limit_watts=card.watts,
            max_sm_clock_hertz=card.max_mhz * 1e6,
            thresholds_celsius={"slowdown": 89, "core_max": 87, "memory_max": 95},
            pcie_max_generation=card.pcie_gen,
            pcie_max_width=16,
            peers=tuple(Peer(o, not geforce, o in linked) for o in self.all if o != gpu),
        )

    def _health(self, gpu):
        card = self.card
        far_end = "gpu" if card.peers else "switch"
        return Health(
            tuple(Link(index, "up", far_end, errors={"crc": 0}) for index in range(card.links)),
            "ready" if card.arch >= 9 else None,
            pcie_generation=card.pcie_gen,
            pcie_width=16,
            pcie_replays=9,
            ecc_uncorrected_volatile=0 if card.datacenter else None,
        )

    def load(self, gpus, load, limit=1.0, **changes):
        """`changes` are to the load; `limit` is the power limit, of the default."""
        card, load = self.card, replace(load, **changes)
        nvlink = load.nvlink * card.links if card.links else None
        for gpu in gpus:
            self.readings[gpu] = Reading(
                utilization=load.util / 100,
                memory_utilization=load.mem_util / 100,
                sm_active=load.sm_active / 100 if card.arch >= 9 else None,
                power_watts=load.power * card.watts * limit,
                power_limit_watts=card.watts * limit,
                sm_clock_hertz=load.clock * card.max_mhz * 1e6,
                core_celsius=load.temp,
                memory_celsius=load.temp + 2 if card.datacenter else None,
                pstate=8 if load == IDLE else 0,
                throttle_reasons=frozenset(
                    name for bit, name in enumerate(THROTTLE_REASONS) if load.reasons >> bit & 1
                ),
                pcie_receive_rate=load.pcie,
                pcie_transmit_rate=load.pcie,
                nvlink_receive_rate=nvlink,
                nvlink_transmit_rate=nvlink,
            )
        return self

    def read(self, gpus, **fields):
        self.readings |= {gpu: replace(self.readings[gpu], **fields) for gpu in gpus}

    def health(self, gpu, **fields):
        self.healths[gpu] = replace(self.healths[gpu], **fields)

    def link(self, gpu, index, **fields):
        links = self.healths[gpu].links
        self.health(
            gpu, links=tuple(replace(k, **fields) if k.index == index else k for k in links)
        )

    def job(self, gpus=None, name="train", log=True, first_rank=0, nccl=None, **fields):
        """One rank for each of `gpus`."""
        base = 1000 * (len(self.jobs) + 1)
        workers = tuple(
            Worker(base + n, first_rank + n, (gpu,), 2**30, 0.0, 0.0, 0.0)
            for n, gpu in enumerate(self.all if gpus is None else gpus)
        )
        fields = {
            "launcher": "torchrun",
            "workers": workers,
            "setup": JobSetup(nccl or {}),
            **fields,
        }
        self.jobs[name] = Job(name, "ada", name=name, **fields)
        if log:
            self.logs[name] = JobLog(
                (f"/data/{name}.log",), stderr_of=tuple(w.pid for w in workers)
            )
        return self

    def rank(self, rank, name="train", **fields):
        workers = self.jobs[name].workers
        workers = tuple(replace(w, **fields) if w.rank == rank else w for w in workers)
        self.jobs[name] = replace(self.jobs[name], workers=workers)

    def exit(self, *ranks, name="train"):
        workers = tuple(w for w in self.jobs[name].workers if w.rank not in ranks)
        self.jobs[name] = replace(self.jobs[name], workers=workers, world_size=len(self.all))

    def steps(self, seconds, name="train", every=1, loss=2.5):
        """From now on a step takes `seconds` (None: no more), and lines come `every` so many."""
        printer = self.printers.setdefault(name, Printer())
        printer.seconds, printer.every, printer.loss = seconds, every, loss
        return self

    def passes(self, seconds, ranks=None, name="train"):
        """From now on PyTorch counts a backward pass of `ranks` each `seconds` (None: no more)."""
        for worker in self.jobs[name].workers:
            if ranks is None or worker.rank in ranks:
                self.pass_seconds[worker.pid] = seconds
        return self

    def prints(self, text, name="train"):
        """Any other output, such as a frame of an evaluation's bar, for the next snapshot."""
        self.printers.setdefault(name, Printer()).text += text
        return self

    def say(self, *events, name="train"):
        self.events += [replace(event, job_id=name) for event in events]

    def run(self, windows):
        for _ in range(max(round(windows * SAMPLES_A_WINDOW), 1)):
            self.time += WINDOW / SAMPLES_A_WINDOW
            self.diagnosis = self.engine.step(
                replace(self.snapshot(), clear_requests=self.clear_requests)
            )
            self.raised += self.diagnosis.raised
            self.cleared += self.diagnosis.cleared
        for finding in self.diagnosis.findings:
            kind = FINDINGS[finding.code]
            assert finding.cause in kind.causes
            assert finding.severity in kind.severities
            assert finding.summary and finding.evidence and remedy(finding)
        return self

    def restart(self):
        """The agent starts afresh, with what its checkpoint holds, and reads the logs anew."""
        last = self.diagnosis
        jobs = [decode(SavedJob, json.loads(json.dumps(encode(job)))) for job in last.saved_jobs]
        self.engine = Engine(self.settings, None, last.findings, last.ended_signs, jobs)
        for printer in self.printers.values():
            printer.tracker = ProgressTracker()
        self.logs = {
            name: replace(log, progress=None, stage=None) for name, log in self.logs.items()
        }
        self.raised, self.cleared = [], []
        return self

    def snapshot(self):
        for name in self.chatty:
            log = self.logs[name]
            self.logs[name] = replace(log, progress_bytes=log.progress_bytes + 80)
        for name in self.printers.keys() & self.logs.keys():
            log, progress = self.logs[name], self.printers[name].progress(WINDOW / SAMPLES_A_WINDOW)
            written = log.progress_bytes + 80 * (progress != log.progress)
            self.logs[name] = replace(log, progress=progress, progress_bytes=written)
        readable = set(self.all) - self.lost if self.driver.state == "ok" else ()
        gpus = tuple(
            Gpu(self.cards[gpu], self.readings[gpu], self.healths[gpu], ())
            if gpu in readable
            else Gpu(self.cards[gpu], lost=gpu in self.lost)
            for gpu in self.all
        )
        events, self.events = tuple(self.events), []
        jobs, logs = tuple(self.jobs.values()), dict(self.logs)
        snapshot = Snapshot(
            self.time, 1.7e9 + self.time, self.driver, gpus, {}, jobs, logs, events, self.host
        )
        for pid, seconds in self.pass_seconds.items():
            made = WINDOW / SAMPLES_A_WINDOW / seconds if seconds else 0
            self.pass_counts[pid] = self.pass_counts.get(pid, 0) + made
        records = {job.job_id: own for job in jobs if (own := self._records(job))}
        return replace(snapshot, pressure=dict(self.pressure), records=records)

    def _records(self, job):
        counted = (worker.pid for worker in job.workers if worker.pid in self.pass_counts)
        return tuple(
            TorchRecords(pid, "2.11", int(self.pass_counts[pid] + 1e-9)) for pid in counted
        )

    def alarms(self):
        """The codes of the active findings above info."""
        return [f.code for f in self.diagnosis.findings if f.severity != "info"]

    def finding(self, code):
        (found,) = [finding for finding in self.diagnosis.findings if finding.code == code]
        return found

    def raises_only(self, code, windows=4):
        """Within four windows; and nothing else, not even for a moment."""
        before = len(self.raised)
        self.run(windows)
        assert {f.code for f in self.raised[before:] if f.severity != "info"} <= {code}
        assert self.alarms() == [code]
        return self.finding(code)

    def clears(self, windows=4):
        before = len(self.raised)
        self.run(windows)
        assert self.alarms() == []
        assert [f for f in self.raised[before:] if f.severity != "info"] == []

    def stays_quiet(self, windows=8):
        self.run(windows)
        assert [f for f in self.raised if f.severity != "info"] == []


def words(finding):
    return " ".join([finding.summary, *finding.evidence, remedy(finding)])
