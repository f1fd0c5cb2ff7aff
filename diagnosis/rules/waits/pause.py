"""The `straggler` of a job that has stopped for a rank that works, or whose wait may yet end."""

from gpuwhy.diagnosis.history.view import culprits_of, ranks_and_gpus
from gpuwhy.diagnosis.rules.waits import wording
from gpuwhy.diagnosis.rules.waits.drawing import wait_graph
from gpuwhy.diagnosis.rules.waits.evidence import of_records, of_timeout
from gpuwhy.diagnosis.rules.waits.table import is_held_up, stands_alone
from gpuwhy.diagnosis.rules.waits.wording import cause_of, stack_evidence
from gpuwhy.model.findings import Finding
from gpuwhy.model.ranks import PAUSES, JobAnalysis
from gpuwhy.text import agreeing, capitalized, duration


def pause_finding(found: JobAnalysis, now: float) -> Finding | None:
    """For a wait that has lasted long enough to warn. None if nobody is held up by it."""
    culprits, waiters, pauses = found.culprits, found.waiters, found.root in PAUSES
    # Where none waits here, it is for other nodes to say whether any does.
    for_other_nodes = pauses and not waiters and found.unheard
    if stands_alone(found) or not (for_other_nodes or (waiters if pauses else is_held_up(found))):
        return None
    # The summary has room for one line of code. Ranks on other lines are in the evidence.
    line = [(rank.location, cause_of(rank)) for rank in culprits[:1]]
    workers = [r.worker for r in culprits if not pauses or (r.location, cause_of(r)) in line]
    named, waited = culprits_of(workers), duration(found.seconds)
    if culprits:
        first = culprits[0]
        doing = wording.doing_where(first) if first.resource else "is working"
        doing += f"{wording.under(first, waiters)} while the other ranks wait" if waiters else ""
        count = len({culprit.rank for culprit in named})
        cause, summary = cause_of(first), f"{ranks_and_gpus(named)} {agreeing(count, doing)}"
    elif found.root == "collective":
        cause = "slow_or_hung"
        summary = f"all {len(waiters)} ranks have waited {waited}{wording.in_call(waiters)}"
        summary += ", and may still be exchanging data"
    else:
        who = wording.heard_ranks(found, len(waiters))
        cause, summary = wording.cause_elsewhere(found), f"{who} have waited {waited} for the rest"
    return Finding(
        "straggler",
        "info" if for_other_nodes else "warning",
        capitalized("; ".join(filter(None, [summary, of_timeout(found)]))),
        (
            *([f"waiting for {waited}: {wording.names(waiters)}"] if waiters else []),
            *of_records(found),
            *stack_evidence([*culprits, *waiters] if pauses else waiters),
        ),
        cause,
        found.job_id,
        named,
        affected_gpus=found.gpus,
        lost_share=len(waiters) / len(found.alive),
        pids=tuple(worker.pid for worker in workers),
        location=found.location,
        stacks=wording.stack_groups(culprits, waiters),
        began_at=now - found.seconds,
        wait_graph=wait_graph(found),
    )
