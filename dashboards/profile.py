"""Where a job's step goes, from the latest profile that each of its nodes has taken."""

from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.panels import Line, Panel, ValueLabel, chart, in_thirds, number
from gpuwhy.dashboards.tables import NODE, Column, card, table
from gpuwhy.dashboards.verdict import next_step
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.job.advice import CHANGES
from gpuwhy.diagnosis.job.exchange_advice import USE_DDP
from gpuwhy.model.breakdown import LABELS, PARTS

_COLORS = {
    "gpu": "green",
    "input": "orange",
    "exchange": "blue",
    "waiting": "#808080",
    "checkpoint": "yellow",
    "host": "purple",
}
_PATHS = {"nvlink": "NVLink", "pcie": "PCIe", "host": "through the host", "network": "network"}
# A profile's own sentences name lines and figures, which no label may hold.
_PROBLEMS = {
    "loader": "The GPU waits for data to be prepared.",
    "loader_workers": "The GPU waits for the data loader's workers.",
    "loader_handover": "The GPU waits for the data loader to hand batches over.",
    "storage": "The GPU waits for data to be read.",
    "checkpoints": "The GPU waits while checkpoints are saved.",
    "compiles": "The GPU waits while the model is compiled.",
    "files": "The GPU waits for a line that uses a file.",
    "sleeps": "The GPU waits for a line that sleeps.",
    "other_process": "The GPU waits for a line that is blocked.",
    "host_code": "The GPU waits for a line of Python.",
    "native_code": "The GPU waits for a line that calls native code.",
    "prefetcher": "The GPU waits for a thread that prefetches its data.",
    "pauses": "The GPU waits in pauses between steps.",
    "launches": "The GPU waits for kernels to be launched.",
    "uneven_work": "Its ranks wait for one another.",
    "shared_gpu": "Another process shares its GPU.",
    "small_kernels": "Its kernels fill few of the GPU's cores.",
    "unseen": "Time is lost outside the GPU, on no line that could be seen.",
    "not_stepping": "It was not training when it was profiled.",
    "already_fast": "It is already fast.",
}
_OF_SETUP = {
    "data_parallel": ("It uses nn.DataParallel.", USE_DDP),
    "crowded_gpu": ("Ranks share a GPU while another is empty.", "Give each rank its own GPU."),
    "idle_tensor_cores": ("Its tensor cores are idle, as with float32.", "Use bfloat16 or TF32."),
}
_NONE = "Not profiled"
_WHICH_LINE = " `gpuwhy profile` on the node names the line."
_WHY_NONE = f"{_NONE}, or ended: the node's status page says why"


def of_job(scope: str) -> list[Panel]:
    return [*_figures(scope), *_shares(scope), *_causes(scope)]


def _by_node(name: str, *matchers: str, also: str = "") -> str:
    return f"max by (instance{also}) (gpuwhy_job_profile_{name}{{{', '.join(matchers)}}})"


def _age(scope: str) -> str:
    return f"clamp_min(time() - {_by_node('timestamp_seconds', scope)}, 0)"


def _figures(scope: str) -> list[Panel]:
    return in_thirds(
        number(
            "Times faster, at best",
            "How many times faster the job would be if nothing were lost. Its nodes keep step, so "
            "this is the least of theirs. It is advice, and raises no alert.",
            f"min({_by_node('best_speedup_ratio', scope)})",
            absent=_NONE,
        ).decimals(1),
        number(
            "Exchanged in a step",
            "What a rank passes to collectives in a step, by PyTorch's own record.",
            f"max({_by_node('exchanged_bytes', scope)})",
            unit=units.BytesIEC,
            absent="None seen",
        ),
        number(
            "Age of the profile",
            "The age of the oldest of its nodes' profiles. The agent takes one once the job is "
            "steady, and another when its pace changes. A profile says nothing of a later hang.",
            f"max({_age(scope)})",
            unit=units.Seconds,
            absent=_NONE,
        ).decimals(0),
    )


