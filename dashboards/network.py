"""Panels on InfiniBand, RoCE and EFA ports."""

from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.gpus import ON_NODE, RUNNING_TOTAL
from gpuwhy.dashboards.panels import Line, Panel, ValueLabel, by_number, chart, timeline
from gpuwhy.dashboards.tables import NODE, Column, table

NO_PORTS = "No InfiniBand, RoCE or EFA port is reported"
_EACH_PORT = "{{device}}/{{port}}"


def _series(name: str, nodes: str = ON_NODE) -> str:
    return f"gpuwhy_network_port_{name}{{{nodes}}}"


def _by_port(expr: str) -> str:
    return f"max by (device, port) ({expr})"


def of_node() -> list[Panel]:
    looks = ValueLabel("unused", "#808080"), ValueLabel("DOWN", "red"), ValueLabel("up", "green")
    return [
        *(
            chart(
                f"Network {short}",
                f"Data {verb} by each port, with its speed dashed. Ports that serve one job carry "
                "about the same; one at zero among busy ones is down or unused.",
                units.BytesPerSecondSI,
                Line(
                    _by_port(f"rate({_series(f'{way}_bytes_total')}[$__rate_interval])"), _EACH_PORT
                ),
                Line(
                    _by_port(_series("speed_bytes_per_second")), f"{_EACH_PORT} speed", limit=True
                ),
                absent=NO_PORTS,
            )
            for short, way, verb in (("Rx", "receive", "received"), ("Tx", "transmit", "sent"))
        ),
        timeline(
            "Network ports",
            "DOWN is a port that has been up since boot. An unused one has not, and is probably "
            "not cabled.",
            Line(
                f"2 * ({_by_port(_series('up'))} == 1) or {_by_port(_series('was_up'))}", _EACH_PORT
            ),
            by_number(looks),
            absent=NO_PORTS,
        ),
        chart(
            "Network errors",
            f"Each counter that is above zero. {RUNNING_TOTAL}",
            units.NoUnit,
            Line(
                f"max by (device, port, type) ({_series('errors_total')}) > 0",
                _EACH_PORT + " {{type}}",
            ),
            absent="No error is reported",
            steps=True,
        ),
    ]


def of_job(nodes: str) -> list[Panel]:
    def rate(name: str, by: str = "instance, device, port") -> str:
        return f"sum by (instance) (max by ({by}) (rate({_series(name, nodes)}[$__rate_interval])))"

    down = f"{_series('up', nodes)} < {_series('was_up', nodes)}"
    return [
        chart(
            "Network traffic",
            "Over all ports of each of the job's nodes, other jobs included: received above the "
            "axis, sent below. Zero while a job spans nodes means that it is hung, or sends its "
            "data by a slower path.",
            units.BytesPerSecondSI,
            Line(rate("receive_bytes_total"), "{{instance}} received"),
            Line(rate("transmit_bytes_total"), "{{instance}} sent", mirrored=True),
            absent=NO_PORTS,
            size=(8, 8),
        ),
        chart(
            "Network errors",
            "New errors a minute on each of the job's nodes. The node's dashboard names the port.",
            units.NoUnit,
            Line(f"60 * {rate('errors_total', 'instance, device, port, type')}", "{{instance}}"),
            absent=NO_PORTS,
            size=(8, 8),
        ),
        ports_down(f"group by (instance, device, port) ({down})"),
    ]


def ports_down(expr: str) -> Panel:
    return table(
        "Network ports down",
        "Ports that have been up since boot and are down at the end of the time range. A job "
        "that spans such a node may hang or slow down.",
        NODE,
        Column("Device", "device"),
        Column("Port", "port"),
        Column("State", expr=expr, looks={"1": ValueLabel("DOWN", "red")}),
        sort="Node",
        absent="No port is reported down",
        size=(8, 8),
    )
