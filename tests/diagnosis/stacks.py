"""A scene whose ranks have stacks, given only when the diagnosis asks, as the collector does."""

from dataclasses import replace

from gpuwhy.model.collectives import Collective, Group, TorchRecords
from gpuwhy.model.stacks import Frame, JobStacks, ProcessStack
from tests.diagnosis.scene import Scene

_LIB = "/opt/env/lib/python3.12"


def own(function, line, file="train.py"):
    return Frame(f"/home/ada/project/{file}", line, function)


def torch(file, function):
    return Frame(f"{_LIB}/site-packages/torch/{file}", 100, function)


def stdlib(file, function):
    return Frame(f"{_LIB}/{file}", 200, function)


def at(*frames, **fields):
    fields = {"state": "S", **fields}
    return ProcessStack(0, 0, (*frames, own("<module>", 200)), **fields)


def calling(name, line):
    return at(torch("distributed/distributed_c10d.py", name), own("main", line), sleep="lock")


BACKWARD = at(torch("autograd/graph.py", "_engine_run_backward"), own("main", 50), sleep="lock")
ITEM = at(own("main", 52), state="R")  # in loss.item(), spinning
TO_DEVICE = at(own("main", 44), state="R")
QUEUE = at(
    stdlib("threading.py", "wait"),
    stdlib("queue.py", "get"),
    own("upload", 9),
    own("main", 60),
    sleep="lock",
)
LOCK = at(own("cached", 88, "data.py"), own("main", 41), sleep="lock")
SLEEP = at(own("pause", 20), own("main", 61), sleep="timer")
LOADER = at(
    stdlib("selectors.py", "select"),
    torch("utils/data/dataloader.py", "_try_get_data"),
    own("main", 40),
    sleep="poll",
)
IDLE_WORKER = ProcessStack(
    0,
    0,
    (stdlib("selectors.py", "select"), torch("utils/data/_utils/worker.py", "_worker_loop")),
    state="S",
    sleep="poll",
)


def worker_at(frame, **fields):
    frames = (frame, torch("utils/data/_utils/fetch.py", "fetch"))
    return ProcessStack(0, 0, frames, **{"state": "S", **fields})


class StackScene(Scene):
    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.standing, self.children, self.looks, self.profiles = {}, {}, {}, {}
        self.asked, self.profiled, self.most_samples = 0, [], float("inf")
        self.records, self.passing = {}, set()

    def recording(self, *groups, backend="nccl", passes=40):
        """Each rank has PyTorch's records, with these groups beside the default one."""
        ranks = tuple(range(self.jobs["train"].size))
        for worker in self.jobs["train"].workers:
            own = [(n, g) for n, g in enumerate((ranks, *groups)) if worker.rank in g]
            joined = (
                Group(backend, str(n), tuple(g) * (backend == "nccl"), not n, 48) for n, g in own
            )
            self.records[worker.rank] = TorchRecords(worker.pid, "2.11", passes, "", tuple(joined))
        return self

    def queue(self, ranks, operation, group=0, sequence=49, **fields):
        """These ranks queue a collective now. It stays open, unless `fields` say otherwise."""
        for rank in ranks:
            old = self.records[rank]
            backend, fields = old.groups[0].backend, {"timeout": 600, **fields}
            call = Collective(backend, str(group), sequence, operation, self.time, **fields)
            counted = (g.name == call.group and not call.point_to_point for g in old.groups)
            groups = zip(old.groups, counted, strict=True)
            groups = tuple(replace(g, queued=sequence) if used else g for g, used in groups)
            self.records[rank] = replace(old, groups=groups, collectives=(*old.collectives, call))
        return self

    def record(self, ranks, **fields):
        self.records |= {rank: replace(self.records[rank], **fields) for rank in ranks}
        return self

    def stand(self, ranks, *stacks, children=(), child_cpu=0, **rates):
        """With several stacks, a rank goes round them. `rates` are its counters', a second."""
        for rank in ranks:
            self.standing[rank] = stacks, rates
            self.children[rank] = [(child, child_cpu) for child in children]
        return self

    def snapshot(self):
        for request in self.diagnosis.stack_requests if self.diagnosis else ():
            answers = self.profiles if request.profile_seconds else self.looks
            last = answers.get(request.job_id)
            answered = (last and last.time >= request.due) or self.asked >= self.most_samples
            if request.job_id in self.jobs and not answered:
                self.asked += not request.profile_seconds
                self.profiled += [self.time] * bool(request.profile_seconds)
                answers[request.job_id] = JobStacks(
                    self.time, tuple(self._answer(request)), request.profile_seconds
                )
        for rank in self.passing:
            self.record([rank], backward_passes=self.records[rank].backward_passes + 2)
        alive = {w.rank for job in self.jobs.values() for w in job.workers}
        records = {"train": tuple(one for rank, one in self.records.items() if rank in alive)}
        answers = {"stacks": dict(self.looks), "profiles": dict(self.profiles)}
        return replace(super().snapshot(), **answers, records=records if self.records else {})

    def _answer(self, request):
        for worker in self.jobs[request.job_id].workers:
            stacks, rates = self.standing.get(worker.rank, ((ITEM,), {}))
            counters = {name: rate * self.time for name, rate in rates.items()}
            for stack in stacks if request.profile_seconds else [stacks[self.asked % len(stacks)]]:
                if callable(stack):
                    yield replace(stack(self.time), pid=worker.pid, worker=worker.pid)
                    continue
                yield replace(stack, pid=worker.pid, worker=worker.pid, **counters)
            if worker.pid in request.children_of or request.profile_seconds:
                for number, (child, cpu) in enumerate(self.children.get(worker.rank, ())):
                    yield replace(
                        child,
                        pid=worker.pid * 100 + number,
                        worker=worker.pid,
                        cpu_seconds=cpu * self.time,
                    )
