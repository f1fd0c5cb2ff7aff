"""What the agents of a large cluster would report, built with the agent's own filter.

A job has tensor parallelism within each node, five pipeline stages, and data parallelism over the
rest. In a hang one rank blocks on a lock: its node waits in an all-reduce, the other stages of its
pipeline in a receive, and every other pipeline in the all-reduce of the gradients.
"""

from dataclasses import dataclass, replace
from functools import cache

from gpuwhy.daemon.outputs.state import State
from gpuwhy.daemon.outputs.web.caller import Caller
from gpuwhy.daemon.outputs.web.node_report import encoded, node_report
from gpuwhy.model.breakdown import Advice, Breakdown, LostLine, RankTime
from gpuwhy.model.collectives import Collective, Group
from gpuwhy.model.findings import Culprit, Diagnosis, Finding, JobStatus
from gpuwhy.model.fleet import NodeGpu
from gpuwhy.model.jobs import Job, JobLabels, JobSetup, Worker
from gpuwhy.model.progress import Pace, UnitTime
from gpuwhy.model.ranks import Background, JobReport, RankStatus, Resource
from gpuwhy.model.settings import Settings
from gpuwhy.model.snapshot import Snapshot
from gpuwhy.model.stacks import Frame, ProcessStack, StackGroup

GPUS, STAGES, DEPTH = 8, 5, 60
NOW, STOOD = 900_000.0, 41.015625  # the second is written out so that it can be replaced
JOB_ID, LINE = "slurm-4711", 88
_SHARES = {
    "gpu": 0.8,
    "input": 0.04,
    "exchange": 0.1,
    "waiting": 0.0,
    "checkpoint": 0.0,
    "host": 0.06,
}
_PAST = Background(3600.0, 2.0, computed=True, traffic_known=True)
_LIBRARY = "/opt/conda/envs/train/lib/python3.11/site-packages/megatron/core/transformer"


@cache
def frames(where, line=LINE):
    library = (
        Frame(f"{_LIBRARY}/module_{n}.py", 100 + n, f"forward_{n}") for n in range(DEPTH - 2)
    )
    own = Frame(f"/home/ada/llm/{where}.py", line, where)
    return (*library, own, Frame("/home/ada/llm/train.py", 200, "main"))


