"""The Node dashboard's panels on InfiniBand, RoCE and EFA ports."""

from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.gpus import ON_NODE, RUNNING_TOTAL
from gpuwhy.dashboards.panels import Line, Panel, ValueLabel, by_number, chart, timeline

_NO_PORTS = "No InfiniBand, RoCE or EFA port is reported"
_EACH_PORT = "{{device}}/{{port}}"


def _series(name: str) -> str:
    return f"gpuwhy_network_port_{name}{{{ON_NODE}}}"


def _by_port(expr: str) -> str:
    return f"max by (device, port) ({expr})"


def ports() -> list[Panel]:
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
                absent=_NO_PORTS,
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
            absent=_NO_PORTS,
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
