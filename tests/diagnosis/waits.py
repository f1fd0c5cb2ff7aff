"""Jobs that wait in each way that the wait graph must draw, as analyses."""

from dataclasses import replace

from gpuwhy.diagnosis.job.graph import analyse
from gpuwhy.model.collectives import Collective, Group
from gpuwhy.model.jobs import Worker
from gpuwhy.model.ranks import JobReport, RankStatus, Resource
from gpuwhy.model.stacks import Frame, ProcessStack
from tests.rig.fleet import GPUS, Layout

LOCK = Resource("blocked_on_lock", "is blocked on a lock", "deadlock")


def rank(number, state, line, **fields):
    """Four are on each node."""
    stack = ProcessStack(1, 1, (Frame("/home/ada/train.py", line, "main"),), state="S")
    worker = Worker(1000 + number, number, (number % 4,), node=f"gpu{number // 4}")
    return RankStatus(worker, state, "stacks", 40, stack=stack, **fields)


def blocked(number, resource=LOCK, line=88):
    return rank(number, "blocked", line, resource=resource, groups=())


def calling(numbers, operation, members, name="1", line=50, **fields):
    group = Group("nccl", name, tuple(members), name == "0", 49)
    call = Collective("nccl", name, 49, operation, 0, **fields)
    own = {"collective": call, "collectives": (call,), "groups": (group,)}
    return [rank(number, "in_collective", line, **own) for number in numbers]


def receiving(number, peer):
    return calling([number], "recv", (), "p", 20, peer=peer)[0]


def unrecorded(numbers, call="", line=50):
    return [rank(number, "in_collective", line, call=call) for number in numbers]


def job(*ranks, size=None):
    return analyse([JobReport("train", "ada", size or len(ranks), ranks, True)])


def large(nodes, silent=False):
    """Tensor, pipeline and data parallel. With `silent`, without the culprit's node."""
    layout = Layout(nodes)
    ranks = (
        replace(one, worker=replace(one.worker, node=f"gpu{node}"))
        for node in range(nodes)
        if not (silent and node == layout.culprit[0])
        for one in (layout._rank(node, gpu, True) for gpu in range(GPUS))
    )
    return job(*ranks, size=nodes * GPUS)


def crossed():
    """Ranks 0 and 1 are in one group's call, and 2 and 3 in another's. All are in both groups."""
    ranks = [*calling([0, 1], "all_reduce", range(4), "0"), *calling([2, 3], "broadcast", range(4))]
    groups = [replace(one.groups[0], queued=48) for one in ranks[::2]]
    return job(*(replace(r, groups=(*r.groups, groups[r.rank < 2])) for r in ranks))


CASES = {
    "one root": lambda: job(blocked(1), *calling([0, 2, 3], "all_reduce", range(4), "0")),
    "chain": lambda: job(blocked(3), *(receiving(n, n + 1) for n in range(3))),
    "long chain": lambda: job(blocked(63), *(receiving(n, n + 1) for n in range(63))),
    "branches": lambda: job(
        blocked(1),
        *calling([0], "all_reduce", (0, 1)),
        receiving(3, 1),
        *calling([2], "all_gather", (2, 3), "2"),
        receiving(4, 0),
    ),
    "two roots apart": lambda: job(
        blocked(1),
        blocked(5, line=12),
        *calling([0, 2, 3], "all_reduce", range(4)),
        *calling([4, 6, 7], "all_reduce", range(4, 8), "2"),
    ),
    "two roots of one call": lambda: job(
        blocked(1), rank(2, "exited", 9), *calling([0, 3], "all_reduce", range(4), "0")
    ),
    "cycle": crossed,
    "ring": lambda: job(*(receiving(n, (n + 1) % 3) for n in range(3)), receiving(3, 0)),
    "long ring": lambda: job(*(receiving(n, (n + 1) % 1000) for n in range(1000))),
    "two cycles": lambda: job(*(receiving(n, n ^ 1) for n in range(4))),
    "mismatch": lambda: job(
        *(receiving(n, n + 4) for n in range(4)),
        *calling([4, 5, 7], "all_reduce", range(4, 8)),
        *calling([6], "barrier", range(4, 8), line=83),
    ),
    "sizes": lambda: job(
        *calling([0], "all_gather", range(2), "0", values=4000),
        *calling([1], "all_gather", range(2), "0", values=3000),
    ),
    "all joined": lambda: job(*calling(range(4), "all_reduce", range(4), "0")),
    "elsewhere": lambda: job(*calling(range(4), "all_reduce", range(16), "0"), size=16),
    "root here, and more elsewhere": lambda: job(
        blocked(1), *calling([0, 2, 3], "all_reduce", range(16), "0"), size=16
    ),
    "no groups": lambda: job(rank(1, "blocked", 88, resource=LOCK), *unrecorded([0, 2, 3])),
    "no groups or root": lambda: job(*unrecorded([0], line=52), *unrecorded([1, 2], "barrier")),
    "lock": lambda: job(
        blocked(2),
        blocked(1, Resource("blocked_on_file", "waits for /data/x.lock", "polling", holder=1002)),
        *calling([0], "all_reduce", range(3), "0"),
    ),
    "bystander": lambda: job(blocked(1), *calling([0], "all_reduce", (0, 1)), blocked(2, line=7)),
    "1,000": lambda: large(125),
}