@dataclass(frozen=True)
class Layout:
    """`nodes` run one job; or, with `small`, each GPU runs a job of its own."""

    nodes: int
    small: bool = False

    @property
    def replicas(self):
        return self.nodes // STAGES

    @property
    def culprit(self):
        """Its node's number, and its rank."""
        node = 2 * self.replicas + self.replicas // 2
        return node, node * GPUS + 3

    def job_ids(self, node):
        return [f"slurm-{node * GPUS + gpu}" for gpu in range(GPUS)] if self.small else [JOB_ID]

    def targets(self, port):
        """For Prometheus, where one server on this port stands for them all, each under `/N/`."""
        return [
            {
                "targets": [f"127.0.0.1:{port}"],
                "labels": {"instance": f"gpu{node}:19473", "__metrics_path__": f"/{node}/metrics"},
            }
            for node in range(self.nodes)
        ]

    def metrics(self, node, hung=False):
        """Those that the hub's queries read."""
        lines = ['gpuwhy_build_info{version="0"} 1']
        for job_id in self.job_ids(node):
            lines.append(f'gpuwhy_job_running{{job_id="{job_id}"}} 1')
            lines.append(f'gpuwhy_job_stalled{{job_id="{job_id}"}} {int(hung)}')
        lines += [f'gpuwhy_finding_id_info{{id="{node:010x}"}} 1'] * hung
        return "\n".join(lines) + "\n"

    def answer(self, node, hung=False, full=True):
        """The body of `/api/v1/node`."""
        if self.small:
            jobs = [
                _status(job_id, 1, [RankStatus(_worker(node, gpu, 0), "computing", "gpu")], False)
                for gpu, job_id in enumerate(self.job_ids(node))
            ]
        else:
            ranks = [self._rank(node, gpu, hung) for gpu in range(GPUS)]
            jobs = [_status(JOB_ID, self.nodes * GPUS, ranks, hung)]
        findings = (self._finding(node, jobs[0].report.ranks),) if hung else ()
        state = State(Snapshot(NOW, 0), Diagnosis(findings, jobs=tuple(jobs)), Settings(), ())
        gpus = tuple(NodeGpu(n, f"GPU-{node:030x}{n:02x}", "NVIDIA H100") for n in range(GPUS))
        return encoded(replace(node_report(state, Caller(operator=full)), gpus=gpus))

    def _rank(self, node, gpu, hung):
        number, stride = node * GPUS + gpu, self.replicas * GPUS
        stage, replica = divmod(node, self.replicas)
        members = (
            (0, self.nodes * GPUS, 1),
            (node * GPUS, (node + 1) * GPUS, 1),
            (number % stride, self.nodes * GPUS, stride),
            (stage * stride + gpu, (stage + 1) * stride, GPUS),
        )
        names = ("0", str(1 + node), str(2000 + number % stride), str(5000 + stage * GPUS + gpu))
        groups = [
            Group("nccl", name, default=name == "0", queued=100, spaced=spaced)
            for name, spaced in zip(names, members, strict=True)
        ]
        rank = RankStatus(_worker(node, gpu, number), "computing", "gpu", backward_passes=5000)
        if not hung:
            return replace(rank, groups=tuple(groups))
        pid = rank.worker.pid
        rank = replace(rank, seconds=STOOD, seconds_on_line=STOOD)
        if number == self.culprit[1]:
            lock = Resource("blocked_on_lock", "is blocked on a lock", "deadlock")
            stack = ProcessStack(pid, pid, frames("data"), state="S", sleep="lock")
            blocked = replace(rank, state="blocked", source="stacks", resource=lock, stack=stack)
            return replace(blocked, groups=tuple(groups))
        kind, peer = 3, None
        if node == self.culprit[0]:
            kind = 1
        elif replica == self.replicas // 2:
            kind, peer = 2, number + (stride if stage < 2 else -stride)
        groups[kind] = replace(groups[kind], queued=101)
        stack = ProcessStack(
            pid, pid, frames(f"stage{stage}", 10 * kind), state="R", wakeups=number
        )
        operation, line = "all_reduce" if peer is None else "recv", stack.frames[-2]
        call = Collective(
            "nccl", names[kind], 101, operation, NOW - 41, True, 2**24, "BFloat16", peer, 600, line
        )
        waits = replace(rank, state="in_collective", source="records", stack=stack, spins=True)
        return replace(waits, collective=call, collectives=(call,), groups=tuple(groups))

    def _finding(self, node, ranks):
        numbers, pids = zip(*((rank.rank, rank.worker.pid) for rank in ranks), strict=True)
        waits = Finding(
            "straggler",
            "warning",
            f"Its ranks on this node (8 of {self.nodes * GPUS}) have waited 80 s for the rest",
            tuple(f"rank {n} waits in `all_reduce` at /home/ada/llm/train.py:200" for n in numbers),
            "remote_rank",
            JOB_ID,
            affected_gpus=tuple(range(GPUS)),
            stacks=(StackGroup(numbers, pids, True, ranks[0].frames),),
            id=f"{node:010x}",
            since=1.8e9,
            began_at=NOW - 41,
            last_seen_at=NOW,
            user="ada",
        )
        if node != self.culprit[0]:
            return waits
        hang = replace(waits, code="collective_hang", severity="critical", cause="blocked_on_lock")
        return replace(hang, culprits=(Culprit(3, self.culprit[1]),), location=frames("data")[-2])


def _worker(node, gpu, rank):
    return Worker(100_000 + 10 * node + gpu, rank, (gpu,), 70 << 30, 1.01 + node / 1e4, 0.4, 1e5)


def _status(job_id, size, ranks, stalled):
    workers, pid = tuple(rank.worker for rank in ranks), ranks[0].worker.pid
    setup, labels = JobSetup({"NCCL_DEBUG": "WARN"}, 2**36, -1), JobLabels("physics", "gpu")
    lines = tuple(
        LostLine(stack[-2], 0.04, stacks=(ProcessStack(pid, pid, stack),))
        for stack in (frames("load", 5), frames("log", 7))
    )
    profile = Breakdown(
        1.8e9,
        10.0,
        UnitTime(2.0, "step"),
        _SHARES,
        1.25,
        "A step takes 2.0 s, and the GPU computes for 80% of it.",
        Advice("host_code", "It loses 4% in /home/ada/llm/log.py:7.", "Run it less often."),
        lines,
        tuple(RankTime(w.pid, w.rank, w.gpus, _SHARES, 0.01) for w in workers),
    )
    return JobStatus(
        Job(job_id, "ada", "slurm", workers, "llm", size, 1e5, setup, labels),
        True,
        {worker.pid: "spinning" if stalled else "computing" for worker in workers},
        ("/home/ada/llm/slurm.out",),
        Pace(5000, 90_000, 2.3, 2.0, 5000, 2.0),
        source="records",
        breakdown=profile,
        training_seconds=3000.0,
        report=JobReport(job_id, "ada", size, tuple(ranks), stalled, _PAST),
    )
