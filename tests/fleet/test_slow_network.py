"""A collective that crosses a network whose traffic is not read may only be slow."""

from dataclasses import replace

import pytest

from gpuwhy.model.network import Port
from tests.fleet.scene import Cluster


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_a_large_collective_warns_and_pages_only_once_any_network_would_have_carried_it(backend):
    cluster = Cluster(2, 1, backend=backend).wait([0, 1], values=200_000_000)
    warning = cluster.verdict_within(85)
    assert (warning.severity, warning.cause) == ("warning", "slow_or_hung")
    cluster.keeps(warning, 2)
    (page,) = cluster.run(1.5).alarms()
    assert page.code == "collective_hang" and "no data moves" not in page.summary


def test_a_queue_of_collectives_that_drains_is_no_hang_until_it_stops():
    cluster = Cluster(2, 1)
    for sequence in range(49, 56):
        cluster.wait([0, 1], sequence=sequence, values=6_000_000)
    for _ in range(5):
        cluster.run(0.8)
        for scene, (rank,) in cluster.on([0, 1]):
            scene.record([rank], collectives=scene.records[rank].collectives[1:])
    assert cluster.raised == []
    assert cluster.verdict_within(70).code == "collective_hang"


@pytest.mark.parametrize(
    ("backend", "rate", "severity"),
    [("nccl", 0, "warning"), ("gloo", 1e9, "warning"), ("nccl", 1e9, "critical")],
)
def test_a_still_port_proves_a_hang_only_if_the_job_was_using_it(backend, rate, severity):
    cluster, ports = Cluster(2, 1, backend=backend), [Port("mlx5_0", 1, "active")]
    for scene in cluster.scenes.values():
        scene.snapshot = lambda bare=scene.snapshot: replace(bare(), ports=tuple(ports))
    for now in (rate, 0):
        ports[0] = replace(ports[0], transmit_rate=now)
        cluster.run(3)
    assert cluster.wait([0, 1], values=200_000_000).verdict_within(85).severity == severity
