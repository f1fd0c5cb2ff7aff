"""A breakdown in words: the verdict, and the one thing to try."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuwhy.diagnosis.job import frames
from gpuwhy.model.breakdown import (
    Advice,
    Breakdown,
    Exchange,
    LostLine,
    Neighbour,
    RankTime,
    Shares,
)
from gpuwhy.model.progress import UnitTime
from gpuwhy.text import agreeing, capitalized, duration, exact_time, named, printable

_FAST = 0.9  # the GPU's share of a step from which there is little to gain
_IDLE = 0.01
_MOST_LINES = 5
_MOST_OF_GAIN = 0.85  # of the best speed-up; a fix that gains less is given its own figure
_UNDERFILLED = 0.35  # SM activity, of the time in which the GPU runs kernels

# By cause. Those of the exchange, and of a job's set-up, are worded where they are found.
CHANGES = {
    "loader": "The data is prepared in the training process itself. Give the DataLoader "
    "`num_workers` (about one for each CPU core that the rank has) and `pin_memory=True`.",
    "loader_workers": "The loader's workers cannot keep up. Add more if there are free CPU cores; "
    "or make that line cheaper, do it once beforehand, or do it on the GPU.",
    "loader_handover": "The loader's workers are mostly idle, so the time goes to starting them or "
    "to handing batches over. Set `persistent_workers=True`, and return a few large tensors, not "
    "many small objects.",
    "storage": "The loader's workers wait for their data. Copy it to a local disk, pack small "
    "files into shards, or add workers so that more reads are under way.",
    "prefetcher": "The thread that prefetches cannot keep up. Make that line cheaper, or prepare "
    "the data in several processes, as a DataLoader's workers do.",
    "pauses": "It probably saves or logs. `sudo gpuwhy profile --for 10m` names the line, if a "
    "pause falls in that time.",
    "checkpoints": "Save less often, or in the background, as "
    "`torch.distributed.checkpoint.async_save` does.",
    "compiles": "`torch.compile` is compiling again. `TORCH_LOGS=recompiles` says why; often the "
    "shapes change, and padding or `dynamic=True` ends it.",
    "files": "That line waits for a file. Use a local disk, or do it less often or in a thread.",
    "sleeps": "That line sleeps. Remove it, or wait in another thread.",
    "other_process": "That line waits for another thread, process or server. Ask for the next "
    "result before the step that needs it, or make that one faster.",
    "host_code": "That line works on the CPU while the GPU waits. Run it less often, such as every "
    "100 steps, or make it cheaper, or move it to another process.",
    "native_code": "That line reads results from the GPU (`.item()`, `.cpu()`), makes many small "
    "calls, or computes on the CPU. Run it less often, or gather its results on the GPU and read "
    "them once.",
    "launches": "The kernels are so short that the CPU cannot launch them fast enough. Use a "
    'larger batch, or `torch.compile(model, mode="reduce-overhead")`.',
    "uneven_work": "Give each rank the same amount of work: sort or pack samples by length, or "
    "even out the pipeline's stages. If they already have it, see that no GPU is throttled.",
    "shared_gpu": "Move one of the two to a free GPU.",
    "small_kernels": "Use a larger batch, or run several such jobs on the one GPU.",
    "unseen": "Run `sudo gpuwhy profile` on its node, for longer than a step takes.",
    "not_stepping": "It may be evaluating, saving or stuck: `sudo gpuwhy doctor` says which. If "
    "its steps are long, add `--for 2m`.",
    "already_fast": "Nothing outside the GPU is worth changing. To go faster it must do less "
    "there: `torch.profiler` shows which kernels take the time.",
}


class Facts(NamedTuple):
    """What the words are made from. Shares are of a step."""

    wall_time: float
    seconds: float  # for which it was watched
    step: UnitTime | None
    shares: Shares
    lines: Sequence[LostLine]
    causes: Mapping[str, float]  # what the rank that loses most loses to each
    exchange: Exchange | None
    neighbours: Sequence[Neighbour]
    remarks: Sequence[Advice]
    stopped_seconds: float  # for which it had made no step at the end, if that is unlike it
    sm_active: float | None
    ranks: Sequence[RankTime]
    limits: Sequence[str]
    with_pauses: bool = False  # the step and the shares are of a longer time than was watched


def conclude(facts: Facts) -> Breakdown:
    verdict, advice, remarks = _advise(facts)
    return Breakdown(
        facts.wall_time,
        facts.seconds,
        None if facts.stopped_seconds else facts.step,
        facts.shares,
        _best_speedup(facts),
        verdict,
        advice,
        tuple(facts.lines[: _MOST_LINES * (facts.shares["gpu"] < _FAST)]),
        tuple(facts.ranks),
        facts.exchange,
        tuple(facts.neighbours),
        remarks,
        tuple(facts.limits),
    )


def with_pauses(facts: Facts, lost: float, line: LostLine | None, in_each_step: bool) -> Facts:
    """As if `lost` of the time had gone to pauses that the profile missed, at `line` if known."""
    rest, step = 1 - lost, facts.step
    shares = {part: share * rest for part, share in facts.shares.items()}
    shares[line.part if line else "host"] += lost
    causes = {cause: share * rest for cause, share in facts.causes.items()}
    cause = line.cause if line else "pauses"
    lines = {one.location: replace(one, share=one.share * rest) for one in facts.lines}
    if line:
        seen = lines[line.location].share if line.location in lines else 0.0
        lines[line.location] = replace(line, share=seen + lost)
    return facts._replace(
        step=step._replace(seconds=step.seconds / rest) if step and not in_each_step else step,
        shares=shares,
        lines=sorted(lines.values(), key=lambda one: -one.share),
        causes=causes | {cause: causes.get(cause, 0) + lost},
        sm_active=None,
        with_pauses=True,
    )


def _best_speedup(facts: Facts) -> float | None:
    """Unknown where the GPU's time is partly another's, or the job made no step."""
    gpu = facts.shares["gpu"]
    return None if facts.neighbours or facts.stopped_seconds or gpu < _IDLE else 1 / gpu


def _advise(facts: Facts) -> tuple[str, Advice, tuple[Advice, ...]]:
    """The verdict, the one thing to try, and what else would help."""
    remarks = [*facts.remarks, *_small_kernels(facts)]
    if facts.stopped_seconds or facts.shares["gpu"] < _IDLE:
        what = f"computed nothing on its GPU in these {duration(facts.seconds)}"
        if facts.stopped_seconds:
            what = f"has made no step for at least {duration(facts.stopped_seconds)}"
        where = f", and spent most time in {facts.lines[0].location}" if facts.lines else ""
        problem = f"It {what}{where}."
        return problem, _advice("not_stepping", problem), ()
    if facts.neighbours:
        problem = f"{capitalized(sharing(facts.neighbours))}."
        return (
            f"{_pace(facts, False)} {problem}".strip(),
            _advice("shared_gpu", problem),
            tuple(remarks),
        )
    if facts.shares["gpu"] >= _FAST and remarks:
        return f"{_pace(facts)} {remarks[0].problem}", remarks[0], tuple(remarks[1:])
    if facts.shares["gpu"] >= _FAST:
        problem = f"It is already fast: the GPU computes {facts.shares['gpu']:.0%} of the time."
        return f"{_pace(facts)} It is already fast.", _advice("already_fast", problem), ()
    clause, share, advice = _greatest_loss(facts)
    verdict = f"{_pace(facts)} Up to {_times(1 / facts.shares['gpu'])} faster: {clause}."
    if facts.shares["gpu"] < _MOST_OF_GAIN * (1 - share):
        verdict += f" Without that alone, it would be {_times(1 / (1 - share))} faster."
    return verdict, advice, tuple(one for one in remarks if one.change != advice.change)


def _times(gain: float) -> str:
    return f"{gain:.0f} times" if gain >= 10 else f"{gain:.1f} times"


def sharing(neighbours: Sequence[Neighbour]) -> str:
    """`another process shares GPU 0: job 4711 of ada`."""
    jobs = {f"job {one.job_id} of {printable(one.user, 40)}": None for one in neighbours}
    gpus = named("GPU", (one.gpu for one in neighbours))
    return f"another process shares {gpus}: {', '.join(list(jobs)[:3])}"


def spent_in(line: LostLine) -> str:
    """`in train.py:117 (`norms`)`, or how the loader leads there."""
    if line.part != "input" or line.cause in ("loader", "prefetcher"):
        return f"in {line.location}"
    whose = "whose workers are " if any(map(frames.has_a_task, line.stacks)) else ""
    return f"waiting for its data loader, {whose}in {line.location}"


def _advice(cause: str, problem: str) -> Advice:
    return Advice(cause, problem, CHANGES[cause])


def _pace(facts: Facts, with_gpu: bool = True) -> str:
    step, gpu = facts.step, facts.shares["gpu"]
    if step is None:
        return f"The GPU computes {gpu:.0%} of the time." if with_gpu else ""
    whole, part = exact_time(step.seconds), exact_time(gpu * step.seconds)
    takes = (
        f"A step takes {whole}"
        if step.unit == "step"
        else f"It makes a backward pass every {whole}"
    )
    takes += ", counting its pauses" * facts.with_pauses
    part = part.removesuffix(whole[whole.index(" ") :])
    return f"{takes}, and the GPU computes for {part}." if with_gpu else f"{takes}."


def _greatest_loss(facts: Facts) -> tuple[str, float, Advice]:
    """In words, as the share of a step that the words give, and what to try."""
    shares, causes = facts.shares, facts.causes
    of = "of each step" if facts.step and facts.step.unit == "step" else "of the time"
    unseen = shares["host"] + shares["input"] + shares["checkpoint"] - sum(causes.values())
    # Ranks that wait for one with a costly line are that line's victims.
    waiting = shares["waiting"] * (sum(causes.values()) < shares["waiting"] / 2)
    losses = {**causes, "unseen": unseen, "exchange": shares["exchange"], "uneven_work": waiting}
    cause = max(losses, key=losses.__getitem__)
    share = losses[cause]
    lost = f"{share:.0%} {of}"
    if cause == "exchange" and facts.exchange:
        return f"{lost} goes to exchanging data between its GPUs", share, facts.exchange.advice
    if cause in ("exchange", "uneven_work"):
        most = max(rank.shares["waiting"] for rank in facts.ranks)
        busy = [
            r.rank for r in facts.ranks if r.shares["waiting"] < most / 4 and r.rank is not None
        ]
        whom = named("rank", busy) if busy else "one another"
        why = f", which {agreeing(len(busy), 'has')} more to compute" if busy else ""
        cause, clause = "uneven_work", f"{lost} is lost waiting for {whom}{why}"
    elif cause == "pauses":
        clause = f"{lost} is lost in pauses between steps"
    elif cause == "launches":
        clause = f"{lost} is lost launching many short kernels"
    elif line := next((line for line in facts.lines if line.cause == cause), None):
        who = f", on {named('rank', line.ranks)}, while the others wait" if line.ranks else ""
        # A loader's time is one loss, on however many lines its workers spend it.
        if share > 1.5 * line.share:
            clause = f"{lost} is lost in several lines, the most {spent_in(line)}{who}"
        else:
            share, clause = line.share, f"{line.share:.0%} {of} is lost {spent_in(line)}{who}"
    else:
        cause, clause = "unseen", f"{lost} is lost outside the GPU, on no line that could be seen"
    return clause, share, _advice(cause, f"{capitalized(clause)}.")


def _small_kernels(facts: Facts) -> Iterator[Advice]:
    gpu, active = facts.shares["gpu"], facts.sm_active
    if active is not None and gpu >= _FAST and active < _UNDERFILLED * gpu:
        yield _advice(
            "small_kernels", f"But its kernels fill only {active:.0%} of the GPU's cores."
        )