def _shares(scope: str) -> list[Panel]:
    """A node's shares are the mean of its ranks', so it counts once for each of them."""
    ranks = f"count by (instance) (group by (instance, rank, gpu) (gpuwhy_rank_info{{{scope}}}))"

    def mean(*part: str) -> str:
        own = _by_node("step_ratio", scope, *part, also=", part")
        return (
            f"sum by (part) ({own} * on (instance) group_left () {ranks})\n"
            f"/ on () group_left () sum({ranks} and on (instance) {own})"
        )

    reading = "The mean of the ranks on the nodes that have a profile. All but the GPU's is lost."
    return [
        table(
            "Where a step goes",
            f"At the end of the time range. {reading}",
            Column("Part", "part", looks={p: ValueLabel(LABELS[p]) for p in PARTS}, width=160),
            Column("Share", expr=mean(), unit=units.PercentUnit, decimals=0, bar=True),
            sort="Share",
            descending=True,
            absent=_WHY_NONE,
            size=(8, 8),
        ),
        chart(
            "Where a step went",
            f"{reading} It changes only when a new profile is taken.",
            units.PercentUnit,
            *(Line(mean(f'part="{part}"'), LABELS[part], color=_COLORS[part]) for part in PARTS),
            absent=_NONE,
            stacked=True,
            steps=True,
            size=(16, 8),
        ),
    ]


def _causes(scope: str) -> list[Panel]:
    info = f"topk by (instance) (1, {_by_node('info', scope, also=', cause, path')})"
    info = f'label_join({info}, "change", "", "cause")'

    def column(title: str, expr: str, unit: str) -> Column:
        joined = f"{expr}\n* on (instance) group_left (cause, change, path) {info}"
        return Column(title, expr=joined, unit=unit, width=110, decimals=0)

    def share(parts: str) -> str:
        own = _by_node("step_ratio", scope, f'part=~"{parts}"', also=", part")
        return f"sum by (instance) ({own})"

    problems = {code: ValueLabel(problem) for code, (problem, _) in _words().items()}
    changes = {
        # A cell cannot name the line that the advice speaks of.
        code: ValueLabel(change + _WHICH_LINE * ("that line" in change.lower()))
        for code, (_, change) in _words().items()
    }
    computes = column("GPU computes", share("gpu"), units.PercentUnit)
    on_others = column("On other ranks", share("exchange|waiting"), units.PercentUnit)
    cause, change = Column("Cause", "cause", looks=problems), Column("What to try", "change")
    paths = {code: ValueLabel(text) for code, text in _PATHS.items()}
    path = Column("Exchange path", "path", looks=paths, width=130)
    return [
        card(
            "Most worth changing",
            "For the first node of the table below. For the line of code, run `gpuwhy profile` on "
            "that node, or open its status page.",
            cause,
            change._replace(looks=changes),
            computes._replace(hidden=True),
            on_others._replace(hidden=True),
            NODE._replace(hidden=True),
            path._replace(hidden=True, looks=None),
            order=("On other ranks", "GPU computes", "Node"),
            absent=_WHY_NONE,
            size=(24, 4),
            pixels=15,
        ),
        table(
            "Each node's profile",
            "The first spends least time on other ranks, so it is the likeliest to hold the rest "
            "back.",
            NODE,
            computes,
            on_others,
            path,
            cause,
            change._replace(hidden=True),
            sort="On other ranks",
            order=("GPU computes", "Node"),
            absent=_WHY_NONE,
            size=(24, 5),
        ),
    ]


def _words() -> dict[str, tuple[str, str]]:
    """Each cause, and what to try."""
    of_exchange = FINDINGS["communication_bound"].causes
    return {
        **{code: (_PROBLEMS[code], change) for code, change in CHANGES.items()},
        **{code: (CAUSES[code].explanation, next_step(code)) for code in of_exchange},
        **_OF_SETUP,
    }
