"""A job's breakdown for a person at a terminal, from its JSON."""

from collections.abc import Callable, Iterator

from gpuwhy.daemon.outputs.report import Json
from gpuwhy.daemon.outputs.terminal import paragraph
from gpuwhy.model.breakdown import LABELS, PARTS
from gpuwhy.model.stacks import Frame
from gpuwhy.text import exact_time, listed, named, on_nodes, printable

_BAR = 30  # characters for a whole step
_LEAST_SHOWN = 0.005
MOST_LATE = 16  # ranks that are listed


def breakdown_text(
    profile: Json, source: Callable[[Frame], str] = lambda _: "", indent: str = ""
) -> str:
    """`source` gives a line's text, for a reader who may see it. With `indent`, it is compact."""
    exchange = profile["exchange"] and profile["exchange"]["summary"]
    told = exchange and exchange in profile["verdict"]
    advice = [f"Try: {profile['advice']}"] if profile["advice"] else []
    remarks = (f"Also: {one['problem']} {one['change']}" for one in profile["remarks"])
    sections = [
        [paragraph(profile["verdict"], indent, indent)] if profile["verdict"] else [],
        [indent + bar for bar in share_bars(profile)],
        [indent + line for line in _lines(profile, source)],
        list(_lateness(profile, indent)),
        [paragraph(exchange, indent, indent)] if exchange and not told else [],
        [paragraph(text, indent, f"{indent}  ") for text in (*advice, *remarks)],
        [paragraph(f"Not seen: {limit}", indent, f"{indent}  ") for limit in profile["limits"]],
    ]
    return ("\n" if indent else "\n\n").join("\n".join(part) for part in sections if part)


def share_bars(profile: Json) -> list[str]:
    """A bar for each part that takes any time."""
    step, shares = profile["step_seconds"], profile["shares"]
    return [
        f"  {LABELS[part]:<18}{'█' * round(_BAR * share):<{_BAR}} {share:>4.0%}"
        + (f"  {exact_time(share * step):>7}" if step else "")
        for part in PARTS
        if (share := shares[part]) >= _LEAST_SHOWN or part == "gpu"
    ]


def _lines(profile: Json, source: Callable[[Frame], str]) -> Iterator[str]:
    if profile["lines"]:
        yield "Time is lost in:"
    for line in profile["lines"]:
        frame = Frame(line["file"], line["line"], line["function"])
        who = f", on {named('rank', line['ranks'])}" if line["ranks"] else ""
        who += f" ({listed(nodes)})" if (nodes := line.get("nodes")) else ""
        yield printable(
            f"  {line['share']:>4.0%}  {frame.file}:{frame.line} {frame.function}{who}", 400
        )
        if text := source(frame):
            yield f"          {printable(text, 120)}"


def _lateness(profile: Json, indent: str) -> Iterator[str]:
    known = [rank for rank in profile["ranks"] if rank["late_seconds"] is not None]
    if len(known) > MOST_LATE:
        known = sorted(known, key=lambda rank: -rank["late_seconds"])[:MOST_LATE]
    if known:
        late = (
            f"rank {r['rank']}{on_nodes([r.get('node', '')])} {exact_time(r['late_seconds'])}"
            for r in known
        )
        yield paragraph(f"Late at collectives: {', '.join(late)}", indent, f"{indent}  ")
