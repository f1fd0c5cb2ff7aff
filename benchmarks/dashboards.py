"""Time the rules and the Fleet dashboard on 1,000 nodes: `python -m benchmarks.dashboards`.

It holds the series that they read, for ten minutes; and a week in which 100 nodes lose time.

With Prometheus 2.42 on two cores, the recording rules took 0.5 s, and Fleet's panels 0.3 s over
six hours and 0.9 s over a week.
"""

import tempfile
import time
from pathlib import Path

import yaml

from gpuwhy.diagnosis.catalogue import FINDINGS
from tests.dashboards.boards import RULES
from tests.dashboards.grafana import View
from tests.rig.servers import prometheus, run_tool

NODES, TROUBLED, GPUS = 1000, 100, 8
END, WEEK = 1_750_000_200, 7 * 86400
RECENT = END - 600
GAUGES = {
    "gpu_up": 1,
    "gpu_utilization_ratio": 0.9,
    "gpu_power_watts": 600,
    "gpu_temperature_celsius": 60,
}


def _series(name, labels, value=1, slope=0, times=range(RECENT, END + 1, 30)):
    head = f"{name}{{{labels}}}"
    return "".join(f"{head} {value + slope * (at - times[0])} {at}\n" for at in times)


def _recent():
    for number in range(NODES):
        node, troubled = f'instance="node-{number}",job="gpuwhy"', number < TROUBLED
        yield from (_series(name, node) for name in ("up", "gpuwhy_build_info", "gpuwhy_simulated"))
        for collector in ("nvml", "jobs", "logs", "host", "kernel"):
            yield _series("gpuwhy_collector_up", f'{node},collector="{collector}"')
        for gpu in range(GPUS):
            for name, value in GAUGES.items():
                yield _series(f"gpuwhy_{name}", f'{node},gpu="{gpu}",sensor="core"', value)
        for code in FINDINGS:
            slope = GPUS * (troubled and code == "straggler")
            yield _series(
                "gpuwhy_finding_lost_gpu_seconds_total", f'{node},code="{code}"', 0, slope
            )
        for code in ("iommu_translation", "straggler")[: 1 + troubled]:
            finding = f'{node},code="{code}"'
            yield _series("gpuwhy_finding_age_seconds", finding, number, 1)
            cause = FINDINGS[code].causes[0]
            yield _series("gpuwhy_finding_active", f'{finding},severity="warning",cause="{cause}"')


def _week():
    times, rate = range(END - WEEK, RECENT, 30), "gpuwhy_finding_lost_gpu_seconds:rate3m"
    yield _series(f"code:{rate}", 'code="straggler"', GPUS * TROUBLED, times=times)
    for number in range(TROUBLED):
        labels = f'instance="node-{number}",code="straggler"'
        yield _series(f"instance_code:{rate}", labels, GPUS, times=times)


def _seconds(function, *arguments, **options):
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def main(folder):
    data, file = prometheus(folder, {}).data, folder / "samples.txt"
    create = ("promtool", "tsdb", "create-blocks-from")
    for lines in (_week(), _recent()):
        with file.open("w") as output:
            output.writelines(lines)
            output.write("# EOF\n")
        run_tool(*create, "--max-block-duration=500h", "openmetrics", file, data)
    for _ in range(2):
        with prometheus(folder, {}) as server:
            span = f"--start={RECENT}", f"--end={END}"
            run_tool(*create, "rules", *span, f"--url={server.url}", f"--output-dir={data}", RULES)
    with prometheus(folder, {}) as server:
        (group,) = yaml.safe_load(RULES.read_text())["groups"]
        spent = sum(_seconds(server.query, rule["expr"], time=END) for rule in group["rules"])
        print(f"All rules, once: {spent:.2f} s")
        for name, span in (("6 hours", 6 * 3600), ("7 days", WEEK)):
            view = View(server, "fleet", END - span, END, step=max(span // 1000, 30))
            targets = [target for panel in view.panels.values() for target in panel["targets"]]
            spent = [_seconds(view.run, target) for target in targets]
            print(f"All panels, {name}: {sum(spent):.2f} s; the slowest query {max(spent):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
