"""The catalogue's metrics of network ports. Each series carries `device` and `port`."""

from gpuwhy.daemon.outputs.metrics.metric import Metric
from gpuwhy.model.network import Port

PORTS: tuple[Metric[Port], ...] = (
    Metric(
        "network_port_info",
        "An InfiniBand, RoCE or EFA port. Always 1.",
        lambda port: {port.kind: 1},
        ("kind",),
    ),
    Metric("network_port_up", "Whether it is active. 0 for an uncabled one too.", lambda p: p.up),
    Metric("network_port_was_up", "Whether it has been up since boot.", lambda p: p.was_up),
    Metric(
        "network_port_speed_bytes_per_second",
        "The link's speed, while it is active.",
        lambda port: port.gigabits and port.gigabits * 1e9 / 8,
    ),
    Metric("network_port_receive_bytes_total", "Data received.", lambda p: p.receive_bytes),
    Metric("network_port_transmit_bytes_total", "Data sent.", lambda p: p.transmit_bytes),
    Metric(
        "network_port_errors_total",
        "Errors, by Linux's name for the counter. A counter stuck at its maximum is left out.",
        lambda port: {name: n for name, n in port.errors.items() if name not in port.saturated},
        ("type",),
    ),
)
