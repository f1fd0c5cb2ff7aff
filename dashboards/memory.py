"""The host and GPU memory that a job holds."""

from grafana_foundation_sdk.models import units

from gpuwhy.dashboards.panels import Line, Panel, chart, in_thirds


def of_job(scope: str) -> list[Panel]:
    def by_node(name: str, pick: str = "topk") -> Line:
        return Line(f"{pick}(10, max by (instance) (gpuwhy_{name}{{{scope}}}))", "{{instance}}")

    return in_thirds(
        chart(
            "Host memory",
            "The RAM that the job's ranks and loader workers hold, without the page cache, on the "
            "ten nodes with most. A sawtooth is normal; one whose troughs rise is a leak.",
            units.BytesIEC,
            by_node("job_host_memory_bytes"),
        ),
        chart(
            "Host memory left",
            "How much more the job can take, below its cgroup's limit and of the node's available "
            "memory, on the ten nodes with least. At 0 it swaps or is killed.",
            units.BytesIEC,
            by_node("job_host_memory_free_bytes", "bottomk"),
        ),
        chart(
            "GPU memory",
            "What the job holds on all its GPUs of a node, with PyTorch's cache, on the ten nodes "
            "with most. It should level off after the first steps.",
            units.BytesIEC,
            by_node("job_gpu_memory_bytes"),
        ),
    )
