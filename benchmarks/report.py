"""How long `gpuwhy report` takes on 100,000 incidents, start-up included. The bar is 1 s."""

import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpuwhy.daemon.demo.history import tried_yesterday
from gpuwhy.daemon.demo.stories import find_story
from gpuwhy.daemon.outputs.incidents import queries, store
from gpuwhy.daemon.outputs.incidents.job import migrated
from gpuwhy.daemon.outputs.incidents.past_jobs import settle_outcomes
from gpuwhy.daemon.outputs.incidents.profiles import MAX_PROFILES
from gpuwhy.diagnosis.catalogue import CAUSES, FINDINGS
from gpuwhy.diagnosis.history.curve import MAX_POINTS
from gpuwhy.model.settings import Settings

INCIDENTS, JOBS, DAYS, BAR_SECONDS = 100_000, 20_000, 90, 1.0
COMMANDS = (
    "--since 91d",
    "--since 91d --json",
    "12345",
    "last",
    "12345 --against 345",
    "last --against last~99",
    "--jobs",
    "--jobs nothing-has-this-name",
    "--jobs user7 failed",
    "--jobs cancelled",
)
SAMPLE = Path(__file__).parents[1] / "tests/data/incidents-version-1.sqlite"


def fill(path: Path) -> None:
    with store.opened(SAMPLE) as database:
        (incident, job) = (
            json.loads(database.execute(f"SELECT document FROM {table}").fetchone()[0])
            for table in ("incidents", "jobs")
        )
    # Its jobs are of today's version, with as many profiles and points as a record holds.
    (profiled,) = tried_yesterday(find_story("nvlink"), Settings())
    job = migrated(job) | {"profiles": profiled["profiles"][:1] * MAX_PROFILES}
    point = profiled["curve_state"]["points"].splitlines()[-1]
    job["curve_state"] = profiled["curve_state"] | {"points": "\n".join([point] * MAX_POINTS)}
    chance, start, span = random.Random(1), time.time() - DAYS * 86400, DAYS * 86400

    def common(number: int) -> dict[str, object]:
        since = start + span * number / INCIDENTS
        owner = number * JOBS // INCIDENTS
        times = {"since": since, "last_seen": since + 60, "until": since + 60}
        return times | {"job_id": f"slurm-{owner}-0a1b", "user": f"user{owner % 40}"}

    def one(number: int) -> dict[str, object]:
        code, gpu = chance.choice(list(FINDINGS)), chance.randrange(8)
        cause = chance.choice(FINDINGS[code].causes)
        own = {"id": f"{chance.getrandbits(48):x}", "code": code, "cause_code": cause}
        own |= {"blame": CAUSES[cause].blame}
        return {**incident, **common(number), **own, "gpu_uuids": {f"GPU-{gpu:036}": gpu}}

    store.create(path)
    with store.opened(path) as database:
        jobs = (job | common(number) for number in range(0, INCIDENTS, INCIDENTS // JOBS))
        store.save(database, map(one, range(INCIDENTS)), jobs)
        settle_outcomes(database, time.time(), JOBS)


def main() -> int:
    slowest = 0.0
    with tempfile.TemporaryDirectory() as folder, socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))  # it does not listen, so the store is read
        path, config = Path(folder, store.FILE), Path(folder, "config.yaml")
        config.write_text(f"state_dir: {folder}\nlisten: 127.0.0.1:{nobody.getsockname()[1]}\n")
        fill(path)
        started = time.perf_counter()
        count = queries.node_report(path, 0)["incident_count"]
        seconds = time.perf_counter() - started
        print(f"{count} incidents, {path.stat().st_size >> 20} MiB; the queries: {seconds:.2f} s")
        for words in map(str.split, COMMANDS):
            command, runs = [sys.executable, "-m", "gpuwhy", "report", "--config", str(config)], []
            for _ in range(5):
                started = time.perf_counter()
                subprocess.run([*command, *words], stdout=subprocess.DEVNULL, check=True)
                runs.append(time.perf_counter() - started)
            print(f"report {' '.join(words)}: {(median := sorted(runs)[2]):.2f} s")
            slowest = max(slowest, median)
    return int(slowest > BAR_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
