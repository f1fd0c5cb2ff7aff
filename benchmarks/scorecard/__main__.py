"""Plays real faults and healthy jobs beside the agent, and prints what it made of each.

It uses the GPU if there is one, which nothing else should be using; otherwise the CPU.
$TORCH_PYTHON is the Python that has PyTorch.
"""

import argparse
import dataclasses
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.scorecard.cases import CASES, Case
from benchmarks.scorecard.job import Job, lacking
from benchmarks.scorecard.play import play
from benchmarks.scorecard.score import Observation, holds, scorecard
from benchmarks.scorecard.stage import Stage


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.scorecard", description=__doc__)
    names = [*dict.fromkeys(case.group for case in CASES.values()), *CASES]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}")
    parser.add_argument(
        "--window", type=float, default=3, help="diagnosis.window, in seconds; users have 30"
    )
    parser.add_argument("--timeout", type=float, help="PyTorch's, in seconds")
    parser.add_argument(
        "--together", action="store_true", help="play them all at once, sharing the GPU"
    )
    parser.add_argument("--keep", type=Path, default=Path("dist/scorecard"), metavar="FOLDER")
    parser.add_argument("--again", action="store_true", help="only print what FOLDER holds")
    options = parser.parse_args()
    # Late enough that the timeout does not give the agent its answer.
    options.timeout = options.timeout or 4 * options.window + 13
    if unknown := set(options.names) - set(names):
        parser.error(f"no such case or group: {', '.join(sorted(unknown))}")
    if options.again and not any(options.keep.glob("*.json")):
        parser.error(f"{options.keep} holds no results")
    return options


def play_at_once(cases: list[Case], window: float, timeout: float, keep: Path) -> list[Observation]:
    """Beside one fresh agent. `keep` gets what was seen of each, and the agent's recording."""
    stage = Stage()

    def observe(job: Job) -> Observation | None:
        try:
            seen = play(job, stage, window, timeout)
        except AssertionError as error:  # no fault of the diagnosis, so not a miss
            print(f"{job.case.name}: NOT PLAYED: {error}", file=sys.stderr)
            return None
        (keep / f"{seen.case}.json").write_text(json.dumps(dataclasses.asdict(seen)))
        print(f"{seen.case}: {'right' if holds(seen) else 'MISS'}", file=sys.stderr)
        return seen

    with stage.node, ExitStack() as ends, ThreadPoolExecutor(len(cases)) as pool:
        jobs = []
        for case in cases:
            # A healthy pause must not end in the shortened timeout.
            job = Job(case, stage.node, 4 * window, timeout if case.codes else 1800, len(cases))
            ends.callback(job.end)
            jobs.append(job)
        stage.start_agent(window)
        observations = list(filter(None, pool.map(observe, jobs)))
        (keep / f"{cases[0].name}.recording").write_bytes(stage.recording())
    return observations


def main() -> None:
    options = arguments()
    if options.again:
        kept = sorted(options.keep.glob("*.json"))
        print(scorecard([Observation(**json.loads(file.read_text())) for file in kept]))
        return
    wanted = [
        case
        for name in options.names or CASES
        for case in CASES.values()
        if name in (case.name, case.group)
    ]
    cases = []
    for case in dict.fromkeys(wanted):
        if need := lacking(case):
            print(f"{case.name}: left out, as it needs {need}", file=sys.stderr)
        else:
            cases.append(case)
    if not cases:
        sys.exit("Nothing can be played here.")
    options.keep.mkdir(parents=True, exist_ok=True)
    observations = [
        seen
        for batch in ([cases] if options.together else [[case] for case in cases])
        for seen in play_at_once(batch, options.window, options.timeout, options.keep)
    ]
    print(scorecard(observations))
    if len(observations) < len(cases):
        sys.exit(f"{len(cases) - len(observations)} of {len(cases)} could not be played.")


if __name__ == "__main__":
    main()
