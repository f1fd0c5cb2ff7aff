"""The simulated job: its ranks, their stacks, and a log that goes through the real parser."""

from dataclasses import replace
from random import Random

from gpuwhy.collectors.log_formats.parser import LogParser
from gpuwhy.collectors.log_formats.progress_tracker import ProgressTracker
from gpuwhy.daemon.demo.loads import Load
from gpuwhy.daemon.demo.stories import Scene, Story
from gpuwhy.model.collectives import Collective, Group, TorchRecords, Traffic
from gpuwhy.model.events import Event
from gpuwhy.model.jobs import Job, JobLog, JobSetup, Worker
from gpuwhy.model.settings import Settings
from gpuwhy.model.stacks import ProcessStack

_LOG = "/home/demo/train.log"
_HOROVOD_WARNING = (
    "[1,0]<stderr>:[W horovod/common/stall_inspector.cc:107] One or more tensors were submitted "
    "to be reduced, gathered or broadcasted by subset of ranks and are waiting for remainder of "
    "ranks for more than {seconds} seconds. This may indicate that different ranks are trying to "
    "submit different tensors or that only subset of ranks is submitting tensors, which will "
    "cause deadlock. \n[1,0]<stderr>:Missing ranks:\n"
)


class SimulatedJob:
    """Gives the workers, stacks and log events of a story's job."""

    def __init__(self, story: Story, job_id: str, random: Random) -> None:
        self._story, self._job_id, self._random = story, job_id, random
        self._first_pid = random.randrange(20_000, 60_000)
        self._parser = LogParser(file=_LOG, stream=job_id, count_lines=True)
        self._tracker = ProgressTracker()
        self._cpu_seconds = self._steps = 0.0
        self._warnings = 0

    def job(self, scene: Scene, seconds: float) -> Job:
        story = self._story
        workers = tuple(self._worker(rank, scene) for rank in range(story.ranks))
        self._cpu_seconds += seconds * sum(worker.cpu_cores or 0 for worker in workers)
        setup = JobSetup(story.nccl_settings, shm_bytes=64 << 30, memlock_bytes=-1)
        return Job(
            self._job_id,
            "demo",
            story.launcher,
            workers,
            "train.py",
            story.ranks,
            self._cpu_seconds,
            setup,
        )

    def write_log(self, scene: Scene, seconds: float, window: float) -> tuple[JobLog, list[Event]]:
        text = ""
        if scene.load.step_seconds:
            before = int(self._steps)
            self._steps += seconds / scene.load.step_seconds * Settings().window / window
            if (step := int(self._steps)) > before:
                text += f"step {step}/{self._story.steps} loss {7 / step**0.2:.4f}\n"
        # Horovod's check runs once a window here; it is 60 s unless configured.
        earlier, self._warnings = self._warnings, int(scene.horovod_waited)
        if self._warnings > earlier:
            text += _HOROVOD_WARNING.format(seconds=max(round(window), 1))
            text += "".join(f"[1,0]<stderr>:{r}: [HorovodAllreduce]\n" for r in scene.exceptions)
        events = self._parser.feed(text.encode())
        self._tracker.feed(_LOG, text.encode())
        pids = tuple(range(self._first_pid, self._first_pid + self._story.ranks))
        return JobLog((_LOG,), self._parser.ordinary_bytes, pids, self._tracker.progress()), events

    def records(self, step_seconds: float, window: float) -> tuple[TorchRecords, ...]:
        """Of a job that trains. Only ranks that PyTorch itself joins have collectives in them."""
        ring = self._story.launcher == "torchrun" and self._story.ranks > 1
        return tuple(
            TorchRecords(
                self._first_pid + rank,
                "2.11",
                int(self._steps * self._story.accumulation),
                "" if ring else "ring_off",
                late_seconds=(rank * 3 % 8) / 4000 if ring else None,
                traffic=self._traffic(step_seconds, window) if rank == 0 else None,
            )
            for rank in range(self._story.ranks)
        )

    def open_calls(self, scene: Scene, since: float) -> tuple[TorchRecords, ...]:
        """Of a pipeline that has stopped. Each stage is a group, and receives from the next."""
        each, number = self._story.ranks // self._story.stages, int(self._steps) + 1
        found = []
        for rank, records in enumerate(self.records(0, 1)):
            load, stage = scene.exceptions.get(rank, scene.load), rank // each
            members, receives = tuple(range(stage * each, (stage + 1) * each)), load.call == "recv"
            group = Group("nccl", str(1 + stage), members, queued=number - receives)
            call = Collective(
                "nccl",
                "0" if receives else group.name,
                number,
                load.call,
                since,
                peer=rank + each if receives else None,
                timeout=600,
                location=load.stacks[0].frames[0],
            )
            found.append(replace(records, groups=(group,), collectives=(call,)))
        return tuple(found)

    def profile(self, load: Load) -> tuple[ProcessStack, ...]:
        """Of a job that trains."""
        pids = range(self._first_pid, self._first_pid + self._story.ranks)
        return tuple(replace(stack, pid=pid, worker=pid) for pid in pids for stack in load.profile)

    def stacks(self, scene: Scene) -> tuple[ProcessStack, ...]:
        found = []
        for rank in range(self._story.ranks):
            load, pid = scene.exceptions.get(rank, scene.load), self._first_pid + rank
            found += [replace(stack, pid=pid, worker=pid) for stack in load.stacks]
            if load.loader_stack:
                found.append(replace(load.loader_stack, pid=pid + 100, worker=pid))
        return tuple(found)

    def _traffic(self, step_seconds: float, window: float) -> Traffic | None:
        """A shorter window has shorter steps, with as much less in each."""
        ranks, scale = self._story.ranks, window / Settings().window
        if not (passed := self._story.gradient_bytes * scale):
            return None
        seconds = step_seconds * scale / self._story.accumulation
        sent, span = 2 * passed * (ranks - 1) / ranks, step_seconds * scale * self._steps
        return Traffic(seconds, passed, sent, True, span, "nccl", "all_reduce", "float32", ranks)

    def _worker(self, rank: int, scene: Scene) -> Worker:
        load, effort = scene.exceptions.get(rank, scene.load), self._random.uniform(0.93, 1.07)
        return Worker(
            self._first_pid + rank,
            rank,
            (rank,),
            gpu_memory_bytes=self._story.machine.gib * 850 << 20,
            cpu_cores=round(load.cpu_cores * effort, 2),
            children_cpu_cores=round(load.loader_cores * effort, 2),
            io_rate=round(load.loader_cores * effort * 2e7),
        )
