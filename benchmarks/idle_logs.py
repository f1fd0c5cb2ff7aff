"""The idle agent's CPU with a timeout in each of many logs: python -m benchmarks.idle_logs

On a busy two-core virtual machine it idled at 1.2% of a core with 200 logs, and 4.2% with 2,000.
"""

import sys
import time

from benchmarks.measure import cpu_seconds, report
from tests.rig.node import H100, Node, append, until

FEW, MANY = 200, 2000
SECONDS = 20
TIMEOUT = (
    "[rank0]:[E1225 10:00:00.000000000 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught "
    "collective operation timeout: WorkNCCL(SeqNum={}, OpType=ALLREDUCE, NumelIn=8, NumelOut=8, "
    "Timeout(ms)=600000) ran for 600012 milliseconds before timing out.\n"
)


def idle_cpu(logs: int) -> float:
    """In % of a core, while the findings stand and every log still counts as active."""
    with Node(H100, 1) as node:
        folder = node.dir / "logs"
        folder.mkdir()
        agent = node.agent([folder / "*.log"], interval="1s", window="30s")
        for number in range(logs):
            append(folder / f"{number}.log", TIMEOUT.format(number))
        until("every timeout is read", lambda: agent.value("stall_warnings_total") == logs, 60)
        time.sleep(3)
        before = cpu_seconds(agent.process.pid)
        time.sleep(SECONDS)
        used = cpu_seconds(agent.process.pid) - before
        assert agent.findings("collective_stall"), "the findings ended too soon to be measured"
        return 100 * used / SECONDS


def main() -> int:
    few, many = idle_cpu(FEW), idle_cpu(MANY)
    return not report(f"CPU, % of a core: {MANY} logs / {FEW}", many, few, MANY / FEW)


if __name__ == "__main__":
    sys.exit(main())
