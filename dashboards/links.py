"""The Node dashboard's panels on NVLink and PCIe."""

from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.gpus import EACH_GPU, RUNNING_TOTAL, by_gpu, series
from gpuwhy.dashboards.panels import Line, Panel, chart, in_thirds
from gpuwhy.dashboards.tables import GPU, Column, table

_NO_NVLINK = "No NVLink, or its counters cannot be read"
_DIRECTIONS = (("Rx", "receive", "received"), ("Tx", "transmit", "sent"))


def _rate(name: str, by: str) -> str:
    return f"max by ({by}) (rate({series(name)}[$__rate_interval]))"


def nvlink() -> list[Panel]:
    def each_link(direction: str) -> str:
        return _rate(f"nvlink_{direction}_bytes_total", "gpu, link")

    return [
        *(
            chart(
                f"NVLink {short}",
                f"Data {verb} by each GPU, over all its links. Zero while a job spans linked "
                "GPUs means that it is hung, or sends its data by a slower path.",
                units.BytesPerSecondSI,
                Line(f"sum by (gpu) ({each_link(direction)})", EACH_GPU),
                absent=_NO_NVLINK,
                size=(8, 8),
            )
            for short, direction, verb in _DIRECTIONS
        ),
        chart(
            "NVLinks up",
            "Working links of each GPU. Look for a step down, or a GPU with fewer than its "
            "siblings. A card with no bridge fitted may read 0.",
            units.NoUnit,
            Line(f"sum by (gpu) (max by (gpu, link) ({series('nvlink_up')}))", EACH_GPU),
            absent="No NVLink is reported",
            size=(8, 8),
            steps=True,
        ),
        chart(
            "NVLink by link: GPU $gpu",
            "Received above the axis, sent below. Links to the same peer or switch should carry "
            "about the same; one at zero among busy ones is down or unused.",
            units.BytesPerSecondSI,
            *(
                Line(each_link(direction), "Link {{link}} " + short, mirrored=short == "Tx")
                for short, direction, _ in _DIRECTIONS
            ),
            absent=_NO_NVLINK,
            size=(24, 7),
        )
        .repeat("gpu")
        .repeat_direction("h")
        .max_per_row(4),
    ]


def pcie() -> list[Panel]:
    figures = {
        "Lanes": "pcie_width_lanes",
        "Best lanes": "pcie_max_width_lanes",
        "Gen": "pcie_generation",
        "Best gen": "pcie_max_generation",
    }
    return in_thirds(
        *(
            chart(
                f"PCIe {short}",
                f"Data {verb} by each GPU. Gigabytes a second in both directions while NVLink is "
                "silent mean that gradients cross PCIe.",
                units.BytesPerSecondSI,
                Line(_rate(f"pcie_{direction}_bytes_total", "gpu"), EACH_GPU),
            )
            for short, direction, verb in _DIRECTIONS
        ),
        table(
            "PCIe link",
            "Width and generation now, beside the best that card and slot can do. Under load "
            "they should be equal; an idle card lowers its generation to save power.",
            GPU,
            *(Column(title, expr=by_gpu(name)) for title, name in figures.items()),
            sort="GPU",
        ),
    )


def errors() -> list[Panel]:
    link_errors = f"max by (gpu, link, type) ({series('nvlink_errors_total')})"
    return [
        chart(
            "NVLink errors",
            f"Over all of a GPU's links, by the driver's counters. {RUNNING_TOTAL}",
            units.NoUnit,
            Line(f"sum by (gpu, type) ({link_errors})", EACH_GPU + " {{type}}"),
            absent=_NO_NVLINK,
            steps=True,
        ),
        chart(
            "PCIe replays",
            f"Packets that were sent again. {RUNNING_TOTAL} A steady climb points to the riser "
            "or the slot.",
            units.NoUnit,
            Line(by_gpu("pcie_replays_total"), EACH_GPU),
            steps=True,
        ),
    ]
